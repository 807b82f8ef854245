"""Facts as triples, from a table (TSV or CSV) or from N-Triples with labels."""

import gzip
import logging
import re
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from foveal.data.source import HEADER_WITHIN, Source, brief, reading
from foveal.data.table import DELIMITERS, bare_heading, table_rows
from foveal.errors import InputError

log = logging.getLogger("foveal")

MAX_CELL = 2000  # characters
HEADINGS = (
    ("subject", "subjectlabel", "sublabel", "head", "entity", "itemlabel", "item", "s", "from", "source"),
    ("relation", "relationlabel", "predicate", "predicatelabel", "propertylabel", "property", "relationship", "p"),
    ("object", "objectlabel", "objlabel", "tail", "valuelabel", "value", "o", "to", "target"),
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
_OPENS_QUOTE = re.compile(r'"(?<![^\t\n]")((?:[^"]|"")*+"(?![^\t\n]))?')  # the group is the rest of a quoted cell


class Triple(NamedTuple):
    """Its parts are nodes: a table's cell, a literal's text, or an IRI in angle brackets."""

    subject: str
    relation: str
    object: str
    line: int


class Name(NamedTuple):
    node: str
    text: str
    rank: int


def read_facts(path: Path) -> Iterator[Triple | Name]:
    return _n_triples(path) if path.name.lower().endswith((".nt", ".nt.gz", ".ntriples")) else _table(Source(path))


def own_name(node: str) -> str:
    """What a node without a label is called: an IRI's last part, or else the node itself."""
    if re.fullmatch(r"<\w+:\S+>", node):
        return unquote(re.split("[/#:]", node[1:-1].rstrip("/#"))[-1]).replace("_", " ")
    return node


def _clean(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _rows(source: Source, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    # Spreadsheets quote TSV as they do CSV. Most programs do not, which shows where a name starts with a quote mark.
    if delimiter == "\t" and any(not cell[1] for cell in _OPENS_QUOTE.finditer(source.text)):
        rows = ((line, [cell.strip() for cell in text.split("\t")]) for line, text in source.lines())
        return (row for row in rows if any(row[1]))
    return table_rows(source, delimiter, strict=True)


def _columns(cells: list[str]) -> list[int] | None:
    headings = [bare_heading(cell) for cell in cells]
    found = [[headings.index(name) for name in names if name in headings] for names in HEADINGS]
    return [places[0] for places in found] if all(found) else None


def _layout(source: Source) -> tuple[str, int, list[str] | None]:
    """The delimiter, and the header's line and cells. A table of just three columns needs no header."""
    threes = {}
    next(source.lines(), None)  # an unreadable file must not pass for one with other delimiters
    for delimiter in sorted(DELIMITERS, key="\t".__ne__):
        rows: list[tuple[int, list[str]]] = []
        with suppress(InputError):  # a wrong delimiter makes quote marks look misplaced
            rows.extend(islice(_rows(source, delimiter), HEADER_WITHIN))
        for line, cells in rows:
            if _columns(cells):
                return delimiter, line, cells
        threes[delimiter] = sum(len(cells) >= 3 and not any(cells[3:]) for _, cells in rows)
    best = max(threes, key=threes.__getitem__)
    if not threes[best] or source.suffix in (".json", ".jsonl", ".ttl"):
        raise InputError(
            f"{source.path}: found no facts; expected TSV or CSV with the columns subject, relation and object, "
            "or N-Triples in a file named .nt"
        )
    return best, 0, None


def _table(source: Source) -> Iterator[Triple]:
    delimiter, header_line, header = _layout(source)
    columns = (header and _columns(header)) or [0, 1, 2]
    width = max(index for index, cell in enumerate(header, 1) if cell) if header else 3
    blank = []
    for line, cells in _rows(source, delimiter):
        if line <= header_line or cells == header or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if any(cells[width:]) or len(cells) <= max(columns):
            cure = f"; put text that holds {delimiter!r} in double quotes" if len(cells) > width else ""
            raise InputError(f"{source.at(line)}: has {len(cells)} cells, not {width}: {brief(cells)}{cure}")
        subject, relation, value = parts = [_clean(cells[column]) for column in columns]
        if not subject or not relation:
            raise InputError(f"{source.at(line)}: a fact needs a subject and a relation; got {brief(parts)}")
        if max(map(len, parts)) > MAX_CELL:
            raise InputError(f"{source.at(line)}: a cell is over the limit of {MAX_CELL:,} characters")
        if value:
            yield Triple(subject, relation, value, line)
        else:
            blank.append(line)
    if blank:
        log.warning("%s: left out %d rows with no object, first at line %d", source.path, len(blank), blank[0])


def _n_triples(path: Path) -> Iterator[Triple | Name]:
    from pyoxigraph import Literal, RdfFormat, parse

    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with reading(path), opener(path, "rb") as file:
        try:
            for line, data in enumerate(file, 1):
                # Line by line, so that a fact can be cited by its line.
                for triple in parse(data.removeprefix(b"\xef\xbb\xbf"), RdfFormat.N_TRIPLES, lenient=True):
                    subject, relation, value = str(triple.subject), triple.predicate.value, triple.object
                    text, english = str(value), True
                    if isinstance(value, Literal):
                        text, english = _literal(value), bool(_ENGLISH.fullmatch(value.language or "en"))
                        if relation in _NAMING and text:
                            yield Name(subject, text, max(_NAMING[relation], LABEL if english else FOREIGN_LABEL))
                            continue
                    relation = relation.replace(_DIRECT, _ENTITY)
                    if english and text and not relation.startswith(_BOOKKEEPING):
                        yield Triple(subject, f"<{relation}>", text, line)
        except SyntaxError as error:
            cause = error.msg.partition(": ")[2] or error.msg
            raise InputError(f"{Source(path).at(line)}: not valid N-Triples: {cause}") from None
        except (EOFError, zlib.error) as error:
            raise InputError(f"{path}: {error}") from None


def _literal(literal: Any) -> str:
    text, kind = _clean(literal.value)[:MAX_CELL], literal.datatype.value
    return text.removesuffix("T00:00:00Z").removeprefix("+") if kind.endswith(("#dateTime", "#decimal")) else text
