"""Where Foveal keeps its own files, and how it writes one without leaving half of it behind."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

StrPath = str | os.PathLike[str]


def user_path(path: StrPath) -> Path:
    """A path with `~` expanded. `Path.expanduser` would raise on a name such as `~$draft.jpg`."""
    return Path(os.path.expanduser(path))


def home_dir() -> Path:
    """The folder of the store."""
    return user_path(os.environ.get("FOVEAL_HOME") or platformdirs.user_data_dir("foveal")).resolve()


def cache_dir() -> Path:
    """The folder of everything that can be computed again."""
    return user_path(os.environ.get("FOVEAL_CACHE") or platformdirs.user_cache_dir("foveal")).resolve()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`; what is written there takes its place if the block succeeds."""
    temporary = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
