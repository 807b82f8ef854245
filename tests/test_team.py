"""Data-parallel training. Run as a script, this file is what each process does."""

import json
import subprocess
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file
from toy import CASES

from foveal.models.table import architecture
from foveal.training.fit import fit
from foveal.training.run import METRICS, WEIGHTS

# Nine images in batches of four: the last batch leaves one process nothing, and images differ in their captions' count.
SETTINGS = {"epochs": 0, "cross-entropy.epochs": 2, "batch_size": 4, "min_steps": 0, "warmup_steps": 0}
EXACT = {"precision": "fp32", "dropout": 0, "feature_dropout": 0, "validate_every": 2}


def train(out):
    case, preset = CASES["updown-caption"], architecture("updown-caption").presets["small"]
    tiny = {key: value for key, value in case.settings.items() if key in preset.flat()}
    fit(
        "updown-caption", preset.changed(tiny | SETTINGS | EXACT), case.rows(range(9)), case.rows([9]), case.looker, out
    )


def test_two_processes_train_as_one_does(tmp_path):
    train(tmp_path / "one")
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run([sys.executable, *launch, __file__, tmp_path / "two"], check=True, timeout=600)
    one, two = (json.loads((tmp_path / name / METRICS).read_text())["history"] for name in ("one", "two"))
    assert len(one) == 6 and one[-1]["loss"] < one[0]["loss"]
    torch.testing.assert_close([point["loss"] for point in two], [point["loss"] for point in one], rtol=1e-4, atol=0)
    torch.testing.assert_close(*(load_file(tmp_path / name / WEIGHTS) for name in ("one", "two")), atol=1e-4, rtol=0)
    assert {path.name for path in (tmp_path / "two").iterdir()} == {path.name for path in (tmp_path / "one").iterdir()}


if __name__ == "__main__":
    train(Path(sys.argv[1]))
