"""Foveal's own rows as CSV, as people and spreadsheets save it."""

import ast
import csv
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import suppress
from itertools import islice
from typing import Any

from foveal.data.geometry import UNCLEAR_ANGLES
from foveal.data.source import HEADER_WITHIN, Record, Source, brief
from foveal.data.splits import OTHER_SPLIT_FIELDS
from foveal.errors import InputError

DELIMITERS = ",;\t|"
CORNERS = ("x1", "y1", "x2", "y2")
# Each field's headings without case, spaces or punctuation. Of two that a table has, the earlier is used.
HEADINGS = {
    "image": ("image", "imagepath", "filepath", "path", "imagename", "imagefile", "filename", "file"),
    "image_id": ("imageid",),
    "question_id": ("questionid",),
    "captions": ("caption", "captions", "comment", "text"),
    "answers": ("answer", "answers"),
    "choices": ("choice", "choices"),
    "statements": ("statement", "statements"),
    "label": ("label", "class", "category"),
    "score": ("score", "confidence"),
    "x1": ("x1", "xmin"),
    "y1": ("y1", "ymin"),
    "x2": ("x2", "xmax"),
    "y2": ("y2", "ymax"),
    **{name: (name,) for name in ("split", "expression", "source", "box", "phrase", "type", "objects", "regions")},
    **{name: (name,) for name in ("question", "correct", "kind", "rotation", *UNCLEAR_ANGLES, *OTHER_SPLIT_FIELDS)},
    "negative": ("negative", "negativecaption"),
}
LISTS = ("captions", "answers", "choices", "statements")  # each may fill several columns, such as "answer 2"
_NUMBERED = re.compile(rf"({'|'.join(name.removesuffix('s') for name in LISTS)})s?\d+")
_DECIMAL_COMMA = re.compile(r"-?\d+,(\d{1,2}|\d{4,})|0,\d+")
_LIST = re.compile(r"""\[\s*(["'{].*)?\]""", re.DOTALL)
_OPENS_QUOTE = re.compile(r'"(?<![^\t\n]")((?:[^"]|"")*+"(?![^\t\n]))?')  # the group is the rest of a quoted cell
_GUARD = re.compile(r"^'(?=[\s=+\-@\uff1d\uff0b\uff0d\uff20])")  # what keeps a spreadsheet from running a cell

Columns = dict[str, list[int]]
Row = tuple[int, list[str]]  # its line and its cells
Header = tuple[str, int, list[str]]  # the delimiter, and the row


