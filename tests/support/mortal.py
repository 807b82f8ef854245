"""Runs jobs in forked children, each of which is killed at a seeded random point. Imports are paid for only once.

An order is a line of JSON on stdin, and its answer the child's exit status. A child writes lines of JSON to the order's
log: what the stand-in models saw, what the command printed, and at last how many chances to die it had.
"""

import gc
import io
import json
import os
import random
import signal
import sqlite3
import sys
import tempfile
import threading
import traceback
from collections import Counter
from contextlib import redirect_stderr, suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import foveal
from foveal.scenes import Scene

from support.synthetic import random_scene

SOURCE = os.path.dirname(foveal.__file__)
MODELS = os.path.join(SOURCE, "models")  # their many lines are all one moment to what is on disk


def note(**news):
    os.write(1, json.dumps(news).encode() + b"\n")


class Fate:
    """The process may die at any line of Foveal's, inside any SQL that writes, and at or just after a file's change."""

    def __init__(self, seed, odds):
        self.dice, self.odds = random.Random(seed), odds
        self.chances = Counter()
        self.lines_left = None

    def watch(self):
        connect = sqlite3.connect

        def connected(*arguments, **options):
            connection = connect(*arguments, **options)
            connection.set_trace_callback(lambda sql: sql.startswith("SELECT") or self.meet("sql"))
            return connection

        sqlite3.connect = connected
        sys.addaudithook(self.audit)
        threading.settrace(self.trace)
        sys.settrace(self.trace)

    def audit(self, event, arguments):
        opened = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if opened or event in ("os.rename", "os.remove"):
            self.meet("file", self.dice.choice([0, 0, 1, 2, 4]))

    def trace(self, frame, event, _):
        file = frame.f_code.co_filename
        if not file.startswith(SOURCE) or file.startswith(MODELS):
            return None
        if event == "line":
            self.meet("line")
            if self.lines_left:
                self.lines_left -= 1
                if not self.lines_left:
                    self.die("file")
        return self.trace

    def meet(self, kind, lines_later=0):
        self.chances[kind] += 1
        if self.dice.random() < self.odds.get(kind, 0):
            self.lines_left = lines_later or self.die(kind)

    def die(self, kind):
        note(died_at=kind)
        os.kill(os.getpid(), signal.SIGKILL)


def saw(pixels):
    """A test's picture has its number as its first value."""
    note(saw=(number := int(np.asarray(pixels).flat[0])))
    return number


def stand_in():
    """Replace the networks, and make every step of storing as small as it can be."""
    from foveal.perception import ocr
    from foveal.perception.extractor import RegionExtractor
    from foveal.store import features, index, ingest, members, view
    from foveal.tasks.caption import vlm as task

    def extract(self, pictures, regions, streams):
        scenes = [random_scene(np.random.default_rng(saw(picture.image)), 3) for picture in pictures]
        return [(s if regions else Scene.without_regions(s.size_wh, s.vector), None) for s in scenes]

    RegionExtractor.extract, RegionExtractor.prepare, RegionExtractor.encoder = (
        extract,
        lambda *_: None,
        SimpleNamespace(width=768),
    )
    ocr.may_have_text = lambda pipeline, vectors: np.zeros(len(vectors), bool)
    features.FeatureStore.class_names = ("cat",)
    ingest.COMMIT_SECONDS, index.CHUNK, view.EXACT_LIMIT, members.KEEP_FROM, members.KEEP_EVERY = 0, 3, 4, 4, 4
    writer = SimpleNamespace(side=16, write=lambda pictures, _: [(f"Picture {saw(p.image)}.", 0.5) for p in pictures])
    task.local_writer, task.CPU_BATCH = lambda *_: writer, 2


def commands():
    from foveal.cli import main
    from foveal.perception.image import read_image
    from foveal.tasks import library  # noqa: F401

    stand_in()
    read_image(Path(__file__).with_name("portrait.heic"))  # imports every decoder

    def run(*arguments):
        sys.argv = ["foveal", *arguments, "--json", "--device", "cpu"]
        try:
            main()
        except SystemExit as stop:
            assert not stop.code

    with suppress(AssertionError), redirect_stderr(io.StringIO()):
        run("index", os.devnull)  # refused, but Typer imports much at a first command
    return run


def training():
    """A tiny model in two stages, with a checkpoint after each step."""
    import torch

    from foveal.models.registry import architecture
    from foveal.training import loop
    from foveal.training.fit import fit

    from support.toy_matchers import CASES

    torch.set_num_threads(1)  # a pool of threads would not survive a fork
    case, preset, step = CASES["two-branch"], architecture("two-branch").presets["small"], loop.Trainer._step
    settings = {key: value for key, value in case.settings.items() if key in preset.flat()}
    preset = preset.changed(settings | {"epochs": 2, "batch_size": 6, "validate_every": 1, "precision": "fp32"})
    preset = replace(preset, stages=dict.fromkeys(["first", "second"], *preset.stages.values()))
    loop.CHECKPOINT_SECONDS, loop.draw_curve = 0, lambda *_: None

    def run(out):
        fit("two-branch", preset, case.rows(range(4)), case.rows([9]), case.feature_store, Path(out), resume=True)

    def noted(trainer, *arguments):
        note(saw=[trainer.position.stage, trainer.position.step])
        return step(trainer, *arguments)

    with tempfile.TemporaryDirectory() as folder:
        run(folder)  # PyTorch imports much at a first step
    loop.Trainer._step = noted
    return run


def serve(job):
    import tqdm

    tqdm.tqdm.monitor_interval = 0  # no thread may be running at a fork
    run = {"commands": commands, "training": training}[job]()
    gc.freeze()
    for order in map(json.loads, sys.stdin):
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        try:
            os.dup2(os.open(order["log"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND), 1)
            fate = Fate(order["seed"], order["odds"])
            fate.watch()
            run(*order["arguments"])
            note(chances=fate.chances)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)


if __name__ == "__main__":
    serve(sys.argv[1])
