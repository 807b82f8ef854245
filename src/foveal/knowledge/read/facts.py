"""Facts as triples, from N-Triples with labels, or from a table (TSV or CSV) with a row for each fact or thing."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from foveal.data.formats.csv_rows import DELIMITERS, bare_heading, table_rows
from foveal.data.lines import streamed_lines
from foveal.data.source import HEADER_WITHIN, Source, brief, tidy
from foveal.errors import InputError

log = logging.getLogger("foveal")

MAX_CELL = 2000  # characters
MAX_NESTING = 100
# Headings without case, spaces or punctuation. Of two that a table has, the earlier is used.
_SUBJECTS = "subject subjectlabel sublabel head entity itemlabel item s"
_RELATIONS = "relation relationlabel predicate predicatelabel propertylabel property relationship p attribute field"
_OBJECTS = "object objectlabel objlabel tail valuelabel value o"
TRIPLE_HEADINGS = (  # "source" is the subject only in a list of edges; elsewhere it says where a fact is from
    (f"{_SUBJECTS} name title object", _RELATIONS, _OBJECTS),
    (f"{_SUBJECTS} from source name title object", _RELATIONS, f"{_OBJECTS} to target"),
)
NAME_HEADINGS = "title name objecttitle objectname productname fullname label item object entity product"
ID_HEADINGS = "id identifier accessionnumber inventorynumber objectnumber reference referencecode shelfmark"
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
_OPENS_QUOTE = re.compile(r'"(?<![^\t\n]")((?:[^"]|"")*+"(?![^\t\n]))?')  # the group is the rest of a quoted cell

Row = tuple[int, list[str]]  # its line and its cells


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
    source = Source(path)
    if path.name.lower().endswith((".nt", ".nt.gz", ".ntriples")):
        return _n_triples(source)
    if source.suffix in _OTHER_FORMATS:
        raise InputError(f"{path}: {_EXPECTED}")
    delimiter, header_line, header = _layout(source)
    rows = _body(source, delimiter, header_line, header)
    columns = _columns(header) if header else [0, 1, 2]
    return _triples(source, columns, rows) if columns else _things(source, header, rows)


def own_name(node: str) -> str:
    """What a node without a label is called: an IRI's last part, or else the node itself."""
    if re.fullmatch(r"<\w+:\S+>", node):
        return unquote(re.split("[/#:]", node[1:-1].rstrip("/#"))[-1]).replace("_", " ")
    return node


def _rows(source: Source, delimiter: str) -> Iterator[Row]:
    """Those that are neither empty nor comments."""
    rows = table_rows(source, delimiter, strict=True)
    # Spreadsheets quote TSV as they do CSV. Most programs do not, which shows where a name starts with a quote mark.
    if delimiter == "\t" and any(not cell[1] for cell in _OPENS_QUOTE.finditer(source.text)):
        rows = ((line, [cell.strip() for cell in text.split("\t")]) for line, text in source.lines())
    return ((line, cells) for line, cells in rows if any(cells[1:]) or cells[0][:1] not in ("", "#"))


def _place(cells: list[str], names: str, taken: Collection[int] = ()) -> int | None:
    headings = [None if at in taken else bare_heading(cell) for at, cell in enumerate(cells)]
    return next((headings.index(name) for name in names.split() if name in headings), None)


def _columns(cells: list[str]) -> list[int]:
    """Where a header has the subject, the relation and the object. Empty if it lacks one."""
    for headings in TRIPLE_HEADINGS:
        places: list[int] = []
        for names in headings:
            if (place := _place(cells, names, places)) is not None:
                places.append(place)
        if len(places) == 3:
            return places
    return []


def _width(cells: list[str]) -> int:
    return max(at for at, cell in enumerate(cells, 1) if cell)


def _could_be_fact(cells: list[str]) -> bool:
    return _width(cells) <= 3 <= len(cells)


def _name_column(cells: list[str]) -> int | None:
    """Where a catalogue's header has the thing's name. Of a title and a name, the one further left counts."""
    places = [place for names in ("title", "name") if (place := _place(cells, names)) is not None]
    return min(places, default=_place(cells, NAME_HEADINGS))


def _heads_catalogue(cells: list[str]) -> bool:
    """A row such as "Mug, is a, product" is a fact, and one such as "name, relation, other" stands above facts."""
    starts = _place(cells[:1], f"{NAME_HEADINGS} {ID_HEADINGS}") == 0 and _place(cells, _RELATIONS) != 1
    return _name_column(cells) is not None and (starts or not _could_be_fact(cells))


def _count_facts(rows: list[Row]) -> int:
    return sum(_could_be_fact(cells) for _, cells in rows)


