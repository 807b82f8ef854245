"""Ranking statements about an advertisement, and scoring that on labelled data."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from foveal.boxes import Box, Floats
from foveal.data.precomputed import is_precomputed
from foveal.data.rows import AdRow
from foveal.data.source import Record, Source
from foveal.disk import StrPath
from foveal.errors import InputError
from foveal.perception import ocr as reader
from foveal.perception.image import ImageSource
from foveal.perception.pipeline import Pipeline
from foveal.perception.runtime import resolve_device
from foveal.perception.text import clean_text
from foveal.progress import track
from foveal.scenes import Scene
from foveal.store.looker import TEXT_BATCH, get_looker
from foveal.tasks.interpret import Ranked, Weighed, weigh
from foveal.training.run import read_run

log = logging.getLogger("foveal")

MAX_STATEMENTS = 1000
SIZES = (50, 15)
DRAWN = 3
SHARPNESS = 20  # turns a trained run's cosines into log odds


class _Interpreter:
    def __init__(self, model: StrPath | None, ocr: bool | None, device: str | None) -> None:
        if ocr and model is not None:
            raise InputError("a trained ADVISE does not read printed text; leave out --ocr or --model")
        if ocr and not reader.available():
            raise InputError(f"reading an ad's printed text needs the ocr extra: {reader.INSTALL}")
        self.reads = model is None and ocr is not False and reader.available()
        if model is None and ocr is None and not self.reads:
            log.warning("The ad's printed text is not read. For that: %s", reader.INSTALL)
        run = None if model is None else read_run(model, "interpret")
        self.looker = get_looker(device, Pipeline.from_json(run.pipeline) if run else None)
        self.model: Any = run and run.load(resolve_device(device))

    def weigh(self, image: ImageSource, scene: Scene, statements: Sequence[str], cached: bool = False) -> Weighed:
        """The statements' vectors are written to disk only if they may be `cached`."""
        if self.model:
            cosines, regions, symbols = self.model.weigh(scene, statements)
            return Weighed(SHARPNESS * cosines, regions, symbols)
        vectors = self.looker.phrases(statements) if cached else self._encode(statements)
        return weigh(self.looker, scene, statements, vectors, reader.read_text(image) if self.reads else ())

    def _encode(self, texts: Sequence[str]) -> Floats:
        starts = track(range(0, len(texts), TEXT_BATCH), "Encoding statements")
        return np.concatenate([self.looker.perceiver.text.encode(texts[at : at + TEXT_BATCH]) for at in starts])


def read_statements(path: StrPath) -> list[str]:
    """A text file with a statement on each line, or a JSON list of them."""
    source = Source(Path(path).expanduser())
    if source.suffix == ".json":
        return list(Record(str(source.path), {"statements": source.parse_json(source.text)}).texts("statements"))
    if source.suffix in (".csv", ".tsv", ".jsonl") or "\0" in source.text:
        raise InputError(f"{source.path}: expected plain UTF-8 text with one statement on each line, or a .json list")
    return [line for _, line in source.lines()]


def interpret(
    image: ImageSource,
    statements: Sequence[str],
    *,
    ocr: bool | None = None,
    draw: StrPath | None = None,
    model: StrPath | None = None,
    device: str | None = None,
) -> list[Ranked]:
    """The distinct statements, from the likeliest message of the advertisement to the least likely.

    `ocr` reads its printed text; by default it does if the extra is installed. `draw` is a picture to write, of the
    regions behind the first three. `model` is a trained ADVISE's folder.
    """
    if isinstance(statements, str):
        raise InputError("expected a list of statements; got one text")
    texts = list(dict.fromkeys(" ".join(text.split()) for text in statements if text.strip()))
    if not 1 <= len(texts) <= MAX_STATEMENTS:
        raise InputError(f"expected 1 to {MAX_STATEMENTS} statements; got {len(texts)}")
    for text in texts:
        clean_text(text)
    if draw is not None:
        from foveal.tasks.draw import check_target, draw_legend, save_drawing

        check_target(draw, image)
    interpreter = _Interpreter(model, ocr, device)
    scene = interpreter.looker.scene(image)
    ranked = interpreter.weigh(image, scene, texts).ranked(scene, texts)
    if draw is not None:
        whole: Box = (0, 0, *scene.size_wh)
        lines = [f"{one.text} ({'; '.join([f'{one.score:.2f}', *one.symbols])})" for one in ranked[:DRAWN]]
        save_drawing(
            draw_legend(image, [(one.box or whole, line) for one, line in zip(ranked, lines, strict=False)]), draw
        )
    return ranked


