"""Storing, editing, writing and scoring captions, with a stand-in model that names an image's main colour."""

import itertools
import json
import os
import shutil

import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from foveal.cli.caption import caption as caption_command
from foveal.data.read import read_rows
from foveal.data.rows import CaptionRow, ImageRow
from foveal.data.sidecars import write_sidecar
from foveal.errors import ImageError, InputError
from foveal.evaluation import evaluate
from foveal.metrics.absent import named_objects
from foveal.perception.vlm import DEFAULT_VLM
from foveal.perception.vlm.prompts import CAPTION_PROMPTS
from foveal.tasks.caption import caption, caption_files, label_images, set_caption
from foveal.tasks.caption import vlm as task
from foveal.tasks.export.edits import export_edits

from support.colour_model import BLUE, COLOURS, GREEN, RED, picture, use_colour_model
from support.sidecars import read_sidecar


@pytest.fixture(autouse=True)
def model(home, monkeypatch):
    return use_colour_model(monkeypatch)


@pytest.fixture
def photos(tmp_path):
    for colour in COLOURS:
        picture(tmp_path / "photos" / f"{colour}.jpg", colour)
    return tmp_path / "photos"


def texts(*paths, **options):
    return [result.text for result in caption_files(paths, **options)]


def run(*arguments):
    app = typer.Typer()
    app.command()(caption_command)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_one_image_gives_one_caption_and_a_list_a_list(photos):
    assert caption(photos / "red.jpg") == task.Caption(RED, 0.5, photos / "red.jpg")
    mixed = [Image.open(photos / "blue.jpg"), str(photos / "red.jpg"), np.asarray(Image.open(photos / "green.jpg"))]
    assert [(c.text, c.path) for c in caption(mixed)] == [(BLUE, None), (RED, photos / "red.jpg"), (GREEN, None)]
    assert caption([]) == []


def test_no_scene_is_invented_for_a_blank_image(model):
    blanks = [Image.new("RGB", (1, 1), "red"), np.zeros((20, 30))]
    assert [result.text for result in caption(blanks)] == ["A blank image."] * 2
    assert model.seen == 0


def test_a_rerun_a_copy_and_a_move_run_no_model(photos, model):
    shutil.copy(photos / "red.jpg", photos / "same.jpg")
    assert texts(photos) == texts(photos.rename(photos.with_name("moved"))) == [BLUE, GREEN, RED, RED]
    assert model.seen == 3


@pytest.mark.parametrize("batch", [1, 8])
def test_identical_pictures_get_one_caption(tmp_path, model, monkeypatch, batch):
    numbers = itertools.count()
    monkeypatch.setattr(task, "CPU_BATCH", batch)
    monkeypatch.setattr(model, "write", lambda pictures, _: [(f"Try {next(numbers)}.", 0.5) for _ in pictures])
    files = [picture(tmp_path / f"a.{suffix}", "red") for suffix in ("png", "bmp", "tif")]
    assert len({result.text for result in caption([*files, Image.open(files[0])])}) == 1


def test_a_new_default_keeps_stored_captions_until_it_is_named(photos, model, monkeypatch):
    texts(photos)
    monkeypatch.setattr(task, "VERSION", task.VERSION + 1)
    monkeypatch.setattr(task, "DEFAULT_VLM", "owner/SmolVLM-next")
    assert texts(photos) == [BLUE, GREEN, RED] and model.seen == 3
    assert texts(photos, model=DEFAULT_VLM) == [BLUE, GREEN, RED] and model.seen == 6


def test_ray_workers_do_not_caption_a_picture_again_after_a_change_of_metadata(photos, model, monkeypatch):
    def spread(address, build, paths, device):
        yield from build("cpu")(paths)

    monkeypatch.setattr("foveal.store.cluster.spread", spread)
    monkeypatch.setattr(task, "Writer", lambda *_: model)
    monkeypatch.setattr(task.WriterConfig, "of", lambda *_: None)
    texts(photos, ray="local")
    picture(photos / "red.jpg", "red", comment="a keyword")
    assert texts(photos, ray="local") == [BLUE, GREEN, RED] and model.seen == 3


