"""Acc@0.5 on expressions or phrases. On a file of boxes, how often absent and present classes are refused."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

import numpy as np

from foveal.boxes import Box
from foveal.data.predictions import predicted_boxes, write_predictions
from foveal.data.rows import BoxRow, ExpressionRow, Row
from foveal.errors import InputError, check_min_score
from foveal.evaluation.request import LEFT_OUT, Report, Request
from foveal.metrics.bootstrap import Estimate
from foveal.metrics.grounding import hits
from foveal.progress import track
from foveal.tasks.ground import grounder_for
from foveal.tasks.ground.base import MIN_SCORE, Grounder, Match
from foveal.tasks.ground.presence import presence
from foveal.tasks.ground.shipped import DEFAULT_RUN
from foveal.training.run import IMAGES

MODEL_OPTIONS = ("candidates", "min_score")


@dataclass(frozen=True)
class Options:
    candidates: Literal["detected", "given"] = "detected"
    min_score: float = MIN_SCORE

    def __post_init__(self) -> None:
        check_min_score(self.min_score)


def score(request: Request, options: Options) -> Report:
    if request.predictions is not None:
        asked = request.rows(ExpressionRow)
        return {"expressions": len(asked), **_accuracies(asked, predicted_boxes(request.predictions, asked))}
    grounder = grounder_for(request.model, request.device)
    rows = _read(request)
    if isinstance(rows[0], BoxRow):
        return _refusals(request, options, grounder, rows)
    return _expressions(request, options, grounder, rows)


def _read(request: Request) -> list[Any]:
    opened = request.open()
    boxes = opened.kind(request.split, boxes=True) is BoxRow
    return request.rows(BoxRow, opened, labelled=True) if boxes else request.rows(ExpressionRow, opened)


def _expressions(request: Request, options: Options, grounder: Grounder, rows: list[ExpressionRow]) -> Report:
    unseen, left_out = _unseen(request, [row for row in rows if row.box], grounder)
    asked = unseen if request.save is None else rows
    answers = dict(zip(asked, _answers(grounder, asked, options.candidates == "given"), strict=True))
    kept = {row: best.box if best.score >= options.min_score else None for row, (best, _) in answers.items()}
    if request.save is not None:
        write_predictions(request.save, rows, [{"box": kept[row], "score": answers[row][0].score} for row in rows])
    if not unseen:
        return {"expressions": len(rows), **left_out, **request.unscored("no expression has a box")}
    figures = _accuracies(unseen, [answers[row][0].box for row in unseen])
    return {
        "expressions": len(unseen),
        **left_out,
        "candidates": options.candidates,
        "Acc@0.5": figures.pop("Acc@0.5"),
        "Acc@0.5 with refusals": _accuracies(unseen, [kept[row] for row in unseen])["Acc@0.5"],
        "refused": 100 * fmean(kept[row] is None for row in unseen),
        "ceiling": 100 * fmean(answers[row][1] for row in unseen),
        **figures,
    }


def _answers(grounder: Grounder, rows: Sequence[ExpressionRow], given: bool) -> list[tuple[Match, bool]]:
    """Each row's best match, and whether any of its candidates was right."""
    if given:
        from foveal.models.grounding.examples import require_candidates

        require_candidates(rows)
    texts = list(dict.fromkeys(row.expression for row in rows))
    queries = dict(zip(texts, grounder.queries(texts), strict=True))
    answers = {}
    for image, indices in grounder.images(rows, given):
        asked = list(dict.fromkeys(rows[index].expression for index in indices))
        found = dict(zip(asked, grounder.ground(image, [queries[text] for text in asked]), strict=True))
        for index in indices:
            result, truth = found[rows[index].expression], rows[index].box
            answers[index] = result.matches[0], bool(truth and hits([result.candidates], [truth])[0])
    return [answers[index] for index in range(len(rows))]


def _accuracies(rows: Sequence[ExpressionRow], boxes: Sequence[Box | None]) -> Report:
    """Over all the rows, and for each source or type."""
    right = list(hits(boxes, [row.box for row in rows if row.box]))
    by_source = defaultdict(list)
    for row, hit in zip(rows, right, strict=True):
        if row.source:
            by_source[f"Acc@0.5 {row.source}"].append(hit)
    overall = Estimate.percent([row.image for row in rows], right)
    return {"Acc@0.5": overall, **{name: 100 * fmean(found) for name, found in sorted(by_source.items())}}


def _refusals(request: Request, options: Options, grounder: Grounder, rows: list[BoxRow]) -> Report:
    """Ask every image for every label of the file."""
    if options.candidates == "given":
        raise InputError("a file of boxes tests refusals, and given candidates would give the answers away")
    rows, report = _unseen(request, rows, grounder)
    if not (labels := sorted({found.label for row in rows for found in row.objects})):
        raise InputError(f"{request.data}: no image that can be scored has a box, so there is nothing to ask for")
    queries = grounder.queries(labels)
    looked_at = (grounder.image(row.image) for row in track(rows, "Grounding"))
    scores = np.array([[presence(image, query) for query in queries] for image in looked_at]).round(4)
    if request.save is not None:
        write_predictions(request.save, rows, [{"scores": dict(zip(labels, row, strict=True))} for row in scores])
    there = np.array([np.isin(labels, [found.label for found in row.objects]) for row in rows])
    report |= {"images": len(rows), "classes": len(labels)}
    for name, asked in (("absent", ~there), ("present", there)):
        report[f"{name} asked"] = int(asked.sum())
        if images := [rows[index].image for index in asked.nonzero()[0]]:
            report[f"{name} refused"] = Estimate.percent(images, scores[asked] < options.min_score)
    return report


def _unseen(request: Request, rows: list[Row], grounder: Grounder) -> tuple[list[Row], Report]:
    """The rows without those on the shipped weights' training images, and the report's line about that."""
    if grounder.run.folder != DEFAULT_RUN:
        return rows, {}
    seen = request.seen_in_training(rows, range(len(rows)), DEFAULT_RUN / IMAGES)
    return [row for place, row in enumerate(rows) if place not in seen], {LEFT_OUT: len(seen)} if seen else {}