def table_rows(source: Source, delimiter: str, strict: bool) -> Iterator[Row]:
    """The rows that are not empty, each with the number of its first line."""
    # Spreadsheets quote TSV as they do CSV. Most programs do not, which shows where a cell starts with a quotation.
    plain = delimiter == "\t" and any(not cell[1] for cell in _OPENS_QUOTE.finditer(source.text))
    quote = None if plain else '"'
    reader = csv.reader(source.all_lines(), delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{source.at(line)}: not valid CSV; check its quote marks ({error})") from None


def bare_heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _columns(cells: list[str]) -> Columns:
    headings = [match[1] if (match := _NUMBERED.fullmatch(name)) else name for name in map(bare_heading, cells)]
    columns = {}
    for field, names in HEADINGS.items():
        if name := next((name for name in names if name in headings), None):
            columns[field] = [index for index, heading in enumerate(headings) if heading == name]
    if "choices" not in columns:  # then `correct` is no place among them, but perhaps someone's verdict
        columns.pop("correct", None)
    return columns if columns.keys() & {"image", "image_id", "question_id"} else {}


def first_rows(source: Source) -> dict[str, list[Row]]:
    """The rows among which a header may stand, as each delimiter would cut them."""
    rows: dict[str, list[Row]] = {delimiter: [] for delimiter in DELIMITERS}
    for delimiter, own in rows.items():
        with suppress(InputError):  # a wrong delimiter can make a cell longer than the csv module allows
            own.extend(islice(table_rows(source, delimiter, strict=False), HEADER_WITHIN))
    return rows


def find_header(rows: Mapping[str, list[Row]], fields: Callable[[list[str]], Sized]) -> Header | None:
    """The first of the rows that name the most `fields`."""
    options = [(delimiter, line, cells) for delimiter, own in rows.items() for line, cells in own if fields(cells)]
    return max(options, key=lambda option: len(fields(option[2])), default=None)


def is_table(source: Source) -> bool:
    return find_header(first_rows(source), _columns) is not None


def _list(cell: str, where: str) -> Any:
    """A cell that holds a list, as JSON or as pandas writes one."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(cell)
    raise InputError(f"{where}: expected a JSON list, got {brief(cell)}")


def _coordinate(cell: str, decimal_comma: bool, where: str) -> str:
    if ("." if decimal_comma else ",") in cell:
        raise InputError(f"{where}: the number {brief(cell)} is ambiguous; write all as 1234.5, or all as 1234,5")
    return cell.replace(",", ".")


def _fields(cells: dict[str, list[str]], decimal_comma: bool, where: str) -> dict[str, Any]:
    """One row's cells as the fields of a JSON Lines row."""
    fields: dict[str, Any] = {name: values[0] or None for name, values in cells.items()}
    for name in cells.keys() & LISTS:
        filled = cells[name] if name == "choices" else filter(None, cells[name])  # `correct` counts a blank choice
        fields[name] = [text for cell in filled for text in (_list(cell, where) if _LIST.fullmatch(cell) else [cell])]
    if "negative" in cells and "captions" in cells:
        fields["caption"] = cells["captions"][0]
    for name in filter(fields.get, ("score", "rotation")):
        fields[name] = fields[name].replace(",", ".")
    for name in ("objects", "regions"):
        if name in cells:
            fields[name] = _list(fields[name] or "[]", where)
    if fields.get("box"):
        fields["box"] = re.split(r"\s*[,;]\s*|\s+", fields["box"].strip("[]() "))
    elif any(fields.get(name) for name in CORNERS):
        fields["box"] = [_coordinate(fields.get(name) or "", decimal_comma, where) for name in CORNERS]
    elif "x1" in cells:
        fields["box"] = None
    for name, plural in (("label", "objects"), ("phrase", "regions")):
        if name in cells and "box" in fields and plural not in cells:
            fields[plural] = [Record(where, dict(fields))] if fields[name] or fields["box"] else []
    return fields


def read_table(source: Source) -> Iterator[Record]:
    header = find_header(first_rows(source), _columns)
    assert header is not None
    delimiter, header_line, headings = header
    columns = _columns(headings)
    for name, indices in columns.items():
        if len(indices) > 1 and name not in LISTS:
            raise InputError(f"{source.at(header_line)}: two columns are named {brief(headings[indices[0]])}")
    other_boxes = {"x", "left", "bbox"} & {heading.casefold() for heading in headings}
    if other_boxes and not {"box", "x1", "captions"} & set(columns):
        raise InputError(f"{source.at(header_line)}: give each box's corners in pixels, in columns x1, y1, x2 and y2")
    width = max(index for index, heading in enumerate(headings, 1) if heading)
    rows = []
    for line, cells in table_rows(source, delimiter, strict=True):
        if line <= header_line or cells == headings:
            continue
        if any(cells[width:]):
            raise InputError(
                f"{source.at(line)}: has more cells than the header's {width}; "
                f"put text that holds {delimiter!r} in double quotes"
            )
        cells += [""] * (width - len(cells))
        rows.append(
            (source.at(line), {name: [_GUARD.sub("", cells[index]) for index in at] for name, at in columns.items()})
        )
    decimal_comma = any(_DECIMAL_COMMA.fullmatch(row[name][0]) for _, row in rows for name in CORNERS if name in row)
    return (Record(where, _fields(row, decimal_comma, where)) for where, row in rows)