def with_dense_captions(rows: Sequence[Any], device: str | None) -> list[AdRow]:
    """The rows, with the default describer's phrases for the ads that have no dense captions."""
    from foveal.api.describe import describe

    lacking = [row.image for row in rows if not row.dense_captions and not is_precomputed(row.image)]
    get_looker(device).scenes(lacking)
    made = {image: describe(image, k=5, device=device) for image in track(lacking, "Describing")}
    return [
        replace(row, dense_captions=row.dense_captions or tuple(one.text for one in made.get(row.image, ())))
        for row in rows
    ]


@dataclass(frozen=True)
class Options:
    ocr: bool = False
    seed: int = 0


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
    """Rank, Recall@3 and accuracy among 50 and 15 drawn statements, and among the data's own candidates."""
    from foveal.api.evaluate import read_options
    from foveal.data.predictions import match_predictions, write_predictions
    from foveal.data.read import read_rows
    from foveal.metrics.ads import ranking_scores

    chosen = read_options(Options(), options)
    if predictions is not None and (model is not None or save is not None or "ocr" in options):
        raise InputError("--predictions scores a file of scores, so it takes no --model, --save or ocr")
    rows = read_rows(data, AdRow, images=images, split=split, labelled=save is None, need_images=not predictions)
    lists = _candidates(rows, chosen.seed)
    asked = [list(dict.fromkeys(text for own in lists.values() for text in own[at])) for at in range(len(rows))]
    report: dict[str, Any] = {"ads": len(rows)}
    if predictions is not None:
        scores = [_saved(record) if record else {} for record in match_predictions(predictions, rows)]
    else:
        interpreter = _Interpreter(model, chosen.ocr if "ocr" in options else None, device)
        report["printed text"] = "read" if interpreter.reads else "not read"
        scores = _scores(interpreter, rows, asked)
    if save is not None:
        best = [max(found, key=found.__getitem__, default=None) for found in scores]
        write_predictions(save, rows, [{"best": b, "scores": s} for b, s in zip(best, scores, strict=True)])
    for name, own in lists.items():
        for topic in [None, *sorted({row.topic for row in rows if row.topic})]:
            scored = [at for at, row in enumerate(rows) if row.statements and own[at] and topic in (None, row.topic)]
            if scored:
                values = [[scores[at].get(text, np.nan) for text in own[at]] for at in scored]
                figures = ranking_scores([own[at] for at in scored], values, [rows[at].statements for at in scored])
                report |= {f"{key}, {name}{f', {topic}' if topic else ''}": value for key, value in figures.items()}
    if not any(row.statements for row in rows):
        report["note"] = "no row could be scored; the predictions were saved"
    return report


def _candidates(rows: Sequence[AdRow], seed: int) -> dict[str, Sequence[Sequence[str]]]:
    """For each protocol, each ad's statements to rank. One that the data is too small for is left out."""
    from foveal.metrics.ads import draw_candidates, plain

    lists: dict[str, Sequence[Sequence[str]]] = {}
    if any(row.statements for row in rows):
        for size in SIZES:
            drawn = draw_candidates([row.statements for row in rows], size, seed)
            if all(len(texts) == size for texts in drawn):
                lists[f"3 in {size}"] = [
                    texts if row.statements else [] for row, texts in zip(rows, drawn, strict=True)
                ]
            else:
                log.warning("The data has too few statements to draw %d candidates for each ad.", size)
    if any(row.candidates for row in rows):
        lists["given"] = [row.candidates for row in rows]
    for row in rows:
        if row.statements and row.candidates and not {*map(plain, row.statements)} & {*map(plain, row.candidates)}:
            raise InputError(f"{row.image}: none of its true statements is among its candidates; list all to rank")
    if not lists:
        raise InputError(f"there is nothing to rank: give each ad 'candidates', or {min(SIZES)} statements in all")
    return lists


def _scores(interpreter: _Interpreter, rows: Sequence[AdRow], asked: list[list[str]]) -> list[dict[str, float]]:
    scenes = interpreter.looker.scenes([row.image for row in rows])
    if not interpreter.model:
        interpreter.looker.phrases(list({text for texts in asked for text in texts}))
    scores = []
    for row, scene, texts in zip(track(rows, "Ranking"), scenes, asked, strict=True):
        log_odds = interpreter.weigh(row.image, scene, texts, cached=True).log_odds.tolist() if texts else []
        scores.append(dict(zip(texts, log_odds, strict=True)))
    return scores


def _saved(record: Record) -> dict[str, float]:
    given = Record.of(record.where, record.value("scores")).fields
    if not all(type(score) in (int, float) for score in given.values()):
        raise record.error("'scores' must give each statement a number")
    return {" ".join(text.split()): score for text, score in given.items()}
