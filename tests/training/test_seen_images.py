"""A run is not scored on the images that it was trained on."""

import json
import shutil

import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import foveal
from foveal.data.write import write_jsonl
from foveal.errors import InputError, ModelError
from foveal.evaluation.request import LEFT_OUT
from foveal.perception.extractor import RegionExtractor
from foveal.tasks.export.images import upright_copy
from foveal.training.run import IMAGES
from foveal.training.seen import SeenImages, image_digest, name_digest

from support import RELEASED
from support.serving import blotchy, save
from support.toy_detect import TINY_FEW_SHOT, ColourPatches, blocks, picture


@pytest.fixture(autouse=True)
def toy_patches(monkeypatch, tmp_path, home, no_curve):
    monkeypatch.setenv("FOVEAL_CACHE", str(tmp_path / "cache"))
    patches = ColourPatches()
    monkeypatch.setattr(RegionExtractor, "dino", property(lambda _: patches))


def labelled(folder, numbers):
    """Every folder's images are called 0.png, 1.png and so on."""
    folder.mkdir()
    rows = [
        {
            "image": shutil.copy(picture(number), folder / f"{index}.png"),
            "objects": [{"label": colour, "box": box} for colour, box in blocks(number)],
        }
        for index, number in enumerate(numbers)
    ]
    write_jsonl(folder / "boxes.jsonl", rows)
    return folder / "boxes.jsonl"


def trained(folder, numbers, **options):
    settings = TINY_FEW_SHOT | {"epochs": 1, "max_steps": 2}
    return foveal.train("few-shot", labelled(folder, numbers), folder / "run", settings=settings, **options).run


def counts(data, **options):
    report = foveal.evaluate("detect", data, **options)
    return report.get("images"), report.get(LEFT_OUT, 0)


def test_training_images_are_known_by_content_and_left_out(tmp_path, caplog):
    run = trained(tmp_path / "first", [1, 2], val=labelled(tmp_path / "watched", [3]))
    assert counts(labelled(tmp_path / "namesakes", [4, 5]), model=run) == (2, 0) and "validation set" not in caplog.text
    mixed = labelled(tmp_path / "mixed", [5, 3, 4, 1])
    assert counts(mixed, model=run) == (3, 1) and "1 of the 3 scored images chose a run's weights" in caplog.text
    assert counts(mixed, model=run, training_images=True) == (4, 0)
    assert counts(mixed, model=run, save=tmp_path / "saved.jsonl") == (3, 1)
    assert len((tmp_path / "saved.jsonl").read_text().splitlines()) == 4

    own = tmp_path / "first" / "boxes.jsonl"
    with pytest.raises(InputError, match=r"trained on all of these images.*training_images=true"):
        foveal.evaluate("detect", own, model=run)
    assert counts(own, model=run, save=tmp_path / "own.jsonl") == (None, 2) and (tmp_path / "own.jsonl").exists()

    assert counts(mixed, model=run, against=trained(tmp_path / "second", [4])) == (2, 2)
    assert counts(mixed, model=trained(tmp_path / "tuned", [5], start=run)) == (2, 2)


def test_an_older_run_has_only_names_or_no_list_at_all(tmp_path, caplog):
    run = trained(tmp_path / "first", [1, 2])
    (run / IMAGES).write_text(json.dumps([name_digest("0.png"), "1.png"]))
    assert counts(labelled(tmp_path / "namesakes", [3, 4, 5]), model=run) == (3, 0)
    assert "2 of the 3 scored images have names" in caplog.text
    (run / IMAGES).unlink()
    assert len(foveal.suggest(tmp_path / "namesakes", trained(tmp_path / "tuned", [4], start=run))) == 2
    (run / IMAGES).write_text("{}")
    with pytest.raises(ModelError, match="not a run's list of images"):
        SeenImages.read(run / IMAGES)


def test_a_released_list_still_knows_its_images():
    folder = RELEASED / "images-2"
    seen = SeenImages.read(folder / IMAGES)
    assert seen.trained == {image_digest(folder / name) for name in ("trained.jpg", "trained.png")}
    assert (seen.validated, seen.names) == ({image_digest(folder / "validated.webp")}, {name_digest("older.jpg")})


def test_a_digest_ignores_metadata_but_not_pixels_or_pages(tmp_path):
    digests = [
        image_digest(save(blotchy(0), tmp_path / "a.jpg", taken=taken)) for taken in (None, "2020:01:01 12:00:00")
    ]
    assert digests[0] == digests[1] != image_digest(save(blotchy(1), tmp_path / "a.jpg"))
    (words := PngInfo()).add_text("Title", "Blotches")
    blotchy(0).save(tmp_path / "a.png")
    blotchy(0).save(tmp_path / "b.png", pnginfo=words)
    assert image_digest(tmp_path / "a.png") == image_digest(tmp_path / "b.png")
    blotchy(0).save(tmp_path / "a.tif", save_all=True, append_images=[Image.new("RGB", (9, 9))])
    assert image_digest(tmp_path / "a.tif") != image_digest(tmp_path / "a.tif#page=2")


@pytest.mark.parametrize(("name", "orientation"), [("a.jpg", 1), ("a.jpg", 6), ("a.png", 6), ("a.webp", 1)])
def test_an_exported_copy_has_its_originals_digest(tmp_path, name, orientation):
    original = save(blotchy(0), tmp_path / name, orientation, taken="2020:01:01 12:00:00")
    assert image_digest(upright_copy(original, tmp_path / "copy")) == image_digest(original)


def test_pages_are_suggested_too(tmp_path):
    run = trained(tmp_path / "photos", [1])
    blotchy(0).save(tmp_path / "photos" / "a.pdf", save_all=True, append_images=[blotchy(1)])
    assert {one.path.name for one in foveal.suggest(tmp_path / "photos", run)} == {"a.pdf", "a.pdf#page=2"}
