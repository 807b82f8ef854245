"""Indexing, captioning and training, each killed 50 times at seeded random points, and run again until it ends."""

import io
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, closing
from itertools import count, cycle
from pathlib import Path

import pytest

from foveal.data.sidecars import write_sidecar
from foveal.store.records import content_key

from support.image_files import fill, picture
from support.sidecars import read_sidecar

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

DEATHS = 4  # expected in one whole job
FACTS = {
    "scene": "SELECT content, quick, vectors, boxes FROM scenes",
    "caption": "SELECT content, text FROM captions",
    "edit": "SELECT caption FROM tracked WHERE caption IS NOT NULL",
    "edited": "SELECT path FROM tracked WHERE caption IS NOT NULL",
    "file": "SELECT path, content, error, missing FROM files",
    "sidecar": "SELECT path, field, text, origin FROM sidecar_words",
}


class Lab:
    """A job, and the folder `world` that holds all that it reads and writes."""

    def __init__(self, server, tmp_path):
        self.server, self.scratch, self.world = server, tmp_path, tmp_path / "world"

    def run(self, *arguments, seed=0, odds=None):
        """What the child noted, and whether it was killed."""
        log = self.scratch / "log"
        order = {"arguments": arguments, "seed": seed, "odds": odds or {}, "log": log}
        print(json.dumps(order, default=str), file=self.server.stdin, flush=True)
        status = int(self.server.stdout.readline())
        assert status in (0, -signal.SIGKILL), order
        return [json.loads(line) for line in log.read_text().splitlines()], bool(status)

    def torment(self, arguments, kills, state, check):
        """Kill the job and run it again until it ends as it does unharmed, and so on until the kills are made.

        `check` is given the notes of each run, and the states at the start, before it, after it and at the end.
        """
        start, first = shutil.copytree(self.world, self.scratch / "start"), state()
        chances = self.run(*arguments)[0][-1]["chances"]
        # Files come last, since an index writes none until its scenes are stored.
        kinds = sorted(chances.keys() - {"file"}) * 2 + ["file"] * 2
        last, deaths, seeds, stops = state(), Counter(), count(), []

        def goes_on():
            """Until the kills are made, and have fallen all over the work."""
            assert deaths.total() < 4 * kills
            return deaths.total() < kills or deaths.keys() != chances.keys() or len(stops) < 5

        while goes_on():
            shutil.rmtree(self.world)
            shutil.copytree(start, self.world)
            after, killed, odds = first, True, cycle({kind: DEATHS / chances[kind]} for kind in kinds)
            while killed:
                notes, killed = self.run(*arguments, seed=next(seeds), odds=next(odds) if goes_on() else {})
                before, after = after, state()
                check(notes, first, before, after, last)
                deaths.update(values(notes, "died_at"))
                stops += [after] * (after not in [first, last, *stops])
            assert after == last
        return last

    def files(self, folder):
        return {path: path.read_bytes() for path in (self.world / folder).rglob("*") if path.is_file()}

    def stored(self):
        """Read from a copy, so that the next run meets the log just as the kill left it."""
        copy = self.scratch / "copy"
        shutil.rmtree(copy, ignore_errors=True)
        copy.mkdir()
        for file in (self.world / "home").glob("store.sqlite*"):
            shutil.copy(file, copy)
        with closing(sqlite3.connect(copy / "store.sqlite")) as store:
            assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            made = store.execute("PRAGMA user_version").fetchone()[0]
            return {name: set(store.execute(sql) if made else ()) for name, sql in FACTS.items()}


@pytest.fixture
def lab(tmp_path):
    with ExitStack() as stack:

        def start(job):
            (tmp_path / "world").mkdir()
            variables = os.environ | {"FOVEAL_HOME": str(tmp_path / "world" / "home"), "FOVEAL_CORES": "2"}
            command = [sys.executable, "-m", "support.mortal", job]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            return Lab(stack.enter_context(subprocess.Popen(command, env=variables, **pipes)), tmp_path)

        yield start


def values(notes, key):
    return [note[key] for note in notes if key in note]


def contents(numbers):
    return {content_key(picture(number)) for number in numbers}


