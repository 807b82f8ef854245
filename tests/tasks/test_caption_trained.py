"""Serving a trained captioner: its sentences, attended regions and picture, and the path from a plain folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from foveal.boxes import to_box
from foveal.errors import InputError
from foveal.metrics.ptb import tokenize
from foveal.models.registry import architecture
from foveal.tasks.caption import trained as caption_trained
from foveal.tasks.caption.trained import TrainedCaptioner, draw_attention, sentence
from foveal.tasks.caption.vlm import AttendedWord, Caption
from foveal.training.fit import fit
from foveal.training.run import read_run

from support.toy import SIZE, ToyFeatureStore, caption_rows

QUICK = {"width": 32, "cross-entropy.epochs": 60, "self-critical.epochs": 2, "validate_every": 100, "precision": "fp32"}
QUICK |= {"cross-entropy.learning_rate": 0.01, "holdout": 0}


@pytest.fixture(scope="module", params=["fineformer", "updown-caption"])
def run(request, tmp_path_factory):
    preset = architecture(request.param).presets["small"].changed(QUICK)
    return fit(
        request.param, preset, caption_rows(range(12)), None, ToyFeatureStore(), tmp_path_factory.mktemp("run")
    ).run


def test_a_run_describes_new_scenes_and_points_at_their_regions(run, monkeypatch):
    monkeypatch.setattr(caption_trained, "CAPTIONS_AT_ONCE", 9)
    rows = caption_rows(range(100, 108))
    scenes = ToyFeatureStore().scenes([row.image for row in rows])
    for row, scene, caption in zip(rows, scenes, TrainedCaptioner(run, "cpu").of_scenes(scenes), strict=True):
        assert caption.text == f"{row.captions[0].capitalize()}."
        assert 0.5 < caption.score <= 1
        assert [word.word for word in caption.words] == row.captions[0].split()
        assert {word.box for word in caption.words} <= {(0, 0, *SIZE), *map(to_box, scene.boxes)}
        assert all(1 / (len(scene) + 1) <= word.weight <= 1 for word in caption.words)


def test_a_scene_without_regions_is_attended_to_as_a_whole(run):
    captioner = TrainedCaptioner(run, "cpu", beam=1)
    [caption] = captioner.of_scenes([ToyFeatureStore().scene(Path("empty.png"))])
    assert {(word.box, word.weight) for word in caption.words} == {((0, 0, *SIZE), 1)}
    assert captioner.of_scenes([]) == []


def test_a_run_stays_loaded_until_its_weights_change(run):
    first = TrainedCaptioner(run, "cpu").model
    assert TrainedCaptioner(run, "cpu").model is first
    read_run(run).write_weights(first.state_dict())
    assert TrainedCaptioner(run, "cpu").model is not first


@pytest.mark.parametrize("text", ["A man's dog doesn't sit.", "Two cups (50% off) for $5.", "Éclairs on main st."])
def test_tokens_are_joined_back_into_their_sentence(text):
    assert sentence(tokenize(text)) == text


@pytest.mark.parametrize(("box", "lit", "dimmed"), [((0, 0, 900, 600), 0, 2), ((900, 0, 1800, 600), 2, 0)])
def test_the_drawing_lights_the_attended_region(tmp_path, box, lit, dimmed):
    image = Image.new("RGB", (1800, 600), "blue")
    image.paste("red", (0, 0, 900, 600))
    words = (AttendedWord("$\\oops$", box, 0.5),)
    draw_attention(image, Caption("$\\oops$", 1, words=words), tmp_path / "words.png")
    pixels = np.asarray(Image.open(tmp_path / "words.png"))
    counts = (pixels == 255 * np.eye(3)[:, None, None]).all(axis=-1).sum(axis=(1, 2))
    assert counts[lit] > 1000
    assert counts[dimmed] == 0


def test_a_caption_without_attention_cannot_be_drawn(tmp_path):
    with pytest.raises(InputError, match="no attended regions"):
        draw_attention(Image.new("RGB", (9, 9)), Caption("A cat.", 1), tmp_path / "words.png")


@pytest.mark.weights
def test_a_plain_folder_is_labelled_learned_and_served(cli, samples, tmp_path):
    folder, out = tmp_path / "photos", tmp_path / "run"
    folder.mkdir()
    cat, _ = (shutil.copy(samples[name], folder) for name in ("chelsea", "coffee"))
    settings = [part for key, value in QUICK.items() for part in ("--set", f"{key}={value}")]
    assert cli("train", "fineformer", folder, "--out", out, *settings).returncode == 0
    assert read_run(out).training["labels"] == "model-labelled"
    served = json.loads(cli("caption", cat, "--model", out, "--json", "--draw", tmp_path / "words.png").stdout)
    assert tokenize(served["text"]) == tokenize(json.loads(cli("caption", cat, "--json").stdout)["text"])
    assert Image.open(tmp_path / "words.png").width > 1000
