"""Facts as triples, from N-Triples with labels, or from a table (TSV or CSV) with a row for each fact or thing."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from foveal.data.formats.csv_rows import Header, Row, bare_heading, find_header, first_rows, table_rows
from foveal.data.lines import streamed_lines
from foveal.data.source import Source, brief, tidy
from foveal.errors import InputError
from foveal.text.lexicon import FUNCTION_WORDS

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
ID_HEADINGS = "id identifier accessionnumber inventorynumber objectnumber reference referencecode shelfmark sku"
_ABOUT_A_FACT = "id source reference url note notes comment unit confidence"  # further columns beside triples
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
    """Its parts are nodes: a table's cell, a literal's text, or an IRI in angle brackets."""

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
    if source.suffix in _OTHER_FORMATS:
        raise InputError(f"{path}: {_EXPECTED}")
    (delimiter, header_line, header), columns = _layout(source)
    rows = _body(source, delimiter, header_line, header, max(columns, default=0) + 1)
    return _triples(source, columns, rows) if columns else _things(source, header, rows)


def own_name(node: str) -> str:
    """What a node without a label is called: an IRI's last part, or else the node itself."""
    if re.fullmatch(r"<\w+:\S+>", node):
        return unquote(re.split("[/#:]", node[1:-1].rstrip("/#"))[-1]).replace("_", " ")
    return node


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not any(cells[1:])


def _index(cells: list[str], names: str, taken: Collection[int] = ()) -> int | None:
    headings = [None if at in taken else bare_heading(cell) for at, cell in enumerate(cells)]
    return next((headings.index(name) for name in names.split() if name in headings), None)


def _columns(cells: list[str]) -> list[int]:
    """Where a header has the subject, the relation and the object. Empty if it lacks one."""
    for headings in TRIPLE_HEADINGS:
        indices: list[int] = []
        for names in headings:
            if (index := _index(cells, names, indices)) is not None:
                indices.append(index)
        if len(indices) == 3:
            return indices
    return []


def _width(cells: list[str]) -> int:
    return max(at for at, cell in enumerate(cells, 1) if cell)


def _could_be_fact(cells: list[str]) -> bool:
    return _width(cells) <= 3 <= len(cells)


def _name_column(cells: list[str]) -> int | None:
    """Where a catalogue's header has the thing's name. Of a title and a name, the one further left counts."""
    indices = [index for names in ("title", "name") if (index := _index(cells, names)) is not None]
    return min(indices, default=_index(cells, NAME_HEADINGS))


def _layout(source: Source) -> tuple[Header, list[int]]:
    """The header, and the columns of the subject, relation and object. A catalogue has no such columns."""
    next(source.lines(), None)  # an unreadable file must not pass for one with other delimiters
    early = {mark: [row for row in rows if not _is_comment(row[1])] for mark, rows in first_rows(source).items()}
    facts = {mark: sum(_could_be_fact(cells) for _, cells in rows) for mark, rows in early.items()}
    best = max(facts, key=lambda mark: (facts[mark], mark == "\t"))
    if 0 < facts[best] == len(early[best]):  # then any other delimiter is text in a cell or a comment
        early = {best: early[best]}

    def below(header: Header) -> list[list[str]]:
        return [cells for line, cells in early[header[0]] if line > header[1] and cells != header[2]]

    if header := find_header(early, _columns):
        return header, [] if _lists_things(header[2], below(header)) else _columns(header[2])
    header = find_header({mark: _widening(rows) for mark, rows in early.items()}, _catalogue_headings)
    if header and not _is_first_fact(header[2], below(header)):
        return header, []
    if not facts[best]:
        raise InputError(f"{source.path}: {_EXPECTED}")
    return (best, 0, []), [0, 1, 2]


def _widening(rows: list[Row]) -> list[Row]:
    """The rows that are wider than all above them. No other can be a catalogue's header."""
    above = accumulate((sum(map(bool, cells)) for _, cells in rows), max, initial=1)
    return [row for row, widest in zip(rows, above, strict=False) if _width(row[1]) > widest]


