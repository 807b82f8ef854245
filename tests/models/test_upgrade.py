"""Unfinished runs of format 1. The finished ones are in test_released_runs.py."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from foveal.models.registry import architecture
from foveal.models.upgrade import RENAMED, rename_weights
from foveal.training import loop
from foveal.training.fit import fit
from foveal.training.run import CHECKPOINT, CONFIG, FORMAT, WEIGHTS, read_json, read_run, write_json

from support import RELEASED
from support.cases import CASES


@pytest.mark.parametrize("name", RENAMED)
def test_renaming_twice_is_renaming_once(name):
    """A kill may come between rewriting a resumed run's weights and its config."""
    once = rename_weights(name, load_file(RELEASED / f"run-1-{name}" / WEIGHTS))
    assert list(rename_weights(name, once)) == list(once)


def test_an_unfinished_run_resumes_to_the_same_weights(tmp_path, monkeypatch, no_curve):
    name, case = "updown-caption", CASES["updown-caption"]
    preset = architecture(name).presets["small"].changed({"width": 8, "epochs": 3, "self-critical.epochs": 0})
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)

    def train(folder):
        return fit(name, preset, case.rows(range(4)), [], case.feature_store, tmp_path / folder, resume=True).run

    def format_1(weights):
        return {key.replace("bad_endings", "dangling"): value for key, value in weights.items()}

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        save = loop.Trainer._checkpoint

        def save_and_stop(*arguments):
            save(*arguments)
            raise KeyboardInterrupt

        patch.setattr(loop.Trainer, "_checkpoint", save_and_stop)
        train("old")
    old = tmp_path / "old"
    state = torch.load(old / CHECKPOINT)
    del state["format"]
    torch.save(state | {key: format_1(state[key]) for key in ("weights", "best_weights")}, old / CHECKPOINT)
    save_file(format_1(state["weights"]), old / WEIGHTS)
    write_json(old / CONFIG, read_json(old / CONFIG) | {"format": 1})

    assert (train("old") / WEIGHTS).read_bytes() == (train("new") / WEIGHTS).read_bytes()
    assert read_run(old).format == FORMAT
