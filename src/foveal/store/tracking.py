"""The identity of a file that people have worked on, which follows it through moves and new metadata.

A file is the one that was tracked if the file system says so, or if it shows the same picture at the same path.
Any other file with the same bytes is a copy. It starts with the work that its original had when it was copied.
"""

import logging
import os
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from foveal.data.pictures import file_of, split_page
from foveal.disk import StrPath, birth_ns
from foveal.errors import ImageError
from foveal.perception.image import file_status, read_file
from foveal.perception.image.contents import count_pages
from foveal.progress import track
from foveal.store.database import Store, file_key, path_range
from foveal.store.fingerprint import Fingerprint, Turn, fingerprint, same_pixels, turn_between
from foveal.store.history import HAS_WORK, Change, History, fold, with_moved_boxes
from foveal.store.records import Entry, Stamp, bytes_digest, inode

log = logging.getLogger("foveal")

METADATA_BYTES = 2**17  # a renamed file is compared with a lost one only if their sizes are this close
_IDENTITY = "path, content, inode, born_ns, modified_ns"
_HAS_HISTORY = "EXISTS (SELECT 1 FROM history WHERE file = tracked.id)"
_RELATED = "path = ? OR content = ? OR (inode = ? AND inode != 0)"


class Sighting(NamedTuple):
    """A tracked file as it was last seen or, with a `version`, as it was until that version of its annotations."""

    file: int
    path: bytes
    content: bytes
    inode: int
    born_ns: int
    modified_ns: int
    version: int | None = None


class _File:
    """An image file as it is now."""

    def __init__(self, store: Store, image: StrPath) -> None:
        self.path, status = Path(file_key(image)), file_status(image)
        self.key, self.content = os.fsencode(self.path), store.identify(image)
        self.inode, (self.size, self.modified_ns, changed_ns) = inode(status), Stamp.of(status)
        birth = birth_ns(file_of(self.path))
        self.born_ns = birth or self.modified_ns  # tells it from an earlier file that had its inode
        # The latest that its bytes came here. The Finder gives a copy the birth time of its original.
        self.copied_ns = max(birth, self.modified_ns) if birth and sys.platform != "darwin" else changed_ns

    @property
    def identity(self) -> tuple[bytes, bytes, int, int, int]:
        return self.key, self.content, self.inode, self.born_ns, self.modified_ns

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return fingerprint(self.path)

    @cached_property
    def digest(self) -> bytes:
        return bytes_digest(read_file(self.path))

    def was(self, seen: Sighting) -> bool:
        """Whether the file system says that this is the very file."""
        same_age = seen.born_ns == self.born_ns if seen.born_ns else seen.modified_ns == self.modified_ns
        return self.inode == seen.inode != 0 and same_age


