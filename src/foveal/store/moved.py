"""Recognising a folder that has been moved, so that it keeps the options that it was indexed with."""

import os
from collections.abc import Iterator
from itertools import islice, product, takewhile
from pathlib import Path
from typing import NamedTuple

from foveal.data.folders import walk_images
from foveal.data.pictures import PICTURE_SUFFIXES, file_of
from foveal.errors import ImageError
from foveal.perception.image import file_status
from foveal.store.database import FolderSetting, Store, path_range
from foveal.store.records import Stamp

SAMPLE = 10  # files by which a folder is recognised


class _KnownFile(NamedTuple):
    name: Path  # under its folder
    content: bytes
    stamp: Stamp


class _Move(NamedTuple):
    old: FolderSetting
    new: Path
    renamed: bool  # its files are the very same ones, and not copies of some that are on an unplugged drive


def last_setting(store: Store, folder: Path) -> FolderSetting | None:
    """How a folder was last indexed, itself or as part of a folder above it, here or before a move."""
    move = next(_moves(store, folder), None)
    return move.old._replace(path=move.new) if move else store.setting_of(folder)


def follow_move(store: Store, folder: Path) -> FolderSetting | None:
    """The same, and the store takes note of a move."""
    if move := next(_moves(store, folder), None):
        store.set_folder(move.old._replace(path=folder))
        # Or the old options would come back at the next move, even if they have been changed meanwhile.
        if move.renamed and move.new == folder and not os.path.lexists(move.old.path):
            store.query("DELETE FROM folders WHERE path = ?", [os.fsencode(move.old.path)])
    return store.setting_of(folder)


def _moves(store: Store, folder: Path) -> Iterator[_Move]:
    """To the folder, or to one above it that is nearer than any with a setting; the nearest first."""
    above = store.setting_of(folder)
    places = list(takewhile(lambda place: not above or place != above.path, (folder, *folder.parents)))
    gone = [(old, files) for old in store.folders() if places and old.has_options and (files := _left(store, old.path))]
    for new, (old, files) in product(places, gone):
        stamps = [(file.stamp, now) for file in files if (now := _stamp_at(store, new, file))]
        if 2 * len(stamps) > len(files) and not _holds_more(store, new, old.path):
            yield _Move(old, new, all(before == now for before, now in stamps))


def _left(store: Store, folder: Path) -> list[_KnownFile]:
    """A sample of a folder's files, if most of them have left it."""
    sql = "SELECT path, content, size, modified_ns, changed_ns FROM files WHERE path >= ? AND path < ?"
    sql += f" AND content IS NOT NULL AND missing = ? LIMIT {SAMPLE}"
    # All are marked as missing if a folder above has been updated since the move.
    rows = store.query(sql, [*path_range(folder), False]) or store.query(sql, [*path_range(folder), True])
    if 2 * sum(os.path.lexists(file_of(os.fsdecode(row[0]))) for row in rows) >= len(rows):
        return []
    return [
        _KnownFile(Path(os.fsdecode(path)).relative_to(folder), content, Stamp(*rest)) for path, content, *rest in rows
    ]


def _stamp_at(store: Store, folder: Path, file: _KnownFile) -> Stamp | None:
    """None unless the folder has the same bytes under the same name."""
    path = os.fspath(folder / file.name)
    try:
        status = file_status(path)
        same = status.st_size == file.stamp.size and store.content_of(path, status) == file.content
    except ImageError:
        return None
    return Stamp.of(status) if same else None


def _holds_more(store: Store, new: Path, old: Path) -> bool:
    """Whether most of a folder's images cannot be from the old one, which was then only emptied into it."""
    [(count,)] = store.query("SELECT count(*) FROM files WHERE path >= ? AND path < ?", path_range(old))
    return any(islice(walk_images(new, PICTURE_SUFFIXES), 2 * count, None))