def test_an_interrupted_run_keeps_what_it_finished(photos, model, monkeypatch):
    monkeypatch.setattr(task, "CPU_BATCH", 1)
    monkeypatch.setattr(task, "GPU_BATCH", 1)
    model.fail_on = "red"
    with pytest.raises(KeyboardInterrupt):
        texts(photos)
    model.fail_on, model.seen = None, 0
    assert texts(photos) == [BLUE, GREEN, RED]
    assert model.seen == 1


def test_bad_files_are_listed_and_skipped(photos):
    (photos / "empty.jpg").touch()
    (photos / "empty too.jpg").touch()
    (photos / "half.jpg").write_bytes((photos / "red.jpg").read_bytes()[:400])
    (photos / "blue.jpg.xmp").write_text("<x")
    result = run(photos, "--write", "xmp")
    assert result.exit_code == 0
    assert result.stdout.splitlines() == [f"{photos / 'green.jpg'}\t{GREEN}", f"{photos / 'red.jpg'}\t{RED}"]
    for part in ("empty.jpg: the file is empty", "empty too.jpg", "half.jpg", "blue.jpg.xmp: not valid", "4 skipped"):
        assert part in result.stderr
    assert run(photos / "empty.jpg", photos / "half.jpg").exit_code == 2
    with pytest.raises(ImageError, match="half"):
        caption([photos / "red.jpg", photos / "half.jpg"])
    rows = [ImageRow(photos / "half.jpg"), ImageRow(photos / "red.jpg", image_id="7")]
    assert label_images(rows) == [CaptionRow(photos / "red.jpg", (RED,), image_id="7")]


def test_odd_names_stay_intact(tmp_path):
    path = picture(tmp_path / "odd" / os.fsdecode(b"=[red]\xff\n%.png"), "red")
    assert run(path, "--set", "<b>Mine</b>", "--write", "txt").stdout == "<b>Mine</b>\n"
    assert json.loads(run(path.parent, "--json").stdout)["path"] == str(path)
    assert len(run(path.parent).stdout.splitlines()) == 1


@pytest.mark.parametrize("kind", ["xmp", "txt"])
def test_images_with_one_stem_get_their_own_sidecars(tmp_path, kind):
    images = [picture(tmp_path / "a" / name, c) for name, c in zip(("1.jpg", "1.png", "2.JPG"), COLOURS, strict=True)]
    before = [image.read_bytes() for image in images]
    texts(tmp_path / "a", write=kind)
    written = sorted((tmp_path / "a").glob(f"*.{kind}"))
    assert [set(read_sidecar(path).values()) for path in written] == [{RED}, {GREEN}, {BLUE}]
    stamps = [path.stat().st_mtime_ns for path in written]
    texts(tmp_path / "a", write=kind)
    assert [path.stat().st_mtime_ns for path in written] == stamps
    assert [image.read_bytes() for image in images] == before


def test_someones_words_are_kept_unless_asked(photos):
    (photos / "red.txt").write_text("Gran at the fair")
    write_sidecar(photos / "red.xmp", {"description": "Gran"})
    for _ in range(2):
        assert [caption(photos / "red.jpg", write=kind).edited for kind in ("txt", "xmp")] == [False, False]
    assert (photos / "red.txt").read_text() == "Gran at the fair"
    assert read_sidecar(photos / "red.xmp") == {"alt text": RED, "description": "Gran"}
    caption(photos / "red.jpg", write="xmp", overwrite=True)
    assert read_sidecar(photos / "red.xmp") == {"alt text": RED, "description": RED}