def _layout(source: Source) -> tuple[str, int, list[str]]:
    """The delimiter, and the header's line and cells. A table of just three columns needs no header."""
    next(source.lines(), None)  # an unreadable file must not pass for one with other delimiters
    early: dict[str, list[Row]] = {delimiter: [] for delimiter in sorted(DELIMITERS, key="\t".__ne__)}
    for delimiter, rows in early.items():
        with suppress(InputError):  # a wrong delimiter makes quote marks look misplaced
            rows.extend(islice(_rows(source, delimiter), HEADER_WITHIN))
    best = max(early, key=lambda delimiter: _count_facts(early[delimiter]))
    if 0 < _count_facts(early[best]) == len(early[best]):  # then any other delimiter is text in a cell or a comment
        early = {best: early[best]}
    for delimiter, rows in early.items():
        if header := next((row for row in rows if _columns(row[1])), None):
            return delimiter, *header
    for delimiter, rows in early.items():
        widest = 1  # a row under another as wide is no header
        for line, cells in rows:
            if _width(cells) > widest and _heads_catalogue(cells):
                return delimiter, line, cells
            widest = max(widest, sum(map(bool, cells)))
    if not _count_facts(early[best]):
        raise InputError(f"{source.path}: {_EXPECTED}")
    return best, 0, []


def _body(source: Source, delimiter: str, header_line: int, header: list[str]) -> Iterator[Row]:
    """The rows under the header, each as wide as the table."""
    width = _width(header) if header else 3
    least = max(_columns(header), default=0) + 1 if header else 3
    for line, cells in _rows(source, delimiter):
        if line <= header_line or cells == header:
            continue
        if any(cells[width:]) or len(cells) < least:
            cure = f"; put text that holds {delimiter!r} in double quotes" if len(cells) > width else ""
            raise InputError(f"{source.at(line)}: has {len(cells)} cells, not {width}: {brief(cells)}{cure}")
        yield line, [*map(tidy, cells[:width]), *[""] * (width - len(cells))]


def _left_out(source: Source, lines: list[int], what: str) -> None:
    if lines:
        log.warning("%s: left out %d %s, first at line %d", source.path, len(lines), what, lines[0])


def _triples(source: Source, columns: list[int], rows: Iterator[Row]) -> Iterator[Triple]:
    blank = []
    for line, cells in rows:
        subject, relation, value = parts = [cells[column] for column in columns]
        if not subject or not relation:
            raise InputError(f"{source.at(line)}: a fact needs a subject and a relation; got {brief(parts)}")
        if max(map(len, parts)) > MAX_CELL:
            raise InputError(f"{source.at(line)}: a cell is over the limit of {MAX_CELL:,} characters")
        if value:
            yield Triple(subject, relation, value, line)
        else:
            blank.append(line)
    _left_out(source, blank, "rows with no object")


def _things(source: Source, header: list[str], rows: Iterator[Row]) -> Iterator[Triple | Name]:
    """A row for each thing, as in a catalogue: each heading is a relation."""
    named, identified = _name_column(header), _place(header, ID_HEADINGS)
    things = [
        (line, cells, [cells[at] for at in (named, identified) if at is not None and cells[at]]) for line, cells in rows
    ]
    uses = Counter(names[0] for _, _, names in things if names)
    nameless, too_long = [], []
    for line, cells, names in things:
        if not names:
            nameless.append(line)
            continue
        node = names[0] if uses[names[0]] == 1 else f"<line:{line}>"  # two things named "Untitled" stay two
        yield from (Name(node, name[:MAX_CELL], rank) for name, rank in zip(names, (LABEL, ALIAS), strict=False))
        for at, (heading, value) in enumerate(zip(header, cells, strict=False)):
            if len(value) > MAX_CELL:
                too_long.append(line)
            elif heading and value and (at != named or names[1:]):  # one who knows the id may ask for the name
                yield Triple(node, tidy(heading), value, line)
    _left_out(source, nameless, "rows with no name")
    _left_out(source, too_long, f"cells of over {MAX_CELL:,} characters")


def _n_triples(source: Source) -> Iterator[Triple | Name]:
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
                    yield Name(subject, text, max(_NAMING[relation], LABEL if english else FOREIGN_LABEL))
                    continue
            relation = relation.replace(_DIRECT, _ENTITY)
            if english and text and not relation.startswith(_BOOKKEEPING):
                yield Triple(subject, f"<{relation}>", text, line)


def _literal(literal: Any) -> str:
    text, kind = tidy(literal.value)[:MAX_CELL], literal.datatype.value
    return text.removesuffix("T00:00:00Z").removeprefix("+") if kind.endswith(("#dateTime", "#decimal")) else text
