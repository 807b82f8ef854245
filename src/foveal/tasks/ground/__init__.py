"""Grounding a phrase in an image."""

import os
from itertools import chain
from pathlib import Path

from foveal.disk import StrPath
from foveal.errors import check_min_score
from foveal.perception.image import ImageSource
from foveal.perception.runtime.devices import resolve_device
from foveal.perception.text import MAX_CHARACTERS, clean_text
from foveal.perception.trained import keep
from foveal.store.database import open_store
from foveal.store.moved import last_setting
from foveal.tasks.arguments import check_image, check_text
from foveal.tasks.draw import check_drawing
from foveal.tasks.ground.mattnet import DEFAULT_RUN, MIN_SCORE, Grounder, Match, draw_grounding
from foveal.training.run import read_run


def ground(
    image: ImageSource,
    text: str,
    *,
    min_score: float | None = None,
    draw: StrPath | None = None,
    model: StrPath | None = None,
    detector: StrPath | None = None,
    device: str | None = None,
) -> list[Match]:
    """The boxes that `text` may refer to, best first; none if the thing is not there.

    `min_score=0` gives the best box however weak. `draw` is a picture to write, if there is a match.
    `detector` is a trained run whose objects are candidates too; by default, that of the image's indexed folder.
    """
    least = check_min_score(MIN_SCORE if min_score is None else min_score)
    image, text = check_image(image), clean_text(check_text(text, "the phrase", MAX_CHARACTERS))
    if draw is not None:
        check_drawing(draw, image)
    trained = _indexed_with(image) if detector is None else keep(read_run(detector, "detect").folder)
    grounder = grounder_for(model, device, trained)
    grounder.preload()
    [found] = grounder.ground(grounder.sight(image), grounder.queries([text]))
    matches = [match for match in found.matches if match.score >= least]
    if matches and draw is not None:
        draw_grounding(image, text, found, draw)
    return matches


def grounder_for(model: StrPath | None, device: str | None, trained: str | None = None) -> Grounder:
    """`trained` is the digest of a detector whose regions join the run's own."""
    run = read_run(DEFAULT_RUN if model is None else model, "ground")
    if run.model == "vilbert":
        from foveal.tasks.ground.vilbert import VilbertGrounder

        return VilbertGrounder(run, resolve_device(device), trained)
    return Grounder(run, resolve_device(device), trained)


def _indexed_with(image: ImageSource) -> str | None:
    """The digest of the trained detector that the image's folder was indexed with, if any."""
    if not isinstance(image, Path):
        return None
    # An indexed folder may be reached through a link, and may itself hold links to other folders.
    store, (own, *above) = open_store(), (folder.resolve() for folder in Path(os.path.abspath(image)).parents)
    settings = chain([last_setting(store, own)], map(store.setting_of, above))  # the first also finds a moved folder
    return next((setting.pipeline.trained for setting in settings if setting), None)
