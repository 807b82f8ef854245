"""Reading a store that cannot be written, through a copy of it in memory."""

import logging
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from foveal.disk import home_dir
from foveal.store.database import FILE_NAME, Store, open_store
from foveal.store.sqlite import UnwritableError, named_error

log = logging.getLogger("foveal")

Result = TypeVar("Result")

_LEFT_OUT = ("changes", "pixels")  # these tables only save time


def read_store(read: Callable[[Store], Result]) -> Result:
    """Run something that only reads, even if it must migrate the store or take note of moved files to do so."""
    try:
        return read(open_store())
    except UnwritableError as error:
        if not (home_dir() / FILE_NAME).exists():
            raise
        log.warning("%s", error)
        return read(Store(home_dir(), _copy_in_memory(home_dir() / FILE_NAME)))


def _copy_in_memory(path: Path) -> sqlite3.Connection:
    """It leaves out the scenes' vectors, which are nearly all of a store."""
    # Without a log there is no writer to wait for, and so no need of the files that locking would have to make.
    has_log = (wal := path.with_name(f"{path.name}-wal")).exists() and wal.stat().st_size > 0
    copy = sqlite3.connect("file::memory:", isolation_level=None, check_same_thread=False, uri=True)
    try:
        copy.execute("ATTACH ? AS file", [f"{path.as_uri()}?{'mode=ro' if has_log else 'immutable=1'}"])
        [(version,)] = copy.execute("PRAGMA file.user_version")
        objects = copy.execute("SELECT type, name, sql FROM file.sqlite_master WHERE sql IS NOT NULL").fetchall()
        virtual = tuple(f"{name}_" for _, name, sql in objects if sql.startswith("CREATE VIRTUAL"))
        # The rows go in before the triggers are made, so that none fires.
        for kind, name, sql in sorted(objects, key=lambda each: each[0] != "table"):
            if kind == "table" and name.startswith(("sqlite_", *virtual)):
                continue
            copy.execute(sql)
            if kind == "table" and name not in _LEFT_OUT and f"{name}_" not in virtual:
                columns = [f'"{row[1]}"' for row in copy.execute(f'PRAGMA main.table_info("{name}")')]
                values = ", ".join("x''" if column == '"vectors"' else column for column in columns)
                copy.execute(f'INSERT INTO main."{name}" SELECT {values} FROM file."{name}"')
        copy.executescript(f"DETACH file; PRAGMA user_version = {version}")
    except sqlite3.DatabaseError as error:
        raise named_error(path, error) from error
    return copy
