"""What is past a stated limit is refused by name, in a process with too little memory to take it in."""

import json
import os
import struct
import subprocess
import sys
import zlib

import pytest
from PIL import Image

from support.image_files import flat_jpeg, saved, with_size

pytestmark = [pytest.mark.weights, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_DATA")]

# Runs each command that it reads, and prints its exit status and its output.
CAPPED = """
import contextlib, io, json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (400 * 2**20,) * 2)
from foveal.cli import main
for arguments in json.load(sys.stdin):
    sys.argv, said = ["foveal", *arguments], io.StringIO()
    with contextlib.redirect_stderr(said), contextlib.redirect_stdout(said):
        try:
            main()
        except SystemExit as stop:
            status = stop.code
    print(json.dumps([status, said.getvalue()]))
"""
PIXELS, FILE, DATA = "limit of 260 megapixels", "error: heavy.jpg: 3072 MB is over the limit of 512 MB", "limit of 2 GB"
LONG = "word " * 20_001
REFUSALS = [
    *[(["describe", f"wide.{kind}"], PIXELS) for kind in ("jpg", "png", "bmp", "gif", "tif")],
    *[
        (command, cause)
        for image, cause in (("progressive.jpg", PIXELS), ("heavy.jpg", FILE))
        for command in (
            ["search", "empty", "--like", image],
            ["ground", image, "a cat"],
            ["caption", image],
            ["ask", image, "What is it?"],
            ["interpret", image, "statements.txt"],
        )
    ],
    (["search", LONG, "empty"], "limit of 100,000"),
    (["search", "a cat", "empty", "--not", LONG], "limit of 100,000"),
    (["export", "empty", "out.csv", "--query", LONG], "limit of 200"),
    (["ground", "dot.png", LONG], "limit of 100,000"),
    (["ask", "dot.png", "?" * 1001], "limit of 1,000"),
    (["ask", "dot.png", "Which?", "--choice", "a", "--choice", "b" * 201], "limit of 200"),
    (["ask", "dot.png", "Which?", *(f"--choice={number}" for number in range(1001))], "to 1,000"),
    (["ask", "dot.png", "Who?", "--facts", "facts.tsv", *(f"--entity=e{n}" for n in range(21))], "limit of 20"),
    (["ask", "dot.png", "Who?", "--facts", "long.tsv"], "limit of 2,000"),
    (["ask", "dot.png", "Who?", "--facts", "heavy.tsv"], DATA),
    (["ask", "dot.png", "Who?", "--articles", "heavy.jsonl"], "limit of 10 MB"),
    (["interpret", "dot.png", "many.txt"], "to 1,000"),
    (["interpret", "dot.png", "heavy.txt"], DATA),
    (["caption", "dot.png", "--set", "a" * 10_001], "limit of 10,000"),
    (["caption", "dot.png", "--set", "A dot", "--write", "xmp"], "at most 16 MB"),
    (["eval", "caption", "heavy.jsonl"], DATA),
    (["eval", "caption", "large.csv"], "too large for the memory"),
    (["eval", "caption", "nested.json"], "not valid JSON"),
]


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    folder, dot = tmp_path_factory.mktemp("limits"), Image.new("RGB", (1, 1))
    png, bmp, gif = (saved(dot, kind) for kind in ("PNG", "BMP", "GIF"))
    header = b"IHDR" + struct.pack(">II", 30000, 15000) + png[24:29]
    tiff = saved(dot, "TIFF")
    for tag, side in ((256, 30000), (257, 15000)):
        tiff = tiff.replace(struct.pack("<HHII", tag, 4, 1, 1), struct.pack("<HHII", tag, 4, 1, side))
    files = {
        "dot.png": png,
        "flat/flat.jpg": flat_jpeg(30000, 15000),
        "flat/strip.png": saved(Image.new("RGB", (20000, 20)), "PNG"),
        "wide.jpg": with_size(saved(dot, "JPEG"), b"\xff\xc0", 60000, 60000),
        "progressive.jpg": with_size(saved(dot, "JPEG", progressive=True), b"\xff\xc2", 30000, 15000),
        "wide.png": png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:],
        "wide.bmp": bmp[:18] + struct.pack("<ii", 30000, 15000) + bmp[26:],
        "wide.gif": gif[:6] + struct.pack("<HH", 30000, 15000) + gif[10:],
        "wide.tif": tiff,
        "statements.txt": b"I should rest\nI should run\n",
        "many.txt": "".join(f"I should buy {number}\n" for number in range(1001)).encode(),
        "facts.tsv": b"cat\tIsA\tpet\n",
        "long.tsv": b"cat\tIsA\t" + b"a" * 2001,
        "nested.json": b"[" * 1_000_000,
    }
    for name in ("empty", "flat"):
        (folder / name).mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    sparse = {f"heavy.{kind}": 3 for kind in ("jpg", "tsv", "jsonl", "txt")} | {"large.csv": 1, "dot.png.xmp": 1}
    for name, gigabytes in sparse.items():
        with (folder / name).open("wb") as file:
            file.truncate(gigabytes * 2**30)

    def run(commands, before=""):
        variables = os.environ | {"FOVEAL_HOME": str(folder / "home"), "FOVEAL_CORES": "2", "OMP_NUM_THREADS": "1"}
        variables |= {"OPENBLAS_NUM_THREADS": "1"}
        orders = json.dumps([[*command, "--device", "cpu"] for command in commands])
        done = subprocess.run(
            [sys.executable, "-c", before + CAPPED],
            input=orders,
            env=variables,
            cwd=folder,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    return run


def test_each_limit_is_named_without_the_memory_to_pass_it(capped):
    results = capped(command for command, _ in REFUSALS)
    for (command, cause), (status, said) in zip(REFUSALS, results, strict=True):
        assert status == 2 and cause in said and len(said) < 400, " ".join(command)[:80]


def test_a_huge_jpeg_and_a_long_strip_are_indexed_within_the_cap(capped):
    [(status, said)] = capped(
        [["index", "flat"]], before="from support import mortal; mortal.stand_in(); mortal.note = dict"
    )
    assert (status, said) == (0, "2 added, 0 unchanged, 0 missing, 0 failed\n")
