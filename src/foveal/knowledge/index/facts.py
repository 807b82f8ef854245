"""Imported facts: found by their words, or followed from a named node in either direction."""

import sqlite3
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from foveal.answers import Evidence
from foveal.data.source import reading
from foveal.errors import InputError
from foveal.knowledge.index.imports import any_of, imported, storable
from foveal.knowledge.read.facts import ADDRESS, Fact, Name, own_name, read_facts
from foveal.progress import track
from foveal.text.words import folded, spelt_out

MAX_NAMESAKES = 10
COMMON = 2000  # facts; a word in more than these narrows a search, but does not rank it
_SCHEMA = """
CREATE TABLE facts (subject TEXT NOT NULL, relation TEXT NOT NULL, object TEXT NOT NULL, line INTEGER NOT NULL);
CREATE TABLE names (node TEXT NOT NULL, name TEXT NOT NULL, folded TEXT NOT NULL, rank INTEGER NOT NULL);
CREATE VIRTUAL TABLE words USING fts5(text, content = '', tokenize = 'porter unicode61 remove_diacritics 2')
"""
_NAME = "CASE WHEN {0} LIKE '<%' THEN (SELECT name FROM names WHERE node = {0} ORDER BY rank LIMIT 1) ELSE {0} END"
_INDEXES = f"""
CREATE INDEX forwards ON facts (subject, relation);
CREATE INDEX backwards ON facts (object, relation);
CREATE TABLE relations AS SELECT relation, count(*) AS uses FROM facts GROUP BY relation;
CREATE INDEX by_node ON names (node, rank);
INSERT INTO names SELECT node, own_name(node), folded(own_name(node)), {ADDRESS}
    FROM (SELECT subject AS node FROM facts UNION SELECT object FROM facts) WHERE node NOT IN (SELECT node FROM names);
CREATE INDEX by_name ON names (folded);
INSERT INTO words (rowid, text) SELECT rowid, {_NAME.format("subject")} || ' ' || {_NAME.format("object")} FROM facts
"""
# Hops from one relation to the next in the index, so that a node with a million facts costs no more than another.
_RELATIONS = """
WITH RECURSIVE own (relation) AS (
    SELECT min(relation) FROM facts WHERE {side} = ?1
    UNION ALL SELECT (SELECT min(relation) FROM facts WHERE {side} = ?1 AND relation > own.relation)
    FROM own WHERE relation IS NOT NULL
) SELECT relation FROM own WHERE relation IS NOT NULL
"""


class Edge(NamedTuple):
    """A fact, walked from the node `start` to the node `end`. Its other fields are as people read them."""

    start: str
    end: str
    backwards: bool  # from the object to the subject
    subject: str
    relation: str
    object: str
    source: str

    @property
    def start_name(self) -> str:
        return self.object if self.backwards else self.subject

    @property
    def end_name(self) -> str:
        return self.subject if self.backwards else self.object

    def evidence(self, score: float | None = None) -> Evidence:
        return Evidence("fact", self.text, score=None if score is None else round(score, 3), source=self.source)

    def reversed(self) -> "Edge":
        return self._replace(start=self.end, end=self.start, backwards=not self.backwards)

    @property
    def text(self) -> str:
        return f"{self.subject} | {self.relation} | {self.object}"


