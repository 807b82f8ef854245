"""Saved search results, from Foveal or another tool, as scores for the data's rows."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from unicodedata import normalize

import numpy as np

from foveal.data.formats import read_records
from foveal.data.predictions import ImageFinder
from foveal.data.rows import CaptionRow, PairRow
from foveal.data.source import Record, Source, brief, reading
from foveal.disk import StrPath
from foveal.errors import InputError

log = logging.getLogger("foveal")
_key = partial(normalize, "NFC")  # a text is the same however its accents are written


def predicted_scores(path: StrPath, rows: Sequence[CaptionRow]) -> tuple[np.ndarray, bool]:
    """Captions x images scores, and whether they can also be compared between captions.

    A .npy file holds that matrix or its transpose. In any other, a record has a `query` and its `images`, best first.
    """
    source = Source(Path(path).expanduser())
    queries = [_key(caption) for row in rows for caption in row.captions]
    shape = len(queries), len(rows)
    if source.suffix == ".npy":
        return _matrix(source.path, shape), True
    records = read_records(source)
    listed = [
        (_key(record.text("query")), rank, Record(record.where, {"image": name}))
        for record in records
        for rank, name in enumerate(record.items("images"))
    ]
    columns = {row.image: column for column, row in enumerate(rows)}
    rankings: dict[str, dict[int, int]] = {}
    found = ImageFinder(rows, source.path.parent.resolve()).find([image for _, _, image in listed])
    for (query, rank, _), image in zip(listed, found, strict=True):
        if image is not None:
            rankings.setdefault(query, {}).setdefault(columns[image], rank)
    scores = np.full(shape, np.nan, np.float32)
    for line, query in zip(scores, queries, strict=True):
        for column, rank in rankings.get(query, {}).items():
            line[column] = -rank
    _check_found(source.path, [query in rankings for query in queries])
    return scores, False


def predicted_pair_scores(path: StrPath, rows: Sequence[PairRow]) -> np.ndarray:
    """Each row's two `scores`: its caption's, then its negative's."""
    source = Source(Path(path).expanduser())
    records, given = read_records(source), {}
    for record, image in zip(records, ImageFinder(rows, source.path.parent.resolve()).find(records), strict=True):
        scores = record.items("scores")
        if [type(score) in (int, float) for score in scores] != [True, True]:
            raise record.error(f"'scores' must be two numbers, got {brief(scores)}")
        given[image, _key(record.text("caption")), _key(record.text("negative"))] = scores
    keys = [(row.image, _key(row.caption), _key(row.negative)) for row in rows]
    _check_found(source.path, [key in given for key in keys])
    return np.array([given.get(key, (0, 0)) for key in keys], float)


def _matrix(path: Path, shape: tuple[int, int]) -> np.ndarray:
    with reading(path):
        try:
            scores = np.lib.format.open_memmap(path, "r")
        except ValueError as error:
            raise InputError(f"{path}: not an array of numbers: {error}") from None
    if scores.dtype.kind not in "fiu" or scores.shape not in (shape, shape[::-1]):
        raise InputError(
            f"{path}: expected numbers for {shape[0]} captions x {shape[1]} images; got {scores.dtype} {scores.shape}"
        )
    return scores if scores.shape == shape else scores.T


def _check_found(path: Path, found: Sequence[bool]) -> None:
    if not any(found):
        raise InputError(f"{path}: none of its predictions is about the data's texts and images")
    if missing := found.count(False):
        log.warning("%s: %d of %d queries have no prediction, and score zero", path, missing, len(found))
