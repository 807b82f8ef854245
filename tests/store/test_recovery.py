"""Private files, and what happens when Foveal's own are damaged or cannot be written."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import foveal
from foveal.knowledge.index import Sources
from foveal.perception import runtime
from foveal.perception.extractor import RegionExtractor
from foveal.store.cache import ArrayCache
from foveal.store.database import open_store
from foveal.store.index import VectorIndex

from support import RELEASED
from support.colour_model import RED, picture, use_colour_model
from support.image_files import fill


@pytest.fixture
def cache(home, tmp_path, monkeypatch):
    monkeypatch.setenv("FOVEAL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def folder(cache, tmp_path, seen):
    return fill(tmp_path / "photos", range(4))


def vector_index():
    return VectorIndex(open_store(), 1, ("cat",), 768).current()


def readable_by_others(*roots):
    return [path for root in roots for path in root.rglob("*") if path.is_file() and path.stat().st_mode & 0o077]


@pytest.mark.skipif(os.name != "posix", reason="tests POSIX permissions")
def test_every_file_is_private_in_folders_that_were_there_before(folder, home, cache, tmp_path):
    home.mkdir(0o755), cache.mkdir(0o755)
    (tmp_path / "facts.tsv").write_text("Rex\towner\tAda\n")
    foveal.Library(folder, detector=str(RELEASED / "run-1-faster-rcnn")).update()
    foveal.set_caption(folder / "00.png", "Mine")
    vector_index(), ArrayCache(cache).put({(1,): np.ones(3)}), Sources.open(facts=tmp_path / "facts.tsv")
    own = [*home.rglob("*.*"), *cache.rglob("*.*")]
    assert len(own) > 12 and readable_by_others(home, cache) == []

    (theirs := home / "notes.txt").touch(0o644)
    for path in own:  # as an earlier release left them
        path.chmod(0o644)
    subprocess.run([sys.executable, "-c", "import foveal.store.database as d; d.open_store()"], check=True)
    assert readable_by_others(home, cache) == [theirs] and home.stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize("share", [0, 0.01, 0.6])
def test_a_truncated_file_of_the_vector_index_is_made_again(folder, home, share):
    foveal.Library(folder).update()
    whole = [part.tobytes() for part in vector_index().parts]
    for suffix in [file.suffix for file in (home / "index").iterdir()] + [".generation"]:
        [file, *_] = sorted((home / "index").glob(f"*{suffix}"))
        os.truncate(file, int(file.stat().st_size * share))
        assert [part.tobytes() for part in vector_index().parts] == whole, file.name


@pytest.mark.parametrize("damage", ["its start", "its middle", "its end"])
def test_a_damaged_cache_of_arrays_starts_anew(cache, damage):
    (arrays := ArrayCache(cache)).put({(number,): np.ones(9000) for number in range(9)})
    arrays._database.close()
    data = (path := cache / "arrays" / "arrays.sqlite").read_bytes()
    spoilt = {"its start": b"x" + data[1:], "its middle": data[:4096].ljust(len(data), b"x"), "its end": data[:9000]}
    path.write_bytes(spoilt[damage])
    arrays = ArrayCache(cache)
    assert arrays.get((8,)) is None
    arrays.put({(8,): np.ones(3)})
    assert arrays.get((8,)).tolist() == [1, 1, 1]


def test_a_damaged_import_of_facts_is_made_again(cache, tmp_path):
    (tmp_path / "facts.tsv").write_text("Rex\towner\tAda\n")
    Sources.open(facts=tmp_path / "facts.tsv")
    [path] = cache.glob("knowledge/*.sqlite")
    size = path.stat().st_size
    os.truncate(path, size // 2)
    Sources.open(facts=tmp_path / "facts.tsv")
    assert path.stat().st_size == size


@pytest.mark.parametrize("damaged", ["*.blob", "*"])
def test_a_damaged_converted_model_is_made_again(cache, monkeypatch, damaged):
    def convert(graphs, device="cpu"):
        if not graph.folder.is_dir():
            number = openvino.opset13.parameter([1, 4], np.float32)
            doubled = openvino.opset13.matmul(number, 2 * np.eye(4, dtype=np.float32), False, False)
            openvino.save_model(openvino.Model(doubled, [number]), graph.folder / "model.xml")

    graph, openvino = runtime.Graph("doubler", "builder", ()), runtime.openvino()
    monkeypatch.setattr(runtime, "prepare", convert)
    runtime.make_ready([graph], "cpu")
    for file in graph.folder.glob(damaged):
        os.truncate(file, file.stat().st_size // 2)
    assert runtime.Network(graph, "cpu")(np.ones((1, 4), np.float32))[0].tolist() == [[2, 2, 2, 2]]


def test_a_cache_that_cannot_be_written_only_costs_time(cache, caplog):
    (arrays := ArrayCache(cache))._database.query("PRAGMA max_page_count = 1")
    arrays.put({(1,): np.ones(9000)})
    assert arrays.get((1,)) is None and "its disk is full" in caplog.text


# Another account may not be able to read Python itself, so a rehearsal imports all that the commands need.
HAMPERED = """
import contextlib, io, os, resource, signal, sys
import foveal.cli
_, fault, image = sys.argv

