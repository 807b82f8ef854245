"""Saved search results, from Foveal or another tool, as scores for the data's rows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from foveal.data.formats.registry import read_records
from foveal.data.predictions import images_of, report_matches
from foveal.data.rows import CaptionRow, PairRow
from foveal.data.source import Record, Source, brief, reading
from foveal.disk import StrPath
from foveal.errors import InputError


def predicted_scores(path: StrPath, rows: Sequence[CaptionRow]) -> tuple[np.ndarray, bool]:
    """Captions x images scores, and whether they can also be compared between captions.

    A .npy file holds that matrix or its transpose. In any other, a record has a `query` and its `images`, best first.
    """
    source = Source(path)
    queries = [caption for row in rows for caption in row.captions]
    shape = len(queries), len(rows)
    if source.suffix == ".npy":
        return _matrix(source.path, shape), True
    records = read_records(source)
    listed = [_names(record) for record in records]
    places = {name: record.where for record, names in zip(records, listed, strict=True) for name in names}
    images = images_of([Record(where, {"image": name}) for name, where in places.items()], rows, source.path)
    columns = {row.image: column for column, row in enumerate(rows)}
    column_of = {name: columns[image] for name, image in zip(places, images, strict=True) if image}
    rankings: dict[str, dict[int, int]] = {}  # for each query, the first rank of each column
    for record, names in zip(records, listed, strict=True):
        ranks = rankings.setdefault(record.text("query"), {})
        for rank, name in enumerate(names):
            if name in column_of:
                ranks.setdefault(column_of[name], rank)
    found = [rankings.get(query, {}) for query in queries]
    unused = len(rankings.keys() - {query for query, ranks in zip(queries, found, strict=True) if ranks})
    report_matches(source.path, list(map(bool, found)), unused, "text and image", "queries")
    scores = np.full(shape, np.nan, np.float32)
    for line, ranks in zip(scores, found, strict=True):
        line[list(ranks)] = [-rank for rank in ranks.values()]
    return scores, False


def _names(record: Record) -> list[str | int]:
    if not set(map(type, names := record.items("images"))) <= {str, int}:
        raise record.error(f"'images' must be a list of paths or ids, got {brief(names)}")
    return names


def predicted_pair_scores(path: StrPath, rows: Sequence[PairRow]) -> np.ndarray:
    """Each row's two `scores`: its caption's, then its negative's."""
    source = Source(path)
    records, given = read_records(source), {}
    for record, image in zip(records, images_of(records, rows, source.path), strict=True):
        scores = record.items("scores")
        if [type(score) in (int, float) for score in scores] != [True, True]:
            raise record.error(f"'scores' must be two numbers, got {brief(scores)}")
        given[image, record.text("caption"), record.text("negative")] = scores
    keys = [(row.image, row.caption, row.negative) for row in rows]
    report_matches(source.path, [key in given for key in keys], len(given.keys() - keys), "text and image", "pairs")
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
