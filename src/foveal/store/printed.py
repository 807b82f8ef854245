"""Printed text, stored by content. A picture that seems to hold some has a row, with no lines until it is read."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from more_itertools import map_reduce, sliced

from foveal.perception import ocr
from foveal.perception.image import ImageSource
from foveal.perception.ocr import TextLine
from foveal.perception.pipeline import Pipeline
from foveal.scenes import l2_normalise
from foveal.store.database import Store, path_range
from foveal.store.features import FeatureStore

SCENES_AT_ONCE = 2000


class PrintedText(NamedTuple):
    likely: bool  # the picture looks as if it holds words, or some have been read in it
    lines: tuple[TextLine, ...] | None  # from top to bottom; None if it has not been read


def printed_text(feature_store: FeatureStore, image: ImageSource, *, always: bool = False) -> PrintedText:
    """An image's stored lines. Without any, it is read now if the `ocr` extra is there and it seems to hold words.

    `always` reads it even if it does not seem to, as a question about a small label needs.
    """
    table, lazy = PrintedTable(feature_store.store), feature_store.lazy_image(image)
    if (lines := table.lines(lazy.content)) is not None:
        return PrintedText(bool(lines), lines)
    likely = bool(ocr.may_have_text(feature_store.pipeline, feature_store.scene(image).vector[None])[0])
    if not ((likely or always) and ocr.available()):
        return PrintedText(likely, None)
    lines = tuple(ocr.read_text(image))
    if lazy.file:
        table.put(lazy.content, lines)
    return PrintedText(bool(lines), lines)


class PrintedTable:
    def __init__(self, store: Store) -> None:
        self._store = store

    def lines(self, content: bytes) -> tuple[TextLine, ...] | None:
        for (lines,) in self._store.query("SELECT lines FROM printed WHERE content = ? AND lines NOT NULL", [content]):
            return tuple(TextLine(text, tuple(box)) for text, box in json.loads(lines))
        return None

    def lines_of_same_pixels(self, content: bytes) -> tuple[TextLine, ...] | None:
        """Those that were read in another file with this content's picture."""
        rows = self._store.query(
            "SELECT content FROM pixels CROSS JOIN printed USING (content)"
            " WHERE digest IN (SELECT digest FROM pixels WHERE content = ?) AND lines NOT NULL LIMIT 1",
            [content],
        )
        return self.lines(rows[0][0]) if rows else None

    def put(self, content: bytes, lines: Sequence[TextLine]) -> None:
        packed = json.dumps([(line.text, line.box) for line in lines], separators=(",", ":"))
        self._store.query("INSERT OR REPLACE INTO printed VALUES (?, ?)", [content, packed])

    def queue(self, contents: Iterable[bytes]) -> None:
        """Have these read, unless they have been."""
        with self._store.transaction() as connection:
            connection.executemany("INSERT OR IGNORE INTO printed VALUES (?, NULL)", [[one] for one in contents])

    def screen(self, pipeline: Pipeline) -> None:
        """Queue those of the scenes stored since the last call that seem to hold words. No image is opened."""
        pipeline_id = self._store.pipeline_id(pipeline)
        [(last,)] = self._store.query("SELECT screened FROM pipelines WHERE id = ?", [pipeline_id])
        for ids in sliced(self._store.scene_ids_after(pipeline_id, last), SCENES_AT_ONCE):
            rows = self._store.query(
                "SELECT content, substr(vectors, 1, length(vectors) / (1 + json_array_length(labels))) FROM scenes"
                " WHERE id BETWEEN ? AND ? AND +pipeline = ?",
                [ids[0], ids[-1], pipeline_id],
            )
            for alike in map_reduce(rows, lambda row: len(row[1])).values():
                vectors = l2_normalise(np.array([np.frombuffer(vector, np.int8) for _, vector in alike], np.float32))
                self.queue(alike[index][0] for index in np.flatnonzero(ocr.may_have_text(pipeline, vectors)))
            self._store.query("UPDATE pipelines SET screened = ? WHERE id = ?", [ids[-1], pipeline_id])

    def unread(self, folder: Path) -> list[tuple[bytes, str]]:
        """The queued contents that the folder has, each with one of its paths."""
        rows = self._store.query(
            "SELECT content, min(path) FROM printed INDEXED BY unread CROSS JOIN files INDEXED BY files_by_content"
            " USING (content) WHERE lines IS NULL AND path >= ? AND path < ? AND NOT missing AND error IS NULL"
            " GROUP BY content ORDER BY 2",
            path_range(folder),
        )
        return [(content, os.fsdecode(path)) for content, path in rows]
