"""The indexed images of one folder, a page at a time. No call holds more than a page of them in memory."""

import os
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import NamedTuple

from foveal.perception.pipeline import Pipeline
from foveal.store.database import Condition, Store, path_range, taken_between
from foveal.store.members import members

FEW = 10_000  # so few images are quicker to sort than to pick out of the whole store's order

# A cross join keeps the tables in the order written, so each listing walks the index that gives its order.
_SCENE = "CROSS JOIN scenes ON scenes.content = files.content"
_DATE = "LEFT JOIN file_words INDEXED BY words_by_path ON file_words.path = files.path"
_BY_PATH = f"files {_SCENE} {_DATE}"
_BY_CONTENT = f"files INDEXED BY files_by_content {_SCENE} {_DATE}"
_BY_DATE = f"file_words INDEXED BY words_by_date CROSS JOIN files ON files.path = file_words.path {_SCENE}"
_BY_SCORE = (
    "captions INDEXED BY captions_by_score CROSS JOIN files INDEXED BY files_by_content USING (content)"
    f" {_SCENE} {_DATE}"
)
_UNEDITED = "NOT EXISTS (SELECT 1 FROM tracked WHERE path = files.path AND present AND caption IS NOT NULL)"
_REVIEWED = "files.path IN (SELECT path FROM tracked WHERE reviewed AND present)"


class Filed(NamedTuple):
    path: Path
    content: bytes
    size_wh: tuple[int, int]
    taken: str | None


class Scope(NamedTuple):
    """A folder, and the first and last capture days wanted."""

    folder: Path
    since: date | None = None
    until: date | None = None


