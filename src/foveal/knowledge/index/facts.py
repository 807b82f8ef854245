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
    def reached(self) -> str:
        return self.subject if self.backwards else self.object

    @property
    def given(self) -> str:
        return self.object if self.backwards else self.subject

    def evidence(self, score: float | None = None) -> Evidence:
        return Evidence("fact", self.text, score=score and round(score, 3), source=self.source)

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
        return list(dict.fromkeys(row[0] for row in rows if row[1:] == rows[0][1:]))[:MAX_NAMESAKES]

    def near(self, name: str) -> list[str]:
        """The names that sort next to one, to suggest in its place."""
        sides = (("<", "DESC"), (">", "ASC"))
        sql = "SELECT name FROM names WHERE folded {} ? ORDER BY folded {} LIMIT 20"
        return [row[0] for side in sides for row in self._database.query(sql.format(*side), [folded(storable(name))])]

    def search(self, terms: Sequence[str], limit: int, within: Sequence[str] = ()) -> list[Edge]:
        """The facts whose ends best match some terms, by BM25. With `within`, they also hold one of those."""
        count = "SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT ?)"
        uses = {term: self._database.query(count, [q, COMMON])[0][0] for term in terms if (q := any_of([term]))}
        rare = [term for term in uses if 0 < uses[term] < COMMON]
        # Ranking reads every match, so where all terms are common, the first facts that hold them all must do.
        clauses = [any_of(rare)] if rare else [any_of([term]) for term in uses if uses[term]]
        if not clauses:
            return []
        query = " AND ".join([*clauses, *filter(None, [any_of(within)])])
        matches = f"SELECT rowid AS id FROM words WHERE words MATCH ? {'ORDER BY rank' if rare else ''} LIMIT ?"
        sql = f"SELECT subject, relation, object, line FROM ({matches}) CROSS JOIN facts ON facts.rowid = id"
        return [self._step(*row) for row in self._database.query(sql, [query, limit])]

    def steps(self, node: str, each: int) -> list[list[Edge]]:
        """The facts of a node by relation and direction, at most `each` in a group, in the order of the file."""
        groups = []
        for backwards, side in enumerate(("subject", "object")):
            for (relation,) in self._database.query(_RELATIONS.format(side=side), [node]):
                groups.append(self._group(node, relation, bool(backwards), each))
        return groups

    def _group(self, node: str, relation: str, backwards: bool, each: int) -> list[Edge]:
        side = "object" if backwards else "subject"
        sql = f"SELECT subject, object, line FROM facts WHERE {side} = ? AND relation = ? ORDER BY rowid LIMIT ?"
        found: dict[str, Edge] = {}
        for subject, value, line in self._database.query(sql, [node, relation, each]):
            step = self._step(subject, relation, value, line)
            found.setdefault(subject if backwards else value, step.reversed() if backwards else step)
        return list(found.values())

    def _step(self, subject: str, relation: str, value: str, line: int) -> Edge:
        names = self.name(subject), self._relation(relation), self.name(value)
        return Edge(subject, value, False, *names, f"{self.path.name}, line {line}")

    def _relation(self, node: str) -> str:
        return label if " " in (label := self.name(node)) else spelt_out(label)

    def _name(self, node: str) -> str:
        rows = self._database.query("SELECT name FROM names WHERE node = ? ORDER BY rank LIMIT 1", [node])
        return rows[0][0] if rows else own_name(node)

    def _fill(self, connection: sqlite3.Connection) -> None:
        def triples() -> Iterator[Fact]:
            for item in track(read_facts(self.path), "Importing facts"):
                if isinstance(item, Name):
                    connection.execute(
                        "INSERT INTO names VALUES (?, ?, ?, ?)", [*item[:2], folded(item.text), item.rank]
                    )
                else:
                    yield item

        if not connection.executemany("INSERT INTO facts VALUES (?, ?, ?, ?)", triples()).rowcount:
            raise InputError(f"{self.path}: holds no facts")
        for function in (folded, own_name):
            connection.create_function(function.__name__, 1, function)
        connection.executescript(_INDEXES)
