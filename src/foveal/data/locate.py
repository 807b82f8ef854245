"""Finds the image file that a data file names."""

import os
from collections import Counter
from collections.abc import Collection
from functools import cached_property
from itertools import dropwhile, product
from pathlib import Path, PurePosixPath

from foveal.data.folders import find_images
from foveal.data.names import (
    COCO_PREFIX,
    IMAGE_FOLDERS,
    Parts,
    TailIndex,
    as_posix,
    folded,
    local_path,
    spellings,
    with_slashes,
)
from foveal.data.pictures import file_of
from foveal.data.source import Record, Source, brief
from foveal.data.splits import split_named
from foveal.disk import user_path

ENOUGH_FOUND = 10  # so many names do not lead to images by chance
_TOP = "/"  # stands before a path's folders in the index, to show where they start


def mostly_lost(found: int, lost: int) -> bool:
    """Whether so few images were found that they are being looked for in the wrong place."""
    return lost > 0 and lost >= found and found < ENOUGH_FOUND


class Locator:
    """Looks for a name under `root` as written and, with `search`, anywhere below it.

    With `any_suffix`, a search also accepts a converted copy, such as a.webp for a.jpg.
    """

    def __init__(self, root: Path, *, search: bool, any_suffix: bool) -> None:
        self.root = root.resolve()
        self.search = search
        self.any_suffix = any_suffix
        self._claims: dict[Path, tuple[str, bool]] = {}  # the first name to find a file, and if it was exact
        self._listings: dict[Path, TailIndex] = {}

    def literal(self, name: str) -> Path:
        return Path(os.path.normpath(os.path.join(self.root, with_slashes(name))))

    def find(self, record: Record) -> Path | None:
        name = record.name("image")
        exact = self._as_written(name)
        found = exact or (self._elsewhere(name, record) if self.search else self._respelt(name))
        if found:
            other, other_exact = self._claims.setdefault(found, (name, bool(exact)))
            if not (exact and other_exact) and as_posix(other) != as_posix(name):
                raise record.error(f"{brief(name)} and {brief(other)} both match only {found}")
        return found

    def _as_written(self, name: str) -> Path | None:
        for written in dict.fromkeys([name, with_slashes(name)]):
            path = self.root / written
            is_row_of_features = ".npy" in name and os.path.isfile(path.parent)
            if is_row_of_features or os.path.isfile(file_of(path)):
                # Dropping ".." from a path changes its meaning if the folder before it is a link.
                return path.parent.resolve() / path.name if ".." in path.parts else path
        return None

    def _respelt(self, name: str) -> Path | None:
        """The one file in the named folder whose name differs only in case, accents or escapes."""
        path = self.literal(name)
        if path.parent not in self._listings:
            names = os.listdir(path.parent) if os.access(path.parent, os.R_OK) and path.parent.is_dir() else []
            self._listings[path.parent] = TailIndex((folded(own), (), path.parent / own) for own in names)
        alike, _ = self._listings[path.parent].closest(folded(path.name), ())
        return alike[0] if len(alike) == 1 and alike[0].is_file() else None

    @cached_property
    def _index(self) -> TailIndex:
        """Each image under its stem, with and without its suffix. A leading folder such as `images` may be unsaid."""
        entries: list[tuple[tuple[str, str | None], Parts, Path]] = []
        for path in find_images(self.root):
            folders = path.parent.parts[len(self.root.parts) :]
            for own in {folders, tuple(dropwhile(lambda name: name.casefold() in IMAGE_FOLDERS, folders))}:
                entries += [((folded(path.stem), suffix), (_TOP, *own), path) for suffix in (path.suffix.lower(), None)]
        return TailIndex(entries)

    def _elsewhere(self, name: str, record: Record) -> Path | None:
        wanted = local_path(name)
        folders = () if COCO_PREFIX.match(wanted.stem) else tuple(part for part in wanted.parent.parts if part != "/")
        # First the files whose folders end with the name's, and then those whose folders the name's end with.
        endings = [folders, *((_TOP, *folders[start:]) for start in range(1, len(folders) + 1))]
        suffixes = (wanted.suffix.lower(), None) if self.any_suffix else (wanted.suffix.lower(),)
        for suffix, stem, ending in product(suffixes, spellings(wanted.stem), endings):
            closest, shared = self._index.closest((stem, suffix), ending)
            if closest and shared == len(ending):
                if other := next((path for path in closest if path != closest[0]), None):
                    raise record.error(
                        f"{brief(name)} could be {closest[0]} or {other}; give --images a narrower folder"
                    )
                return closest[0]
        return None


def exported_images(source: Source, names: Collection[str], subset: str | None = None) -> dict[str, str]:
    """Each name's path, if it is in a folder where labelling tools and public data sets keep images; else the name.

    `subset` names the part of the data, as `val2017` and `Train` do.
    """
    own = source.path.parent.resolve()
    if source.images is not None:
        tops = [user_path(source.images).resolve()]
    else:
        tops = [own, own.parent] if own.name.casefold() == "annotations" else [own]
    holders = [folder for top in tops for folder in (top, *_subfolders(top, IMAGE_FOLDERS | {"data"}))]
    parts = [folder for holder in holders for folder in _subfolders(holder, {subset} if subset else set())]
    folders = [*parts, *(folder for part in parts for folder in _subfolders(part, IMAGE_FOLDERS)), *holders]
    paths = {name: local_path(name) for name in names}
    uses = Counter(path.name for path in paths.values())

    def place(name: str, path: PurePosixPath) -> str:
        foreign = path.is_absolute() or ".." in path.parts or ":" in name  # then only its last part may still hold
        forms = [name, str(path), *([path.name] if foreign and uses[path.name] == 1 else [])]
        options = (os.path.join(folder, form) for form in dict.fromkeys(forms) for folder in folders)
        return next((option for option in options if os.path.isfile(file_of(option))), name)

    return {name: place(name, path) for name, path in paths.items()}


def _subfolders(folder: Path, names: Collection[str]) -> list[Path]:
    """Those with one of the names in any case or, failing that, the one that is named after the same split."""
    if not names or not folder.is_dir():
        return []
    found = sorted(Path(entry) for entry in os.scandir(folder) if entry.is_dir())
    wanted, splits = set(map(str.casefold, names)), set(filter(None, map(split_named, names)))
    alike = [path for path in found if split_named(path.name) in splits]
    return [path for path in found if path.name.casefold() in wanted] or (alike if len(alike) == 1 else [])
