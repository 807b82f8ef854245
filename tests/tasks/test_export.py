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
from PIL import ExifTags, Image
from pycocotools.coco import COCO

import foveal
from foveal.data.export import Item
from foveal.data.read import DataSet, read_rows
from foveal.data.rows import BoxRow
from foveal.errors import InputError
from foveal.perception.image import read_image
from foveal.store.captions import CaptionTables
from foveal.store.database import open_store
from foveal.tasks.caption.edits import Editor
from foveal.tasks.caption.vlm import Caption, GeneralCaptioner
from foveal.tasks.export import FORMATS, export, export_items

from support.image_files import dng, document, flat_jpeg, xmp_with_turn
from support.serving import index_without_models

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
    assert Image.open(out / "images" / "a_1.jpg").tobytes() == Image.open(items[0].path).tobytes()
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


sides = st.lists(st.integers(0, 400), min_size=2, max_size=2, unique=True).map(sorted)
tenths = st.builds(lambda x, y: (x[0] / 10 + 2, y[0] / 10, x[1] / 10 + 2, y[1] / 10), sides, sides)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(["no", "7", "a, b", "猫: 1"]), tenths), min_size=1, max_size=4, unique=True))
def test_foveal_reads_back_the_boxes_that_it_exports(labelled):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        labels, boxes = zip(*labelled, strict=True)
        items = [Item(save(root / "photos" / "a.jpg"), (80, 40), boxes, labels)]
        for format in ("coco", "csv", "yolo"):
            options = {"split": "train"} if format == "yolo" else {"images": root / "photos"}
            [row] = read_rows(written(items, root, format), BoxRow, **options)
            assert tuple(one.label for one in row.objects) == labels
            np.testing.assert_allclose([one.box for one in row.objects], boxes, atol=2e-3)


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


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_yolo_export_tells_nothing_of_a_place_or_a_person(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist], exif[ExifTags.Base.Orientation] = "Ada Marsh", orientation
    (path := tmp_path / "photos" / name).parent.mkdir()
    Image.new("RGB", (80, 80)).save(path, exif=exif, xmp=b"Ada Marsh", comment="Ada Marsh")
    [copy] = written([Item(path, (80, 80), [BOX], ["dog"])], tmp_path, "yolo").glob("images/*")
    assert b"Ada Marsh" in path.read_bytes() and b"Ada Marsh" not in copy.read_bytes()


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
        (["out.csv", "--masks"], "no place for masks"),
        (["out.csv", "--query", " "], "empty"),
        (["out.csv", "--min-score", "2"], "from 0 to 1"),
    ],
)
def test_a_bad_export_is_refused_before_any_indexing(cli, home, items, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    result = cli("export", "photos", *arguments)
    assert result.returncode == 2 and cause in result.stderr and not foveal.status().folders


def test_each_class_gives_its_share_of_the_validation_images(tmp_path):
    path = save(tmp_path / "photos" / "Café & co.jpg")
    labels = [["dog", "umbrella"] if number % 2 == 0 else ["dog"] for number in range(20)]
    out = written([Item(path, (80, 40), [BOX] * len(own), own) for own in labels], tmp_path, "yolo")
    val = read_rows(out, BoxRow, split="val")
    assert sorted(len(row.objects) for row in val) == [1, 2]
    assert (out / "images" / "Cafe_co.jpg").exists()


def test_a_jpeg_too_large_to_decode_whole_is_copied_reduced(tmp_path):
    path = save(tmp_path / "photos" / "a.jpg")
    path.write_bytes(flat_jpeg(30000, 10000))
    path.with_name("a.jpg.xmp").write_text('tiff:Orientation="3"')
    out = written([Item(path, (30000, 10000), [(0, 0, 10000, 10000)], ["sky"])], tmp_path, "yolo")
    [row] = read_rows(out, BoxRow, split="train")
    assert row.objects[0].box == pytest.approx((0, 0, 2500, 2500), abs=0.1)


@pytest.mark.parametrize("format", ["coco", "csv", "yolo"])
@pytest.mark.parametrize("scores", [[0.75], []])
def test_a_detectors_boxes_are_read_back_as_model_labelled(tmp_path, format, scores):
    out = written([Item(save(tmp_path / "photos" / "a.jpg"), (80, 40), [BOX], ["dog"], scores)], tmp_path, format)
    data = DataSet(out, images=tmp_path / "photos")
    assert data.rows(BoxRow, "train" if format == "yolo" else None) and data.model_labelled == bool(scores)


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_a_mask_of_two_parts_is_read_by_other_tools(tmp_path, format):
    parts = [(40, 10, 46, 10, 46, 30, 40, 30), (54, 10, 60, 10, 60, 30, 54, 30)]
    item = Item(save(tmp_path / "photos" / "a.jpg"), (80, 40), [BOX], ["dog"], [0.5], polygons=[parts])
    out = written([item], tmp_path, format)
    if format == "coco":
        coco = COCO(out)
        mask = coco.annToMask(coco.anns[1])
        assert coco.anns[1]["area"] == mask.sum() == 240
    else:
        [(_, _, found)] = sv.DetectionDataset.from_yolo(*(str(out / n) for n in ("images", "labels", "data.yaml")))
        [mask] = found.mask
        assert read_rows(out, BoxRow, split="train")[0].objects[0].box == pytest.approx(BOX, abs=0.01)
    assert mask[20, 43] and mask[20, 57] and not mask[20, 50]


@pytest.mark.weights
def test_an_export_shows_the_folder_as_it_is_now(home, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("foveal.tasks.detect.folder.PAGE", 2)
    folder = tmp_path / "photos"
    paths = [save(folder / f"{number}.png", Image.new("RGB", (80, 40), number)) for number in range(7)]
    library = foveal.Library(index_without_models(folder))
    store = open_store()
    texts = {store.identify(path): ("A model's", 0.5) for path in paths[:2]}
    CaptionTables(store).add_captions(GeneralCaptioner(device="cpu").key, texts)
    foveal.set_caption(paths[1], "Mine")
    Editor().write(paths[6], Caption("A model's", 0.5), "txt")
    paths[6].with_suffix(".txt").write_text("Typed")
    paths[2].unlink(), paths[3].unlink()
    paths[4].write_bytes(b"damaged")
    shutil.copy(paths[1], paths[5])
    report = library.export(tmp_path / "out.json")
    images = json.loads(report.path.read_text())["images"]
    captions = {"0.png": "A model's", "1.png": "Mine", "5.png": "Mine", "6.png": "Typed"}
    assert {image["file_name"]: image["caption"] for image in images} == captions
    assert (report.images, report.boxes) == (4, 4) and "skipped" in caplog.text and "4.png" in caplog.text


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

    done = cli("export", folder, tmp_path / "q.json", "--query", "cats", "--query", "a flag", "--vectors")
    assert done.returncode == 0 and "'cats' is labelled with the detector's name for it, 'cat'" in done.stderr
    coco = COCO(tmp_path / "q.json")
    assert [category["name"] for category in coco.cats.values()] == ["cat", "a flag"]
    left, right = sorted(one["bbox"] for one in coco.loadAnns(coco.getAnnIds(catIds=1)))
    assert left[0] + left[2] < cat.width + 60 and right[0] > cat.width
    [flag] = coco.loadAnns(coco.getAnnIds(catIds=2))
    assert flag["bbox"][0] + flag["bbox"][2] < 200 and len(flag["vector"]) == 768

    assert cli("export", folder, tmp_path / "none.csv", "--query", "giraffe").returncode == 1
    assert not (tmp_path / "none.csv").exists()


@pytest.mark.parametrize(("out", "copies"), [("out.json", "out_images-2"), ("photos/out.json", "photos/.out_images")])
def test_coco_names_copies_of_the_pictures_that_other_tools_cannot_open(tmp_path, home, out, copies):
    root = (plain := save(tmp_path / "photos" / "plain.jpg")).parent
    (root / "a.tif").write_bytes(document([Image.new("RGB", (9, 9)), Image.open(plain)], "TIFF"))
    (root / "b.dng").write_bytes(dng(*[Image.open(plain).resize((800, 400))] * 2))
    Image.open(plain).transpose(STORED[6]).save(root / "c.jpg")
    (root / "c.jpg.xmp").write_bytes(xmp_with_turn(6))
    (tmp_path / "out_images").mkdir()
    paths = [root / name for name in ("a.tif#page=2", "b.dng", "c.jpg", "plain.jpg")]
    for path in paths:
        foveal.review_box(path, "patch", np.multiply(BOX, read_image(path).size_wh[0] / 80).tolist())
    assert foveal.export_reviews(root, tmp_path / out).copies == tmp_path / copies

    coco = COCO(tmp_path / out)
    assert [image["file_name"] == "plain.jpg" for image in coco.imgs.values()] == [False, False, False, True]
    for annotation in coco.anns.values():
        (x, y, width, height), image = annotation["bbox"], coco.imgs[annotation["image_id"]]
        opened = Image.open(root / image["file_name"]).convert("L")
        assert opened.size == (image["width"], image["height"])
        assert np.mean(opened.crop((x, y, x + width, y + height))) > 230
    assert [row.image for row in read_rows(tmp_path / out, BoxRow, images=root)] == paths


def test_what_an_unfinished_image_lacks_is_not_exported_as_background(tmp_path, home):
    root, paths = tmp_path / "photos", [save(tmp_path / "photos" / f"{turn}.jpg", orientation=turn) for turn in (1, 3)]
    for path in paths:
        foveal.review_box(path, "patch", BOX)
    assert foveal.export_reviews(root, tmp_path / "unmarked").unfinished == 0  # nobody has used the marks
    foveal.mark_complete(paths[0], "patch")

    report = foveal.export_reviews(root, tmp_path / "yolo")
    assert (report.images, report.unfinished) == (2, 1) and (report.path / "labels" / "3.txt").read_text()
    lists = [(report.path / f"{split}.txt").read_text().split() for split in ("train", "val", "unfinished")]
    assert lists == [["./images/1.jpg"], ["./images/1.jpg"], ["./images/3.jpg"]]
    rows = read_rows(foveal.export_reviews(root, tmp_path / "out.json").path, BoxRow, images=root)
    assert [(len(row.objects), [one.box for one in row.ignored]) for row in rows] == [(1, []), (1, [(0, 0, 80, 40)])]
