import csv
import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import supervision as sv
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

import foveal
from foveal.api.export import FORMATS, export, export_items
from foveal.boxes import iou
from foveal.data.export import Item
from foveal.data.read import read_rows
from foveal.data.rows import BoxRow
from foveal.errors import InputError
from foveal.tasks.export import hot_spots

BOX = (40.0, 10.0, 60.0, 30.0)
NAMES = {"coco": "out.json", "yolo": "out", "csv": "out.csv", "parquet": "out.parquet"}
# What to do to an upright picture so that each EXIF orientation turns it back.
STORED = {1: None, 2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}


def save(path, picture=None, orientation=1):
    """By default a black picture that is white in BOX."""
    if picture is None:
        picture = Image.new("RGB", (80, 40))
        picture.paste("white", tuple(map(int, BOX)))
    exif = Image.Exif()
    exif[0x0112] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    (picture if orientation == 1 else picture.transpose(STORED[orientation])).save(path, exif=exif)
    return path


@pytest.fixture
def items(tmp_path):
    """Look-alike names, every orientation, and an image with no box."""
    names = ["a/1.jpg", "b/1.jpg", "a/1.png", "a/2.JPG", "a_1.jpg", "A_1.webp", "é 😀.webp", "c/x.jpg"]
    paths = [save(tmp_path / "photos" / name, orientation=turn) for turn, name in enumerate(names, 1)]
    boxed = [Item(path, (80, 40), [BOX], ["no" if at % 2 else "valve: 1"], [0.75]) for at, path in enumerate(paths)]
    return [*boxed, Item(save(tmp_path / "photos" / "none.jpg"), (80, 40), caption="Nothing, really.")]


def written(items, tmp_path, format):
    return export_items(items, tmp_path / NAMES[format], root=tmp_path / "photos").path


def assert_boxes_lie_on_the_white(dataset):
    assert sorted(len(found) for _, _, found in dataset) == [0] + [1] * 8
    assert dataset.classes == ["no", "valve: 1"]
    for _, pixels, found in dataset:
        for x1, y1, x2, y2 in found.xyxy.round().astype(int):
            assert (x1, y1, x2, y2) == BOX and pixels[y1:y2, x1:x2].mean() > 240


def test_pycocotools_supervision_and_foveal_load_coco(items, tmp_path):
    out = written(items, tmp_path, "coco")
    coco = COCO(out)
    assert [image["file_name"] for image in coco.imgs.values()][:3] == ["a/1.jpg", "b/1.jpg", "a/1.png"]
    assert coco.imgs[9]["caption"] == "Nothing, really."
    assert {(*one["bbox"], one["area"], one["score"]) for one in coco.anns.values()} == {(40, 10, 20, 20, 400, 0.75)}
    assert len(coco.loadRes(list(coco.anns.values())).anns) == 8
    assert_boxes_lie_on_the_white(sv.DetectionDataset.from_coco(str(tmp_path / "photos"), str(out)))
    rows = read_rows(out, BoxRow, images=tmp_path / "photos")
    assert {row.image: [one.box for one in row.objects] for row in rows} == {i.path: [*i.boxes] for i in items}


def test_yolo_has_an_upright_copy_and_a_label_file_for_each_image(items, tmp_path):
    before = {item.path: item.path.read_bytes() for item in items}
    out = written(items, tmp_path, "yolo")
    assert_boxes_lie_on_the_white(
        sv.DetectionDataset.from_yolo(*(str(out / n) for n in ("images", "labels", "data.yaml")))
    )
    sources = json.loads((out / "sources.json").read_text())
    assert len({Path(name).stem.lower() for name in sources}) == len(set(sources.values())) == 9
    for name in sources:
        with Image.open(out / "images" / name) as copy:  # as a tool that ignores EXIF sees it
            assert copy.size == (80, 40) and copy.convert("L").getpixel((50, 20)) > 240
        assert (out / "images" / name).stat().st_nlink == 1
    assert (out / "images" / "a_1.jpg").read_bytes() == before[items[0].path]
    assert before == {path: path.read_bytes() for path in before}
    train, val = ({row.image.name for row in read_rows(out, BoxRow, split=split)} for split in ("train", "val"))
    assert (len(train), len(val), train | val) == (8, 1, set(sources))


@pytest.mark.parametrize(("format", "read"), [("csv", pd.read_csv), ("parquet", pd.read_parquet)])
def test_pandas_loads_the_tables(items, tmp_path, format, read):
    table = read(written(items, tmp_path, format))
    assert [tmp_path / "photos" / name for name in table.image] == [item.path for item in items]
    assert tuple(table.loc[0, ["x1", "y1", "x2", "y2", "score", "width", "label"]]) == (*BOX, 0.75, 80, "valve: 1")
    assert table.label.isna().tolist() == [False] * 8 + [True] and table.caption[8] == "Nothing, really."


