"""The store: one SQLite file per user, holding files by path and scenes by content."""

import json
import os
import sqlite3
from collections.abc import Iterable, Sequence
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from foveal.data.pictures import PICTURE_SUFFIXES, file_of, page_path, split_page, suffix_of
from foveal.disk import StrPath, home_dir, make_own_files_private
from foveal.perception.image import file_status, read_file
from foveal.perception.image.corrections import CORRECTIONS
from foveal.perception.pipeline import Pipeline
from foveal.scenes import Scene
from foveal.store.records import FileRecord, PackedScene, Stamp, content_key, inode
from foveal.store.schema import MIGRATIONS
from foveal.store.sqlite import Database, Ids

FILE_NAME = "store.sqlite"
_LISTED = "path, size, modified_ns, changed_ns, error, missing, id, quick, files.content"
_PACKED = ", ".join(PackedScene._fields)
AMONG = "IN (SELECT value FROM json_each(?))"  # takes any number of ids, as one parameter

Condition = tuple[Any, ...]  # SQL, then its parameters


class Listed(NamedTuple):
    """A known file, with its scene in one pipeline if it has one."""

    path: str
    stamp: Stamp
    error: str | None
    missing: bool
    scene_id: int | None
    quick: bool
    content: bytes | None


class NewScene(NamedTuple):
    content: bytes
    quick: bool
    packed: PackedScene
    pixels: bytes | None = None  # the digest of what the models saw


class FolderSetting(NamedTuple):
    path: Path
    pipeline: Pipeline
    quick: bool

    @property
    def has_options(self) -> bool:
        return self.quick or self.pipeline != Pipeline()


