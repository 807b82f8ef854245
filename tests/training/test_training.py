import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import foveal
from foveal.data.rows import ImageRow
from foveal.errors import InputError, ModelError
from foveal.models.detection.faster_rcnn import FasterRcnn
from foveal.models.grounding.mattnet import MAttNet
from foveal.models.registry import MODELS
from foveal.models.settings import Preset, RunOptions, Schedule, recorded
from foveal.models.vilbert.config import VilbertConfig
from foveal.tasks import architectures
from foveal.training.events import EVENTS
from foveal.training.fit import first_copies, fit, hold_out
from foveal.training.loop import Trainer
from foveal.training.optimizer import learning_rate
from foveal.training.run import read_run
from foveal.training.seen import SeenImages

from support import toy_detect
from support.toy import ToyFeatureStore, caption_rows, expression_rows
from support.toy_vilbert import TINY as TINY_VILBERT

ROWS = expression_rows(range(10))
QUICK = {"width": 8, "members": 1, "synthetic": 0, "mirror": False, "epochs": 2}


def train(out, rows=ROWS, start=None, resume=False, **changes):
    preset = MAttNet.presets["small"].changed(QUICK | changes)
    return fit("mattnet", preset, rows, None, ToyFeatureStore(), out, start=start, resume=resume)


