"""Rank, Recall@3 and accuracy among 50 and 15 drawn statements, and among the data's own candidates."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

from foveal.data.predictions import match_predictions, write_predictions
from foveal.data.rows import AdRow
from foveal.data.source import Record
from foveal.errors import InputError
from foveal.evaluation.request import Report, Request
from foveal.metrics.ads import draw_candidates, plain, scores_by_ad
from foveal.metrics.bootstrap import Estimate, mean_of
from foveal.progress import track
from foveal.tasks.interpret import Ranker, ranker_for

log = logging.getLogger("foveal")

MODEL_OPTIONS = ("ocr",)
SIZES = (50, 15)
Candidates = Sequence[Sequence[str]]  # each ad's statements to rank


@dataclass(frozen=True)
class Options:
    ocr: bool = False  # unless it is given, print is read if the extra is installed
    seed: int = 0


def score(request: Request, options: Options) -> Report:
    rows = request.rows(AdRow)
    note = {} if any(row.statements for row in rows) else request.unscored("no ad has a true statement")
    protocols = _protocols(rows, options.seed)
    report: Report = {"ads": len(rows)}
    if request.predictions is not None:
        scores = [_saved(record) if record else {} for record in match_predictions(request.predictions, rows)]
    else:
        ranker = ranker_for(request.model, options.ocr if "ocr" in request.given else None, request.device)
        report["printed text"] = "read" if ranker.reads else "not read"
        asked = [
            dict.fromkeys(text for own in lists for text in own) for lists in zip(*protocols.values(), strict=True)
        ]
        scores = _scores(ranker, rows, [list(texts) for texts in asked])
    if request.save is not None:
        saved = [{"best": max(own, key=own.__getitem__, default=None), "scores": own} for own in scores]
        write_predictions(request.save, rows, saved)
    for name, lists in protocols.items():
        for topic in [None, *sorted({row.topic for row in rows if row.topic})]:
            scored = [at for at, row in enumerate(rows) if row.statements and lists[at] and topic in (None, row.topic)]
            if scored:
                values = [[scores[at].get(text, math.nan) for text in lists[at]] for at in scored]
                figures = scores_by_ad([lists[at] for at in scored], values, [rows[at].statements for at in scored])
                for key, each in figures.items():
                    if topic:
                        report[f"{key}, {name}, {topic}"] = float(each.mean())
                    else:
                        report[f"{key}, {name}"] = Estimate([rows[at].image for at in scored], mean_of(each))
    return report | note


def _protocols(rows: Sequence[AdRow], seed: int) -> dict[str, Candidates]:
    """The candidates of each protocol, but for one that the data is too small for."""
    protocols: dict[str, Candidates] = {}
    if any(row.statements for row in rows):
        for size in SIZES:
            drawn = draw_candidates([row.statements for row in rows], size, seed)
            if all(len(texts) == size for texts in drawn):
                protocols[f"3 in {size}"] = [
                    own if row.statements else [] for row, own in zip(rows, drawn, strict=True)
                ]
            else:
                log.warning("The data has too few statements to draw %d candidates for each ad.", size)
    if any(row.candidates for row in rows):
        protocols["given"] = [row.candidates for row in rows]
    for row in rows:
        if row.statements and row.candidates and not {*map(plain, row.statements)} & {*map(plain, row.candidates)}:
            raise InputError(f"{row.image}: none of its true statements is among its candidates; list all to rank")
    if not protocols:
        raise InputError(f"there is nothing to rank: give each ad 'candidates', or {min(SIZES)} statements in all")
    return protocols


def _scores(ranker: Ranker, rows: Sequence[AdRow], asked: Candidates) -> list[dict[str, float]]:
    scenes = ranker.feature_store.scenes([row.image for row in rows])
    ranker.precompute(list(dict.fromkeys(text for texts in asked for text in texts)))
    scores = []
    for row, scene, texts in zip(track(rows, "Ranking"), scenes, asked, strict=True):
        log_odds = ranker.score(row.image, scene, texts).log_odds.tolist() if texts else []
        scores.append(dict(zip(texts, log_odds, strict=True)))
    return scores


def _saved(record: Record) -> dict[str, float]:
    given = Record.of(record.where, record.value("scores")).fields
    if not all(type(score) in (int, float) for score in given.values()):
        raise record.error("'scores' must give each statement a number")
    return {" ".join(text.split()): score for text, score in given.items()}