class Store(Database):
    def __init__(self, folder: Path, copy: sqlite3.Connection | None = None) -> None:
        """A `copy` in memory stands in for the file."""
        super().__init__(folder / FILE_NAME, MIGRATIONS, copy)
        [(self.uuid, reader)] = self.query("SELECT uuid, reader FROM identity")
        if reader < len(CORRECTIONS):
            self._doubt_stamps({suffix for correction in CORRECTIONS[reader:] for suffix in correction.suffixes})

    def count_scenes(self) -> int:
        return self.query("SELECT count(*) FROM scenes")[0][0]

    def last_change(self) -> int:
        return self.query("SELECT coalesce(max(id), 0) FROM changes")[0][0]

    def revision(self) -> object:
        """Differs after any change to the files, scenes or folders, by this process or another."""
        return self.last_change(), self.query("SELECT * FROM folders")

    def pipeline_id(self, pipeline: Pipeline) -> int:
        spec = json.dumps(pipeline.to_json(), sort_keys=True)
        while not (rows := self.query("SELECT id FROM pipelines WHERE spec = ?", [spec])):
            self.query("INSERT OR IGNORE INTO pipelines (spec) VALUES (?)", [spec])
        return rows[0][0]

    def folders(self) -> list[FolderSetting]:
        rows = self.query("SELECT path, spec, quick FROM folders JOIN pipelines ON id = pipeline ORDER BY path")
        return [
            FolderSetting(Path(os.fsdecode(path)), Pipeline.from_json(json.loads(spec)), bool(quick))
            for path, spec, quick in rows
        ]

    def setting_of(self, folder: Path) -> FolderSetting | None:
        """How a folder was indexed, itself or as part of the nearest folder above it."""
        return next((known for known in reversed(self.folders()) if folder.is_relative_to(known.path)), None)

    def set_folder(self, setting: FolderSetting) -> None:
        """A folder that is indexed like the one above it gets no setting of its own, and so goes on following it."""
        current = self.setting_of(setting.path)
        if current is None or current._replace(path=setting.path) != setting:
            row = os.fsencode(setting.path), self.pipeline_id(setting.pipeline), setting.quick
            self.query("INSERT OR REPLACE INTO folders VALUES (?, ?, ?)", row)

    def listing(
        self, folder: Path, pipeline: Pipeline, troubled: bool = False, after: str | None = None, limit: int = -1
    ) -> list[Listed]:
        """The known files under a folder, or only those missing or failed, in order of path. `after` starts a page."""
        index, only = ("INDEXED BY files_in_trouble", "AND (missing OR error IS NOT NULL)") if troubled else ("", "")
        rows = self.query(
            f"SELECT {_LISTED} FROM files {index}"
            " LEFT JOIN scenes INDEXED BY scenes_by_pipeline ON pipeline = ? AND scenes.content = files.content"
            f" WHERE path >= ? AND path < ? {only} ORDER BY path LIMIT ?",
            [self.pipeline_id(pipeline), *path_range(folder, after), limit],
        )
        return _listed(rows)

    def stamps(self, folder: Path | None) -> dict[str, tuple[int, int, int]]:
        """Each known file under a folder, or anywhere, with its stamp as a plain tuple."""
        sql = "SELECT path, size, modified_ns, changed_ns FROM files WHERE path >= ? AND path < ?"
        rows = self.query(sql, path_range(folder))
        paths = os.fsdecode(b"\0".join([row[0] for row in rows])).split("\0")
        return {path: row[1:] for path, row in zip(paths, rows, strict=False)}

    def files_of(self, scene_ids: Sequence[int], folder: Path) -> dict[int, list[Listed]]:
        """For each scene, the files under a folder that have it and are not missing: copies share one."""
        rows = self.query(
            f"SELECT {_LISTED} FROM scenes CROSS JOIN files INDEXED BY files_by_content USING (content)"
            f" WHERE id {AMONG} AND missing = 0 AND path >= ? AND path < ? ORDER BY path",
            [json.dumps(list(scene_ids)), *path_range(folder)],
        )
        files: dict[Any, list[Listed]] = {scene_id: [] for scene_id in scene_ids}
        for file in _listed(rows):
            files[file.scene_id].append(file)
        return files

    def count_quick(self, pipeline_id: int, scene_ids: Ids) -> int:
        """How many of these scenes have no regions yet."""
        quick = self.ids("SELECT id FROM scenes INDEXED BY quick_scenes WHERE pipeline = ? AND quick", [pipeline_id])
        return int(np.isin(scene_ids, quick).sum())

    def known_content(self, path: str, status: os.stat_result) -> bytes | None:
        """The content of a file that has been seen as it is now, here or before its folder was renamed."""
        return self._content("path", os.fsencode(path), status) or self._content("inode", inode(status) or None, status)

    def was_rewritten(self, path: str, status: os.stat_result) -> bool:
        """Whether a known file has changed, and no model has seen it since."""
        if not self.query("SELECT 1 FROM files WHERE path = ?", [os.fsencode(path)]):
            return False
        sql = (
            "SELECT 1 FROM pixels WHERE content = ?1"
            " UNION ALL SELECT 1 FROM scenes WHERE pipeline IN (SELECT id FROM pipelines) AND content = ?1"
        )
        return not self.query(sql, [self.known_content(path, status)])

    def content_of(self, key: str, status: os.stat_result, named: StrPath | None = None) -> bytes:
        """A file's content key, for which it is read only if it has not been seen as it is now.

        `named` is the path as the user gave it, for an error.
        """
        return self.known_content(key, status) or content_key(read_file(named or key))

    def identify(self, path: StrPath) -> bytes:
        """The same, and the file becomes a known one, unless no update would take it for an image."""
        key, status = file_key(path), file_status(path)
        if content := self._content("path", os.fsencode(key), status):
            return content
        content = self.content_of(key, status, path)
        if suffix_of(file_of(key)) in PICTURE_SUFFIXES:
            self.save(0, [FileRecord(key, status, content)], [])
        return content

    def find_scene(self, pipeline_id: int, content: bytes, regions: bool) -> int | None:
        rows = self.query(
            "SELECT id FROM scenes WHERE pipeline = ? AND content = ? AND quick <= ?",
            [pipeline_id, content, not regions],
        )
        return rows[0][0] if rows else None

    def scene_of_pixels(self, pipeline_id: int, regions: bool, pixels: bytes) -> tuple[bool, PackedScene] | None:
        """A scene that was made of the same pixels in another file, after whether it is a quick one."""
        rows = self.query(
            f"SELECT quick, {_PACKED} FROM pixels CROSS JOIN scenes USING (content)"
            " WHERE digest = ? AND pipeline = ? AND quick <= ? ORDER BY quick LIMIT 1",
            [pixels, pipeline_id, not regions],
        )
        return (bool(rows[0][0]), PackedScene(*rows[0][1:])) if rows else None

    def scene(self, pipeline_id: int, content: bytes) -> Scene | None:
        """A content's scene, if it has one with regions."""
        sql = f"SELECT {_PACKED} FROM scenes WHERE pipeline = ? AND content = ? AND NOT quick"
        return next((PackedScene(*row).unpack() for row in self.query(sql, [pipeline_id, content])), None)

    def packed_scenes(self, ids: Sequence[int], vectors: bool = True) -> dict[int, PackedScene]:
        """The scenes with these ids, but for any that another process has just replaced.

        Without `vectors`, which are nearly all of a scene's bytes, those have a width of 0.
        """
        columns = _PACKED if vectors else _PACKED.replace("vectors", "x''")
        rows = self.query(f"SELECT id, {columns} FROM scenes WHERE id {AMONG}", [json.dumps(list(ids))])
        return {row[0]: PackedScene(*row[1:]) for row in rows}

    def scenes(self, ids: Sequence[int], vectors: bool = True) -> dict[int, Scene]:
        return {scene_id: packed.unpack() for scene_id, packed in self.packed_scenes(ids, vectors).items()}

    def scene_ids_after(self, pipeline_id: int, last_id: int) -> list[int]:
        rows = self.query("SELECT id FROM scenes WHERE id > ? AND +pipeline = ? ORDER BY id", [last_id, pipeline_id])
        return [row[0] for row in rows]

    def save(self, pipeline_id: int, files: Iterable[FileRecord], scenes: Iterable[NewScene]) -> None:
        """Store files and scenes together. A scene with regions replaces a quick one, and never the reverse."""
        with self.transaction() as connection:
            for scene in scenes:
                key = pipeline_id, scene.content, scene.quick
                connection.execute("DELETE FROM scenes WHERE pipeline = ? AND content = ? AND quick > ?", key)
                connection.execute(
                    f"INSERT OR IGNORE INTO scenes (pipeline, content, quick, {_PACKED})"
                    " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (*key, *scene.packed),
                )
                if scene.pixels:
                    connection.execute("INSERT OR IGNORE INTO pixels VALUES (?, ?)", [scene.pixels, scene.content])
            for file in files:
                row = os.fsencode(file.path), *Stamp.of(file.status), inode(file.status), file.content, file.error, 0
                # Every reader would take a row that is written again for a change.
                if connection.execute("SELECT * FROM files WHERE path = ?", row[:1]).fetchall() != [row]:
                    connection.execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def set_missing(self, paths: Sequence[str], missing: bool) -> None:
        if paths:
            with self.transaction() as connection:
                rows = [(missing, os.fsencode(path)) for path in paths]
                connection.executemany("UPDATE files SET missing = ? WHERE path = ?", rows)

    def trust_stamps(self, paths: Iterable[str]) -> None:
        """These files were in doubt, and the reader sees them as it did."""
        with self.transaction() as connection:
            rows = [(os.fsencode(path),) for path in paths]
            connection.executemany("UPDATE files SET changed_ns = abs(changed_ns) WHERE path = ?", rows)

    def forget(self, paths: Iterable[str], folders: Sequence[Path]) -> int:
        """Drop files and folders, then all that was read from contents that no known file has. Counts those scenes."""
        unknown = "content NOT IN (SELECT content FROM files WHERE content IS NOT NULL)"
        with self.transaction() as connection:
            rows = [(os.fsencode(path),) for path in paths]
            connection.executemany("DELETE FROM files WHERE path = ?", rows)
            connection.executemany("DELETE FROM page_counts WHERE path = ?1 OR twin = ?1", rows)
            connection.executemany("DELETE FROM unreadable WHERE path >= ? AND path < ?", map(path_range, folders))
            connection.execute(
                "DELETE FROM sidecar_folders AS folder WHERE NOT EXISTS"
                " (SELECT 1 FROM files WHERE path >= folder.path AND path < CAST(folder.path || x'ff' AS BLOB))"
            )
            connection.executemany("DELETE FROM folders WHERE path = ?", [(os.fsencode(path),) for path in folders])
            dropped = connection.execute(f"DELETE FROM scenes WHERE {unknown}").rowcount
            for table in ("pixels", "printed"):
                connection.execute(f"DELETE FROM {table} WHERE {unknown}")
            connection.execute("INSERT INTO word_index (word_index) VALUES ('optimize')")  # or deleted words stay in it
        self.shrink()
        return dropped

    def _doubt_stamps(self, suffixes: set[str]) -> None:
        """Have these kinds of file, and those that failed, read again, by negating the time of change in each stamp.

        Those that the reader now sees differently then get a new content key.
        """
        patterns = [f"%{suffix}{page}" for suffix in suffixes for page in ("", "#page=%")]
        alike = " OR ".join(["CAST(path AS TEXT) LIKE ?"] * len(patterns))
        with self.transaction() as connection:
            sql = f"UPDATE files SET changed_ns = -abs(changed_ns) WHERE error IS NOT NULL OR {alike}"
            connection.execute(sql, patterns)
            connection.execute("UPDATE identity SET reader = ?", [len(CORRECTIONS)])

    def _content(self, column: str, value: object, status: os.stat_result) -> bytes | None:
        rows = self.query(
            f"SELECT content FROM files WHERE {column} = ? AND content IS NOT NULL"
            " AND size = ? AND modified_ns = ? AND changed_ns = ? LIMIT 1",
            [value, *Stamp.of(status)],
        )
        return rows[0][0] if rows else None


