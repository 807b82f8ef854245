"""Every change that people have made to each tracked file's annotations. Nothing is ever removed from it.

A change sets some entries, where None deletes one. The keys are "caption", "review ID", "complete" and
"complete LABEL". A file's annotations are what its changes come to.
"""

import json
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from foveal.boxes import Box
from foveal.errors import ConflictError, InputError
from foveal.store.database import Store, path_range
from foveal.store.reviews import Annotations, Review

CAPTION, REVIEW, COMPLETE = "caption", "review ", "complete"
HAS_WORK = "(caption IS NOT NULL OR reviewed)"  # a condition on `tracked`
FILE_CLOCK_TICK = 0.01  # seconds by which the time that a new file is given may lag behind the clock

Entries = dict[str, Any]
Action = Literal["caption", "review", "import", "undo", "copy"]


@dataclass(frozen=True)
class Change:
    version: int  # rises through the whole store
    made_ns: int
    action: Action
    undoes: int | None  # the version that it takes back
    entries: Entries


def review_entry(review: Review) -> Entries:
    return {f"{REVIEW}{review.id}": {field: value for field, value in asdict(review).items() if field != "id"}}


def complete_key(label: str | None) -> str:
    return COMPLETE if label is None else f"{COMPLETE} {label.casefold()}"


def fold(changes: Iterable[Change]) -> Entries:
    """What the changes come to, with the entry that was set last at the end."""
    state: Entries = {}
    for change in changes:
        for key, value in change.entries.items():
            state.pop(key, None)
            if value is not None:
                state[key] = value
    return state


def with_moved_boxes(entries: Entries, move: Callable[[Box], Box]) -> Entries:
    moved = {
        key: value | {"proposed": move(value["proposed"]), "box": move(value["box"])}
        for key, value in entries.items()
        if value and key.startswith(REVIEW)
    }
    return entries | moved


