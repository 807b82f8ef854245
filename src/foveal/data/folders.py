"""Finding the images under a folder."""

import logging
import os
from collections import deque
from collections.abc import Collection, Iterator
from itertools import chain, pairwise
from operator import attrgetter
from pathlib import Path

from foveal.data.rows import IMAGE_SUFFIXES
from foveal.disk import StrPath, cache_dir, home_dir
from foveal.errors import InputError

log = logging.getLogger("foveal")

# Thumbnails and bins that network drives, Windows and zip files leave among photos, without a leading dot.
SYSTEM_FOLDERS = frozenset({"@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information", "__MACOSX"})
# Apple's libraries are folders, in which all but the originals are previews. Lightroom keeps its previews apart.
PHOTO_LIBRARIES = (".photoslibrary", ".photolibrary", ".migratedphotolibrary", ".aplibrary", ".migratedaplibrary")
ORIGINALS = ("originals", "Originals", "Masters")
PREVIEW_FOLDERS = (".lrdata",)


def is_preview(path: str) -> bool:
    """Whether a file is among another program's previews, which a walk passes over."""
    return any(
        folder.lower().endswith(PREVIEW_FOLDERS) or (folder.lower().endswith(PHOTO_LIBRARIES) and name not in ORIGINALS)
        for folder, name in pairwise(path.split(os.sep))
    )


def find_images(folder: StrPath, suffixes: Collection[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Every image under `folder`, or every file with one of other suffixes, sorted by path."""
    return [Path(path) for path in sorted(path for path, _ in walk_images(folder, suffixes))]


def walk_images(folder: StrPath, suffixes: Collection[str] = IMAGE_SUFFIXES) -> Iterator[tuple[str, os.stat_result]]:
    """Each image file's path and status."""
    return chain.from_iterable(walk_folders(folder, suffixes))


def walk_folders(folder: StrPath, suffixes: Collection[str]) -> Iterator[list[tuple[str, os.stat_result]]]:
    """The paths and statuses of each folder's files. Hidden names and Foveal's own folders are passed over.

    Links are followed, each real folder once. Linked folders wait until last, so that a folder which can also
    be reached directly keeps its own name.
    """
    if not os.path.isdir(folder):
        raise InputError(f"{os.fspath(folder)} is not a folder")
    seen = {os.fspath(home_dir()), os.fspath(cache_dir())} - {os.path.realpath(folder)}
    waiting = deque([os.fspath(folder)])
    compound = tuple(suffix for suffix in suffixes if suffix.count(".") > 1)  # such as .json.gz
    while waiting:
        current = waiting.popleft()
        real = os.path.realpath(current)
        if real in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(current) as listing:
                entries = sorted(listing, key=attrgetter("name"))
        except OSError as error:
            log.warning("skipped the folder %s: %s", current, error.strerror)
            continue
        if current.rstrip(os.sep).lower().endswith(PHOTO_LIBRARIES):
            entries = [entry for entry in entries if entry.name in ORIGINALS]
        files = []
        for entry in entries:
            name = entry.name
            if name[0] == "." or name in SYSTEM_FOLDERS:
                continue
            try:
                if entry.is_file():
                    if name[name.rfind(".") :].lower() in suffixes or name.lower().endswith(compound):
                        files.append((entry.path, entry.stat()))
                elif name.lower().endswith(PREVIEW_FOLDERS):
                    continue
                elif entry.is_dir():
                    (waiting.append if entry.is_symlink() else waiting.appendleft)(entry.path)
                elif entry.is_symlink() and not os.path.exists(entry.path):
                    log.warning("skipped %s: the link leads nowhere", entry.path)
            except OSError as error:
                log.warning("skipped %s: %s", entry.path, error.strerror)
        yield files