def test_a_caption_inside_the_image_is_not_hidden(tmp_path):
    write_sidecar(tmp_path / "packet.xmp", {"description": "Gran"})
    caption(picture(tmp_path / "a.jpg", "red", xmp=(tmp_path / "packet.xmp").read_bytes()), write="xmp")
    assert read_sidecar(tmp_path / "a.jpg.xmp") == {"alt text": RED}


def test_new_pixels_get_a_new_caption_in_the_sidecar(photos):
    caption(photos / "red.jpg", write="txt")
    assert caption(picture(photos / "red.jpg", "navy"), write="txt").text == BLUE
    assert (photos / "red.txt").read_text() == f"{BLUE}\n"


def test_an_edit_follows_moves_and_rewritten_metadata(photos, model):
    set_caption(photos / "red.jpg", "Ada's  kite")
    path = photos.rename(photos.with_name("moved")) / "red.jpg"
    assert caption(path) == task.Caption("Ada's kite", 1.0, path, edited=True)
    turned = Image.Exif()
    turned[0x0112] = 6
    picture(path, "red", comment="a keyword", exif=turned)
    assert caption(path).text == "Ada's kite"
    assert caption(path.rename(path.with_name("again.jpg"))).text == "Ada's kite"
    assert model.seen == 0
    assert export_edits(path.with_name("edits.jsonl")) == 1
    assert read_rows(path.with_name("edits.jsonl"), CaptionRow) == [
        CaptionRow(path.with_name("again.jpg"), ("Ada's kite",))
    ]


def test_an_edit_is_not_given_to_another_picture_nor_lost(photos):
    set_caption(photos / "red.jpg", "Ada's kite")
    caption(photos / "red.jpg", write="txt")
    assert caption(picture(photos / "red.jpg", "navy"), write="txt").text == BLUE
    assert (photos / "red.txt").read_text() == "Ada's kite\n"
    run("--export-edits", photos / "edits.jsonl")
    record = json.loads((photos / "edits.jsonl").read_text())
    assert (record["last_seen"], record["captions"]) == (str(photos / "red.jpg"), ["Ada's kite"])


def test_an_edit_reaches_the_sidecar_and_can_be_taken_back(photos):
    path = photos / "red.jpg"
    for options, expected in [((), RED), (("--set", "One"), "One"), (("--set", "Two"), "Two"), (("--revert",), RED)]:
        assert run(path, "--write", "txt", *options).stdout == (photos / "red.txt").read_text() == f"{expected}\n"


def test_a_change_made_in_a_sidecar_becomes_an_edit(photos):
    texts(photos, write="xmp")
    write_sidecar(photos / "red.jpg.xmp", {"description": "Ada's kite"})
    photos = photos.rename(photos.with_name("moved"))
    assert texts(photos, write="xmp") == [BLUE, GREEN, "Ada's kite"]
    assert read_sidecar(photos / "red.jpg.xmp") == {"alt text": "Ada's kite", "description": "Ada's kite"}
    set_caption(photos / "red.jpg", "Newer")
    assert caption(photos / "red.jpg", write="xmp").text == "Newer"
    assert read_sidecar(photos / "red.jpg.xmp") == {"alt text": "Newer", "description": "Ada's kite"}
    write_sidecar(photos / "blue.jpg.xmp", {"alt text": "Not yet seen"})
    assert export_edits(photos / "edits.jsonl") == 2


def test_an_export_of_edits_replaces_no_file_and_makes_no_empty_one(photos):
    out = photos / "mine.jsonl"
    assert export_edits(out) == 0 and not out.exists()
    out.write_text("precious")
    set_caption(photos / "red.jpg", "Ada's kite")
    with pytest.raises(InputError, match="exists, and is kept"):
        export_edits(out)
    assert out.read_text() == "precious"


def test_a_sidecar_that_lags_behind_an_edit_is_named(photos, caplog):
    for kind in ("xmp", "txt"):
        caption(photos / "red.jpg", write=kind)
    run(photos / "red.jpg", "--set", "Ada's kite", "--write", "txt")
    assert caplog.messages == [f"{photos / 'red.jpg.xmp'}: still has an earlier caption; --write xmp replaces it"]


