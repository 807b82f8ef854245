"""Grounding a phrase in an image, and scoring a grounder."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from foveal.api.detect import trained_for
from foveal.api.evaluate import seen_in_training
from foveal.boxes import Box
from foveal.data.rows import BoxRow, ExpressionRow, Row
from foveal.disk import StrPath, cache_dir, home_dir
from foveal.errors import InputError, check_min_score
from foveal.perception.image import ImageSource
from foveal.perception.runtime import resolve_device
from foveal.perception.text import clean_text
from foveal.progress import track
from foveal.tasks.ground import DEFAULT_RUN, MIN_SCORE, Grounder, Match, draw_grounding
from foveal.tasks.presence import presence
from foveal.training.run import IMAGES, WEIGHTS, Run, read_run

log = logging.getLogger("foveal")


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
    text = clean_text(text)
    if draw is not None:
        from foveal.tasks.draw import check_target

        target = check_target(draw)
        if isinstance(image, str | os.PathLike) and target.resolve() == Path(image).resolve():
            raise InputError(f"{target}: is the image itself; draw to another name")
    grounder = _grounder(model, device, trained_for(image, detector))
    [found] = grounder.ground(grounder.sight(image), grounder.queries([text]))
    matches = [match for match in found.matches if match.score >= least]
    if matches and draw is not None:
        draw_grounding(image, text, found, draw)
    return matches


@dataclass(frozen=True)
class Options:
    candidates: Literal["detected", "given"] = "detected"
    min_score: float = MIN_SCORE


def evaluate(
    data: StrPath,
    *,
    model: StrPath | None = None,
    images: StrPath | None = None,
    split: str | None = None,
    predictions: StrPath | None = None,
    save: StrPath | None = None,
    device: str | None = None,
    **options: object,
) -> dict[str, Any]:
    """Acc@0.5 on expressions or phrases. On a file of boxes, how often absent and present classes are refused."""
    from foveal.api.evaluate import read_options
    from foveal.data.predictions import predicted_boxes, write_predictions
    from foveal.data.read import read_rows, row_kind

    chosen = read_options(Options(), options)
    check_min_score(chosen.min_score)
    if predictions is not None:
        if model is not None or save is not None or options:
            raise InputError("--predictions scores a file of boxes, so it takes no --model, --save or --set")
        rows = read_rows(data, ExpressionRow, images=images, split=split, need_images=False)
        return {"expressions": len(rows), **_accuracies(rows, predicted_boxes(predictions, rows))}

    grounder = _grounder(model, device)
    if row_kind(data, images=images, split=split) is BoxRow:
        if chosen.candidates == "given":
            raise InputError("a file of boxes tests refusals, and given candidates would give the answers away")
        boxed, report = _unseen(read_rows(data, BoxRow, images=images, split=split), grounder.run)
        return report | _refusals(grounder, boxed, chosen.min_score, save)

    rows = read_rows(data, ExpressionRow, images=images, split=split, labelled=save is None)
    unseen, report = _unseen([row for row in rows if row.box], grounder.run, required=save is None)
    asked = unseen if save is None else rows
    answers = dict(zip(asked, _answers(grounder, asked, chosen.candidates == "given"), strict=True))
    kept = {row: best.box if best.score >= chosen.min_score else None for row, (best, _) in answers.items()}
    if save is not None:
        write_predictions(save, rows, [{"box": kept[row], "score": answers[row][0].score} for row in rows])
    if not unseen:
        return {"expressions": len(rows), **report, "note": "no row could be scored; the predictions were saved"}
    figures = _accuracies(unseen, [answers[row][0].box for row in unseen])
    with_refusals = _accuracies(unseen, [kept[row] for row in unseen])["Acc@0.5"]
    return {
        "expressions": len(unseen),
        **report,
        "candidates": chosen.candidates,
        "Acc@0.5": figures.pop("Acc@0.5"),
        "Acc@0.5 with refusals": with_refusals,
        "refused": 100 * float(np.mean([kept[row] is None for row in unseen])),
        "ceiling": 100 * float(np.mean([answers[row][1] for row in unseen])),
        **figures,
    }


def _grounder(model: StrPath | None, device: str | None, trained: str | None = None) -> Grounder:
    folder = DEFAULT_RUN if model is None else Path(model).expanduser().absolute()
    written = (folder / WEIGHTS).stat().st_mtime_ns if (folder / WEIGHTS).is_file() else None
    return _loaded(folder, resolve_device(device), trained, (written, home_dir(), cache_dir(), os.getpid()))


@lru_cache(maxsize=4)
def _loaded(folder: Path, device: str, trained: str | None, _version: object) -> Grounder:
    run = read_run(folder, "ground")
    if run.model == "vilbert":
        from foveal.tasks.ground_vilbert import VilbertGrounder

        return VilbertGrounder(run, device, trained)
    return Grounder(run, device, trained)


def _answers(grounder: Grounder, rows: Sequence[ExpressionRow], given: bool) -> list[tuple[Match, bool]]:
    """Each row's best match, and whether any of its candidates was right."""
    from foveal.metrics.grounding import hits
    from foveal.models.mattnet_data import require_candidates

    if given:
        require_candidates(rows)
    texts = list(dict.fromkeys(row.expression for row in rows))
    queries = dict(zip(texts, grounder.queries(texts), strict=True))
    answers = {}
    for sight, indices in grounder.sights(rows, given):
        asked = list(dict.fromkeys(rows[index].expression for index in indices))
        found = dict(zip(asked, grounder.ground(sight, [queries[text] for text in asked]), strict=True))
        for index in indices:
            result, truth = found[rows[index].expression], rows[index].box
            answers[index] = result.matches[0], bool(truth and hits([result.candidates], [truth])[0])
    return [answers[index] for index in range(len(rows))]


