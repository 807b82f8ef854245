"""Grounding a phrase in an image."""

import pkgutil

from foveal.disk import StrPath
from foveal.errors import check_min_score
from foveal.perception.image import ImageSource
from foveal.perception.runtime.devices import resolve_device
from foveal.perception.text import MAX_CHARACTERS, clean_text
from foveal.perception.trained import keep
from foveal.tasks.arguments import check_image, check_text
from foveal.tasks.detect.detectors import indexed_pipeline
from foveal.tasks.draw import PALETTE, Mark, check_drawing, draw_boxes, save_drawing
from foveal.tasks.ground.base import MIN_SCORE, Grounder, Grounding, Match
from foveal.tasks.ground.shipped import DEFAULT_RUN
from foveal.training.run import read_run

# By model. They are imported late, since one of them needs PyTorch. A user's own model has MAttNet's inputs.
GROUNDERS = {
    "mattnet": "foveal.tasks.ground.mattnet:MAttNetGrounder",
    "vilbert": "foveal.tasks.ground.vilbert:VilbertGrounder",
}
RELATED = 0.02  # if the relationship module adds less than this, the phrase is not about a neighbour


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
    trained = indexed_pipeline(image).trained if detector is None else keep(read_run(detector, "detect").folder)
    grounder = grounder_for(model, device, trained)
    grounder.preload()
    [found] = grounder.ground(grounder.image(image), grounder.queries([text]))
    matches = [match for match in found.matches if match.score >= least]
    if matches and draw is not None:
        _draw(image, text, found, draw)
    return matches


def grounder_for(model: StrPath | None, device: str | None, trained: str | None = None) -> Grounder:
    """`trained` is the digest of a detector whose regions join the run's own."""
    run = read_run(DEFAULT_RUN if model is None else model, "ground")
    grounder = pkgutil.resolve_name(GROUNDERS.get(run.model, GROUNDERS["mattnet"]))
    return grounder(run, resolve_device(device), trained)


def _draw(image: ImageSource, text: str, found: Grounding, out: StrPath) -> None:
    """The best box, lit where the subject module looked, with its neighbour and each module's part."""
    best = found.matches[0]
    marks = [Mark(best.box, f"{best.score:.2f} {text}")]
    if best.neighbour and best.modules[-1].weight * best.modules[-1].score >= RELATED:
        marks.append(Mark(best.neighbour.box, f"neighbour: {best.neighbour.label}", PALETTE[1]))
    save_drawing(draw_boxes(image, marks, best.explain()[: len(best.modules)], found.attention), out)