class History:
    """A `file` is the id of a tracked file."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def changes(self, file: int) -> list[Change]:
        sql = "SELECT version, made_ns, action, undoes, entries FROM history WHERE file = ? ORDER BY version"
        return [Change(row[0], row[1], row[2], row[3], json.loads(row[4])) for row in self._store.query(sql, [file])]

    def version(self, file: int) -> int:
        return self._store.query("SELECT coalesce(max(version), 0) FROM history WHERE file = ?", [file])[0][0]

    def annotations(self, file: int) -> Annotations:
        sql = "SELECT path, width, height FROM tracked LEFT JOIN fingerprints USING (content) WHERE id = ?"
        [(path, width, height)] = self._store.query(sql, [file])
        changes = self.changes(file)
        state = fold(changes)
        reviews = [_review(key, value) for key, value in state.items() if key.startswith(REVIEW)]
        caption = state.get(CAPTION, {})
        return Annotations(
            Path(os.fsdecode(path)),
            changes[-1].version if changes else 0,
            (width, height) if width else None,
            caption.get("text"),
            caption.get("edited_at"),
            tuple(review for review in reviews if review.verdict != "proposed"),
            tuple(review for review in reviews if review.verdict == "proposed"),
            _complete_labels(state),
            COMPLETE in state,
        )

    def next_review_id(self, file: int) -> int:
        """One that no review of the file has had, so that taking a deletion back displaces nothing."""
        keys = (key for change in self.changes(file) for key in change.entries if key.startswith(REVIEW))
        return 1 + max((int(key.removeprefix(REVIEW)) for key in keys), default=0)

    def check_current(self, file: int, replaces: int | None, *, caption: bool) -> None:
        """Refuse a write whose author has not seen the latest caption or, without `caption`, the latest reviews."""
        if replaces is None:
            return
        changes = self.changes(file)
        known = replaces == 0 or any(change.version == replaces for change in changes)
        later = {key == CAPTION for change in changes if change.version > replaces for key in change.entries}
        if caption in later or not known:
            what = "its caption has" if caption else "its reviews have"
            now = self.annotations(file)
            raise ConflictError(f"{now.path.name}: {what} changed since version {replaces}; it is now {now.version}")

    def record(
        self, file: int, action: Action, entries: Entries, *, undoes: int | None = None, made_ns: int | None = None
    ) -> None:
        """Add a change. `made_ns` is for work that is older than this record of it."""
        row = file, time.time_ns() if made_ns is None else made_ns, action, undoes, json.dumps(entries)
        with self._store.transaction(precious=True) as connection:
            sql = "INSERT INTO history (file, made_ns, action, undoes, entries) VALUES (?, ?, ?, ?, ?)"
            connection.execute(sql, row)
            self._summarise(file)
        if made_ns is None and action != "import":
            time.sleep(FILE_CLOCK_TICK)  # so that a copy which is made next is dated after the change

    def undo(self, file: int, version: int | None = None) -> None:
        """Take back one change, or else the latest that still stands. Taking back an undo is a redo."""
        with self._store.transaction():
            changes = self.changes(file)
            wanted = [change for change in changes if change.version == version] if version else _standing(changes)
            if not wanted:
                raise InputError(f"there is no {f'change {version}' if version else 'change'} to take back")
            change, now = wanted[-1], fold(changes)
            if any(now.get(key) != value for key, value in change.entries.items()):
                raise ConflictError(f"change {change.version} cannot be taken back, since later changes build on it")
            before = fold(earlier for earlier in changes if earlier.version < change.version)
            self.record(file, "undo", {key: before.get(key) for key in change.entries}, undoes=change.version)

    def latest_under(self, folder: Path) -> tuple[int, int] | None:
        """The file and the version of the latest change under a folder that a person made and has not taken back."""
        rows = self._store.query(
            "SELECT file, version, action, undoes FROM history JOIN tracked ON id = file"
            " WHERE path >= ? AND path < ? AND present ORDER BY version",
            path_range(folder),
        )
        files = {version: file for file, version, *_ in rows}
        standing = _standing([Change(version, 0, action, undoes, {}) for _, version, action, undoes in rows])
        made = [change.version for change in standing if change.action != "copy"]
        return (files[made[-1]], made[-1]) if made else None

    def move_boxes(self, file: int, move: Callable[[Box], Box]) -> None:
        """When the picture has been turned, its boxes turn in every version."""
        changes = self.changes(file)
        rows = [(json.dumps(with_moved_boxes(change.entries, move)), change.version) for change in changes]
        with self._store.transaction(precious=True) as connection:
            connection.executemany("UPDATE history SET entries = ? WHERE version = ?", rows)

    def merge(self, other: int, file: int) -> None:
        """The other file's changes become this one's, each in its place in time. Its reviews get new ids."""
        offset = self.next_review_id(file) - 1

        def renamed(key: str) -> str:
            return f"{REVIEW}{int(key.removeprefix(REVIEW)) + offset}" if key.startswith(REVIEW) else key

        with self._store.transaction(precious=True) as connection:
            for change in self.changes(other):
                entries = json.dumps({renamed(key): value for key, value in change.entries.items()})
                sql = "UPDATE history SET file = ?, entries = ? WHERE version = ?"
                connection.execute(sql, [file, entries, change.version])
            self._summarise(other)
            self._summarise(file)

    def labels(self, folder: Path | None) -> dict[str, str]:
        """The labels in use under a folder, by their lower case. Each is spelt as on the first file that had it."""
        rows = self._store.query(
            "SELECT name FROM tracked JOIN labels ON file = id WHERE path >= ? AND path < ?"
            " GROUP BY name ORDER BY min(file) DESC",
            path_range(folder),
        )
        return {name.casefold(): name for (name,) in rows}

    def counts(self) -> tuple[int, int]:
        """How many captions and how many verdicts people have given, in the whole store."""
        [(captions,)] = self._store.query("SELECT count(caption) FROM tracked")
        [(verdicts,)] = self._store.query(
            "SELECT count(*) FROM ("
            " SELECT value, max(version) FROM history, json_each(entries) WHERE key LIKE 'review %' GROUP BY file, key"
            ") WHERE json_extract(value, '$.verdict') != 'proposed'"
        )
        return captions, verdicts

    def _summarise(self, file: int) -> None:
        """Repeat what listings and searches need to know where they can find it quickly."""
        state = fold(self.changes(file))
        summary = state.get(CAPTION, {}).get("text"), bool(state.keys() - {CAPTION})
        self._store.query("UPDATE tracked SET caption = ?, reviewed = ? WHERE id = ?", [*summary, file])
        self._store.query("DELETE FROM labels WHERE file = ?", [file])
        labels = {value["label"] for key, value in state.items() if key.startswith(REVIEW)}
        for label in labels.union(_complete_labels(state)):
            self._store.query("INSERT INTO labels VALUES (?, ?)", [file, label])


def _review(key: str, value: dict[str, Any]) -> Review:
    boxes: dict[str, Any] = {"proposed": tuple(value["proposed"]), "box": tuple(value["box"])}
    return Review(**value | boxes, id=int(key.removeprefix(REVIEW)))


def _complete_labels(state: Entries) -> tuple[str, ...]:
    return tuple(label for key, label in state.items() if key.startswith(f"{COMPLETE} "))


def _standing(changes: list[Change]) -> list[Change]:
    """The changes other than undos that have not been taken back, or that have been redone, oldest first."""
    undone: set[int | None] = set()
    for change in reversed(changes):
        if change.version not in undone:
            undone.add(change.undoes)
    return [change for change in changes if change.version not in undone and change.action != "undo"]
