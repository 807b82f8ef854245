"""People's own captions, and sidecars kept in step with the store without losing or hiding anyone's words."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from foveal.data.metadata import read_metadata
from foveal.data.pictures import split_page
from foveal.data.sidecars import FIELDS, Sidecar, SidecarNames, add_keywords, load_sidecar, write_sidecar
from foveal.errors import InputError
from foveal.store.captions import CaptionTables
from foveal.store.database import Store, file_key, open_store
from foveal.store.history import CAPTION, History
from foveal.store.sidecar_words import Origin, SidecarWords, add_words, words_of
from foveal.store.tracking import Tracker
from foveal.tasks.caption.vlm import Caption

log = logging.getLogger("foveal")

MAX_CHARACTERS = 10_000


class Editor:
    """For one pass over some files. Folders are listed once, so make a new one for each pass."""

    def __init__(self, store: Store | None = None) -> None:
        self._store = store or open_store()
        self._tracker, self._history, self._names = Tracker(self._store), History(self._store), SidecarNames()

    def find(self, image: Path, *, track: bool = False) -> int | None:
        """The tracked file, after any change that a person has made in a sidecar is taken in as its caption."""
        file = self._tracker.track(image, detail=False) if track else self._tracker.find(image)
        for kind in FIELDS if file else ():
            with suppress(InputError):  # a damaged sidecar is reported when it is to be written
                self._take_in(self._sidecar(file or 0, image, kind))
        return file

    def caption_of(self, image: Path, *, track: bool = False) -> str | None:
        """A person's caption for this file. With `track`, the file is tracked from now on."""
        file = self.find(image, track=track)
        return self._history.annotations(file).caption if file else None

    def set(self, image: Path, text: str | None, replaces: int | None = None) -> int:
        """None takes the caption back. Returns the tracked file."""
        self.find(image)  # so that an earlier change in a sidecar does not count as newer than this
        file = self._tracker.track(image)
        with self._store.transaction():
            self._history.check_current(file, replaces, caption=True)
            if text != self._history.annotations(file).caption:
                self._record(file, text)
            elif text is None:
                log.warning("%s: has no edited caption to take back", image)
        return file

    def write(self, image: Path, caption: Caption, kind: str, *, overwrite: bool = False) -> None:
        """Put the caption in each field that is empty or holds Foveal's own words; with `overwrite`, in all."""
        if split_page(image)[1] > 1:  # a sidecar speaks for the whole file, and so takes the first page's caption
            return
        sidecar = self._sidecar(self._tracker.track(image, detail=False), image, kind)
        words, hidden = sidecar.words, {} if overwrite else sidecar.hidden_words
        new: dict[str, str | None] = {}
        kept = []
        for field in FIELDS[kind]:
            if field in words and not overwrite and not sidecar.is_replaceable(field, caption):
                kept += [field] if words[field] != caption.text else []
            elif field not in hidden or hidden[field] == caption.text:
                new[field] = caption.text
            elif field not in words or sidecar.is_by_model(field) or sidecar.is_copied(field):
                # Photo managers fall back on the image for a field that is absent, but never on a second sidecar.
                new[field] = hidden[field] if field in sidecar.shadowed.words else None
                kept.append(field)
            else:
                new[field] = caption.text  # one of a person's captions replaces another
        if kept:
            log.warning("%s: kept the existing %s; --overwrite replaces it", sidecar.path, " and ".join(kept))

        origin: Origin = "edit" if caption.edited else "model"
        written = [(field, text, origin if text == caption.text else "copied") for field, text in new.items() if text]
        # The record comes first, so that wherever a kill comes, Foveal's words cannot be taken for a person's.
        sidecar.remember([(field, text, "found") for field, text in words.items() if not sidecar.knows(text)])
        sidecar.remember(written)
        ours = {field: text for field, text in new.items() if text in (caption.text, None) and text != words.get(field)}
        theirs = {field: text for field, text in new.items() if field not in ours and text != words.get(field)}
        for fields, by_model in ((theirs, False), (ours, not caption.edited)):
            if fields:
                start = sidecar.shadowed_path
                write_sidecar(sidecar.path, fields, by_model=by_model, image=sidecar.image_key, start_from=start)

    def write_keywords(self, image: Path, keywords: Sequence[str]) -> None:
        """Add them to those of the XMP sidecar. People's own all stay."""
        if keywords and split_page(image)[1] == 1:
            sidecar = self._sidecar(self._tracker.track(image, detail=False), image, "xmp")
            hidden = read_metadata(image, sidecar.shadowed_path).keywords
            add_keywords(sidecar.path, keywords, hidden, sidecar.shadowed_path)

    def report_outdated(self, image: Path, caption: Caption) -> None:
        """Name each sidecar in which Foveal's earlier words stand in place of a person's."""
        file = self._tracker.find(image)
        for kind in FIELDS if file else ():
            with suppress(InputError):
                sidecar = self._sidecar(file or 0, image, kind)
                ours = [f for f in sidecar.words if sidecar.is_replaceable(f, caption) and not sidecar.is_copied(f)]
                if caption.edited and any(sidecar.words[field] != caption.text for field in ours):
                    log.warning("%s: still has an earlier caption; --write %s replaces it", sidecar.path, kind)
                elif any(sidecar.is_by_model(field) and field in sidecar.hidden_words for field in ours):
                    log.warning("%s: hides a caption that was added later; --write %s mends it", sidecar.path, kind)

    def _sidecar(self, file: int, image: Path, kind: str) -> "_TrackedSidecar":
        return _TrackedSidecar(self._store, self._names, file, Path(file_key(image)), kind)

    def _take_in(self, sidecar: "_TrackedSidecar") -> None:
        """Store as the caption any field that Foveal wrote and someone has changed since."""
        if not sidecar.written_fields:
            return
        words = sidecar.words
        changed = [field for field in words if field in sidecar.written_fields and not sidecar.knows(words[field])]
        changed = [field for field in changed if not sidecar.is_by_model(field)]
        if changed and sidecar.is_for_this_file():
            self._tracker.track(sidecar.image)
            with self._store.transaction():
                self._record(sidecar.file, words[changed[0]])
                sidecar.remember([(field, words[field], "person") for field in changed])
        elif not changed:
            sidecar.follow()

    def _record(self, file: int, text: str | None) -> None:
        entry = text and {"text": text, "edited_at": datetime.now(UTC).isoformat(timespec="microseconds")}
        self._history.record(file, "caption", {CAPTION: entry})


