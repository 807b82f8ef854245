"""The JSON file that Google Takeout puts beside each photo."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

LONGEST_NAME = 46  # characters, before any number and ".json"
MAX_BYTES = 2**20
_EDITED = re.compile(r"-(?:edited|bearbeitet|modifié|editado|ha editado|modificato|bewerkt|edytowane)$")


class Takeout(NamedTuple):
    taken: str | None = None  # in UTC, since the file does not say in which zone the photo was taken
    description: str = ""
    people: tuple[str, ...] = ()


def takeout_names(image_name: str) -> Iterator[str]:
    """The names that an image's file may have. That of `a(1).jpg` is `a.jpg(1).json`, and an edit shares one."""
    stem, dot, suffix = image_name.rpartition(".")
    numbered = re.fullmatch(r"(.*)(\(\d+\))", stem)
    for base, number in [(stem, ""), *([numbered.groups()] if numbered else [])]:
        for original in dict.fromkeys([base, _EDITED.sub("", base)]):
            for name in (f"{original}{dot}{suffix}.supplemental-metadata", f"{original}{dot}{suffix}", original):
                yield f"{name}{number}.json"
                yield f"{name[:LONGEST_NAME]}{number}.json"


def read_takeout(path: Path) -> Takeout | None:
    """None if it is some other JSON file, or a damaged one."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
        if path.is_file() and path.stat().st_size <= MAX_BYTES:
            fields = json.loads(path.read_bytes())
            taken = datetime(1970, 1, 1) + timedelta(seconds=int(fields["photoTakenTime"]["timestamp"]))
            people = tuple(str(person["name"]) for person in fields.get("people") or () if "name" in person)
            return Takeout(taken.isoformat(), str(fields.get("description") or "").strip(), people)
    return None
