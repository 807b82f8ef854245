"""Data-parallel training. Run as a script, this file is what each process does."""

import atexit
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from foveal.training.fit import fit
from foveal.training.loop import Trainer
from foveal.training.run import CHECKPOINT, METRICS, WEIGHTS

from support.tiny_models import tiny_preset
from support.toy import CASES

# Nine images in batches of four: the last batch leaves one process nothing, and images differ in their captions' count.
SETTINGS = {"epochs": 0, "cross-entropy.epochs": 2, "batch_size": 4, "min_steps": 0, "warmup_steps": 0}
EXACT = {"precision": "fp32", "dropout": 0, "feature_dropout": 0, "validate_every": 2}


def train(out):
    case = CASES["updown-caption"]
    chosen = tiny_preset("updown-caption", case.settings, **SETTINGS | EXACT)
    fit("updown-caption", chosen, case.rows(range(9)), case.rows([9]), case.feature_store, out, resume=True)


def train_with_a_break(out):
    """A launcher passes Ctrl+C to one process after another, so only the second has it when this step ends."""
    step = Trainer._step

    def interrupted(trainer, *arguments):
        if trainer.position.step == 1 and not trainer.dist.is_main:
            signal.raise_signal(signal.SIGINT)
        return step(trainer, *arguments)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    Trainer._step = interrupted
    with pytest.raises(KeyboardInterrupt):
        train(out)
    assert torch.load(out / CHECKPOINT)["position"]["step"] == 2
    train(out)


def count_gloo_threads(file):
    """Linux lists a process's threads by name. Elsewhere this finds none."""
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    with file.open("a") as output:
        print(sum("gloo" in name for name in names), file=output)


def test_two_processes_train_as_one_does_and_stop_together(tmp_path):
    train(tmp_path / "one")
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run([sys.executable, *launch, __file__, tmp_path / "two"], check=True, timeout=600)
    one, two = (json.loads((tmp_path / name / METRICS).read_text())["history"] for name in ("one", "two"))
    assert len(one) == 6 and one[-1]["loss"] < one[0]["loss"]
    torch.testing.assert_close([point["loss"] for point in two], [point["loss"] for point in one], rtol=1e-4, atol=0)
    torch.testing.assert_close(*(load_file(tmp_path / name / WEIGHTS) for name in ("one", "two")), atol=1e-4, rtol=0)
    assert {path.name for path in (tmp_path / "two").iterdir()} == {path.name for path in (tmp_path / "one").iterdir()}
    if sys.platform == "linux":  # a thread that still releases a tensor as Python exits aborts its process
        for rank in range(2):
            after_training, at_exit = map(int, (tmp_path / f"threads-{rank}").read_text().split())
            assert at_exit < after_training


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    counts = folder.with_name(f"threads-{os.environ['RANK']}")
    atexit.register(count_gloo_threads, counts)  # first, so that it runs after the handlers of the training
    train_with_a_break(folder)
    count_gloo_threads(counts)
