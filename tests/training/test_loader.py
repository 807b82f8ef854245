"""Workers, gradient accumulation, TensorBoard, `limit`, model-labelled questions and `load_run`."""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import foveal
from foveal.data.rows import QuestionRow
from foveal.errors import ImageError
from foveal.models.grounding.mattnet import MAttNet
from foveal.models.registry import architecture
from foveal.models.settings import Schedule
from foveal.scenes import OnDemand
from foveal.store.sqlite import Database
from foveal.tasks.ask import labelling
from foveal.training.distributed import Distributed
from foveal.training.fit import fit
from foveal.training.loader import Steps, load_steps
from foveal.training.loop import Trainer
from foveal.training.run import read_run

from support.toy import CASES, ToyFeatureStore, expression_rows

forks = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked")
pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork"),
    pytest.mark.usefixtures("no_curve"),
]
QUICK = {"width": 8, "members": 1, "synthetic": 0, "epochs": 2, "batch_size": 4}


class Example(NamedTuple):
    value: np.ndarray


def train(out, resume=False, **changes):
    preset = MAttNet.presets["small"].changed(QUICK | changes)
    return fit("mattnet", preset, expression_rows(range(10)), None, ToyFeatureStore(), out, resume=resume).run


@forks
def test_a_run_that_is_resumed_with_workers_ends_as_a_plain_one_does(tmp_path, monkeypatch):
    plain, step = train(tmp_path / "plain"), Trainer._step

    def failing(trainer, *arguments):
        if trainer.position.step == 4:
            raise RuntimeError("stopped")
        return step(trainer, *arguments)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="stopped"):
        patch.setattr("foveal.training.loop.CHECKPOINT_SECONDS", 0)
        patch.setattr(Trainer, "_step", failing)
        train(tmp_path / "resumed", workers=1)
    resumed = train(tmp_path / "resumed", resume=True, workers=2)
    assert (resumed / "model.safetensors").read_bytes() == (plain / "model.safetensors").read_bytes()

    history = json.loads((resumed / "metrics.json").read_text())["history"]
    scalars = EventAccumulator(str(resumed)).Reload().Scalars(f"{history[0]['stage']}/loss")
    assert {event.step: event.value for event in scalars} == pytest.approx({p["step"]: p["loss"] for p in history})
    model = foveal.load_run(resumed)
    assert isinstance(model, MAttNet) and not model.training and model is not foveal.load_run(resumed)


@forks
def test_workers_read_the_store_draw_alike_and_hand_back_errors(tmp_path):
    database = Database(tmp_path / "a.sqlite", ["CREATE TABLE numbers AS SELECT 7 AS value"])

    def example(index):
        if index < 0:
            raise ImageError("a.jpg", "it has gone")
        return Example(np.array(database.query("SELECT value FROM numbers")[0][0] * index + torch.rand(()).item()))

    def values(indices, workers):
        steps = Steps(OnDemand(indices, example), Schedule(batch_size=2), 0, 0, Distributed())
        return [step.micro_batches[0].value.tolist() for step in load_steps(steps, range(5), workers, "cpu")]

    assert values(range(6), 2) == values(range(6), 0)
    with pytest.raises(ImageError, match=r"^a\.jpg: it has gone$"):
        values([-1], 1)


def test_accumulated_gradients_are_those_of_the_whole_batch(tmp_path, monkeypatch):
    case, model_class = CASES["updown-caption"], architecture("updown-caption")
    sizes, loss = [], model_class.loss
    monkeypatch.setattr(model_class, "loss", lambda *given: sizes.append(len(given[1][0])) or loss(*given))
    settings = {"width": 32, "dropout": 0, "feature_dropout": 0, "precision": "fp32", "min_steps": 0}
    settings |= {"epochs": 0, "cross-entropy.epochs": 2, "batch_size": 9, "optimizer": "sgd", "learning_rate": 0.1}

    def weights(size):
        preset = model_class.presets["small"].changed(settings | {"micro_batch_size": size})
        report = fit("updown-caption", preset, case.rows(range(9)), [], case.feature_store, tmp_path / str(size))
        return read_run(report.run).read_weights()

    torch.testing.assert_close(weights(0), weights(4))
    assert sizes == [9, 9, 4, 4, 1, 4, 4, 1]


def test_an_answerer_learns_from_model_labelled_images_and_never_validates_on_them(tmp_path, monkeypatch):
    (tmp_path / "photos").mkdir()
    for number in range(12):
        Image.new("RGB", (8, 8), (20 * number, 0, 0)).save(tmp_path / "photos" / f"{number}.png")
    rows = [{"image": f"photos/{number}.png", "question": "Is it a dog?", "answer": "yes"} for number in range(8)]
    (tmp_path / "data.json").write_text(json.dumps(rows))
    asked = []

    def label_questions(images, examples, device):
        asked.extend(int(image.stem) for image in images)
        return [QuestionRow(image, "What is it?", ("ball",)) for image in images]

    monkeypatch.setattr(labelling, "label_questions", label_questions)
    monkeypatch.setattr("foveal.tasks.train.get_feature_store", lambda *_: ToyFeatureStore())
    settings = {"max_steps": 1, "limit": 6, "holdout": 0.34}
    data, photos = tmp_path / "data.json", tmp_path / "photos"
    run = read_run(foveal.train("updown-vqa", data, tmp_path / "run", unlabelled=photos, settings=settings).run)
    assert sorted(asked) == list(range(6, 12)) and "ball" in run.spec.labels
    recorded = [run.training[key] for key in ("labels", "unlabelled", "rows", "validation_rows", "synthesised_rows")]
    assert recorded == ["given", "model-labelled", 4, 2, 6]
    bare = read_run(foveal.train("updown-vqa", photos, tmp_path / "bare", settings={"max_steps": 1}).run)
    assert bare.training["labels"] == "model-labelled"


@pytest.mark.weights
def test_the_default_model_writes_and_answers_questions_like_the_examples(tmp_path, caplog):
    from skimage import data

    Image.fromarray(data.chelsea()).save(cat := tmp_path / "cat.png")
    (broken := Path(tmp_path / "broken.png")).write_text("no picture")
    [row] = labelling.label_questions([broken, cat], ["What animal is on the bed?"])
    assert row.question.startswith("What animal") and row.question.endswith("?") and row.answers[0] == "cat"
    assert row.source == "model-labelled" and "broken.png" in caplog.text
