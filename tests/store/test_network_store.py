"""A store in a home folder that several machines share."""

import pytest

from foveal.store import sqlite
from foveal.store.sqlite import Database

MIGRATIONS = ["CREATE TABLE notes (text TEXT)"]


@pytest.mark.parametrize("made_before", [False, True])
@pytest.mark.parametrize(("folder", "mode"), [("my home", "delete"), ("my home/ssd", "wal"), ("my homework", "wal")])
def test_no_write_ahead_log_is_used_over_a_network(tmp_path, monkeypatch, folder, mode, made_before):
    path, mounts = tmp_path / folder / "notes.sqlite", tmp_path / "mounts"
    monkeypatch.setattr(sqlite, "MOUNTS", mounts)
    if made_before:
        Database(path, MIGRATIONS).close()
    shared = f"{tmp_path.resolve()}/my\\040home"
    mounts.write_text(f"/dev/a / ext4 rw 0 0\nserver:/h {shared} nfs4 rw 0 0\n/dev/b {shared}/ssd xfs rw 0 0\n")
    database = Database(path, MIGRATIONS)
    with database.transaction(precious=True) as connection:
        connection.execute("INSERT INTO notes VALUES ('kept')")
    database.shrink()
    assert database.query("PRAGMA journal_mode") == [(mode,)]
    assert Database(path, MIGRATIONS).query("SELECT * FROM notes") == [("kept",)]