class Catalogue:
    """A page holds up to `limit` images, and starts with the one that follows `after`."""

    def __init__(self, store: Store, folder: Path) -> None:
        self._store = store
        self.folder = folder

    def pipeline(self) -> Pipeline | None:
        """None until the folder's first index has begun."""
        setting = self._store.setting_of(self.folder)
        return setting.pipeline if setting else None

    def page(self, scope: Scope, after: Filed | None, limit: int) -> list[Filed]:
        """In order of path or, between dates, of capture time."""
        if not (scope.since or scope.until):
            return self._select(_BY_PATH, scope, [], "files.path", limit, past=after)
        place = "taken_at >= ? AND (taken_at, file_words.path) > (?, ?)"
        conditions = [(place, after.taken, after.taken, os.fsencode(after.path))] if after else []
        tables = _BY_PATH if self._few_files(scope) else _BY_DATE
        return self._select(tables, scope, conditions, "taken_at, file_words.path", limit)

    def least_confident(self, captioner: str, scope: Scope, after: Filed | None, limit: int) -> list[Filed]:
        """The images that have this captioner's caption and no person's, lowest score first."""
        conditions: list[Condition] = [("captioner = ?", captioner), (_UNEDITED,)]
        sql = "SELECT score FROM captions WHERE content = ? AND captioner = ?"
        if after:
            for (score,) in self._store.query(sql, [after.content, captioner]):
                place = "score >= ? AND (score, captions.content, files.path) > (?, ?, ?)"
                conditions.append((place, score, score, *_place(after)))
        narrow = _BY_PATH if self._few_files(scope) else _BY_DATE if self._few_days(scope) else None
        tables = f"{narrow} CROSS JOIN captions ON captions.content = files.content" if narrow else _BY_SCORE
        return self._select(tables, scope, conditions, "score, captions.content, files.path", limit)

    def reviewed(self, scope: Scope, after: Filed | None, limit: int) -> list[Filed]:
        """The images that may have reviews."""
        return self._select(_BY_PATH, scope, [(_REVIEWED,)], "files.path", limit, past=after)

    def count_reviewed_unlisted(self, folder: Path) -> int:
        """How many files with reviews `reviewed` cannot list, since the index does not have them where they are."""
        listed = f"SELECT 1 FROM files {_SCENE} WHERE files.path = tracked.path AND pipeline = ? AND NOT missing"
        sql = f"SELECT count(*) FROM tracked WHERE reviewed AND path >= ? AND path < ? AND NOT EXISTS ({listed})"
        return self._store.query(sql, [*path_range(folder), self._pipeline_id()])[0][0]

    def worked_on(self, after: int | None, limit: int) -> tuple[list[Filed], int]:
        """The images of up to `limit` changes that follow a version of people's work, and the version reached."""
        if after is None:
            return [], self._store.query("SELECT coalesce(max(version), 0) FROM history")[0][0]
        sql = "SELECT version, path FROM history CROSS JOIN tracked ON id = file WHERE version > ? ORDER BY 1 LIMIT ?"
        rows = self._store.query(sql, [after, limit])
        files = self.at([Path(os.fsdecode(path)) for _, path in rows]) if rows else {}
        return list(files.values()), rows[-1][0] if rows else after

    def copies(self, content: bytes, scope: Scope | None = None) -> list[Filed]:
        return self._select(_BY_CONTENT, scope or Scope(self.folder), [("files.content = ?", content)], "files.path")

    def inodes(self, content: bytes) -> dict[Path, int]:
        """Of the files that have this content, or had it when they went missing."""
        rows = self._store.query("SELECT path, inode FROM files WHERE content = ?", [content])
        return {Path(os.fsdecode(path)): inode for path, inode in rows}

    def at(self, paths: Sequence[Path]) -> dict[Path, Filed]:
        condition = (f"files.path IN ({', '.join('?' * len(paths))})", *map(os.fsencode, paths))
        return {file.path: file for file in self._select(_BY_PATH, Scope(self.folder), [condition], "files.path")}

    def count(self) -> int:
        return len(members(self._store, self._pipeline_id(), self.folder))

    def holds(self, prefix: str) -> bool:
        """Whether some known file's path starts with this text and a separator. The disk is not asked."""
        start = os.fsencode(prefix + os.sep)
        rows = self._store.query("SELECT path FROM files WHERE path >= ? ORDER BY path LIMIT 1", [start])
        return bool(rows) and rows[0][0].startswith(start)

    def subfolders(self, folder: Path, limit: int) -> list[Path]:
        """Those directly under `folder` that hold images. Each is found by one of its files, and then jumped over."""
        (prefix, end), separator = path_range(folder), os.fsencode(os.sep)
        sql = (
            "SELECT path FROM files WHERE path >= ? AND path < ? AND NOT missing AND error IS NULL"
            " AND instr(substr(path, ?), ?) ORDER BY path LIMIT 1"
        )
        found: list[Path] = []
        start = prefix
        while len(found) < limit and (rows := self._store.query(sql, [start, end, len(prefix) + 1, separator])):
            found.append(folder / os.fsdecode(rows[0][0].removeprefix(prefix).partition(separator)[0]))
            start = path_range(found[-1])[1]
        return found

    def _few_files(self, scope: Scope) -> bool:
        return self._few("files WHERE path >= ? AND path < ?", *path_range(scope.folder))

    def _few_days(self, scope: Scope) -> bool:
        in_period, *bounds = taken_between(scope.since, scope.until)
        return bool(bounds) and self._few(f"file_words INDEXED BY words_by_date WHERE {in_period}", *bounds)

    def _few(self, rows: str, *parameters: object) -> bool:
        return not self._store.query(f"SELECT 1 FROM {rows} LIMIT 1 OFFSET {FEW}", parameters)

    def _pipeline_id(self) -> int:
        return self._store.pipeline_id(self.pipeline() or Pipeline())

    def _select(
        self,
        tables: str,
        scope: Scope,
        conditions: Sequence[Condition],
        order: str,
        limit: int = -1,
        past: Filed | None = None,
    ) -> list[Filed]:
        start, end = path_range(scope.folder, past.path if past else None)
        every = [*conditions, ("files.path >= ? AND files.path < ? AND NOT missing", start, end)]
        every += [("pipeline = ?", self._pipeline_id()), taken_between(scope.since, scope.until)]
        rows = self._store.query(
            f"SELECT files.path, files.content, width, height, taken_at FROM {tables}"
            f" WHERE {' AND '.join(condition[0] for condition in every)} ORDER BY {order} LIMIT ?",
            [*(value for condition in every for value in condition[1:]), limit],
        )
        return [Filed(Path(os.fsdecode(row[0])), row[1], (row[2], row[3]), row[4]) for row in rows]


def _place(file: Filed) -> tuple[bytes, bytes]:
    return file.content, os.fsencode(file.path)
