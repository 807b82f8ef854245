"""The pictures in a folder's files: one for each page of a document, and none for a raw file that has its JPEG."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from foveal.data.folders import is_preview, walk_folders
from foveal.data.pictures import (
    PAGED_SUFFIXES,
    PICTURE_SUFFIXES,
    RAW_SUFFIXES,
    SIDECAR_SUFFIXES,
    UNREADABLE_SUFFIXES,
    page_path,
    page_status,
    sidecar_orientation,
    split_page,
    suffix_of,
    turned_status,
)
from foveal.errors import ImageError
from foveal.perception.image import file_status
from foveal.perception.image.contents import count_pages, is_same_shot
from foveal.perception.runtime.devices import cpu_streams
from foveal.progress import track
from foveal.store.database import Store, path_range
from foveal.store.records import Entry, Stamp
from foveal.store.sidecar_stamps import SidecarStamps

TWIN_SUFFIXES = frozenset({".jpg", ".jpeg", ".heic", ".heif", ".hif"})  # what cameras write beside a raw file
CUT_COUNT = 1000  # release 0.4 stored this for any longer document, so such a count is taken again
_NOT_ONE_PICTURE = PAGED_SUFFIXES | RAW_SUFFIXES | UNREADABLE_SUFFIXES
_NOT_PLAIN = _NOT_ONE_PICTURE | SIDECAR_SUFFIXES


class _CountedFile(NamedTuple):
    path: str
    status: os.stat_result
    twin: str | None  # a JPEG of the same name as this raw file
    stamp: str  # of both, with the JPEG's name


class Archive:
    """One walk over a folder. What a file holds is found out once, and stored until it changes."""

    def __init__(self, store: Store, folder: Path) -> None:
        self._store, self._folder = store, folder
        self._pages: dict[str, int] = {}  # each document's, and 0 for the raw file of a pair
        self.new_paired_raws: list[Entry] = []  # after the walk: those that no earlier walk saw as they are now

    def walk(self, *, paired_raws: bool = False) -> Iterator[Entry]:
        """Each picture's path and status. Sidecars, and the files that cannot be read, are noted in the store."""
        plain, others = [], []
        stamps = SidecarStamps(self._store, self._folder)
        for listing in walk_folders(self._folder, PICTURE_SUFFIXES | UNREADABLE_SUFFIXES | SIDECAR_SUFFIXES):
            suffixes = [path[path.rfind(".") :].lower() for path, _ in listing]
            if _NOT_PLAIN.isdisjoint(suffixes):  # as in most folders, whose files then cost nothing more
                yield from listing
                continue
            sidecars = [entry for entry, suffix in zip(listing, suffixes, strict=True) if suffix in SIDECAR_SUFFIXES]
            orientations = stamps.note(sidecars) if sidecars else {}
            for entry, suffix in zip(listing, suffixes, strict=True):
                if suffix in SIDECAR_SUFFIXES:
                    continue
                if orientations:
                    entry = entry[0], turned_status(entry[1], sidecar_orientation(entry[0], orientations.get))
                if suffix in _NOT_ONE_PICTURE:
                    others.append(entry)
                else:
                    plain.append(entry[0])
                    yield entry

        stamps.drop_the_rest()
        self._note_unreadable({path for path, _ in others if suffix_of(path) in UNREADABLE_SUFFIXES})
        raws = [entry for entry in others if suffix_of(entry[0]) in RAW_SUFFIXES]
        twins = {_stem(path): path for path in plain if suffix_of(path) in TWIN_SUFFIXES} if raws else {}
        files = [_file(entry, None) for entry in others if suffix_of(entry[0]) in PAGED_SUFFIXES]
        for entry in raws:
            if twin := twins.get(_stem(entry[0])):
                files.append(_file(entry, twin))
            else:
                yield entry

        self._pages = self._count(files)
        for file in files:
            for page in range(1, max(self._pages.get(file.path, 1), paired_raws) + 1):
                yield page_path(file.path, page), page_status(file.status, page)

    def drop_surplus(self, paths: Iterable[str]) -> set[str]:
        """Of known paths that the walk did not give, forget and return those whose files are there.

        They are not missing: a document has become shorter, a raw file has gained its JPEG, or an earlier release
        indexed another program's previews.
        """
        surplus = {path for path in paths if split_page(path)[0] in self._pages or is_preview(path)}
        if surplus:
            with self._store.transaction() as connection:
                connection.executemany("DELETE FROM files WHERE path = ?", [(os.fsencode(path),) for path in surplus])
        return surplus

    def _count(self, files: list[_CountedFile]) -> dict[str, int]:
        """A file that cannot be read is left out. It counts as one picture, whose decoding then reports the cause."""
        sql = "SELECT path, stamp, pages, twin FROM page_counts WHERE path >= ? AND path < ?"
        stored = {(os.fsdecode(row[0]), row[1]): row[2:] for row in self._store.query(sql, path_range(self._folder))}
        counts = {file.path: row[0] for file in files if (row := stored.pop((file.path, file.stamp), None))}
        for (path, _), (_, twin) in stored.items():
            if twin and os.path.exists(twin):  # the pair has parted, and is not merely on an unplugged drive
                self._store.query("DELETE FROM page_counts WHERE path = ?", [os.fsencode(path)])
        if not (new := [file for file in files if counts.get(file.path, CUT_COUNT) == CUT_COUNT]):
            return counts
        pool = ThreadPoolExecutor(cpu_streams())
        try:
            for file, count in zip(track(new, "Counting pages and pairs"), pool.map(_pictures_in, new), strict=True):
                if count is not None:
                    counts[file.path] = count
                    twin = os.fsencode(file.twin) if file.twin and not count else None
                    sql = "INSERT OR REPLACE INTO page_counts VALUES (?, ?, ?, ?)"
                    self._store.query(sql, [os.fsencode(file.path), file.stamp, count, twin])
                    if twin:
                        self.new_paired_raws.append((file.path, file.status))
        finally:
            pool.shutdown(cancel_futures=True)
        return counts

    def _note_unreadable(self, paths: set[str]) -> None:
        if paths != set(_unreadable_files(self._store, self._folder)):
            with self._store.transaction() as connection:
                connection.execute("DELETE FROM unreadable WHERE path >= ? AND path < ?", path_range(self._folder))
                connection.executemany("INSERT INTO unreadable VALUES (?)", [(os.fsencode(path),) for path in paths])


def unreadable_types(store: Store, folder: Path) -> dict[str, int]:
    """How many files of each suffix looked like pictures at the last walk, but are of a format that is not read."""
    return dict(Counter(map(suffix_of, _unreadable_files(store, folder))).most_common())


def _unreadable_files(store: Store, folder: Path) -> list[str]:
    rows = store.query("SELECT path FROM unreadable WHERE path >= ? AND path < ?", path_range(folder))
    return [os.fsdecode(path) for (path,) in rows]


def _stem(path: str) -> str:
    return path[: path.rfind(".")].casefold()


def _file(entry: Entry, twin: str | None) -> _CountedFile:
    stamps: list[object] = [*Stamp.of(entry[1])]
    if twin:
        with suppress(ImageError):  # it has just gone
            stamps += [os.path.basename(twin), *Stamp.of(file_status(twin))]
    return _CountedFile(*entry, twin, repr(stamps))


def _pictures_in(file: _CountedFile) -> int | None:
    try:
        if file.twin:
            return 0 if is_same_shot(file.path, file.twin) else 1
        return count_pages(file.path)
    except ImageError:
        return None
