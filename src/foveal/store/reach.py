"""Telling a file that has been deleted from one whose drive is unplugged."""

import os
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from foveal.data.pictures import file_of
from foveal.disk import StrPath
from foveal.store.database import Store

_MOUNT_FOLDERS = ("/media", "/media/*", "/run/media", "/run/media/*", "/mnt", "/Volumes")


def is_gone(path: StrPath) -> bool:
    """Not there, as opposed to forbidden or failing."""
    try:
        os.stat(file_of(path))
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def out_of_reach(store: Store, gone: Collection[str], indexed: Sequence[Path]) -> dict[str, Path]:
    """Of the files that are gone, those that may only be on an unplugged drive, each with the folder that is away."""

    @cache
    def has_no_files(root: Path) -> bool:
        return all(path in gone or is_gone(path) for path in store.stamps(root))

    @cache
    def away(folder: Path) -> Path | None:
        roots = [root for root in indexed if folder.is_relative_to(root)]
        if emptied := [root for root in roots if has_no_files(root)]:
            return emptied[0]
        nearest = next((each for each in (folder, *folder.parents) if os.path.lexists(each)), None)
        if nearest is None or _is_empty(nearest):  # as a mount point is, or a link to one
            return nearest or folder
        if nearest != folder and (not roots or any(map(nearest.match, _MOUNT_FOLDERS))):
            return nearest / folder.relative_to(nearest).parts[0]
        return None

    found = {path: folder for path in gone if (folder := away(Path(path).parent))}
    return {path: folder for path, folder in found.items() if not _was_renamed(store, path)}


def _is_empty(folder: Path) -> bool:
    try:
        with os.scandir(folder) as entries:
            return all(entry.name.startswith(".") for entry in entries)
    except OSError:
        return True


def _was_renamed(store: Store, path: str) -> bool:
    """Whether the very same file is known at another path. A copy of it on another drive is not."""
    rows = store.query(
        "SELECT new.path FROM files AS old CROSS JOIN files AS new USING (inode, size, modified_ns)"
        " WHERE old.path = ? AND new.path != old.path AND inode != 0 AND new.content IS old.content",
        [os.fsencode(path)],
    )
    return any(os.path.exists(file_of(os.fsdecode(new))) for (new,) in rows)
