"""Imported articles: passages in SQLite's full-text index, ranked by BM25."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from foveal.errors import InputError
from foveal.knowledge.index.imports import any_of, imported, storable
from foveal.knowledge.read.articles import EXPECTED, article_files, read_articles
from foveal.progress import track
from foveal.text.words import folded, sentences

PASSAGE_CHARACTERS = 1200
SENTENCE_CHARACTERS = 600
# A sentence, or as much of it as fits. textwrap would take quadratic time on one long word.
_PIECE = re.compile(rf"\S.{{0,{SENTENCE_CHARACTERS - 1}}}(?!\S)|\S{{{SENTENCE_CHARACTERS}}}")
_SCHEMA = """
CREATE VIRTUAL TABLE passages USING fts5(
    title, text, source UNINDEXED, tokenize = 'porter unicode61 remove_diacritics 2');
INSERT INTO passages (passages, rank) VALUES ('rank', 'bm25(5, 1)');
CREATE TABLE titles (folded TEXT NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL, PRIMARY KEY (folded, first))
    WITHOUT ROWID
"""
_SELECT = "SELECT title, text, source FROM passages WHERE "


class Passage(NamedTuple):
    title: str
    text: str  # one sentence a line
    source: str

    @property
    def sentences(self) -> list[str]:
        return self.text.split("\n")

    @property
    def citation(self) -> str:
        return f"{self.title} ({self.source})" if self.title else self.source


class ArticleIndex:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._database = imported(path, article_files(path), _SCHEMA, self._fill)

    def search(self, *groups: Sequence[str], limit: int) -> list[Passage]:
        """The best passages that hold a word or phrase of every group. No text is read as FTS5's query syntax."""
        clauses = [any_of(group) for group in groups]
        if not clauses or not all(clauses):
            return []
        rows = self._database.query(_SELECT + "passages MATCH ? ORDER BY rank LIMIT ?", [" AND ".join(clauses), limit])
        return [Passage(*row) for row in rows]

    def titled(self, title: str, terms: Sequence[str] = (), limit: int = 3) -> list[Passage]:
        """The opening of each article with this title, and its best passages for some terms."""
        rows = []
        sql = "SELECT first, last FROM titles WHERE folded = ? LIMIT ?"
        for first, last in self._database.query(sql, [folded(storable(title)), limit]):
            rows += self._database.query(_SELECT + "rowid = ?", [first])
            if last > first and (query := any_of(terms)):
                best = "passages MATCH ? AND rowid > ? AND rowid <= ? ORDER BY rank LIMIT ?"
                rows += self._database.query(_SELECT + best, [query, first, last, limit])
        return [Passage(*row) for row in rows]

    def _fill(self, connection: sqlite3.Connection) -> None:
        count = 0
        for article in track(read_articles(self.path), "Importing articles"):
            title, text, source = map(storable, article)
            rows = [(number, title, passage, source) for number, passage in enumerate(passages(text), count + 1)]
            if rows:
                connection.executemany("INSERT INTO passages (rowid, title, text, source) VALUES (?, ?, ?, ?)", rows)
                connection.execute("INSERT INTO titles VALUES (?, ?, ?)", [folded(title), count + 1, count + len(rows)])
                count += len(rows)
        if not count:
            raise InputError(f"{self.path}: {EXPECTED}")
        connection.execute("INSERT INTO passages (passages) VALUES ('optimize')")


def passages(text: str) -> Iterator[str]:
    """A text in parts that the span reader can take, one sentence a line."""
    passage = ""
    for whole in sentences(text):
        for sentence in _PIECE.findall(whole):
            if len(passage) + len(sentence) > PASSAGE_CHARACTERS:
                yield passage
                passage = ""
            passage += f"\n{sentence}" if passage else sentence
    if passage:
        yield passage
