"""A data file as the readers see it, and the records that they make of it."""

import gzip
import io
import json
import logging
import math
import re
import reprlib
import unicodedata
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, TypeVar, cast

from foveal.boxes import Box
from foveal.disk import StrPath, user_path
from foveal.errors import InputError

T = TypeVar("T")
log = logging.getLogger("foveal")

MAX_FILE_BYTES = 2 * 2**30
MOST_DAMAGED = 0.1  # a larger share of faulty labels means that the file is being misread
GZIP_START = b"\x1f\x8b"
_ARCHIVE_STARTS = (b"PK\x03\x04", b"BZh9", b"\xfd7zXZ", b"7z\xbc\xaf", b"Rar!\x1a", b"\x28\xb5\x2f\xfd")
HEADER_WITHIN = 30  # rows; those above a header are titles and notes
_LINE = re.compile(r".+\n?|\n")  # str.splitlines also cuts a caption at a form feed or U+2028
_LINES_SUFFIXES = (".jsonl", ".ndjson")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_LIST_START = re.compile(r"\s*\[")
_SECOND_OBJECT = re.compile(r"\s*\{[^\n]*\}[ \t]*\n\s*\{")
_QUOTER = reprlib.Repr()
_QUOTER.maxstring, _QUOTER.maxlist, _QUOTER.maxlevel = 120, 12, 2


def brief(value: object) -> str:
    """A value as an error message quotes it: escaped, and cut if long."""
    return _QUOTER.repr(value)


def tidy(text: str) -> str:
    """With each run of white space or NUL padding made one space, and accents written in one way."""
    return unicodedata.normalize("NFC", " ".join(text.replace("\0", " ").split()))


def skip_damaged(errors: Sequence[InputError], total: int) -> None:
    """Of `total` labels, a few may be faulty, as in any large data set. They are counted, and more are refused."""
    if len(errors) > MOST_DAMAGED * total:
        raise errors[0]
    if errors:
        log.warning("%s; skipped %d such of %d labels", errors[0], len(errors), total)


def _as_written(value: object) -> str:
    """Data frames turn the whole number 2 into 2.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


@dataclass(slots=True, eq=False)  # there are millions, and a frozen one takes twice as long to make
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
        if (value := self.fields.get(key)) is None:
            raise self.error(f"{key!r} is missing; found {brief([*filter(self.has, self.fields)])}")
        return value

    def text(self, key: str) -> str:
        value = self.value(key)
        if not isinstance(value, str) or not value.strip():
            raise self.error(f"{key!r} must be text that is not blank, got {brief(value)}")
        return tidy(value)

    def name(self, key: str) -> str:
        """An id or a file name: text as it stands, or a whole number."""
        value = self.value(key)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) not in (str, int) or not (name := str(value)).strip():
            raise self.error(f"{key!r} must be a name or a whole number, got {brief(value)}")
        return name

    def label(self, key: str = "label") -> str:
        return tidy(self.name(key))

    def optional_name(self, key: str) -> str | None:
        return None if self.fields.get(key) in (None, "") else self.name(key).strip()

    def number(self, key: str, default: float | None = None) -> float:
        value = self.value(key) if default is None or self.has(key) else default
        with suppress(TypeError, ValueError, OverflowError):
            if math.isfinite(number := float(value)) and not isinstance(value, bool):
                return number
        raise self.error(f"{key!r} must be a finite number, got {brief(value)}")

    def items(self, key: str) -> list[Any]:
        value = self.value(key)
        if not isinstance(value, list | tuple):
            raise self.error(f"{key!r} must be a list, got {brief(value)}")
        return list(value)

    def texts(self, key: str, blanks: bool = False) -> tuple[str, ...]:
        """A list of texts or numbers, or one of them, or none. Blank ones are left out, unless they are asked for."""
        if (value := self.fields.get(key)) is None:
            return ()
        items = value if isinstance(value, list | tuple) else [value]
        if not set(map(type, items)) <= {str, int, float}:
            raise self.error(f"{key!r} must be text or a list of texts, got {brief(value)}")
        texts = [tidy(item if type(item) is str else _as_written(item)) for item in items]
        return tuple(texts if blanks else filter(None, texts))

    def records(self, key: str) -> Iterator["Record"]:
        for index, item in enumerate(self.items(key)):
            yield Record.of(f"{self.where}, {key}[{index}]", item)

    def each(self, key: str, field: str) -> list[Any]:
        """One field of every object in a list. Records are made of them only to name a fault."""
        values = [item.get(field) if isinstance(item, dict) else None for item in self.items(key)]
        return [item.value(field) for item in self.records(key)] if None in values else values

    def by_id(self, key: str, id_key: str = "id") -> dict[str, "Record"]:
        found: dict[str, Record] = {}
        for record in self.records(key):
            if found.setdefault(name := record.name(id_key), record) is not record:
                raise record.error(f"the {id_key} {brief(name)} is used twice")
        return found

    def follow(self, key: str, targets: Mapping[str, T], what: str) -> T:
        """What the id in a field refers to."""
        if (name := self.name(key)) not in targets:
            raise self.error(f"{key} {brief(name)} is not among the {what}")
        return targets[name]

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
    except (EOFError, zlib.error) as error:
        raise InputError(f"{path}: its gzip data is damaged: {error}") from None
    except MemoryError:
        raise InputError(f"{path}: too large for the memory that is free; divide it into smaller files") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None


def _lean(fields: dict[str, Any]) -> dict[str, Any]:
    """COCO's outlines and Karpathy's tokens would take most of those files' memory."""
    outlines = fields.pop("segmentation", None)
    if outlines and not fields.get("bbox") and isinstance(outlines, list):  # then only they say where the object is
        fields["outlines"] = outlines
    fields.pop("tokens", None)
    return fields


