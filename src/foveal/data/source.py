"""A data file as the readers see it, and the records that they make of it."""

import io
import json
import math
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from foveal.boxes import Box
from foveal.disk import StrPath
from foveal.errors import InputError

HEADER_WITHIN = 30  # rows; those above a header are titles and notes
_LINES_SUFFIXES = (".jsonl", ".ndjson")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_SECOND_OBJECT = re.compile(r"\s*\{[^\n]*\}[ \t]*\n\s*\{")
_QUOTER = reprlib.Repr()
_QUOTER.maxstring, _QUOTER.maxlist, _QUOTER.maxlevel = 120, 12, 2


def brief(value: object) -> str:
    """A value as an error message quotes it: escaped, and cut if long."""
    return _QUOTER.repr(value)


@dataclass(frozen=True)
class Record:
    """Unchecked fields, and the place that an error about them should name. The accessors do the checking."""

    where: str
    fields: Mapping[str, Any]

    @classmethod
    def of(cls, where: str, value: object) -> "Record":
        if isinstance(value, Record):  # a reader has nested it, with a more exact place
            return value
        if not isinstance(value, dict):
            raise InputError(f"{where}: expected an object with named fields, got {brief(value)}")
        return cls(where, value)

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.where}: {cause}")

    def has(self, key: str) -> bool:
        return self.fields.get(key) is not None

    def value(self, key: str) -> Any:
        if not self.has(key):
            found = [name for name in self.fields if self.has(name)]
            raise self.error(f"{key!r} is missing; found {brief(found)}")
        return self.fields[key]

    def text(self, key: str) -> str:
        """Words, with each run of white space made one space."""
        value = self.value(key)
        if not isinstance(value, str) or not value.strip():
            raise self.error(f"{key!r} must be text that is not blank, got {brief(value)}")
        return " ".join(value.split())

    def name(self, key: str) -> str:
        """An id, a label or a file name: text as it stands, or a whole number."""
        value = self.value(key)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) not in (str, int) or not str(value).strip():
            raise self.error(f"{key!r} must be a name or a whole number, got {brief(value)}")
        return str(value)

    def optional_name(self, key: str) -> str | None:
        return None if self.fields.get(key) in (None, "") else self.name(key).strip()

    def items(self, key: str) -> list[Any]:
        value = self.value(key)
        if not isinstance(value, list | tuple):
            raise self.error(f"{key!r} must be a list, got {brief(value)}")
        return list(value)

    def texts(self, key: str) -> tuple[str, ...]:
        """A list of texts or numbers, or one of them, or none. Blank ones are left out."""
        value = self.fields.get(key)
        items = [] if value is None else value if isinstance(value, list | tuple) else [value]
        if not all(type(item) in (str, int, float) for item in items):
            raise self.error(f"{key!r} must be text or a list of texts, got {brief(value)}")
        return tuple(text for item in items if (text := " ".join(str(item).split())))

    def records(self, key: str) -> Iterator["Record"]:
        for index, item in enumerate(self.items(key)):
            yield Record.of(f"{self.where}, {key}[{index}]", item)

    def box(self, key: str = "box") -> Box:
        value = self.value(key)
        try:
            x1, y1, x2, y2 = numbers = [float(n) for n in self.items(key) if not isinstance(n, bool)]
            if len(value) == 4 and all(map(math.isfinite, numbers)):
                return x1, y1, x2, y2
        except (TypeError, ValueError, OverflowError):
            pass
        raise self.error(f"{key!r} must be four finite numbers, got {brief(value)}")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read `path` into an InputError."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None


class Source:
    """A file that is read and parsed at most once, however many formats look at it."""

    def __init__(self, path: Path, wanted: type | None = None, images: StrPath | None = None) -> None:
        self.path = path
        self.wanted = wanted  # the kind of rows that the caller asks for
        self.images = images  # the caller's folder of images
        self.suffix = path.suffix.lower()

    def at(self, line: int) -> str:
        return f"{self.path}, line {line}"

    @cached_property
    def text(self) -> str:
        with reading(self.path):
            return self.path.read_text(encoding="utf-8-sig")

    def lines(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, with their numbers."""
        # Not splitlines(), which also cuts a caption at a form feed or U+2028. Joined files hold further marks.
        lines = (line.removesuffix("\n").lstrip("\ufeff") for line in io.StringIO(self.text))
        return ((number, line) for number, line in enumerate(lines, 1) if line.strip())

    def parse_json(self, text: str, first_line: int = 1) -> Any:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            where = self.at(first_line + error.lineno - 1)
            raise InputError(f"{where}: not valid JSON at column {error.colno}: {error.msg}") from None
        except (RecursionError, ValueError) as error:
            raise InputError(f"{self.at(first_line)}: not valid JSON: {error}") from None

    @cached_property
    def is_json(self) -> bool:
        return self.suffix in (".json", *_LINES_SUFFIXES) or bool(_JSON_START.match(self.text))

    @cached_property
    def json_values(self) -> list[tuple[int, Any]]:
        """Each JSON value with its first line: many for JSON Lines, one for a JSON document."""
        by_lines = self.suffix in _LINES_SUFFIXES or _SECOND_OBJECT.match(self.text)
        if not by_lines or self.text.lstrip().startswith("["):
            return [(1, self.parse_json(self.text))]
        return [(number, self.parse_json(line, number)) for number, line in self.lines()]

    @cached_property
    def document(self) -> Record:
        """The file's one JSON object; it has no fields if the file is anything else."""
        whole = self.is_json and len(self.json_values) == 1 and isinstance(self.json_values[0][1], dict)
        return Record(str(self.path), self.json_values[0][1] if whole else {})


@dataclass(frozen=True)
class Format:
    """A reader turns its format into records with the fields of Foveal's own rows."""

    name: str
    matches: Callable[[Source], bool]
    read: Callable[[Source], Iterable[Record]]
