"""Where Foveal keeps its own files, and how it writes one without leaving half of it behind."""

import ctypes
import hashlib
import os
import platform
import shutil
import struct
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

import platformdirs
from filelock import FileLock

ASSETS = Path(__file__).with_name("assets")  # shipped weights with their cards, and calibrations
StrPath = str | os.PathLike[str]
# Foveal's files have a digest in their names. It tells them from a person's, whose folders may be called `models` too.
DIGEST = "[0-9a-f]" * 16
PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700
_OWN_IN_HOME = ("store.sqlite*", "store.lock", f"index/{DIGEST}*", f"detectors/{DIGEST}")
_OWN_IN_CACHE = (
    "architectures.json",
    "arrays/arrays.*",
    "locks/[0-9a-f][0-9a-f]",
    f"knowledge/{DIGEST}*",
    f"models/*-{DIGEST}*",
    f"offsets/{DIGEST}.json",
)
_TEMPORARY = ".foveal-"
_PARTIAL = ".foveal-partial"
_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_AT_FDCWD, _STATX_BTIME = -100, 0x800


def user_path(path: StrPath) -> Path:
    """A path with `~` expanded. `Path.expanduser` would raise on a name such as `~$draft.jpg`."""
    return Path(os.path.expanduser(path))


def home_dir() -> Path:
    """The folder of the store."""
    return user_path(os.environ.get("FOVEAL_HOME") or platformdirs.user_data_dir("foveal")).resolve()


def cache_dir() -> Path:
    """The folder of everything that can be computed again."""
    return user_path(os.environ.get("FOVEAL_CACHE") or platformdirs.user_cache_dir("foveal")).resolve()


def private_folder(folder: Path) -> Path:
    """Make a folder, and any missing above it, for this account alone. One that exists is left as it is."""
    for each in (*reversed(folder.parents), folder):  # `parents=True` would give those above the default mode
        if not os.path.exists(each):
            each.mkdir(PRIVATE_FOLDER, exist_ok=True)
    return folder


def make_private(*paths: Path) -> None:
    """Take away other accounts' access, where this one may."""
    for path in paths:
        with suppress(OSError):
            if not path.is_symlink():
                path.chmod(path.stat().st_mode & PRIVATE_FOLDER)


def make_own_files_private() -> None:
    """Releases up to 0.3 left them readable by all, if their folder was."""
    for root, pattern in _own_patterns():
        for path in root.glob(pattern):
            if path.resolve() == path:  # a link leads to another cache
                make_private(path, *path.glob("*"))


def birth_ns(path: StrPath) -> int | None:
    """When a file came to be, if its file system says. A rename keeps that time, and only on macOS may a copy."""
    if sys.platform != "linux":
        with suppress(OSError, AttributeError):
            stat = os.stat(path)
            return stat.st_ctime_ns if sys.platform == "win32" else round(stat.st_birthtime * 1e6) * 1000
        return None
    statx = getattr(_LIBC, "statx", None)
    status = ctypes.create_string_buffer(256)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, status) != 0:
        return None
    fields, seconds, nanoseconds = struct.unpack_from("=I76xqI", status)  # stx_mask and stx_btime
    return seconds * 10**9 + nanoseconds if fields & _STATX_BTIME else None


def empty_own(folder: Path) -> None:
    """Delete the files whose names start with a digest, and what killed writers left."""
    for file in (*folder.glob(f"{DIGEST}*"), *folder.glob(f"{_TEMPORARY}*")):
        with suppress(OSError):  # another process may have it open, or have deleted it
            file.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`; what is written there takes its place if the block succeeds.

    A file of the store or the cache is made private.
    """
    with _temporary_name(path) as temporary:
        try:
            temporary.unlink(missing_ok=True)
            if is_own := _is_own(path):
                temporary.touch(PRIVATE_FILE)
            yield temporary
            if is_own:
                make_private(temporary)  # its writer may have made it anew
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def partial_folder(path: Path) -> Iterator[Path]:
    """Yield a private folder beside `path`, and delete it afterwards, along with any there that a kill has left.

    It is not hidden, since it may hold copies of photos.
    """
    hidden = path.parent.glob(f"{_TEMPORARY}????????/export")  # as earlier releases named them
    for marker in (*path.parent.glob(f"*{_PARTIAL}/.lock"), *hidden):
        with suppress(OSError), FileLock(marker.with_name(".lock"), blocking=False):  # one in use is locked
            shutil.rmtree(marker.parent)
    scratch = tempfile.TemporaryDirectory(_PARTIAL, f"{path.name[:50]}.", path.parent)
    with scratch as folder, FileLock(Path(folder, ".lock")):
        yield Path(folder)


def _own_patterns() -> list[tuple[Path, str]]:
    """Foveal's files, as globs under their roots. The store and the cache may share those with a person's files."""
    home, cache = home_dir(), cache_dir()
    return [*((home, pattern) for pattern in _OWN_IN_HOME), *((cache, pattern) for pattern in _OWN_IN_CACHE)]


def _is_own(path: Path) -> bool:
    return any(
        each.is_relative_to(root) and fnmatchcase(each.relative_to(root).as_posix(), pattern)
        for root, pattern in _own_patterns()
        for each in (path, path.parent)
    )


@contextmanager
def _temporary_name(path: Path) -> Iterator[Path]:
    """The same name each time, so that a rerun takes over what a killed process left. A second writer gets its own."""
    locks = cache_dir() / "locks"
    tag = hashlib.sha256(ascii((platform.node(), locks, path.name)).encode()).hexdigest()[:24]
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(private_folder(locks) / tag[:2], blocking=False, mode=PRIVATE_FILE))
        except OSError:  # which includes a lock that is taken
            tag = uuid.uuid4().hex
        yield path.with_name(f"{_TEMPORARY}{tag}{path.suffix}")
