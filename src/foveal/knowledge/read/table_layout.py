"""How a table of facts is laid out: its delimiter, its header, and whether a row is a fact or a catalogue's thing."""

from collections.abc import Collection
from typing import NamedTuple

from foveal.data.formats.csv_rows import Header, Row, bare_heading, find_header, first_rows
from foveal.data.source import Source
from foveal.text.lexicon import FUNCTION_WORDS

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


class TableLayout(NamedTuple):
    delimiter: str
    header_line: int  # 0 if there is no header
    header: list[str]
    triple_columns: list[int]  # of the subject, the relation and the object; a catalogue has none

    @property
    def width(self) -> int:
        return _width(self.header) if self.header else 3


def find_layout(source: Source) -> TableLayout | None:
    """Try a header of triples, then a catalogue's header, and then three columns with no header."""
    next(source.lines(), None)  # an unreadable file must not pass for one with other delimiters
    rows = {delimiter: [row for row in own if not is_comment(row[1])] for delimiter, own in first_rows(source).items()}
    facts = {delimiter: sum(_could_be_fact(cells) for _, cells in own) for delimiter, own in rows.items()}
    best = max(facts, key=lambda delimiter: (facts[delimiter], delimiter == "\t"))
    if 0 < facts[best] == len(rows[best]):  # then any other delimiter is text in a cell or a comment
        rows = {best: rows[best]}

    def below(header: Header) -> list[list[str]]:
        delimiter, header_line, headings = header
        return [cells for line, cells in rows[delimiter] if line > header_line and cells != headings]

    if header := find_header(rows, _triple_columns):
        is_catalogue = _lists_things(header[2], below(header))
        return TableLayout(*header, [] if is_catalogue else _triple_columns(header[2]))
    header = find_header({delimiter: _widening(own) for delimiter, own in rows.items()}, _catalogue_headings)
    if header and not _is_first_fact(header[2], below(header)):
        return TableLayout(*header, [])
    return TableLayout(best, 0, [], [0, 1, 2]) if facts[best] else None


def is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not any(cells[1:])


def find_column(header: list[str], names: str, taken: Collection[int] = ()) -> int | None:
    """The column of the first of some headings, which `names` lists with spaces between them."""
    headings = [None if column in taken else bare_heading(cell) for column, cell in enumerate(header)]
    return next((headings.index(name) for name in names.split() if name in headings), None)


def name_column(header: list[str]) -> int | None:
    """Where a catalogue's header has the thing's name. Of a title and a name, the one further left counts."""
    columns = [column for name in ("title", "name") if (column := find_column(header, name)) is not None]
    return min(columns, default=find_column(header, NAME_HEADINGS))


def _is_heading(cell: str, names: str) -> bool:
    return bare_heading(cell) in names.split()


def _triple_columns(header: list[str]) -> list[int]:
    """Where a header has the subject, the relation and the object. Empty if it lacks one."""
    for headings in TRIPLE_HEADINGS:
        columns: list[int] = []
        for names in headings:
            if (column := find_column(header, names, taken=columns)) is not None:
                columns.append(column)
        if len(columns) == 3:
            return columns
    return []


def _catalogue_headings(cells: list[str]) -> list[str]:
    return [] if name_column(cells) is None else cells


def _width(cells: list[str]) -> int:
    """Up to the last cell that is filled."""
    return max(count for count, cell in enumerate(cells, 1) if cell)


def _could_be_fact(cells: list[str]) -> bool:
    return _width(cells) <= 3 <= len(cells)


def _widening(rows: list[Row]) -> list[Row]:
    """The rows that are wider than all above them. No other can be a catalogue's header."""
    found, most_filled = [], 1
    for line, cells in rows:
        if _width(cells) > most_filled:
            found.append((line, cells))
        most_filled = max(most_filled, sum(map(bool, cells)))
    return found


def _lists_things(header: list[str], rows: list[list[str]]) -> bool:
    """Whether "title, owner, property, value" heads a catalogue: it has further columns, and no name comes twice."""
    subject, relation, _ = columns = _triple_columns(header)
    if subject != name_column(header) or not _is_heading(header[relation], "property field attribute"):
        return False
    others = [cell for column, cell in enumerate(header) if cell and column not in columns]
    names = [cells[subject] for cells in rows if subject < len(cells)]
    return any(not _is_heading(cell, _ABOUT_A_FACT) for cell in others) and len(set(names)) == len(names)


def _is_first_fact(row: list[str], rows: list[list[str]]) -> bool:
    """Whether a row with a word such as "title" is a fact like the rows below it, and no catalogue's header."""
    if not _could_be_fact(row):
        return False
    is_repeated = any(row[0] == cells[0] or row[1:2] == cells[1:2] for cells in rows)
    if is_repeated or find_column(row, _RELATIONS) == 1 or FUNCTION_WORDS.issuperset(row[1].split()):
        return True
    # Headings are all written alike, whereas a fact's subject has a capital that its relation lacks.
    has_mixed_case = len({cell[0].isupper() for cell in row if cell}) > 1
    return has_mixed_case and not _is_heading(row[0], f"{NAME_HEADINGS} {ID_HEADINGS}")