def _listed(rows: list[tuple]) -> list[Listed]:
    return [Listed(os.fsdecode(row[0]), Stamp(*row[1:4]), *row[4:]) for row in rows]


def open_store() -> Store:
    """The user's store, opened once per process."""
    return _open(home_dir(), os.getpid())


@cache
def _open(folder: Path, _process: int) -> Store:  # a SQLite connection must not cross a fork
    if os.path.exists(folder / FILE_NAME) and (folder / FILE_NAME).stat().st_mode & 0o077:
        make_own_files_private()
    return Store(folder)


def file_key(path: StrPath) -> str:
    """The name under which a file is stored: its folder resolved, and its own name kept even if it is a link."""
    folder, name = os.path.split(page_path(*split_page(path)))  # page 1 is known as its file
    return os.path.join(os.path.realpath(folder), name)


def path_range(folder: Path | None, after: StrPath | None = None) -> tuple[bytes, bytes]:
    """The half-open range of the paths under a folder, or of those `after` one. Unlike LIKE, it has no wildcards."""
    if folder is None:
        return b"", b"\xff"
    prefix = os.fsencode(os.path.join(folder, ""))
    return max(prefix, os.fsencode(after) + b"\0") if after else prefix, prefix[:-1] + bytes([prefix[-1] + 1])


def taken_between(since: date | None, until: date | None) -> Condition:
    """On `taken_at`, from one day to another, both included. A bare year or month need only overlap those days."""
    if since is None and until is None:
        return ("TRUE",)
    first = str(since or date.min)
    sql = "taken_at >= ? AND taken_at < ? AND taken_at >= substr(?, 1, length(taken_at))"
    return sql, first[:4], f"{until or date.max}T24", first