class _TrackedSidecar:
    """One of a tracked file's sidecars, and whose words it holds."""

    def __init__(self, store: Store, names: SidecarNames, file: int, image: Path, kind: str) -> None:
        self._store, self._names, self.file, self.image, self._kind = store, names, file, image, kind
        self._records = [record for record in words_of(store, file, image) if record.field in FIELDS[kind]]
        self._own = [record for record in self._records if record.file == file]
        self.written_fields = {record.field for record in self._own if record.origin != "found"}

    @cached_property
    def path(self) -> Path:
        return self._names.of(self.image, self._kind, lambda short: self._is_own(load_sidecar(short)))

    @cached_property
    def image_key(self) -> str:
        return self._store.identify(self.image).hex()

    @cached_property
    def words(self) -> dict[str, str]:
        """What the sidecar holds, or what a new one starts with."""
        return self._sidecar.words if self.path.exists() else self.shadowed.words

    @cached_property
    def shadowed_path(self) -> Path | None:
        """The sidecar with the short name that this one hides from photo managers, unless it is another image's."""
        short = self._names.short(self.image, "xmp") if self._kind == "xmp" else None
        if short is None or short == self.path:
            return None
        return short if load_sidecar(short).image in (None, *self._image_keys) else None

    @cached_property
    def shadowed(self) -> Sidecar:
        return load_sidecar(self.shadowed_path) if self.shadowed_path else Sidecar()

    @cached_property
    def hidden_words(self) -> dict[str, str]:
        """People's words that this sidecar's fields would hide: in the image itself, or in the shadowed sidecar."""
        if self._kind != "xmp":
            return {}
        embedded = read_metadata(self.image)
        words = {"alt text": embedded.alt_text, "description": embedded.description} | self.shadowed.words
        # A person may have had the model's words embedded.
        return {field: text for field, text in words.items() if text and not self._is_models(text)}

    def knows(self, text: str) -> bool:
        return any(record.text == text for record in self._records)

    def is_by_model(self, field: str) -> bool:
        return field in self._sidecar.by_model or (field in self.words and self._is_models(self.words[field]))

    def is_copied(self, field: str) -> bool:
        """Whether the field only repeats the sidecar that this one hides."""
        return not self.path.exists() or any(record[2:] == (field, self.words[field], "copied") for record in self._own)

    def is_replaceable(self, field: str, caption: Caption) -> bool:
        """Whether Foveal put the field's words there and, if they are a person's, has them in this file's history."""
        text = self.words[field]
        if self.is_by_model(field) or self.is_copied(field) or (text == caption.text and not self.knows(text)):
            return True
        written = any(record[2:] == (field, text, "edit") for record in self._own)
        return written and any(
            (change.entries.get(CAPTION) or {}).get("text") == text
            for change in History(self._store).changes(self.file)
        )

    def is_for_this_file(self) -> bool:
        """False if the sidecar may have been left at this name by another image."""
        here = [record.file for record in self._records if record.path == self.image]
        if self._sidecar.image:
            return self._sidecar.image in self._image_keys and here[-1:] in ([], [self.file])
        if here:
            return here[-1] == self.file
        return any(record.path.name == self.image.name and not os.path.lexists(record.path) for record in self._own)

    def follow(self) -> None:
        """Take note of a sidecar that has come to this path along with its image."""
        here = [record.file for record in self._records if record.path == self.image]
        if here[-1:] != [self.file] and self._sidecar.image in (None, *self._image_keys):
            held = [record for record in self._own if self.words.get(record.field) == record.text]
            add_words(self._store, [record._replace(path=self.image) for record in held])

    def remember(self, words: list[tuple[str, str, Origin]]) -> None:
        new = [SidecarWords(self.file, self.image, *each) for each in words]
        add_words(self._store, [record for record in new if record not in self._records[-len(FIELDS[self._kind]) :]])

    @cached_property
    def _sidecar(self) -> Sidecar:
        return load_sidecar(self.path)

    @cached_property
    def _contents(self) -> set[bytes]:
        return Tracker(self._store).contents(self.file)

    @property
    def _image_keys(self) -> list[str]:
        return [content.hex() for content in self._contents]

    def _is_own(self, sidecar: Sidecar) -> bool:
        if sidecar.image:
            return sidecar.image in self._image_keys
        return any(sidecar.words.get(record.field) == record.text for record in self._own if record.origin != "found")

    def _is_models(self, text: str) -> bool:
        origins = {record.origin for record in self._records if record.text == text}
        if origins:
            return origins <= {"model", "found"} and "model" in origins
        return CaptionTables(self._store).has_written(self._contents, text)  # format 3 kept only the latest record
