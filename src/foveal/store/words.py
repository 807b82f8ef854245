"""The words and the date of each file, and the full-text index over those words.

Triggers queue a file as stale when it, its caption or its printed text changes. `tasks/words.py` reads the queue.
"""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from foveal.boxes import Box
from foveal.data.pictures import split_page
from foveal.store.database import AMONG, Store, path_range, taken_between
from foveal.store.sqlite import Ids
from foveal.text.fulltext import spellings

Source = Literal["name", "folder", "title", "caption", "keyword", "text"]  # the last is printed text
Column = Literal["own", "folders", "printed"]

BREAK = " \u00b6 "  # a token that no query has, so that a phrase cannot run from one text into the next
DEPTH = "\u00b7"  # comes between a word of a folder's name and that folder's depth
MAX_DEPTH = 16  # names are matched down to this many levels under the folder that is searched


class Text(NamedTuple):
    source: Source
    text: str
    box: Box | None = None


class Stale(NamedTuple):
    id: int
    path: str
    content: bytes


@dataclass(frozen=True)
class FileWords:
    id: int
    taken: str | None
    texts: tuple[Text, ...]  # from metadata, a person's caption and printed text; the path has the rest


class WordIndex:
    def __init__(self, store: Store) -> None:
        self._store = store

    def stale(self, folder: Path) -> list[Stale]:
        """The readable files under a folder whose words are out of date, in order of path."""
        rows = self._store.query(
            "SELECT id, path, content FROM stale_words CROSS JOIN files USING (path)"
            " WHERE stale_words.path >= ? AND stale_words.path < ? AND NOT missing AND error IS NULL ORDER BY 2",
            path_range(folder),
        )
        return [Stale(number, os.fsdecode(path), content) for number, path, content in rows]

    def put(self, read: Iterable[tuple[Stale, str | None, Sequence[Text]]]) -> None:
        """Store each file's date and the texts of its metadata, and index all its words."""
        with self._store.transaction() as connection:
            for stale, taken, texts in read:
                path = os.fsencode(stale.path)
                # Another process may have done it meanwhile, or have queued the file again.
                if not connection.execute("DELETE FROM stale_words WHERE id = ?", [stale.id]).rowcount:
                    continue
                connection.execute(
                    "INSERT INTO file_words (path, taken_at, texts) VALUES (?, ?, ?)"
                    " ON CONFLICT (path) DO UPDATE SET taken_at = excluded.taken_at, texts = excluded.texts",
                    [path, taken, json.dumps([text[:2] for text in texts])],
                )
                words = self.words_of([stale.path])[stale.path]
                number, columns = words.id, _columns(stale.path, words.texts)
                connection.execute("DELETE FROM word_index WHERE rowid = ?", [number])
                connection.execute(
                    "INSERT INTO word_index (rowid, own, folders, printed) VALUES (?, ?, ?, ?)", [number, *columns]
                )

    def raw_twins(self, path: str) -> list[Path]:
        """The raw files that a JPEG stands for."""
        rows = self._store.query("SELECT path FROM page_counts WHERE twin = ?", [os.fsencode(path)])
        return [Path(os.fsdecode(raw)) for (raw,) in rows]

    def words_of(self, paths: Sequence[str]) -> dict[str, FileWords]:
        """For those of the files that have been read."""
        sql = (
            "SELECT id, taken_at, texts, lines, ("
            " SELECT json_group_array(caption) FROM tracked WHERE present AND caption IS NOT NULL"
            " AND path IN (SELECT ?1 UNION ALL SELECT path FROM page_counts WHERE twin = ?1)"
            ") FROM file_words JOIN files USING (path) LEFT JOIN printed USING (content) WHERE file_words.path = ?1"
        )
        found = {}
        for path in paths:
            for number, taken, metadata, lines, captions in self._store.query(sql, [os.fsencode(path)]):
                texts = [Text("caption", caption) for caption in json.loads(captions)]
                texts += [Text(source, text) for source, text in json.loads(metadata)]
                texts += [Text("text", text, tuple(box)) for text, box in json.loads(lines or "[]")]
                found[path] = FileWords(number, taken, tuple(texts))
        return found

    def holding(self, phrases: Sequence[str], column: Column, folder: Path) -> Ids:
        """The ids of the files, anywhere, that have any of these phrases of index words in a column.

        Only the names of folders that lie deeper than `folder` count, since every file in it shares the others.
        """
        if not phrases:
            return np.zeros(0, np.int64)
        if column == "folders":
            depths = range(len(folder.parts), len(folder.parts) + MAX_DEPTH)
            phrases = [_at_depth(phrase, depth) for phrase in phrases for depth in depths]
        expression = " OR ".join(f'"{phrase}"' for phrase in phrases)  # index words hold no quotation marks
        return self._store.ids(
            "SELECT rowid AS id FROM word_index WHERE word_index MATCH ?", [f"{column}: ({expression})"]
        )

    def scenes_of(self, ids: Ids, pipeline_id: int, folder: Path, days: tuple[date | None, date | None]) -> Ids:
        """Rows of a file's id and its scene's, for those of the files that are in the folder and the period."""
        in_period, *bounds = taken_between(*days)
        [columns] = self._store.query(
            "SELECT json_group_array(file_words.id), json_group_array(scenes.id) FROM file_words"
            " CROSS JOIN files USING (path) CROSS JOIN scenes INDEXED BY scenes_by_pipeline"
            f" ON pipeline = ? AND scenes.content = files.content WHERE file_words.id {AMONG}"
            f" AND +file_words.path >= ? AND +file_words.path < ? AND NOT missing AND {in_period}",
            [pipeline_id, json.dumps(ids.tolist()), *path_range(folder), *bounds],
        )
        return np.array([json.loads(column) for column in columns], np.int64).T

    def scenes_taken(self, pipeline_id: int, folder: Path, days: tuple[date | None, date | None]) -> Ids:
        """A scene's id for each file under the folder whose date is from one day to another, both included."""
        in_period, *bounds = taken_between(*days)
        return self._store.ids(
            "SELECT scenes.id AS id FROM file_words INDEXED BY words_by_date CROSS JOIN files USING (path)"
            " CROSS JOIN scenes INDEXED BY scenes_by_pipeline ON pipeline = ? AND scenes.content = files.content"
            f" WHERE {in_period} AND file_words.path >= ? AND file_words.path < ? AND NOT missing",
            [pipeline_id, *bounds, *path_range(folder)],
        )

    def count_undated(self, folder: Path) -> int:
        return self._store.query(
            "SELECT count(*) FROM file_words INDEXED BY words_by_date CROSS JOIN files USING (path)"
            " WHERE taken_at IS NULL AND file_words.path >= ? AND file_words.path < ?"
            " AND NOT missing AND error IS NULL",
            path_range(folder),
        )[0][0]


def path_texts(path: str, folder: Path) -> list[Text]:
    """A file's name, and those of the folders that lead to it from `folder`."""
    *folders, name = Path(split_page(path)[0]).relative_to(folder).parts
    return [Text("name", name), *(Text("folder", part) for part in folders)]


def _columns(path: str, texts: Sequence[Text]) -> tuple[str, str, str]:
    """A document's name is to its later pages what a folder's name is to its files."""
    file, page = split_page(path)
    parts = Path(file).parts
    own = [text.text for text in texts if text.source != "text"]
    if page == 1:
        parts, own = parts[:-1], [parts[-1], *own]
    printed = " ".join(text.text for text in texts if text.source == "text")
    return (
        BREAK.join(one for text in own for one in spellings(text)),
        BREAK.join(_at_depth(one, depth) for depth, part in enumerate(parts) for one in spellings(part)),
        BREAK.join(spellings(printed)),
    )


def _at_depth(phrase: str, depth: int) -> str:
    return " ".join(f"{token}{DEPTH}{depth}" for token in phrase.split())
