"""Whatever happens to the files, no person's words or boxes are lost, or shown on another picture.

The test follows each file by itself, and knows what it must show. A file that Foveal cannot be sure of, such as a copy
of one of two identical files, may show any work that was done on its picture, or none.
"""

import json
import logging
import shutil
import tempfile
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test
from PIL import Image

import foveal
from foveal.data.sidecars import write_sidecar
from foveal.store.database import open_store
from foveal.store.history import History
from foveal.tasks.review.folder import folder_annotations

from support.colour_model import use_colour_model
from support.image_files import with_keyword
from support.sidecars import read_sidecar

NAMES = st.sampled_from([f"{folder}/{stem}.jpg" for folder in ("one", "two") for stem in "abc"])
ANY = st.integers(0, 99)
some_file = precondition(lambda self: self.files)


@dataclass(frozen=True)
class Work:
    caption: str | None = None
    labels: frozenset = frozenset()


@dataclass
class File:
    picture: int
    work: Work | None = field(default_factory=Work)  # None until Foveal has said which it takes it to be
    earlier: list = field(default_factory=list)  # what each undo must give
    unseen: set = field(default_factory=set)  # what has been done to it since the test last asked Foveal about it


def sidecar_of(path):
    return path.with_name(f"{path.name}.xmp")