class FactIndex:
    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path):
            files = [(str(path), path.stat())]
        self._database = imported(path, files, _SCHEMA, self._fill)
        self.name = lru_cache(2**16)(self._name)

    @cached_property
    def relations(self) -> list[str]:
        """The commonest relations."""
        rows = self._database.query("SELECT relation FROM relations ORDER BY uses DESC, relation LIMIT 100")
        return [self._relation(relation) for (relation,) in rows]

    def find(self, name: str) -> list[str]:
        """The nodes of a name, whatever its case and accents, or of an IRI or Wikidata id.

        Nodes that are spelt exactly so, or labelled so, leave out those that only come close or have it as an alias.
        """
        name = storable(name).strip()
        rows = self._database.query(
            """SELECT node, name != ?1, rank FROM (
                   SELECT node, name, rank FROM names WHERE folded = ?2 OR node IN (?3, ?4))
               AS found WHERE EXISTS (SELECT 1 FROM facts WHERE subject = node)
                   OR EXISTS (SELECT 1 FROM facts WHERE object = node) ORDER BY 2, 3 LIMIT 100""",
            [name, folded(name), f"<{name}>", f"<http://www.wikidata.org/entity/{name}>"],
        )
        closest = [node for node, inexact, rank in rows if (inexact, rank) == rows[0][1:]]
        return list(dict.fromkeys(closest))[:MAX_NAMESAKES]

    def near(self, name: str) -> list[str]:
        """The names that sort next to one, to suggest in its place."""
        key = [folded(storable(name))]
        before = self._database.query("SELECT name FROM names WHERE folded < ? ORDER BY folded DESC LIMIT 20", key)
        after = self._database.query("SELECT name FROM names WHERE folded > ? ORDER BY folded LIMIT 20", key)
        return [neighbour for (neighbour,) in (*before, *after)]

    def search(self, terms: Sequence[str], limit: int, within: Sequence[str] = ()) -> list[Edge]:
        """The facts whose ends best match some terms, by BM25. With `within`, they also hold one of those."""
        counts = {term: count for term in terms if (count := self._count(term))}
        if not counts:
            return []
        if rare := [term for term, count in counts.items() if count < COMMON]:
            clauses, order = [any_of(rare)], "ORDER BY rank"
        else:  # ranking reads every match, so the first facts that hold all the terms must do
            clauses, order = [any_of([term]) for term in counts], ""
        if narrowing := any_of(within):
            clauses.append(narrowing)
        matches = f"SELECT rowid AS id FROM words WHERE words MATCH ? {order} LIMIT ?"
        sql = f"SELECT subject, relation, object, line FROM ({matches}) CROSS JOIN facts ON facts.rowid = id"
        return [self._edge(*row) for row in self._database.query(sql, [" AND ".join(clauses), limit])]

    def edges(self, node: str, each: int) -> list[list[Edge]]:
        """The facts of a node by relation and direction, at most `each` in a group, in the order of the file."""
        return [
            self._group(node, side, relation, each)
            for side in ("subject", "object")
            for (relation,) in self._database.query(_RELATIONS.format(side=side), [node])
        ]

    def _count(self, term: str) -> int:
        """How many facts have a term, up to COMMON."""
        sql = "SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT ?)"
        return self._database.query(sql, [query, COMMON])[0][0] if (query := any_of([term])) else 0

    def _group(self, node: str, side: str, relation: str, each: int) -> list[Edge]:
        """The edges of one relation from a node, which is the facts' `side`. A repeated fact comes once."""
        sql = f"SELECT subject, object, line FROM facts WHERE {side} = ? AND relation = ? ORDER BY rowid LIMIT ?"
        found: dict[str, Edge] = {}
        for subject, value, line in self._database.query(sql, [node, relation, each]):
            edge = self._edge(subject, relation, value, line)
            if side == "object":
                edge = edge.reversed()
            found.setdefault(edge.end, edge)
        return list(found.values())

    def _edge(self, subject: str, relation: str, value: str, line: int) -> Edge:
        names = self.name(subject), self._relation(relation), self.name(value)
        return Edge(subject, value, False, *names, f"{self.path.name}, line {line}")

    def _relation(self, node: str) -> str:
        name = self.name(node)
        return name if " " in name else spelt_out(name)

    def _name(self, node: str) -> str:
        rows = self._database.query("SELECT name FROM names WHERE node = ? ORDER BY rank LIMIT 1", [node])
        return rows[0][0] if rows else own_name(node)

    def _fill(self, connection: sqlite3.Connection) -> None:
        def facts() -> Iterator[Fact]:
            for item in track(read_facts(self.path), "Importing facts"):
                if isinstance(item, Name):
                    node, text, rank = item
                    connection.execute("INSERT INTO names VALUES (?, ?, ?, ?)", [node, text, folded(text), rank])
                else:
                    yield item

        if not connection.executemany("INSERT INTO facts VALUES (?, ?, ?, ?)", facts()).rowcount:
            raise InputError(f"{self.path}: holds no facts")
        connection.create_function("folded", 1, folded)
        connection.create_function("own_name", 1, own_name)
        connection.executescript(_INDEXES)