@pytest.mark.parametrize("store", ["new", "used"])
def test_indexing(lab, store):
    lab = lab("commands")
    photos = fill(lab.world / "photos", range(8))
    if store == "used":  # with quick scenes to replace, and an edit to find again
        lab.run("index", photos, "--quick")
        lab.run("caption", photos / "00.png", "--set", "Mine")
        (photos / "00.png").rename(photos / "moved.png").write_bytes(picture(0) + b"a keyword")
    (fill(photos, range(8, 16)) / "empty.jpg").touch()

    def state():
        return lab.stored() | {"photos": lab.files("photos"), "index": indexed(lab.world / "home" / "index")}

    def check(notes, first, before, after, last):
        whole = {scene for scene in before["scene"] if not scene[1]}
        assert whole <= after["scene"] <= first["scene"] | last["scene"]
        assert {scene[0] for scene in before["scene"]} <= {scene[0] for scene in after["scene"]}
        assert before["edit"] <= after["edit"] and after["photos"] == first["photos"]
        assert not contents(values(notes, "saw")) & {scene[0] for scene in whole}

    last = lab.torment(["index", photos], 25, state, check)
    assert sum(not scene[1] for scene in last["scene"]) == 16
    assert (os.fsencode(photos / "moved.png") in {edit[0] for edit in last["edited"]}) == (store == "used")


def indexed(folder):
    """The whole-image vectors in the vector index, in no order, and the names of any temporary files."""
    data = b"".join(file.read_bytes() for file in folder.glob("*.wholes"))
    return {data[at : at + 768] for at in range(0, len(data), 768)}, [file.name for file in folder.glob(".*")]


def test_captioning(lab):
    lab = lab("commands")
    photos = fill(lab.world / "photos", range(5))
    lab.run("caption", photos, "--write", "xmp")
    for name in ("00", "01"):  # these edits are yet to replace the model's words in their sidecars
        lab.run("caption", photos / f"{name}.png", "--set", f"Mine, {name}")
    write_sidecar(photos / "02.png.xmp", {"description": "Changed in a photo manager"})
    (photos / "03.png").write_bytes(picture(33))
    write_sidecar(fill(photos, range(5, 10)) / "05.png.xmp", {"description": "Someone's words"})

    def check(notes, first, before, after, last):
        assert before["caption"] <= after["caption"] <= last["caption"] and before["edit"] <= after["edit"]
        assert not contents(values(notes, "saw")) & {content for content, _ in before["caption"]}
        files = {path: data for path, data in after["photos"].items() if not path.name.startswith(".")}
        assert (
            len(after["photos"]) - len(files) <= 1 and before["photos"].keys() & last["photos"].keys() <= files.keys()
        )
        assert all(data in (before["photos"].get(path), last["photos"][path]) for path, data in files.items())
        for path, text in zip(values(notes, "path"), values(notes, "text"), strict=True):
            assert text in {row[-1] for row in after["caption"] | after["edit"]}
            assert text in read_sidecar(Path(f"{path}.xmp")).values()

    state = lambda: lab.stored() | {"photos": lab.files("photos")}  # noqa: E731
    originals = {path: data for path, data in lab.files("photos").items() if path.suffix == ".png"}
    last = lab.torment(["caption", photos, "--write", "xmp"], 50, state, check)
    assert originals.items() <= last["photos"].items() and len(last["photos"]) == 20
    assert [read_sidecar(photos / f"0{number}.png.xmp")["description"] for number in (0, 2, 3, 5, 9)] == [
        "Mine, 00",
        "Changed in a photo manager",
        "Picture 33.",
        "Someone's words",
        "Picture 9.",
    ]


def test_training(lab):
    import torch
    from safetensors.numpy import load

    lab = lab("training")

    def state():
        files = {path.name: data for path, data in lab.files("run").items() if path.name != ".lock"}
        records = {name: json.loads(data) for name, data in files.items() if name[0] != "." and name.endswith(".json")}
        position = [0, 0]
        if "checkpoint.pt" in files:
            saved = torch.load(io.BytesIO(files["checkpoint.pt"]), weights_only=True)["position"]
            position = [saved["stage"], saved["step"]]
        if records.get("metrics.json", {}).get("finished"):
            position = [9, 0]
        weights = (
            {name: array.tobytes() for name, array in load(files["model.safetensors"]).items()}
            if "model.safetensors" in files
            else {}
        )
        return {"names": set(files), "records": records, "position": position, "weights": weights}

    def check(notes, first, before, after, last):
        assert before["position"] <= after["position"] and before["records"].keys() <= after["records"].keys()
        assert after["weights"] or not before["weights"]
        assert (
            len(after["names"] - last["names"] - {"checkpoint.pt"}) <= 3
        )  # a temporary file for each that is rewritten
        if steps := values(notes, "saw"):
            assert steps[0] >= before["position"]
            assert len(steps) == 1 or after["position"] > steps[-2]

    last = lab.torment([lab.world / "run"], 50, state, check)
    assert last["weights"] and last["records"]["metrics.json"]["history"][-1]["stage"] == "second"