def _accuracies(rows: Sequence[ExpressionRow], boxes: Sequence[Box | None]) -> dict[str, float]:
    """Over all the rows, and for each source or type."""
    from foveal.metrics.grounding import hits

    right = hits(boxes, [row.box for row in rows if row.box])
    by_source = defaultdict(list)
    for row, hit in zip(rows, right, strict=True):
        if row.source:
            by_source[row.source].append(hit)
    parts: dict[str, Any] = {f"Acc@0.5 {source}": found for source, found in sorted(by_source.items())}
    return {name: 100 * float(np.mean(found)) for name, found in {"Acc@0.5": right, **parts}.items()}


def _refusals(grounder: Grounder, rows: Sequence[BoxRow], min_score: float, save: StrPath | None) -> dict[str, Any]:
    """Ask every image for every label of the file."""
    from foveal.data.predictions import write_predictions

    labels = sorted({found.label for row in rows for found in row.objects})
    if not labels:
        raise InputError("the file names no objects, so there is nothing to ask for")
    queries = grounder.queries(labels)
    sights = (grounder.sight(row.image) for row in track(rows, "Grounding"))
    scores = np.array([[presence(sight, query) for query in queries] for sight in sights]).round(4)
    if save is not None:
        write_predictions(save, rows, [{"scores": dict(zip(labels, row, strict=True))} for row in scores])
    there = np.array([np.isin(labels, [found.label for found in row.objects]) for row in rows])
    report: dict[str, Any] = {"images": len(rows), "classes": len(labels)}
    for name, asked in (("absent", scores[~there]), ("present", scores[there])):
        report[f"{name} asked"] = len(asked)
        if len(asked):
            report[f"{name} refused"] = 100 * float(np.mean(asked < min_score))
    return report


def _unseen(rows: Sequence[Row], run: Run, required: bool = True) -> tuple[list[Row], dict[str, Any]]:
    """The rows without those on the shipped weights' training images."""
    if run.folder != DEFAULT_RUN:
        return list(rows), {}
    seen = seen_in_training(rows, range(len(rows)), run.folder / IMAGES, required)
    kept = [row for place, row in enumerate(rows) if place not in seen]
    if not (count := len(seen)):
        return kept, {}
    log.warning("%d of %d rows are not scored: the shipped weights were trained on their images", count, len(rows))
    return kept, {"rows left out as training images": count}