class Archive(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.scratch, self.patch = Path(tempfile.mkdtemp()).resolve(), pytest.MonkeyPatch()
        self.patch.setenv("FOVEAL_HOME", str(self.scratch / "home"))
        self.root, self.numbers = self.scratch / "photos", count()
        self.files = {}  # by name
        self.picture_of = {}  # for each of people's captions and labels
        self.copied = set()  # pictures
        self.backups = []  # of sidecars, with their images' names

    @initialize()
    def start(self):
        for folder in ("one", "two"):
            (self.root / folder).mkdir(parents=True)
        self.add_picture("one/a.jpg"), self.add_picture("two/b.jpg")

    def pick(self, number):
        name = sorted(self.files)[number % len(self.files)]
        return name, self.root / name, self.files[name]

    def words(self, file):
        self.picture_of[text := f"Words {next(self.numbers)}"] = file.picture
        return text

    def see(self, name, settle=True):
        file = self.files[name]
        if {"moved", "rewritten"} <= file.unseen:  # only a look at the whole folder finds it
            self.update()
        if settle and file.work is None:
            foveal.mark_complete(self.root / name, complete=False)  # a write that changes nothing
        shown = foveal.annotations(self.root / name)
        work = Work(shown.caption, frozenset(review.label for review in shown.reviews))
        assert all(self.picture_of[text] == file.picture for text in {work.caption, *work.labels} - {None})
        assert file.work in (None, work)
        if work != Work() or settle:  # until it is written to, it may yet turn out to be a copy of another
            file.work = work
        file.unseen.clear()

    def happen(self, file, event):
        """Of several files of one picture, one that keeps neither its path nor its bytes could be any."""
        file.unseen.add(event)
        if file.picture in self.copied:  # a copy that is seen first takes its history, but not its work
            file.earlier = []
        if file.picture in self.copied and "rewritten" in file.unseen and len(file.unseen) > 1:
            file.work, file.earlier = None, []

    def change(self, name, **parts):
        file = self.files[name]
        if replace(file.work, **parts) != file.work:
            file.earlier.append(file.work)
            file.work = replace(file.work, **parts)

    @rule(name=NAMES)
    def add_picture(self, name):
        number = next(self.numbers)
        pixels = np.random.default_rng(number).integers(0, 256, (4, 4, 3), np.uint8)
        Image.fromarray(pixels).resize((32, 32)).save(self.root / name)
        self.files[name] = File(number)

    @some_file
    @rule(number=ANY, new=NAMES, how=st.sampled_from([shutil.copy, shutil.copy2]), sidecar=st.booleans())
    def copy(self, number, new, how, sidecar):
        _, path, file = self.pick(number)
        if new not in self.files:
            how(path, self.root / new)
            if sidecar and sidecar_of(path).exists():
                how(sidecar_of(path), sidecar_of(self.root / new))
            # A first copy must start with its original's work.
            is_first = file.picture not in self.copied and not file.unseen
            self.files[new] = File(file.picture, file.work if is_first else None, unseen={"copied"})
            self.copied.add(file.picture)
            for other in self.files.values():  # a copy at a moved file's old path takes its history, but not its work
                if other.unseen and other.picture == file.picture:
                    other.earlier = []

    @some_file
    @rule(number=ANY, new=NAMES, sidecar=st.booleans())
    def move(self, number, new, sidecar):
        name, path, _ = self.pick(number)
        if new != name:
            path.replace(self.root / new)
            if sidecar and sidecar_of(path).exists():
                sidecar_of(path).replace(sidecar_of(self.root / new))
            self.files[new] = self.files.pop(name)
            self.happen(self.files[new], "moved")

    @rule()
    def rename_the_folder(self):
        self.root = self.root.rename(self.scratch / f"photos {next(self.numbers)}")
        for file in self.files.values():
            self.happen(file, "moved")

    @some_file
    @rule(number=ANY)
    def delete(self, number):
        name, path, _ = self.pick(number)
        path.unlink()
        del self.files[name]

    @some_file
    @rule(number=ANY, in_place=st.booleans())
    def edit_metadata(self, number, in_place):
        _, path, file = self.pick(number)
        with_keyword(path, f"keyword {next(self.numbers)}", in_place)
        self.happen(file, "rewritten")

    @some_file
    @rule(number=ANY, revert=st.booleans())
    def set_caption(self, number, revert):
        name, path, file = self.pick(number)
        self.see(name)
        foveal.set_caption(path, text := None if revert else self.words(file))
        self.change(name, caption=text)

    @some_file
    @rule(number=ANY)
    def accept_a_box(self, number):
        name, path, file = self.pick(number)
        self.see(name)
        foveal.review_box(path, label := self.words(file), (1, 2, 20, 30))
        self.change(name, labels=file.work.labels | {label})

    @some_file
    @rule(number=ANY)
    def undo(self, number):
        name, path, file = self.pick(number)
        self.see(name)
        if file.earlier:
            foveal.undo(path)
            file.work = file.earlier.pop()
            self.see(name)

    @some_file
    @rule(number=ANY)
    def write_a_sidecar(self, number):
        name, path, file = self.pick(number)
        self.see(name)
        before = read_sidecar(sidecar_of(path))
        foveal.caption(path, write="xmp")
        after = read_sidecar(sidecar_of(path))
        for key, text in before.items():  # another picture's words stay where they are
            assert after[key] == text or self.picture_of.get(text, file.picture) == file.picture
        self.backups.append((name, sidecar_of(path).read_bytes()))

    @some_file
    @rule(number=ANY)
    def edit_a_sidecar(self, number):
        name, path, file = self.pick(number)
        self.see(name)
        sidecar_of(path).unlink(missing_ok=True)
        foveal.caption(path, write="xmp")
        write_sidecar(sidecar_of(path), {"description": (text := self.words(file))})
        self.change(name, caption=text)
        self.see(name)
        self.backups.append((name, sidecar_of(path).read_bytes()))

    @precondition(lambda self: self.backups)
    @rule(number=ANY)
    def restore_a_sidecar(self, number):
        name, data = self.backups[number % len(self.backups)]
        sidecar_of(self.root / name).write_bytes(data)

    @rule()
    def update(self):
        foveal.Library(self.root).update()

    @rule(named=st.booleans())
    def prune(self, named):
        foveal.prune(self.root if named else None)

    @rule(backwards=st.booleans())
    def look_at_everything(self, backwards):
        for name in sorted(self.files, reverse=backwards):
            self.see(name, settle=False)

    @rule()
    def export(self):
        """Every caption that a file must show is in the export, under that file."""
        foveal.export_edits(out := self.scratch / f"{next(self.numbers)}.jsonl", self.root)
        rows = [json.loads(line) for line in out.read_text().splitlines()] if out.exists() else []
        exported = {Path(row["image"]).relative_to(self.root).as_posix(): row["captions"][0] for row in rows}
        for name, file in self.files.items():
            assert file.work is None or exported.get(name) == file.work.caption
        assert all(self.picture_of[text] == self.files[name].picture for name, text in exported.items())

    def teardown(self):
        try:
            self.look_at_everything(False)
            history = json.dumps(open_store().query("SELECT entries FROM history"))
            assert [text for text in self.picture_of if f'{text}\\"' not in history] == []
            found = folder_annotations(None)
            assert History(open_store()).counts()[0] == sum(bool(w.caption) for w in found.images + found.missing)
        finally:
            open_store().close()
            self.patch.undo()
            shutil.rmtree(self.scratch)


@pytest.mark.usefixtures("seen")
@pytest.mark.parametrize("birth_times", [True, False])
def test_no_work_is_lost_or_shown_on_another_picture(monkeypatch, caplog, birth_times):
    if not birth_times:
        monkeypatch.setattr("foveal.store.tracking.birth_ns", lambda path: None)
    use_colour_model(monkeypatch)
    caplog.set_level(logging.ERROR, "foveal")
    run_state_machine_as_test(
        Archive, settings=settings(max_examples=25, stateful_step_count=40, suppress_health_check=list(HealthCheck))
    )