def history(run):
    return json.loads((run / "metrics.json").read_text())["history"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run")).run


def test_the_run_folder(run):
    names = {path.name for path in run.iterdir()} - {EVENTS}
    assert names == {"config.json", "images.json", "loss.png", "metrics.json", "model.safetensors"}
    assert Image.open(run / "loss.png").width > 300
    saved = read_run(run, "ground")
    assert saved.pipeline == ToyFeatureStore.pipeline.to_json()
    assert saved.config["width"] == 8 and saved.training["validation_rows"] > 0
    assert ".png" not in "".join(file.read_text() for file in saved.folder.glob("*.json"))


def test_the_seed_decides_the_weights(run, tmp_path, no_curve):
    weights = [(train(tmp_path / str(seed), seed=seed).run / "model.safetensors").read_bytes() for seed in (0, 1)]
    assert (run / "model.safetensors").read_bytes() == weights[0] != weights[1]


def test_early_stopping_keeps_the_best_weights(tmp_path, monkeypatch, no_curve):
    scores, seen = iter([1, 5, 4, 3, 9]), []

    def validate(model, _):
        seen.append(model.members[0].match_scale.detach().clone())
        return {"accuracy": next(scores)}

    monkeypatch.setattr(MAttNet, "validate", validate)
    assert train(tmp_path, epochs=20, patience=2).best["epoch"] == 2
    assert len(seen) == 4
    assert read_run(tmp_path).load().members[0].match_scale.equal(seen[1]) and not seen[1].equal(seen[3])


@pytest.mark.parametrize(
    ("changes", "steps"),
    [({"max_steps": 3}, 3), ({"max_minutes": 1e-9}, 1), ({"min_steps": 7}, 7), ({"epochs": 0.5}, 1)],
)
def test_the_length_can_be_capped(tmp_path, no_curve, changes, steps):
    train(tmp_path, **changes)
    assert history(tmp_path)[-1]["step"] == steps and "accuracy" in history(tmp_path)[-1]


def test_training_that_only_harms_keeps_the_weights_it_started_from(run, tmp_path, monkeypatch, no_curve):
    scores = iter([9, 1, 1])
    monkeypatch.setattr(MAttNet, "validate", lambda *_: {"accuracy": next(scores)})
    assert train(tmp_path, start=read_run(run)).best["step"] == 0
    assert read_run(tmp_path).load().members[0].match_scale.equal(read_run(run).load().members[0].match_scale)


def test_init_from_data_gets_the_examples_and_whether_its_weights_are_new(run, tmp_path, monkeypatch, no_curve):
    seen = []
    monkeypatch.setattr(
        MAttNet, "init_from_data", lambda _, rows, examples, store, fresh: seen.append((len(examples), fresh))
    )
    train(tmp_path / "new", max_steps=1)
    train(tmp_path / "further", start=read_run(run), max_steps=1)
    assert seen == [(9, True), (9, False)]


def test_a_tiny_validation_set_is_pointed_out(tmp_path, no_curve, caplog):
    caplog.set_level("INFO", "foveal")
    train(tmp_path, max_steps=1)
    assert "train on: 9; to validate on: 1." in caplog.text and "holdout=0" in caplog.text


def test_nothing_is_overwritten(run, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    before = (run / "model.safetensors").stat().st_mtime_ns
    with pytest.raises(InputError, match="not an empty folder"):
        train(tmp_path, resume=True)
    with pytest.raises(InputError, match="--resume"):
        train(run)
    with pytest.raises(InputError, match="width was 8 and is now 16"):
        train(run, resume=True, width=16)
    with pytest.raises(InputError, match="the data was"):
        train(run, ROWS[1:], resume=True)
    assert train(run, resume=True).best in history(run)
    assert (run / "model.safetensors").stat().st_mtime_ns == before


def test_ctrl_c_loses_no_step(run, tmp_path, monkeypatch, no_curve, request):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    step, steps = Trainer._step, []

    def interrupted_once(trainer, *arguments):
        steps.append(trainer.position.step)
        if steps == [0, 1, 2]:
            signal.raise_signal(signal.SIGINT)
        return step(trainer, *arguments)

    monkeypatch.setattr(Trainer, "_step", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    shown = []
    monkeypatch.setattr("foveal.progress.watchers", [lambda *arguments: shown.append(arguments[1:])])
    train(tmp_path, resume=True)
    assert steps == [0, 1, 2, 3] and shown[-2:] == [(3, 4), (4, 4)]
    assert (tmp_path / "model.safetensors").read_bytes() == (run / "model.safetensors").read_bytes()


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setattr("foveal.tasks.train.get_feature_store", lambda *_: ToyFeatureStore())
    rows = caption_rows(range(3))
    for row in rows:
        Image.new("RGB", (9, 9)).save(tmp_path / row.image)
    (data := tmp_path / "rows.jsonl").write_text(
        "".join(json.dumps({"image": row.image.name, "captions": row.captions}) + "\n" for row in rows)
    )
    return data


def test_resuming_takes_the_settings_that_are_not_given_from_the_run(data, tmp_path, no_curve):
    given = "updown-caption", data, tmp_path / "run"
    first = foveal.train(*given, preset="paper", settings={"width": 8, "epochs": 1, "self-critical.epochs": 0})
    assert foveal.train(*given, resume=True) == foveal.train(*given, settings={"width": 8}, resume=True) == first
    with pytest.raises(InputError, match=r"cross-entropy\.epochs was 1\.0 and is now 2\.0"):
        foveal.train(*given, settings={"epochs": 2}, resume=True)


def test_resuming_takes_a_setting_that_could_be_a_path_from_the_run_too(data, tmp_path, no_curve):
    first = foveal.train("vilbert", data, tmp_path / "run", settings=TINY_VILBERT | {"max_steps": 1})
    assert foveal.train("vilbert", data, first.run, resume=True) == first
    further = "vilbert", data, tmp_path / "further"
    second = foveal.train(*further, start=first.run, settings={"max_steps": 1})
    assert foveal.train(*further, start=first.run, resume=True) == second


@pytest.mark.parametrize(("scored", "labels"), [({}, "given"), ({"score": 0.9}, "model-labelled")])
def test_boxes_that_a_model_found_are_recorded_as_such(tmp_path, monkeypatch, scored, labels):
    monkeypatch.setattr("foveal.tasks.train.get_feature_store", lambda *_: None)
    monkeypatch.setattr("foveal.tasks.train.fit", lambda *_, about, **__: about)
    Image.new("RGB", (9, 9)).save(tmp_path / "a.png")
    row = {"image": "a.png", "objects": [{"label": "dog", "box": [0, 0, 5, 5], **scored}]}
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))
    assert foveal.train("faster-rcnn", tmp_path / "rows.jsonl", tmp_path / "run")["labels"] == labels


def test_two_trainings_cannot_share_a_folder(tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="another process"):
        train(tmp_path)


def test_resuming_clears_what_a_kill_left_behind_and_nothing_else(run, tmp_path, no_curve):
    copy = shutil.copytree(run, tmp_path / "finished")
    (copy / "checkpoint.pt").touch()
    train(copy, resume=True)
    assert not (copy / "checkpoint.pt").exists()

    (cut := tmp_path / "cut").mkdir()
    for name in (".foveal-0a0a.pt", ".mine.pt"):
        (cut / name).touch()
    train(cut, resume=True, max_steps=1)
    assert [path.name for path in cut.glob(".*.pt")] == [".mine.pt"]


@pytest.mark.parametrize("width", [10**13, 10**18])
def test_a_model_that_cannot_fit_in_memory_is_named(tmp_path, width):
    with pytest.raises(ModelError, match="not enough memory"):
        train(tmp_path, width=width)


def test_a_run_keeps_only_the_name_of_a_folder_that_it_read(tmp_path):
    assert recorded(VilbertConfig(bert=str(tmp_path)))["bert"] == tmp_path.name
    assert recorded(VilbertConfig(bert=str(tmp_path / "gone")))["bert"] == "gone"
    assert recorded(VilbertConfig())["bert"] == "google-bert/bert-base-uncased"


def test_a_loss_that_diverges_is_named(tmp_path):
    with pytest.raises(ModelError, match="lower learning_rate"):
        train(tmp_path, learning_rate=1e18)


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("model.safetensors", lambda data: data[: len(data) // 2], "cannot be loaded"),
        ("config.json", lambda data: data.replace(b'"members": 1', b'"members": 2'), "Missing key"),
        ("config.json", lambda data: data.replace(b'"format": 2', b'"format": 3'), "newer Foveal"),
        ("config.json", lambda data: data.replace(b'"margin"', b'"novelty"'), "no setting 'novelty'"),
        ("config.json", lambda data: data.replace(b'"ground"', b'"caption"'), "a model for `foveal caption`"),
        ("config.json", lambda data: b"[]", "not the config"),
        ("config.json", lambda data: data[:50], "cannot be read"),
    ],
)
def test_a_damaged_run_is_refused(run, tmp_path, file, damage, message):
    copy = shutil.copytree(run, tmp_path / "copy")
    (copy / file).write_bytes(damage((copy / file).read_bytes()))
    with pytest.raises(ModelError, match=message):
        read_run(copy, "ground").load()


@given(st.lists(st.integers(0, 40)), st.floats(0, 0.9))
def test_held_out_rows_share_no_image_or_copy_with_the_rest(numbers, share):
    rows = [ImageRow(Path(str(number))) for number in numbers]
    digests = {row.image: str(int(row.image.name) % 30) for row in rows}
    kept, held = hold_out(rows, RunOptions(holdout=share, max_holdout=5), first_copies(list(digests), digests))
    assert len(kept) + len(held) == len(rows) and bool(kept) == bool(rows)
    kept, held = ({digests[row.image] for row in part} for part in (kept, held))
    assert not kept & held and len(held) <= 5


def train_beside_a_copy(tmp_path, resume=False):
    """The validation image is a copy of one of the four training images."""
    rows = toy_detect.box_rows(range(4))
    copy = replace(rows[0], image=Path(shutil.copy(rows[0].image, tmp_path / "copy.png")))
    settings = {key: value for key, value in toy_detect.TINY.items() if key in FasterRcnn.presets["small"].flat()}
    preset = FasterRcnn.presets["small"].changed(settings | {"max_steps": 1})
    fit("faster-rcnn", preset, rows, [copy], ToyFeatureStore(), tmp_path / "run", resume=resume)


def test_a_copy_of_a_validation_image_is_not_trained_on(tmp_path, no_curve):
    train_beside_a_copy(tmp_path)
    seen = SeenImages.read(tmp_path / "run" / "images.json")
    assert (len(seen.trained), len(seen.validated)) == (3, 1) and not seen.trained & seen.validated


def test_a_run_that_was_split_by_path_resumes_with_that_split(tmp_path, monkeypatch, no_curve):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("foveal.training.fit.image_digests", lambda images: {})
        train_beside_a_copy(tmp_path)
    config = json.loads((tmp_path / "run" / "config.json").read_text())
    del config["training"]["split_by"]
    (tmp_path / "run" / "config.json").write_text(json.dumps(config))
    (tmp_path / "run" / "metrics.json").unlink()
    train_beside_a_copy(tmp_path, resume=True)
    assert read_run(tmp_path / "run").training["rows"] == 4


@pytest.mark.parametrize("validated", [2, len(ROWS)])
def test_validation_rows_are_not_trained_on_unless_there_are_no_others(tmp_path, caplog, no_curve, validated):
    preset = MAttNet.presets["small"].changed(QUICK | {"max_steps": 1})
    fit("mattnet", preset, ROWS, ROWS[:validated], ToyFeatureStore(), tmp_path)
    assert read_run(tmp_path).training["rows"] == (len(ROWS) - validated or len(ROWS))
    assert ("left out, since they are validated on: 2" if validated == 2 else "also trained on: 10") in caplog.text


def test_a_stage_s_own_setting_wins():
    preset = Preset(MAttNet.presets["small"].config, {"one": Schedule(min_steps=9), "two": Schedule()})
    changed = preset.changed({"two.epochs": "1", "epochs": "3", "offsets": "off"})
    assert [stage.epochs for stage in changed.stages.values()] == [3, 1]
    assert changed.stages["one"].min_steps == 0 and changed.config.offsets is False


@pytest.mark.parametrize("decay", ["linear", "cosine", "exponential", "inverse-sqrt"])
def test_the_rate_warms_up_and_then_falls(decay):
    rates = [learning_rate(Schedule(learning_rate=1, warmup_steps=5, decay=decay), n, n / 100) for n in range(100)]
    assert rates[0] == pytest.approx(0.2) and rates[4] > 0.95
    assert rates[4:] == sorted(rates[4:], reverse=True) and 0 < rates[-1] < 0.25


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "epoch=3"], "did you mean epochs?"),
        (["--set", "epochs=many"], "epochs must be a number"),
        (["--set", "epochs=0"], "nothing to train"),
        (["--set", "learning_rate=nan"], "learning_rate must be a number"),
        (["--set", "batch_size=0"], "batch_size must be above 0"),
        (["--set", "dropout=1"], "dropout must be at least 0 and below 1; got 1"),
        (["--set", "epochs=1e308"], "epochs must be at most 1e+18"),
        (["--set", "offset_scale=world"], "one of box, image"),
        (["--set", "width"], "KEY=VALUE"),
        (["--preset", "huge"], "small or paper"),
        (["--from", "nowhere"], "not a run folder, since there is no such folder"),
        (["--from", "default", "--set", "width=8"], "--from"),
        ([], "rows.jsonl, line 2"),
    ],
)
def test_bad_input_is_refused_before_any_work(cli, tmp_path, arguments, message):
    Image.new("RGB", (9, 9)).save(tmp_path / "a.png")
    row = {"image": "a.png", "expression": "a dog", "box": [0, 0, 5, 5]}
    (tmp_path / "rows.jsonl").write_text(f"{json.dumps(row)}\n{json.dumps(row | {'box': [1, 2]})}\n")
    result = cli("train", "mattnet", tmp_path / "rows.jsonl", "--out", tmp_path / "run", *arguments)
    assert result.returncode == 2 and message in result.stderr
    assert not (tmp_path / "run").exists()


