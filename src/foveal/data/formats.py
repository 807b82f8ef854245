"""The table of data formats. A reader turns its format into records with the fields of Foveal's own rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from foveal.data import jsonl
from foveal.data.source import Record, Source


@dataclass(frozen=True)
class Format:
    name: str
    matches: Callable[[Source], bool]
    read: Callable[[Source], Iterable[Record]]


# The first match reads the file.
FORMATS = (Format("JSON Lines", lambda source: True, jsonl.read_json_rows),)


def read_records(source: Source) -> list[Record]:
    return list(next(entry for entry in FORMATS if entry.matches(source)).read(source))
