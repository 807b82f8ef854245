"""Facts as triples, from N-Triples with labels, or from a table (TSV or CSV) with a row for each fact or thing."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from more_itertools import padded

from foveal.data.formats.csv_rows import Row, table_rows
from foveal.data.lines import streamed_lines
from foveal.data.source import Source, brief, tidy
from foveal.errors import InputError
from foveal.knowledge.read.table_layout import (
    ID_HEADINGS,
    TableLayout,
    find_column,
    find_layout,
    is_comment,
    name_column,
)

log = logging.getLogger("foveal")

MAX_CELL = 2000  # characters
MAX_NESTING = 100
_OTHER_FORMATS = (".json", ".jsonl", ".ttl", ".rdf", ".xml", ".xlsx", ".xls", ".ods", ".gz")
_EXPECTED = (
    "found no facts; expected TSV or CSV with the columns subject, relation and object, or with a column named title "
    "or name and one for each relation; or N-Triples in a file named .nt"
)
LABEL, FOREIGN_LABEL, ALIAS, ADDRESS = range(4)  # a node is shown by its name of the lowest rank
_NAMING = {
    "http://www.w3.org/2000/01/rdf-schema#label": LABEL,
    "http://www.w3.org/2004/02/skos/core#prefLabel": LABEL,
    "http://schema.org/name": LABEL,
    "https://schema.org/name": LABEL,
    "http://xmlns.com/foaf/0.1/name": LABEL,
    "http://www.w3.org/2004/02/skos/core#altLabel": ALIAS,
}
# Wikidata names a property under /entity/ and uses it under /prop/direct/. Its other triples are bookkeeping.
_DIRECT, _ENTITY = "http://www.wikidata.org/prop/direct/", "http://www.wikidata.org/entity/"
_BOOKKEEPING = ("http://www.wikidata.org/prop/", "http://wikiba.se/", "http://www.w3.org/ns/prov#")
_ENGLISH = re.compile(r"(en|mul)(-.*)?")


class Fact(NamedTuple):
    """A triple. Its parts are nodes: a table's cell, a literal's text, or an IRI in angle brackets."""

    subject: str
    relation: str
    object: str
    line: int


class Name(NamedTuple):
    node: str
    text: str
    rank: int


def read_facts(path: Path) -> Iterator[Fact | Name]:
    source = Source(path)
    if path.name.lower().endswith((".nt", ".nt.gz", ".ntriples")):
        return _n_triples(source)
    if source.suffix in _OTHER_FORMATS or not (layout := find_layout(source)):
        raise InputError(f"{path}: {_EXPECTED}")
    return _triples(source, layout) if layout.triple_columns else _catalogue(source, layout)


def own_name(node: str) -> str:
    """What a node without a label is called: an IRI's last part, or else the node itself."""
    if re.fullmatch(r"<\w+:\S+>", node):
        return unquote(re.split("[/#:]", node[1:-1].rstrip("/#"))[-1]).replace("_", " ")
    return node


def _body(source: Source, layout: TableLayout) -> Iterator[Row]:
    """The rows under the header, each as wide as the table."""
    width, fewest = layout.width, max(layout.triple_columns, default=0) + 1
    for line, cells in table_rows(source, layout.delimiter, strict=True):
        if line <= layout.header_line or cells == layout.header or is_comment(cells):
            continue
        if any(cells[width:]) or len(cells) < fewest:
            advice = f"; put text that holds {layout.delimiter!r} in double quotes" if len(cells) > width else ""
            raise InputError(f"{source.at(line)}: has {len(cells)} cells, not {width}: {brief(cells)}{advice}")
        yield line, list(padded(map(tidy, cells[:width]), "", width))


def _warn_of_omitted(source: Source, lines: list[int], what: str) -> None:
    if lines:
        log.warning("%s: left out %d %s, first at line %d", source.path, len(lines), what, lines[0])


def _triples(source: Source, layout: TableLayout) -> Iterator[Fact]:
    blank = []
    for line, cells in _body(source, layout):
        subject, relation, value = parts = [cells[column] for column in layout.triple_columns]
        if not subject or not relation:
            raise InputError(f"{source.at(line)}: a fact needs a subject and a relation; got {brief(parts)}")
        if max(map(len, parts)) > MAX_CELL:
            raise InputError(f"{source.at(line)}: a cell is over the limit of {MAX_CELL:,} characters")
        if value:
            yield Fact(subject, relation, value, line)
        else:
            blank.append(line)
    _warn_of_omitted(source, blank, "rows with no object")


def _catalogue(source: Source, layout: TableLayout) -> Iterator[Fact | Name]:
    """Each row is a thing, and each heading is a relation. A thing's id is its alias, or its name if it has none."""
    named, identified = name_column(layout.header), find_column(layout.header, ID_HEADINGS)
    naming = [column for column in (named, identified) if column is not None]
    things = [(line, cells, [cells[at] for at in naming if cells[at]]) for line, cells in _body(source, layout)]
    uses = Counter(names[0] for _, _, names in things if names)
    nameless, too_long = [], []
    for line, cells, names in things:
        if not names:
            nameless.append(line)
            continue
        node = names[0] if uses[names[0]] == 1 else f"<line:{line}>"  # two things named "Untitled" stay two
        for name, rank in zip(names, (LABEL, ALIAS), strict=False):
            yield Name(node, name[:MAX_CELL], rank)
        for column, (heading, value) in enumerate(zip(layout.header, cells, strict=False)):
            if len(value) > MAX_CELL:
                too_long.append(line)
            elif heading and value and (column != named or len(names) > 1):  # one who knows the id may ask for the name
                yield Fact(node, tidy(heading), value, line)
    _warn_of_omitted(source, nameless, "rows with no name")
    _warn_of_omitted(source, too_long, f"cells of over {MAX_CELL:,} characters")


def _n_triples(source: Source) -> Iterator[Fact | Name]:
    from pyoxigraph import Literal, RdfFormat, parse

    for line, data in streamed_lines(source):  # so that a fact can be cited by its line
        if data.count("<<(") > MAX_NESTING:  # the parser recurses, and would run out of stack
            raise InputError(f"{source.at(line)}: is over the limit of {MAX_NESTING} triples inside a triple")
        try:
            triples = list(parse(data, RdfFormat.N_TRIPLES, lenient=True))
        except SyntaxError as error:
            cause = error.msg.partition(": ")[2] or error.msg
            raise InputError(f"{source.at(line)}: not valid N-Triples: {cause}") from None
        for triple in triples:
            subject, relation, value = str(triple.subject), triple.predicate.value, triple.object
            text, english = str(value), True
            if isinstance(value, Literal):
                text, english = _literal(value), bool(_ENGLISH.fullmatch(value.language or "en"))
                if relation in _NAMING and text:
                    rank = _NAMING[relation]
                    yield Name(subject, text, FOREIGN_LABEL if rank == LABEL and not english else rank)
                    continue
            relation = relation.replace(_DIRECT, _ENTITY)
            if english and text and not relation.startswith(_BOOKKEEPING):
                yield Fact(subject, f"<{relation}>", text, line)


def _literal(literal: Any) -> str:
    text, kind = tidy(literal.value)[:MAX_CELL], literal.datatype.value
    if kind.endswith(("#dateTime", "#decimal")):  # Wikidata gives every date a time, and every amount a sign
        return text.removesuffix("T00:00:00Z").removeprefix("+")
    return text