@pytest.mark.parametrize("written", [False, True])
def test_a_write_that_is_cut_short_leaves_the_words_foveals_own(photos, monkeypatch, written):
    def killed(sidecar, fields, **marks):
        if written:
            write_sidecar(sidecar, fields)
        raise KeyboardInterrupt

    path = photos / "red.jpg"
    caption(path, write="txt")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("foveal.tasks.caption.edits.write_sidecar", killed)
        caption(picture(path, "navy"), write="txt")
    assert caption(picture(path, "green"), write="txt") == task.Caption(GREEN, 0.5, path)
    assert (photos / "red.txt").read_text() == f"{GREEN}\n"


def test_a_copy_does_not_take_a_strangers_text_file_for_an_edit(photos):
    caption(photos / "red.jpg", write="txt")
    (photos / "copy.txt").write_text("0 0.5 0.5 0.2 0.2")
    assert caption(shutil.copy(photos / "red.jpg", photos / "copy.jpg")).text == RED


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--write", "exif"], "xmp or txt"),
        (["--overwrite"], "needs --write"),
        (["--draw", "out.png"], "needs --model RUN"),
        (["--set", " "], "a caption is empty"),
        (["--set", "x" * 10_001], "over the limit of 10,000"),
        (["--set", "a\x1b[2J"], "cannot hold"),
        (["--beam", "0"], "beam must be from 1 to 16"),
        (["--beam", "101", "--model", "unread"], "beam must be from 1 to 100"),
        (["--export-edits", "red.jpg"], "must end in .jsonl"),
        (["absent.jpg"], "No such file"),
    ],
)
def test_bad_options_are_refused_before_any_work(photos, model, options, cause):
    with pytest.raises(InputError, match=cause):
        run(photos / "red.jpg", *options)
    assert model.seen == 0


def test_scoring_ignores_edits_and_agrees_with_saved_predictions(photos):
    def lines(name, records):
        (photos / name).write_text("".join(json.dumps(record) + "\n" for record in records))
        return photos / name

    truths = {"red": RED, "green": "A green field.", "blue": "A blue sky."}
    data = lines("data.jsonl", [{"image": f"{name}.jpg", "captions": [text]} for name, text in truths.items()])
    labels = {"red": "person", "green": "cow", "blue": "kite"}
    records = [{"image": f"{name}.jpg", "objects": [{"label": labels[name], "box": [0, 0, 5, 5]}]} for name in labels]
    options = {"boxes": lines("boxes.jsonl", records), "java": False}
    set_caption(photos / "green.jpg", truths["green"])
    report = evaluate("caption", data, save=photos / "saved.json", **options)
    assert report["BLEU-1"] == pytest.approx(700 / 9)
    assert report["absent object"] == pytest.approx(100 / 3)
    assert evaluate("caption", data, predictions=photos / "saved.json", **options) == report
    assert evaluate("caption", data, limit="2", **options)["images"] == 2


def test_scoring_leaves_out_the_images_that_the_prompt_was_trained_on(photos):
    name = json.loads(CAPTION_PROMPTS.images.read_text())[0]
    picture(photos / f"COCO_train2014_{name}", "red")
    for path in list(photos.iterdir()):
        path.with_suffix(".txt").write_text(RED)
    report = evaluate("caption", photos, java=False)
    assert (report["images"], report["training images left out"]) == (3, 1)


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("Two women eat hot dogs.", {"person", "hot dog"}),
        ("An orange cat by a teddy bear.", {"cat", "teddy bear"}),
        ("An orange on a carpet at a bus stop.", {"orange"}),
        ("A baby elephant near benches.", {"elephant", "bench"}),
    ],
)
def test_named_objects(text, classes):
    assert named_objects(text) == classes
