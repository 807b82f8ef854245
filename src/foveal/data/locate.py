"""Finds the image file that a data file names."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath

from foveal.data.folders import find_images
from foveal.data.rows import IMAGE_SUFFIXES
from foveal.data.source import Record, brief

# COCO 2017 has the same files as COCO 2014, in other folders and without this prefix.
COCO_PREFIX = re.compile(r"^COCO_[a-z]+\d{4}_(?=\d{12}$)")


def with_slashes(name: str) -> str:
    return name.strip().replace("\\", "/")


def as_posix(name: str) -> PurePosixPath:
    """A path that may have been written on Windows."""
    return PurePosixPath(with_slashes(name))


def image_stem(name: str) -> str:
    """Of a path to an image, or of a bare stem, which may have dots of its own."""
    path = as_posix(name)
    return path.stem if path.suffix.lower() in IMAGE_SUFFIXES else path.name


def plain_id(name: str) -> int | str:
    """The number in an id such as 139, 000000000139 or COCO_val2014_000000000139; any other id as it is."""
    digits = COCO_PREFIX.sub("", name)
    return int(digits) if digits.isascii() and digits.isdecimal() and len(digits) <= 18 else name


def _folded(name: str) -> str:
    """Windows and macOS ignore case, and macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name).casefold()


def same_tail(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    """Whether one list of folders ends with the other."""
    return all(_folded(a) == _folded(b) for a, b in zip(reversed(first), reversed(second), strict=False))


class Locator:
    """Looks for a name under `root` as written and, with `search`, anywhere below it.

    With `any_suffix`, a search also accepts a converted copy, such as a.webp for a.jpg.
    """

    def __init__(self, root: Path, *, search: bool, any_suffix: bool) -> None:
        self.root = root.resolve()
        self.search = search
        self.any_suffix = any_suffix
        self._claims: dict[Path, tuple[str, bool]] = {}  # the first name to find a file, and if it was exact

    def literal(self, name: str) -> Path:
        return Path(os.path.normpath(os.path.join(self.root, with_slashes(name))))

    def find(self, record: Record) -> Path | None:
        name = record.name("image")
        exact = self._as_written(name)
        found = exact or (self._elsewhere(name, record) if self.search else None)
        if found:
            other, other_exact = self._claims.setdefault(found, (name, bool(exact)))
            if not (exact and other_exact) and as_posix(other) != as_posix(name):
                raise record.error(f"{brief(name)} and {brief(other)} both match only {found}")
        return found

    def _as_written(self, name: str) -> Path | None:
        for written in dict.fromkeys([name, with_slashes(name)]):
            path = self.root / written
            if os.path.isfile(path) or (".npy" in name and os.path.isfile(path.parent)):  # or a row of features
                # Dropping ".." from a path changes its meaning if the folder before it is a link.
                return path.parent.resolve() / path.name if ".." in path.parts else path
        return None

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in find_images(self.root):
            index[_folded(path.stem)].append(path)
        return index

    def _elsewhere(self, name: str, record: Record) -> Path | None:
        wanted = as_posix(name)
        alike = self._by_stem.get(_folded(wanted.stem), [])
        if COCO_PREFIX.match(wanted.stem):
            alike = alike or self._by_stem.get(COCO_PREFIX.sub("", wanted.stem), [])
        else:
            depth = len(self.root.parts)
            alike = [path for path in alike if same_tail(wanted.parent.parts, path.parent.parts[depth:])]
        matches = [path for path in alike if path.suffix.casefold() == wanted.suffix.casefold()]
        if not matches and self.any_suffix:
            matches = alike
        if len(matches) > 1:
            raise record.error(f"{brief(name)} could be {matches[0]} or {matches[1]}; give --images a narrower folder")
        return matches[0] if matches else None
