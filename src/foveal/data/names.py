"""The names that data gives its images, and the other ways in which tools and file systems spell them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from foveal.data.rows import IMAGE_SUFFIXES

Parts = tuple[str, ...]

# COCO 2017 has the same files as COCO 2014, in other folders and without this prefix.
COCO_PREFIX = re.compile(r"^COCO_[a-z]+\d{4}_(?=\d{12}$)")
IMAGE_FOLDERS = frozenset({"images", "image", "imgs", "img", "jpegimages"})
# Label Studio keeps uploads in a folder of its own, and puts eight hex digits, which are no date, before their names.
_UPLOAD_FOLDER = re.compile(r".*(?:^|/)(?:data|media)/upload/(?:\d+/)?")
_UPLOAD_PREFIX = re.compile(r"^(?!(?:19|20)\d{6})[0-9a-f]{8}(?:-|__)(?=.)")
_LOCAL_FILES = re.compile(r".*/local-files/?\?d=")
_ADDRESS = re.compile(r"\w{2,}://[^/]*/([^?#]*).*")


def with_slashes(name: str) -> str:
    return name.strip().replace("\\", "/")


def as_posix(name: str) -> PurePosixPath:
    """A path that may have been written on Windows."""
    return PurePosixPath(with_slashes(name))


def local_path(name: str) -> PurePosixPath:
    """The part of a path or web address that can say where the file lies on this machine. Nothing is fetched."""
    name = with_slashes(name)
    if _LOCAL_FILES.match(name):
        name = unquote(_LOCAL_FILES.sub("", name))
    elif address := _ADDRESS.fullmatch(name):
        name = unquote(address[1])
    return as_posix(_UPLOAD_FOLDER.sub("", name, count=1))


def image_stem(name: str) -> str:
    """Of a path to an image, or of a bare stem, which may have dots of its own."""
    path = as_posix(name)
    return path.stem if path.suffix.lower() in IMAGE_SUFFIXES else path.name


def plain_id(name: str) -> int | str:
    """The number in an id such as 139, 000000000139 or COCO_val2014_000000000139; any other id as it is."""
    digits = COCO_PREFIX.sub("", name)
    return int(digits) if digits.isascii() and digits.isdecimal() and len(digits) <= 18 else name


def folded(name: str) -> str:
    """Windows and macOS ignore case, macOS stores an accent apart from its letter, and uploads lose their spaces."""
    return unicodedata.normalize("NFC", unquote(name)).casefold().replace(" ", "_")


def spellings(stem: str) -> list[str]:
    """The folded stems that the named image may have on disk, likeliest first."""
    return list(dict.fromkeys(map(folded, (stem, COCO_PREFIX.sub("", stem), _UPLOAD_PREFIX.sub("", stem)))))


def same_tail(first: Parts, second: Parts) -> bool:
    """Whether one list of folders ends with the other."""
    return all(folded(a) == folded(b) for a, b in zip(reversed(first), reversed(second), strict=False))


class TailIndex:
    """Paths by a key, such as their stem, and by the endings of a list of names, such as their folders.

    A look-up takes the same time however many paths share a key, as those of N/frame.jpg do.
    """

    def __init__(self, entries: Iterable[tuple[Hashable, Parts, Path]]) -> None:
        self._entries: dict[Hashable, list[tuple[Parts, Path]]] = defaultdict(list)
        self._tails: dict[Hashable, dict[Parts, list[Path]]] = {}
        for key, parts, path in entries:
            self._entries[key].append((parts, path))

    def closest(self, key: Hashable, parts: Parts) -> tuple[list[Path], int]:
        """The key's paths that share the longest ending with `parts`, and the length of that ending."""
        if key not in self._tails:
            self._tails[key] = defaultdict(list)
            for own, path in self._entries.get(key, ()):
                for start in range(len(own) + 1):
                    self._tails[key][tuple(map(folded, own[start:]))].append(path)
        wanted = tuple(map(folded, parts))
        tails = (wanted[start:] for start in range(len(wanted) + 1))
        return next(((paths, len(tail)) for tail in tails if (paths := self._tails[key].get(tail))), ([], 0))