def _catalogue_headings(cells: list[str]) -> list[str]:
    return [] if _name_column(cells) is None else cells


def _lists_things(header: list[str], rows: list[list[str]]) -> bool:
    """Whether "title, owner, property, value" heads a catalogue: it has further columns, and no name comes twice."""
    subject, relation, _ = columns = _columns(header)
    if subject != _name_column(header) or _index([header[relation]], "property field attribute") is None:
        return False
    others = [cell for at, cell in enumerate(header) if cell and at not in columns]
    names = [cells[subject] for cells in rows if cells[subject:]]
    return any(_index([cell], _ABOUT_A_FACT) is None for cell in others) and len(set(names)) == len(names)


def _is_first_fact(row: list[str], rows: list[list[str]]) -> bool:
    """Whether a row with a word such as "title" is a fact like the rows below it, and no catalogue's header."""
    if not _could_be_fact(row):
        return False
    repeated = any(row[0] == cells[0] or row[1:2] == cells[1:2] for cells in rows)
    if repeated or _index(row, _RELATIONS) == 1 or FUNCTION_WORDS.issuperset(row[1].split()):
        return True
    # Headings are all written alike, whereas a fact's subject has a capital that its relation lacks.
    return _index(row[:1], f"{NAME_HEADINGS} {ID_HEADINGS}") is None and len({c[:1].isupper() for c in row if c}) > 1


def _body(source: Source, delimiter: str, header_line: int, header: list[str], least: int) -> Iterator[Row]:
    """The rows under the header, each as wide as the table. None may have fewer cells than `least`."""
    width = _width(header) if header else 3
    for line, cells in table_rows(source, delimiter, strict=True):
        if line <= header_line or cells == header or _is_comment(cells):
            continue
        if any(cells[width:]) or len(cells) < least:
            cure = f"; put text that holds {delimiter!r} in double quotes" if len(cells) > width else ""
            raise InputError(f"{source.at(line)}: has {len(cells)} cells, not {width}: {brief(cells)}{cure}")
        yield line, [*map(tidy, cells[:width]), *[""] * (width - len(cells))]


def _left_out(source: Source, lines: list[int], what: str) -> None:
    if lines:
        log.warning("%s: left out %d %s, first at line %d", source.path, len(lines), what, lines[0])


def _triples(source: Source, columns: list[int], rows: Iterator[Row]) -> Iterator[Fact]:
    blank = []
    for line, cells in rows:
        subject, relation, value = parts = [cells[column] for column in columns]
        if not subject or not relation:
            raise InputError(f"{source.at(line)}: a fact needs a subject and a relation; got {brief(parts)}")
        if max(map(len, parts)) > MAX_CELL:
            raise InputError(f"{source.at(line)}: a cell is over the limit of {MAX_CELL:,} characters")
        if value:
            yield Fact(subject, relation, value, line)
        else:
            blank.append(line)
    _left_out(source, blank, "rows with no object")


def _things(source: Source, header: list[str], rows: Iterator[Row]) -> Iterator[Fact | Name]:
    """A row for each thing, as in a catalogue: each heading is a relation."""
    named, identified = _name_column(header), _index(header, ID_HEADINGS)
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
                yield Fact(node, tidy(heading), value, line)
    _left_out(source, nameless, "rows with no name")
    _left_out(source, too_long, f"cells of over {MAX_CELL:,} characters")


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
                    yield Name(subject, text, max(_NAMING[relation], LABEL if english else FOREIGN_LABEL))
                    continue
            relation = relation.replace(_DIRECT, _ENTITY)
            if english and text and not relation.startswith(_BOOKKEEPING):
                yield Fact(subject, f"<{relation}>", text, line)


def _literal(literal: Any) -> str:
    text, kind = tidy(literal.value)[:MAX_CELL], literal.datatype.value
    return text.removesuffix("T00:00:00Z").removeprefix("+") if kind.endswith(("#dateTime", "#decimal")) else text
