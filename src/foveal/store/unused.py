"""Deleting the converted models, and the copies of trained detectors, that nothing uses. Counts are of bytes freed."""

import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from foveal.disk import cache_dir, home_dir
from foveal.perception.trained import SPARE


def drop_detectors(in_use: Collection[str | None]) -> int:
    """The copies whose digest is not in use, and that no run was trained with."""
    copies = [mark.parent for mark in home_dir().glob(f"detectors/*/{SPARE}")]
    return sum(_delete(copy) for copy in copies if copy.name not in in_use)


def drop_conversions(needed: Callable[[], Collection[Path]], before: float) -> int:
    """The converted models that are not `needed`, and were last read before a time.

    A needed one keeps its latest compilation, and any that was read since. All of it can be made again offline.
    """
    models = cache_dir() / "models"
    if models.is_symlink():  # it is another cache's
        return 0
    idle = {folder: [file for file in folder.iterdir() if _last_used(file) < before] for folder in models.glob("*/")}
    if not any(idle.values()):
        return 0
    keep, freed = needed(), 0
    for folder, files in idle.items():
        with suppress(Timeout), FileLock(folder.with_suffix(".lock"), blocking=False):  # unless it is being converted
            if folder in keep:
                older = sorted(folder.glob("*.blob"), key=_last_used)[:-1]
                freed += sum(_delete(blob) for blob in older if blob in files)
            elif folder.is_dir() and set(folder.iterdir()) <= set(files):
                if (partial := folder.with_suffix(".partial")) != folder:  # so that a kill leaves no half of a model
                    freed += _delete(partial)
                    folder.rename(partial)
                freed += _delete(partial)
    return freed


def size_of(path: Path) -> int:
    """The bytes of a file, or of those under a folder."""
    total = 0
    for file in (path, *path.rglob("*")):
        with suppress(OSError):  # another process may have just removed it
            total += file.stat().st_size * file.is_file()
    return total


def _last_used(file: Path) -> float:
    """A file system that keeps no access times gives the time of writing."""
    status = file.stat()
    return max(status.st_atime, status.st_mtime)


def _delete(path: Path) -> int:
    size = size_of(path)
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
    return size
