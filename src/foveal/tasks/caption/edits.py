"""People's own captions, and sidecars kept in step with the store without losing anyone's words."""

import contextlib
import logging
import os
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from foveal.data.sidecars import FIELDS, SidecarNames, embedded_fields, read_sidecar, write_sidecar
from foveal.errors import ImageError, InputError
from foveal.store.captions import CaptionTables, Edit, Origin, SidecarField
from foveal.store.database import file_key, open_store
from foveal.tasks.caption.vlm import Caption
from foveal.tasks.fingerprint import fingerprint, turn_between

log = logging.getLogger("foveal")

MAX_CHARACTERS = 10_000
PLANNED = " (planned)"  # follows a field's name, in the record of words that are about to be written


class Editor:
    """For one pass over some files. Folders are listed once, so make a new one for each pass."""

    def __init__(self) -> None:
        self._store = open_store()
        self._tables = CaptionTables(self._store)
        self._names = SidecarNames()

    def edit_of(self, image: Path) -> Edit | None:
        """A person's caption for this file, after any change that they made in a sidecar is taken in."""
        path, content = self._identity(image)
        edit = self._follow(path, content)
        for kind in FIELDS:
            with contextlib.suppress(InputError):  # a damaged sidecar is reported when it is to be written
                edit = self._take_in(path, content, kind) or edit
        return edit

    def set(self, image: Path, text: str) -> Edit:
        self.edit_of(image)  # so that an earlier change in a sidecar does not count as newer than this
        return self._save(*self._identity(image), text)

    def revert(self, image: Path) -> None:
        if edit := self.edit_of(image):
            self._tables.remove_edit(edit)
        else:
            log.warning("%s: has no edited caption to take back", image)

    def all_edits(self) -> list[tuple[Edit, bool]]:
        """Every edit, and whether its picture is still at its path."""
        for path in {edit.path for edit in self._tables.all_edits()} | self._tables.paths_with_sidecars():
            with contextlib.suppress(ImageError):
                self.edit_of(path)
        return [(edit, self._holds(edit.path, edit.content)) for edit in self._tables.all_edits()]

    def write(self, image: Path, caption: Caption, kind: str, *, overwrite: bool = False) -> None:
        """Put the caption in each field that is empty or holds Foveal's own words; with `overwrite`, in all."""
        path, content = self._identity(image)
        sidecar = self._names.of(path, kind)
        words, records = read_sidecar(sidecar), self._records(path, content, kind)
        origin: Origin = "edit" if caption.edited else "model"
        taken = set(words) | (embedded_fields(path) if kind == "xmp" and len(words) < len(FIELDS[kind]) else set())
        ours = {
            field
            for field, record in records.items()
            if record.text == words.get(field) and record.origin in ("model", origin)
        }
        # Words that equal the caption are claimed.
        ours |= {field for field in words if words[field] == caption.text and field not in records}
        fields = [field for field in FIELDS[kind] if overwrite or field in ours or field not in taken]
        if kept := [field for field in FIELDS[kind] if field not in fields and words.get(field) != caption.text]:
            log.warning("%s: kept the existing %s; --overwrite replaces it", sidecar, " and ".join(kept))
        new = [SidecarField(path, field, content, caption.text, origin) for field in fields]
        planned = [replace(one, field=one.field + PLANNED) for one in new if words.get(one.field) != caption.text]
        if planned:
            # Wherever a kill comes, the old words or the new have a record, and cannot be taken for a person's.
            self._tables.update_sidecar_fields(remove=[], add=planned)
            write_sidecar(sidecar, {one.field.removesuffix(PLANNED): one.text for one in planned})
        self._tables.update_sidecar_fields(remove=planned, add=[one for one in new if one not in records.values()])

    def report_outdated(self, image: Path, caption: Caption) -> None:
        """Name each sidecar in which Foveal's earlier words still stand in place of this caption."""
        path, content = self._identity(image)
        for kind in FIELDS:
            with contextlib.suppress(InputError):
                records = self._records(path, content, kind).values()
                if earlier := {
                    (one.field, one.text) for one in records if one.origin != "person" and one.text != caption.text
                }:
                    sidecar = self._names.of(path, kind)
                    if earlier & read_sidecar(sidecar).items():
                        log.warning("%s: still has an earlier caption; --write %s replaces it", sidecar, kind)

    def _identity(self, image: Path) -> tuple[Path, bytes]:
        return Path(file_key(image)), self._store.identify(image)

    def _holds(self, path: Path, content: bytes) -> bool:
        try:
            return self._store.identify(path) == content
        except ImageError:
            return False

    def _follow(self, path: Path, content: bytes) -> Edit | None:
        """The stored edit for a file that may have been moved, copied, or rewritten with the same picture."""
        edits = self._tables.edits(path, content)
        if exact := next((edit for edit in edits if (edit.path, edit.content) == (path, content)), None):
            return exact
        for edit in edits:
            if edit.content == content or turn_between(edit.thumbnail, fingerprint(path)[0]):
                followed = replace(edit, path=path, content=content)
                self._tables.put_edit(followed, instead_of=None if self._holds(edit.path, edit.content) else edit)
                return followed
        if edits:
            log.warning("%s: its edited caption was for another picture; --export-edits still lists it", path)
        return None

    def _records(self, path: Path, content: bytes, kind: str) -> dict[str, SidecarField]:
        """What this image's sidecar held when last seen. Records move with the image; a copy gets those that fit."""
        stored = self._tables.sidecar_fields(path, content)
        found = [record for record in stored if record.field.removesuffix(PLANNED) in FIELDS[kind]]
        words = cache(lambda: read_sidecar(self._names.of(path, kind)))
        records = {record.field: record for record in found if record.path == path}
        for record in found:
            if record.field in records and record.content == content:
                continue
            moved = record.path == path or not os.path.lexists(record.path)
            if moved or words().get(record.field) == record.text:
                records[record.field] = replace(record, path=path, content=content)
                self._tables.update_sidecar_fields(remove=[record] if moved else [], add=[records[record.field]])
        for field in FIELDS[kind]:
            if (planned := records.pop(field + PLANNED, None)) and words().get(field) == planned.text:
                records[field] = replace(planned, field=field)
                self._tables.update_sidecar_fields(remove=[planned], add=[records[field]])
        return records

    def _take_in(self, path: Path, content: bytes, kind: str) -> Edit | None:
        """Store as an edit any field that Foveal wrote and someone has changed since."""
        records = self._records(path, content, kind)
        words = read_sidecar(self._names.of(path, kind)) if records else {}
        changed = [
            replace(records[field], text=words[field], origin="person")
            for field in FIELDS[kind]
            if field in records and field in words and words[field] != records[field].text
        ]
        if not changed:
            return None
        edit = self._save(path, content, changed[0].text)
        self._tables.update_sidecar_fields(remove=[], add=changed)
        return edit

    def _save(self, path: Path, content: bytes, text: str) -> Edit:
        edit = Edit(path, content, text, datetime.now(UTC).isoformat(timespec="microseconds"), fingerprint(path)[0])
        self._tables.put_edit(edit)
        return edit