@settings(max_examples=25)
@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="/\0."), min_size=1, max_size=12))
def test_any_text_survives_csv_and_is_never_a_formula(text):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for start in ("", "=", "\t@"):
            item = Item(root / f"{start}{text}.jpg", (80, 40), [BOX], [start + text], caption=start + text)
            out = export_items([item], root / f"{len(start)}.csv", root=root).path
            with out.open(encoding="utf-8-sig", newline="") as file:
                [row] = csv.DictReader(file)
            assert root / row["image"] == item.path and row["label"] == row["caption"] in (
                item.caption,
                f"'{item.caption}",
            )
            assert not any(cell.startswith(tuple("=+-@\t\r")) for cell in row.values())


def test_a_name_that_is_not_utf8_is_intact_in_coco_and_escaped_in_tables(tmp_path, caplog):
    items = [Item(tmp_path / "photos" / os.fsdecode(b"caf\xe9.jpg"), (80, 40))]
    assert json.loads(written(items, tmp_path, "coco").read_text())["images"][0]["file_name"] == items[0].path.name
    assert pd.read_csv(written(items, tmp_path, "csv")).image[0] == "caf\\xe9.jpg" and "not UTF-8" in caplog.text
    assert pd.read_parquet(written(items, tmp_path, "parquet")).image[0] == "caf\\xe9.jpg"


@pytest.mark.parametrize("format", FORMATS)
def test_nothing_is_replaced(items, tmp_path, format):
    (tmp_path / NAMES[format]).write_text("mine")
    with pytest.raises(InputError, match="never replaces"):
        written(items, tmp_path, format)
    assert (tmp_path / NAMES[format]).read_text() == "mine"


def test_a_failure_leaves_nothing_behind(items, tmp_path):
    items[3].path.write_bytes(b"damaged")
    with pytest.raises(InputError, match=r"2\.JPG"):
        written(items, tmp_path, "yolo")
    assert os.listdir(tmp_path) == ["photos"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["out.txt"], "give --format"),
        (["out.jpg", "--format", "csv"], "is a .csv file"),
        (["out.json", "--format", "yolo"], "is a folder"),
        (["out", "--format", "voc"], "one of coco"),
        (["nowhere/out.csv"], "does not exist"),
        (["photos/out"], "export outside"),
        (["out", "--vectors"], "no place for"),
        (["out.csv", "--query", " "], "empty"),
        (["out.csv", "--min-score", "2"], "from 0 to 1"),
    ],
)
def test_a_bad_export_is_refused_before_any_indexing(cli, home, items, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    result = cli("export", "photos", *arguments)
    assert result.returncode == 2 and cause in result.stderr and not foveal.status().folders


def test_hot_spots_are_separate_and_a_speck_is_left_out():
    heat = np.zeros((10, 10), np.float32)
    heat[1:4, 1:4] = heat[6:9, 5:9] = heat[0, 9] = 1
    assert iou(hot_spots(heat), [(0.1, 0.1, 0.4, 0.4), (0.5, 0.6, 0.9, 0.9)]).round().tolist() == [[1, 0], [0, 1]]
    assert hot_spots(np.zeros((4, 4), np.float32)).tolist() == [[0, 0, 1, 1]]


@pytest.mark.weights
def test_real_photos_from_a_quick_index(cli, home, samples, tmp_path):
    folder, cat = tmp_path / "photos", Image.open(samples["chelsea"]).convert("RGB")
    pair = Image.new("RGB", (2 * cat.width + 60, cat.height), "gray")
    pair.paste(cat), pair.paste(cat, (cat.width + 60, 0))
    save(folder / "a" / "1.jpg", pair, orientation=6)
    shutil.copy(samples["astronaut"], folder)
    library = foveal.Library(folder)
    library.update(quick=True)
    foveal.set_caption(folder / "a" / "1.jpg", "Mila, twice")

    table = pd.read_parquet(export(library, tmp_path / "all.parquet").path)
    cats = table[table.label == "cat"]
    assert set(cats.image) == {"a/1.jpg"} and set(cats.caption) == {"Mila, twice"} and "person" in set(table.label)
    np.testing.assert_allclose(cats.image_vector.iloc[0], foveal.scene(folder / "a" / "1.jpg").vector)
    assert np.linalg.norm(cats.box_vector.iloc[0]) == pytest.approx(1, abs=0.01)

    assert (
        cli("export", folder, tmp_path / "q.json", "--query", "cats", "--query", "a flag", "--vectors").returncode == 0
    )
    coco = COCO(tmp_path / "q.json")
    assert [category["name"] for category in coco.cats.values()] == ["cat", "a flag"]
    left, right = sorted(one["bbox"] for one in coco.loadAnns(coco.getAnnIds(catIds=1)))
    assert left[0] + left[2] < cat.width + 60 and right[0] > cat.width
    [flag] = coco.loadAnns(coco.getAnnIds(catIds=2))
    assert flag["bbox"][0] + flag["bbox"][2] < 200 and len(flag["vector"]) == 768

    assert cli("export", folder, tmp_path / "none.csv", "--query", "giraffe").returncode == 1
    assert not (tmp_path / "none.csv").exists()