def test_plain_mistakes_and_a_second_listing_need_no_torch(run, tmp_path):
    architectures.models()
    (data := tmp_path / "rows.jsonl").touch()
    script = f"""
import sys, foveal, foveal.tasks.architectures
data, new = {str(data)!r}, {str(tmp_path / "new")!r}
unusable = [("mattnet", data, out) for out in ({str(run)!r}, data + "/run")]
for case in [("matnet", data, new), ("mattnet", new, new), *unusable, ("mattnet", data, new)]:
    try:
        foveal.train(*case, images=new + "-images")
    except foveal.InputError as error:
        print(error)
print(len(foveal.tasks.architectures.models()), "torch" in sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    expected = "no model named", "No such file", "already holds a run", "cannot be written", "new-images: No such"
    expected += (f"{len(MODELS)} False",)
    assert all(words in line for words, line in zip(expected, printed.splitlines(), strict=True)), printed


@pytest.mark.parametrize("damage", [lambda text: text[:99], lambda text: text.replace('{"', '{"other source', 1)])
def test_a_damaged_or_outdated_listing_is_made_again(tmp_path, monkeypatch, damage):
    monkeypatch.setattr(architectures, "cache_dir", lambda: tmp_path)
    listed, kept = architectures.models(), tmp_path / architectures.CACHE_FILE
    assert architectures.models() == listed
    kept.write_text(damage(kept.read_text().replace("mattnet", "stale")))
    assert architectures.models() == listed


def test_models_lists_every_architecture(cli):
    listed = [json.loads(line) for line in cli("models", "--json").stdout.splitlines()]
    assert [info["name"] for info in listed] == list(MODELS)
    assert all(info["summary"] and info["settings"].keys() == {"small", "paper"} for info in listed)
    shown = cli("models", "mattnet").stdout
    assert "ground" in shown and "expression" in shown and "width=512" in shown
    assert "(did you mean mattnet?); the models are mattnet" in cli("models", "matnet").stderr
