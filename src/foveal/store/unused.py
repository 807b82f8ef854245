"""Deleting the converted models, and the copies of trained detectors, that nothing uses.

Only what was last used `before` a time is deleted. Counts are of bytes freed.
"""

import math
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from foveal.disk import DIGEST, cache_dir, home_dir
from foveal.perception.trained import SPARE


def drop_detectors(in_use: Collection[str | None], before: float) -> int:
    """The copies whose digest is not in use, and that no run was trained with."""
    copies = [mark.parent for mark in home_dir().glob(f"detectors/*/{SPARE}") if mark.parent.name not in in_use]
    return sum(_delete(copy) for copy in copies if _is_idle(copy, before))


def drop_conversions(needed: Callable[[], Collection[Path]], before: float) -> int:
    """The converted models that are not `needed`, and all but the latest compilation of the rest."""
    models = cache_dir() / "models"
    if models.is_symlink():  # it is another cache's
        return 0
    folders = [folder for suffix in ("", ".partial") for folder in models.glob(f"*-{DIGEST}{suffix}/")]
    folders = [folder for folder in folders if any(_last_used(file) < before for file in folder.glob("*"))]
    keep, freed = needed() if folders else (), 0
    for folder in folders:
        with suppress(Timeout), FileLock(folder.with_suffix(".lock"), blocking=False):  # unless it is being converted
            if folder in keep:
                older = sorted(folder.glob("*.blob"), key=_last_used)[:-1]
                freed += sum(_delete(blob) for blob in older if _last_used(blob) < before)
            elif folder.is_dir() and not folder.is_symlink() and _is_idle(folder, before):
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


def _is_idle(folder: Path, before: float) -> bool:
    return all(_last_used(file) < before for file in folder.glob("*"))


def _last_used(file: Path) -> float:
    """A file system that keeps no access times gives the time of writing."""
    try:
        status = file.stat()
    except FileNotFoundError:  # another process is at work here
        return math.inf
    return max(status.st_atime, status.st_mtime)


def _delete(path: Path) -> int:
    size = size_of(path)
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
    return size
