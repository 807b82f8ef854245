"""What all the tasks do alike: the arguments that they refuse, before any model loads."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from PIL import Image

import foveal
from foveal.errors import ImageError, InputError, ModelError
from foveal.evaluation import TASKS
from foveal.tasks.draw import save_drawing

CALLS = {
    "ask": partial(foveal.ask, question="what?"),
    "caption": foveal.caption,
    "describe": foveal.describe,
    "ground": partial(foveal.ground, text="the cat"),
    "interpret": partial(foveal.interpret, statements=["I should"]),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
every_task = pytest.mark.parametrize("task", TASKS)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The current folder and the user's own, with a photo and an earlier drawing."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Image.new("RGB", (9, 9)).save("~$photo.png")
    save_drawing(Image.new("RGB", (9, 9)), "drawing.png")


@every_call
@pytest.mark.parametrize(
    ("image", "draw", "cause"),
    [
        ("~/drawing.png", "drawing.png", "is the image itself"),
        ("drawing.png", "~$photo.png", "not one of Foveal's drawings"),
        ("~$photo.png", "~/absent/out.png", "does not exist"),
        ("~$photo.png", "", "must end in .png"),
    ],
)
def test_a_drawing_never_takes_an_images_place(call, image, draw, cause):
    with pytest.raises(InputError, match=cause):
        call(image, draw=draw, model="run")


@every_call
def test_what_is_not_an_image_or_a_run_is_refused(call):
    with pytest.raises(InputError, match="expected one image, as a path"):
        call([None])
    with pytest.raises(ImageError, match="is a folder"):
        call("~")
    with pytest.raises(ModelError, match="not a run folder"):
        call("~$photo.png", model="~")


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        ("describe", {"k": 0}, "k must be at least 1"),
        ("describe", {"k": 2.5}, "a whole number"),
        ("ground", {"text": None}, "the phrase must be text"),
        ("ground", {"text": "a" * 100_001}, "over the limit of 100,000"),
        ("interpret", {"statements": "I should"}, "must be a list"),
        ("interpret", {"statements": ["I should", 7]}, "must be text"),
        ("interpret", {"statements": ["a" * 100_001]}, "over the limit of 100,000"),
    ],
    ids=range(7),
)
def test_texts_and_counts_are_checked(task, options, cause):
    with pytest.raises(InputError, match=cause):
        CALLS[task]("~$photo.png", **options)


@pytest.mark.parametrize(
    ("task", "option"),
    [
        *((task, option) for task in TASKS for option in ("model", "save")),
        *zip(TASKS, ("rerank", "min_score", "beam", "k", "svd_rank", "facts", "ocr"), strict=True),
    ],
)
def test_saved_predictions_take_nothing_that_concerns_a_model(task, option):
    with pytest.raises(InputError, match=f"in place of a model, so it takes no -*{option}"):
        foveal.evaluate(task, "data.jsonl", predictions="saved.jsonl", **{option: "1"})


@every_task
def test_saving_replaces_no_file(task):
    Path("labels.jsonl").touch()
    for save, cause in (("new.png", "an image's name"), ("~/labels.jsonl", "exists, and is kept"), ("~", "a folder")):
        with pytest.raises(InputError, match=cause):
            foveal.evaluate(task, "data.jsonl", save=save)
    with pytest.raises(InputError, match="no option 'beams'"):
        foveal.evaluate(task, "data.jsonl", beams=2)


def test_serving_imports_no_scoring_and_no_torch():
    calls = ", ".join(f"foveal.{name}" for name in CALLS)
    program = f"import foveal, sys; {calls}; assert not {{'torch', 'foveal.evaluation'}} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", program], check=True)
