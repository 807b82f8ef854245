"""Ranking statements about an advertisement."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from foveal.boxes import Floats
from foveal.data.precomputed import is_precomputed
from foveal.data.rows import AdRow
from foveal.disk import StrPath
from foveal.errors import InputError
from foveal.perception import ocr as reader
from foveal.perception.image import ImageSource
from foveal.perception.text import MAX_CHARACTERS
from foveal.progress import track
from foveal.scenes import Scene
from foveal.store.features import get_feature_store
from foveal.tasks.arguments import check_image, check_list, check_texts
from foveal.tasks.describe import describe
from foveal.tasks.draw import check_drawing, draw_legend, save_drawing
from foveal.tasks.interpret.zero_shot import Ranked, StatementScores, score_statements
from foveal.tasks.runs import feature_store_for, loaded
from foveal.training.run import read_run

log = logging.getLogger("foveal")

MAX_STATEMENTS = 1000
DRAWN = 3
DENSE_CAPTIONS = 5
LOGIT_SCALE = 20  # turns a trained run's cosines into log odds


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
    image = check_image(image)
    written = [text for text in check_list(statements, "statements") if str(text).strip()]
    texts = check_texts(written, "statements", 1, MAX_STATEMENTS, MAX_CHARACTERS)
    if draw is not None:
        check_drawing(draw, image)
    ranker = ranker_for(model, ocr, device)
    ranker.preload()
    scene = ranker.feature_store.scene(image)
    ranked = ranker.score(image, scene, texts).ranked(scene, texts)
    if draw is not None:
        legend = [
            (one.box or (0, 0, *scene.size_wh), f"{one.text} ({'; '.join([f'{one.score:.2f}', *one.symbols])})")
            for one in ranked[:DRAWN]
        ]
        save_drawing(draw_legend(image, legend), draw)
    return ranked


class ZeroShotRanker:
    """The default. It `reads` an ad's printed text, or does not."""

    def __init__(self, ocr: bool | None, device: str | None) -> None:
        if ocr and not reader.available():
            raise InputError(f"reading an ad's printed text needs the ocr extra: {reader.INSTALL}")
        self.reads = ocr is not False and reader.available()
        if ocr is None and not self.reads:
            log.warning("The ad's printed text is not read. For that: %s", reader.INSTALL)
        self.feature_store = get_feature_store(device)
        self.encoder = self.feature_store.extractor.text
        self.encode: Callable[[Sequence[str]], Floats] = self.encoder.encode_many

    def preload(self) -> None:
        """Start to load what `score` needs, while the image's features are extracted."""
        self.encoder.tower.preload()
        if self.reads:
            reader.preload()

    def precompute(self, statements: Sequence[str]) -> None:
        """Encode a data set's statements together, and keep them on disk. A user's own are never kept."""
        self.encode = self.feature_store.phrases
        self.encode(statements)

    def score(self, image: ImageSource, scene: Scene, statements: Sequence[str]) -> StatementScores:
        lines = reader.read_text(image) if self.reads else ()
        return score_statements(self.feature_store, scene, statements, self.encode(statements), lines)


class TrainedRanker:
    """A run, such as ADVISE's."""

    reads = False

    def __init__(self, model: StrPath, device: str | None) -> None:
        run = read_run(model, "interpret")
        self.feature_store, self.model = feature_store_for(run, device), loaded(run, device)

    def preload(self) -> None:
        """The model is loaded already."""

    def precompute(self, statements: Sequence[str]) -> None:
        """The model has its own word vectors."""

    def score(self, image: ImageSource, scene: Scene, statements: Sequence[str]) -> StatementScores:
        cosines, regions, symbols = self.model.score_statements(scene, statements)
        return StatementScores(LOGIT_SCALE * cosines, regions, symbols)


Ranker = ZeroShotRanker | TrainedRanker


def ranker_for(model: StrPath | None, ocr: bool | None, device: str | None) -> Ranker:
    if model is None:
        return ZeroShotRanker(ocr, device)
    if ocr:
        raise InputError("a trained ADVISE does not read printed text; leave out --ocr or --model")
    return TrainedRanker(model, device)


def with_dense_captions(rows: Sequence[Any], device: str | None) -> list[AdRow]:
    """The rows, with the default describer's phrases for the ads that have no dense captions."""
    lacking = [row.image for row in rows if not row.dense_captions and not is_precomputed(row.image)]
    get_feature_store(device).scenes(lacking)
    described = {image: describe(image, k=DENSE_CAPTIONS, device=device) for image in track(lacking, "Describing")}
    return [
        replace(row, dense_captions=row.dense_captions or tuple(one.text for one in described.get(row.image, ())))
        for row in rows
    ]