_decode_json = json.JSONDecoder(object_hook=_lean).decode


class Source:
    """A file that is read and parsed at most once, however many formats look at it. It may be gzipped."""

    def __init__(self, path: StrPath, images: StrPath | None = None, for_boxes: bool = False) -> None:
        self.path = user_path(path)
        self.images = images  # the caller's folder of images
        self.for_boxes = for_boxes  # whether the caller asks for boxes, which a folder of images may also hold
        self.unpacked_name = Path(re.sub(r"(?i)(?<=.)\.gz$", "", self.path.name))
        self.suffix = (self.unpacked_name.suffix or self.path.suffix).lower()

    def at(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def beside(self, name: str) -> "Source | None":
        return Source(path) if (path := self.path.with_name(name)).is_file() else None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Its content, unpacked."""
        with reading(self.path), self.path.open("rb") as file:
            start = file.peek(8)
            if start.startswith(_ARCHIVE_STARTS):
                raise InputError(f"{self.path}: is an archive or a spreadsheet; unpack it, or save it as CSV")
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if start.startswith(GZIP_START) else file

    def read_bytes(self) -> bytes:
        too_large = InputError(f"{self.path}: is over the limit of {MAX_FILE_BYTES >> 30} GB for a data file")
        with self.open() as file:
            if self.path.stat().st_size > MAX_FILE_BYTES:
                raise too_large
            content = io.BytesIO()
            while chunk := file.read(2**20):
                if content.tell() + content.write(chunk) > MAX_FILE_BYTES:
                    raise too_large
            return content.getvalue()

    def start(self, size: int = 2**16) -> bytes:
        with self.open() as file:
            return file.read(size)

    @cached_property
    def text(self) -> str:
        with reading(self.path):
            return io.TextIOWrapper(io.BytesIO(self.read_bytes()), encoding="utf-8-sig").read()

    def all_lines(self) -> Iterator[str]:
        """Each with its ending. Files that were joined hold further byte-order marks, which are dropped."""
        return (line[0].lstrip("\ufeff") for line in _LINE.finditer(self.text))

    def lines(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, with their numbers."""
        return ((number, line.removesuffix("\n")) for number, line in enumerate(self.all_lines(), 1) if line.strip())

    def parse_json(self, text: str, first_line: int = 1) -> Any:
        try:
            return _decode_json(text)
        except json.JSONDecodeError as error:
            where = self.at(first_line + error.lineno - 1)
            raise InputError(f"{where}: not valid JSON at column {error.colno}: {error.msg}") from None
        except (RecursionError, ValueError) as error:
            raise InputError(f"{self.at(first_line)}: not valid JSON: {error}") from None

    @cached_property
    def json_values(self) -> list[tuple[int, Any]]:
        """Each JSON value with its first line: many for JSON Lines, one for a document, and none for other text."""
        if self.suffix not in (".json", *_LINES_SUFFIXES) and not _JSON_START.match(self.text):
            return []
        if _LIST_START.match(self.text) or not (self.suffix in _LINES_SUFFIXES or _SECOND_OBJECT.match(self.text)):
            return [(1, self.parse_json(self.text))]
        return [(number, self.parse_json(line, number)) for number, line in self.lines()]

    @property
    def _only_value(self) -> Any:
        return self.json_values[0][1] if len(self.json_values) == 1 else None

    @property
    def document(self) -> Record:
        """The file's one JSON object; it has no fields if the file is anything else."""
        return Record(str(self.path), self._only_value if isinstance(self._only_value, dict) else {})

    @property
    def is_list(self) -> bool:
        return isinstance(self._only_value, list)

    @property
    def first_item(self) -> dict[str, Any]:
        """The object that starts the file's one JSON list, or its JSON Lines; empty if the file is anything else."""
        lines = len(self.json_values) > 1 or self.suffix in _LINES_SUFFIXES
        items = self._only_value if self.is_list else [value for _, value in self.json_values[:1] if lines]
        return items[0] if items and isinstance(items[0], dict) else {}

    def records(self) -> Iterator[Record]:
        """The objects of JSON Lines, or of one JSON list."""
        if isinstance(items := self._only_value, list):
            return (Record.of(f"{self.path}, item {number}", item) for number, item in enumerate(items, 1))
        return (Record.of(self.at(line), value) for line, value in self.json_values)