class Tracker:
    """Gives the ids under which `History` keeps people's work. A file that cannot be read raises ImageError."""

    def __init__(self, store: Store) -> None:
        self._store, self._history = store, History(store)

    def find(self, image: StrPath) -> int | None:
        """None if there is no work on the file, nor on any that it may have come from."""
        return self._find(_File(self._store, image))

    def track(self, image: StrPath, *, detail: bool = True) -> int:
        """The same, but the file is tracked from now on. Without `detail` its fingerprint takes far less room."""
        file = _File(self._store, image)
        found, known = self._find(file), self._fingerprint(file.content)
        if found and known and (known.detail or not detail):
            return found
        new = file.fingerprint if detail else file.fingerprint._replace(detail=None)
        with self._store.transaction():
            self._keep_fingerprint(file.content, new, replace=detail)
            found = self._find(file) or self._find_rewritten(file) or self._add(file)
            if detail:
                self._set_copies_apart(file)
        return found

    def follow(self, entries: Iterable[Entry]) -> None:
        """Take note of any tracked files among these, even one that has been both moved and rewritten."""
        sizes = {size for (size,) in self._store.query("SELECT DISTINCT size FROM tracked")}
        if not sizes:
            return
        unknown = []
        for path, status in track(list(entries), "Looking for moved files"):
            sql = "SELECT 1 FROM tracked WHERE path = ?1 UNION ALL SELECT 1 FROM sightings WHERE path = ?1"
            with suppress(ImageError):  # whoever reads the file meets the same fault, and reports it
                if not ((status.st_size in sizes or self._store.query(sql, [os.fsencode(path)])) and self.find(path)):
                    unknown.append((path, status))
        lost = self.lost(None, _HAS_HISTORY) if unknown else []
        names = {file_of(os.fsdecode(seen.path)).name for seen in lost}
        lost_sizes = sorted(self._select("size", seen.file)[0][0] for seen in lost)
        for path, status in track(unknown if lost else [], "Comparing pictures"):
            size = status.st_size
            near = bisect_left(lost_sizes, size - METADATA_BYTES) < bisect_left(lost_sizes, size + METADATA_BYTES)
            if (near or file_of(path).name in names) and not self._was_indexed(path, status):
                with suppress(ImageError):
                    file = _File(self._store, path)
                    self._find(file) or self._find_rewritten(file)

    def adopt_migrated(self, folder: Path) -> None:
        """Take the fingerprints that format 3 lacked, while the files are still as they were."""
        for seen in self.under(folder, f"digest IS NULL AND present AND {HAS_WORK}"):
            with suppress(ImageError):
                self.find(os.fsdecode(seen.path))

    def under(self, folder: Path | None, condition: str = HAS_WORK) -> list[Sighting]:
        """The tracked files that were last seen under a folder, or anywhere, in order of path."""
        return self._tracked(f"{condition} AND path >= ? AND path < ? ORDER BY path, id", *path_range(folder))

    def lost(self, folder: Path | None = None, condition: str = HAS_WORK) -> list[Sighting]:
        """Those of them that are not there now."""
        return [seen for seen in self.under(folder, condition) if self._is_lost(seen)]

    def contents(self, file: int) -> set[bytes]:
        """Those that the file has had."""
        sql = "SELECT content FROM tracked WHERE id = ? UNION SELECT content FROM sightings WHERE file = ?"
        return {content for (content,) in self._store.query(sql, [file, file])}

    def reattach(self, seen: Sighting, image: StrPath) -> int:
        """Give a file the work of one that is lost, on a person's word that it is the same picture."""
        file = _File(self._store, image)
        with self._store.transaction(precious=True):
            own = self._find(file)
            self._update(seen, file, self._turn(seen, file) or Turn())
            if own:
                self._absorb(seen.file, own, Turn())
        return seen.file

    def _find(self, file: _File) -> int | None:
        settled = f"({_IDENTITY}) = (?, ?, ?, ?, ?) AND present AND digest IS NOT NULL"
        if found := self._tracked(settled, *file.identity):
            return found[0].file
        related = f"{_RELATED} ORDER BY present DESC, id DESC"
        if not self._tracked(related, *file.identity[:3]) and not self._earlier_sightings(file):
            return None
        with self._store.transaction():
            candidates = self._tracked(related, *file.identity[:3])
            here = [seen for seen in candidates if seen.path == file.key]
            earlier = [seen for seen in self._earlier_sightings(file) if self._turn(seen, file) is not None]
            if own := self._recognise(file, candidates, {seen.file for seen in earlier if file.was(seen)}):
                self._merge_migrated([seen for seen in here if seen.file != own], own, file)
                return own
            self._displace(here, file)
            return self._inherit(file, [seen for seen in candidates if seen.content == file.content] + earlier)

    def _recognise(self, file: _File, candidates: Sequence[Sighting], once_was: set[int]) -> int | None:
        """The tracked file that this one is: by the file system's word first, and then by its path.

        The path is no evidence if the file system says that this file `once_was` another.
        """
        itself = [seen for seen in candidates if file.was(seen)]
        itself = [seen for seen in itself if seen.path == file.key or _inode_at(seen.path) != seen.inode]  # not a link
        here = [seen for seen in candidates if seen.path == file.key and seen not in itself]
        here = [seen for seen in here if not once_was or seen.file in once_was]
        for group in (itself, here):
            for seen in sorted(group, key=lambda seen: seen.content != file.content):
                if (turn := self._turn(seen, file)) is not None:
                    self._update(seen, file, turn)
                    return seen.file
        return None

    def _turn(self, seen: Sighting, file: _File) -> Turn | None:
        """How the file's picture lies to the one that was seen. None if it is another picture."""
        if seen.content == file.content:
            return Turn()
        old = self._fingerprint(seen.content)
        turn = old and turn_between(old, file.fingerprint)
        [(digest,)] = self._select("digest", seen.file)
        if turn is None and seen.version is None and seen.path == file.key and (digest or seen.content) == file.digest:
            return Turn()  # the same bytes, which a corrected reader shows differently
        return turn

    def _inherit(self, file: _File, sources: Sequence[Sighting]) -> int | None:
        """Track a file that has come from one of the sources, unless it matters which and that cannot be told."""
        if not sources:
            return None
        clues: list[Callable[[Sighting], int]] = [
            file.was,
            lambda seen: seen.modified_ns == file.modified_ns,
            lambda seen: _shared_ending(seen.path, file.key),
        ]
        for clue in clues:
            best = max(map(clue, sources))
            sources = [seen for seen in sources if clue(seen) == best]
        inherited = {seen: self._inherited(seen, file) for seen in sources}
        with_work = [seen for seen in sources if fold(inherited[seen])]
        if any(fold(inherited[seen]) != fold(inherited[with_work[0]]) for seen in with_work):
            others = " or ".join(sorted({os.fsdecode(seen.path) for seen in with_work}))
            _warn_once(f"{file.path}: may have come from {others}, whose captions or reviews differ, so it has neither")
            return None
        for seen in with_work or sources:
            changes = inherited[seen]
            if seen.version is None and changes == self._history.changes(seen.file) and self._is_lost(seen):
                self._update(seen, file, Turn())  # it has moved to another drive
                return seen.file
        source = (with_work or sources)[0]
        return self._copy(source, inherited[source], file)

    def _inherited(self, source: Sighting, file: _File) -> list[Change]:
        """The changes that were made before the file came from this source."""
        changes = self._history.changes(source.file)
        if source.version is None and _shared_ending(source.path, file.key) and self._is_lost(source):
            return changes  # an earlier backup stands in for the file that has gone
        until = (source.version or 0) if file.was(source) or source.path == file.key else 0
        return [change for change in changes if change.version <= until or change.made_ns <= file.copied_ns]

    def _copy(self, source: Sighting, changes: Sequence[Change], file: _File) -> int:
        copy = self._add(file)
        if entries := fold(changes):
            [(content,)] = self._select("content", source.file)  # the source's boxes lie on what it shows now
            if content != file.content and (old := self._fingerprint(content)):
                new = file.fingerprint
                self._keep_fingerprint(file.content, new)
                turn = turn_between(old, new) or Turn()
                entries = with_moved_boxes(entries, lambda box: turn.move(box, old.size_wh, new.size_wh))
            self._history.record(copy, "copy", entries, made_ns=changes[-1].made_ns)
        self._store.query(
            "INSERT INTO sidecar_words (file, path, field, text, origin)"
            " SELECT ?, x'', field, text, origin FROM sidecar_words"
            " WHERE file = ? ORDER BY id ON CONFLICT DO NOTHING",
            [copy, source.file],
        )
        return copy

    def _find_rewritten(self, file: _File) -> int | None:
        """Among the lost files, one with the very same pixels."""
        alike = "SELECT content FROM fingerprints WHERE substr(thumbnail, 1441, 192) = substr(?, 1441, 192)"
        new = file.fingerprint
        with self._store.transaction():
            sources = filter(self._is_lost, self._tracked(f"{_HAS_HISTORY} AND content IN ({alike})", new.thumbnail))
            return self._inherit(
                file, [seen for seen in sources if (old := self._fingerprint(seen.content)) and same_pixels(old, new)]
            )

    def _set_copies_apart(self, file: _File) -> None:
        """Track the copies that are known now, so that no later rename makes one look newer than the work."""
        sql = "SELECT path FROM files WHERE content = ? AND NOT missing AND path NOT IN (SELECT path FROM tracked)"
        for (path,) in self._store.query(sql, [file.content]):
            with suppress(ImageError):
                self.find(os.fsdecode(path))

    def _displace(self, here: Sequence[Sighting], file: _File) -> None:
        """Another picture has come to the path of these."""
        self._store.query("UPDATE tracked SET present = 0 WHERE path = ? AND present", [file.key])
        if any(self._select(HAS_WORK, seen.file)[0][0] for seen in here if seen.content != file.content):
            cure = "if it is the same one, `foveal reattach` gives them back"
            _warn_once(f"{file.path}: its picture has changed, so its caption and reviews are set aside; {cure}")

    def _merge_migrated(self, others: Sequence[Sighting], own: int, file: _File) -> None:
        """Format 3 may hold a file's caption under one of its contents, and its reviews under another."""
        for seen in others:
            if self._select("digest", seen.file) == [(None,)] and (turn := self._turn(seen, file)) is not None:
                self._absorb(own, seen.file, turn)

    def _absorb(self, own: int, other: int, turn: Turn) -> None:
        """Make two tracked files one. `turn` takes the other's picture to this one's."""
        old, new = (self._fingerprint(self._select("content", file)[0][0]) for file in (other, own))
        if old and new:
            self._history.move_boxes(other, lambda box: turn.move(box, old.size_wh, new.size_wh))
        self._history.merge(other, own)
        self._remember(self._tracked("id = ?", other)[0], self._history.version(own))
        for table in ("sidecar_words", "sightings"):
            self._store.query(f"UPDATE OR REPLACE {table} SET file = ? WHERE file = ?", [own, other])
        self._store.query("DELETE FROM tracked WHERE id = ?", [other])

    def _remember(self, seen: Sighting, version: int) -> None:
        sql = f"INSERT OR REPLACE INTO sightings (file, {_IDENTITY}, version) VALUES (?, ?, ?, ?, ?, ?, ?)"
        self._store.query(sql, [*seen[:6], version])

    def _add(self, file: _File) -> int:
        with self._store.transaction() as connection:
            connection.execute("UPDATE tracked SET present = 0 WHERE path = ?", [file.key])
            sql = f"INSERT INTO tracked ({_IDENTITY}, size, digest) VALUES (?, ?, ?, ?, ?, ?, ?)"
            return connection.execute(sql, [*file.identity, file.size, file.digest]).lastrowid or 0

    def _update(self, seen: Sighting, file: _File, turn: Turn) -> None:
        """The tracked file is now this one. How it was is remembered, in case a copy of that turns up."""
        old, version = self._fingerprint(seen.content), self._history.version(seen.file)
        if seen.content != file.content or (old and version and not old.detail):
            new = file.fingerprint
            self._keep_fingerprint(file.content, new if version else new._replace(detail=None), replace=bool(version))
            if old and version and (turn != Turn() or old.size_wh != new.size_wh):
                self._history.move_boxes(seen.file, lambda box: turn.move(box, old.size_wh, new.size_wh))
        replaced = seen.path != file.key and _inode_at(seen.path) is not None  # perhaps by a rewritten copy
        if replaced or seen.content != file.content or not file.was(seen):
            self._remember(seen, version)
        self._store.query("UPDATE tracked SET present = 0 WHERE path = ? AND id != ?", [file.key, seen.file])
        sql = f"UPDATE tracked SET ({_IDENTITY}, size, digest, present) = (?, ?, ?, ?, ?, ?, ?, 1) WHERE id = ?"
        [(digest,)] = self._select("digest", seen.file)
        unchanged = digest and seen.content == file.content  # so that the files of a renamed folder are not read
        self._store.query(sql, [*file.identity, file.size, digest if unchanged else file.digest, seen.file])

    def _was_indexed(self, path: str, status: os.stat_result) -> bool:
        """If so, that update has compared it with the lost files already."""
        sql = "SELECT 1 FROM scenes WHERE pipeline IN (SELECT id FROM pipelines) AND content = ?"
        return bool(self._store.query(sql, [self._store.known_content(path, status)]))

    def _is_lost(self, seen: Sighting) -> bool:
        """Whether its path has no picture now, or one that has been found to be another."""
        return _inode_at(seen.path) is None or self._select("present", seen.file) != [(1,)] or _is_past_the_end(seen)

    def _fingerprint(self, content: bytes) -> Fingerprint | None:
        sql = "SELECT width, height, thumbnail, detail FROM fingerprints WHERE content = ?"
        return next(map(Fingerprint._make, self._store.query(sql, [content])), None)

    def _keep_fingerprint(self, content: bytes, new: Fingerprint, *, replace: bool = True) -> None:
        sql = f"INSERT OR {'REPLACE' if replace else 'IGNORE'} INTO fingerprints VALUES (?, ?, ?, ?, ?)"
        self._store.query(sql, [content, *new])

    def _tracked(self, condition: str, *parameters: object) -> list[Sighting]:
        rows = self._store.query(f"SELECT id, {_IDENTITY} FROM tracked WHERE {condition}", parameters)
        return [Sighting(*row) for row in rows]

    def _earlier_sightings(self, file: _File) -> list[Sighting]:
        rows = self._store.query(
            f"SELECT file, {_IDENTITY}, version FROM sightings WHERE {_RELATED}", file.identity[:3]
        )
        sightings = [Sighting(*row) for row in rows]
        return [seen for seen in sightings if seen.path == file.key or seen.content == file.content or file.was(seen)]

    def _select(self, columns: str, file: int) -> list[tuple]:
        return self._store.query(f"SELECT {columns} FROM tracked WHERE id = ?", [file])


def _inode_at(path: bytes) -> int | None:
    try:
        return inode(file_status(os.fsdecode(path)))
    except ImageError:
        return None


def _is_past_the_end(seen: Sighting) -> bool:
    """Whether it is a page that its document no longer has."""
    file, page = split_page(os.fsdecode(seen.path))
    with suppress(ImageError):
        return page > 1 and Stamp.of(file_status(file)).modified_ns != seen.modified_ns and count_pages(file) < page
    return False


def _shared_ending(first: bytes, second: bytes) -> int:
    """How many parts two paths have in common, counted from their names."""
    pairs = zip(*(reversed(path.split(os.fsencode(os.sep))) for path in (first, second)), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


@lru_cache(1000)
def _warn_once(message: str) -> None:
    log.warning("%s", message)