def run(*commands):
    for sys.argv[1:] in commands:
        try:
            foveal.cli.main()
        except SystemExit as stop:
            print("exit", stop.code)

home, os.environ["FOVEAL_HOME"] = os.environ["FOVEAL_HOME"], "rehearsal"
with contextlib.redirect_stdout(io.StringIO()):
    run(["caption", image, "--set", "x"], ["caption", "--export-edits", "rehearsal.jsonl"], ["status"])
os.environ["FOVEAL_HOME"] = home
if fault == "full":
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
elif os.geteuid() == 0:
    os.setuid(65534)
run(["status"], ["caption", "--export-edits", "out/edits.jsonl"], ["caption", image, "--set", "x"])
"""


@pytest.fixture
def open_folder():
    """One that another account can reach, unlike pytest's own."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder).resolve()


@pytest.mark.skipif(os.name != "posix", reason="uses POSIX permissions and limits")
@pytest.mark.parametrize(("fault", "format"), [("read-only", 3), ("read-only", "now"), ("full", "now")])
def test_a_store_that_cannot_be_written_is_named_and_still_gives_its_edits(open_folder, monkeypatch, fault, format):
    home, path = open_folder / "home", picture(open_folder / "photos" / "a.jpg", "red")
    monkeypatch.setenv("FOVEAL_HOME", str(home))
    monkeypatch.setenv("FOVEAL_CACHE", str(open_folder / "cache"))
    if format == 3:
        home.mkdir()
        with closing(sqlite3.connect(home / "store.sqlite")) as store:
            store.executescript((RELEASED / "store-3.sql").read_text())
    else:
        foveal.set_caption(path, "Mila on the sofa")
        open_store().close()
    path = path.rename(path.with_name("b.jpg"))
    (open_folder / "out").mkdir(), (open_folder / "out").chmod(0o777)
    if fault == "read-only":
        (home / "store.sqlite").chmod(0o444), home.chmod(0o555)
    before = (home / "store.sqlite").read_bytes()
    done = subprocess.run(
        [sys.executable, "-c", HAMPERED, fault, path], cwd=open_folder, capture_output=True, text=True
    )
    home.chmod(0o755)
    assert "1 edited captions" in done.stdout and done.stderr.count(fault) == 3, done.stderr
    assert [line for line in done.stdout.splitlines() if line.startswith("exit")] == ["exit 0", "exit 0", "exit 2"]
    row = json.loads((open_folder / "out" / "edits.jsonl").read_text())
    assert row["captions"] == ["Mila on the sofa"] and (format == 3 or row["image"] == str(path))
    assert (home / "store.sqlite").read_bytes() == before


KILLED_EXPORT = """
import os, sys, foveal
from foveal.tasks import export
copy = export.upright_copy
export.upright_copy = lambda *paths: (copy(*paths), os._exit(9))
foveal.export_reviews(*sys.argv[1:])
"""


def test_a_killed_export_leaves_nothing_hidden_and_the_next_one_clears_up(folder, tmp_path):
    foveal.review_box(folder / "00.png", "noise", (0, 0, 9, 9))
    (out := tmp_path / "out").mkdir()
    assert subprocess.run([sys.executable, "-c", KILLED_EXPORT, folder, out / "first"]).returncode == 9
    [left] = out.iterdir()
    assert left.name.startswith("first.") and left.suffix == ".foveal-partial" and list(left.rglob("*.png"))
    shutil.copytree(left / "export", out / ".foveal-12345678" / "export")  # as release 0.3 left one
    foveal.export_reviews(folder, out / "second")
    assert os.listdir(out) == ["second"]


@pytest.mark.parametrize("step", ["decoding", "the models"])
def test_an_image_that_exhausts_the_memory_is_that_files_failure(folder, monkeypatch, step):
    picture(folder / "large.png", "red")
    extract, finish = RegionExtractor.extract, foveal.perception.image._finish

    def check(images):
        if any(image.width > 16 for image in images):
            raise MemoryError

    with monkeypatch.context() as patch:
        if step == "decoding":
            patch.setattr("foveal.perception.image._finish", lambda im, *a, **k: check([im]) or finish(im, *a, **k))
        else:
            patch.setattr(
                RegionExtractor, "extract", lambda s, ps, *a: check(p.image for p in ps) or extract(s, ps, *a)
            )
        report = foveal.Library(folder).update()
    [failure] = report.failed
    assert (report.added, failure.path.name, failure.cause) == (4, "large.png", "there is not enough memory for it")
    assert foveal.Library(folder).update().added == 1


def test_so_it_is_when_captioning(cache, tmp_path, monkeypatch):
    model = use_colour_model(monkeypatch)
    write = model.write

    def failing_on_blue(pictures, scenes):
        if any(one.image.getpixel((one.image.width - 1, 0))[2] > 200 for one in pictures):
            raise MemoryError
        return write(pictures, scenes)

    model.write = failing_on_blue
    failed, done = foveal.caption_files([picture(tmp_path / f"{name}.png", name) for name in ("blue", "red")])
    assert "not enough memory" in str(failed) and done.text == RED
