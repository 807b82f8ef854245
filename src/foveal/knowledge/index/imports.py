"""The one-time import of a user's facts or articles into a SQLite file in the cache."""

import hashlib
import logging
import os
import sqlite3
import stat
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from filelock import FileLock

from foveal.disk import DIGEST, PRIVATE_FILE, cache_dir, private_folder, replacing
from foveal.errors import FovealError, InputError
from foveal.store.sqlite import Database, delete_database
from foveal.text.words import words

log = logging.getLogger("foveal")

FORMAT = 5  # raise it when a schema or a reader's result changes; every source is then imported again
KEEP_SECONDS = 30 * 24 * 3600
LARGE_BYTES = 5e6

Files = Sequence[tuple[str, os.stat_result]]


def imports_folder() -> Path:
    return cache_dir() / "knowledge"


def imported(source: Path, files: Files, schema: str, fill: Callable[[sqlite3.Connection], None]) -> Database:
    """The import of `source`, made by `fill` unless there is one of these `files` as they are now."""
    if not all(stat.S_ISREG(status.st_mode) for _, status in files):
        raise InputError(f"{source}: not an ordinary file")
    stamps = [(os.path.abspath(name), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in files]
    folder, key = imports_folder(), _digest((os.path.abspath(source), schema))
    path = folder / f"{key}-{_digest((FORMAT, stamps))}.sqlite"
    with FileLock(private_folder(folder) / f"{key}.lock", mode=PRIVATE_FILE):
        if path.exists() and not _is_whole(path):
            delete_database(path)
        if not path.exists():
            if sum(status.st_size for _, status in files) > LARGE_BYTES:
                log.info("Importing %s (once)", source)
            _write(path, schema, fill)
            _delete_outdated(path, key)
        path.touch()
        return Database(path, [schema])


def _delete_outdated(newest: Path, key: str) -> None:
    """Delete the earlier imports of one source, and any import that has long been unused."""
    for other in newest.parent.glob(f"{DIGEST}-{DIGEST}.sqlite"):
        with suppress(OSError):  # another process may have it open, or have deleted it
            is_replaced = other.name.startswith(key) and other != newest
            if is_replaced or other.stat().st_mtime < time.time() - KEEP_SECONDS:
                other.unlink()


def _is_whole(path: Path) -> bool:
    """SQLite checks a file's header, and that it is as long as the header says, when it is first read."""
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(path)) as connection:
        return bool(connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0])
    return False


def _write(path: Path, schema: str, fill: Callable[[sqlite3.Connection], None]) -> None:
    try:
        with replacing(path) as temporary, closing(sqlite3.connect(temporary)) as connection:
            # No journal is needed, since the file gets its name only when it is whole.
            connection.executescript(f"PRAGMA journal_mode = OFF; PRAGMA user_version = 1; {schema}")
            with connection:
                fill(connection)
    except sqlite3.Error as error:
        raise FovealError(f"cannot write the import in {path.parent}: {error}") from error


def any_of(terms: Sequence[str]) -> str:
    """An FTS5 query for any of some words or phrases, none of which is read as its syntax."""
    phrases = dict.fromkeys(f'"{" ".join(parts)}"' for term in terms if (parts := words(term)))
    return f"({' OR '.join(phrases)})" if phrases else ""


def storable(text: str) -> str:
    """Text without the lone surrogates that JSON escapes and odd file names can hold, and SQLite cannot."""
    return text.encode(errors="replace").decode()


def _digest(identity: object) -> str:
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]
