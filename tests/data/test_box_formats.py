"""YOLO, Pascal VOC and Visual Genome, saved detections, and average precision."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

import foveal
from foveal.data.detections import read_detections, write_detections
from foveal.data.read import read_rows, row_kind
from foveal.data.rows import BoxRow, ImageRow, Object, Region, RegionRow
from foveal.errors import InputError
from foveal.metrics.detection import BoxMatches

from support.label_files import DOG, DOG_LINE, objects, write

YOLO_LAYOUTS = {
    "Ultralytics": {
        "data.yaml": "path: /moved/away\ntrain: images/train\ntest:\nnames:\n  0: no\n  1: dog\n",
        "images/train/a.jpg": None,
        "images/train/b.jpg": None,
        "labels/train/a.txt": DOG_LINE,
    },
    "Roboflow": {
        "data.yaml": "train: ../train/images\nnames: ['cat', 'dog']\n",
        "train/images/a.jpg": None,
        "train/images/b.jpg": None,
        "train/labels/b.txt": "",
        "train/labels/a.txt": "1 0.1 0.1 0.3 0.1 0.2 0.5",  # an outline
    },
    "a list file": {
        "data.yaml": "train: train.txt\nkpt_shape: [1, 2]\nnames: [cat, dog]\n",
        "train.txt": "./images/a.jpg\n.\\images\\b.jpg\n",
        "images/a.jpg": None,
        "images/b.jpg": None,
        "images/c.jpg": None,
        "labels/a.txt": "1 0.2 0.3 0.2 0.4 0.9 0.9",
    },
    "another machine's paths": {
        "data.yaml": "train: C:\\Users\\me\\set\\train\nnames: [cat, dog]\n",
        "train/a.jpg": None,
        "train/b.jpg": None,
        "train/a.txt": DOG_LINE,
    },
    "CVAT": {
        "data.yaml": "path: .\ntrain: train.txt\nnames: [cat, dog]\n",
        "train.txt": "data/images/train/a.jpg\ndata/images/train/b.jpg\n",
        "images/train/a.jpg": None,
        "images/train/b.jpg": None,
        "labels/train/a.txt": DOG_LINE,
    },
    "labelImg": {"classes.txt": "\ufeffcat\r\ndog\r\n", "a.jpg": None, "b.jpg": None, "a.txt": f"\r\n{DOG_LINE}"},
}


@pytest.mark.parametrize("layout", YOLO_LAYOUTS)
def test_yolo_layouts(tmp_path, layout):
    write(tmp_path, YOLO_LAYOUTS[layout])
    expected = {"a.jpg": (DOG,), "b.jpg": ()}
    assert objects(tmp_path) == objects(tmp_path / next(iter(YOLO_LAYOUTS[layout]))) == expected
    assert row_kind(tmp_path) is ImageRow  # to a captioner it is still a folder of images


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_yolo_fractions_are_of_the_upright_image(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (100, 200)).save(tmp_path / f"a.{suffix}", exif=exif)
    assert objects(write(tmp_path, {"classes.txt": "cat\ndog", "a.txt": DOG_LINE})) == {f"a.{suffix}": (DOG,)}


def test_yolo_splits_are_never_mixed(tmp_path):
    files = {"images/train/a.jpg": None, "images/val/b.jpg": None, "labels/val/b.txt": DOG_LINE}
    write(tmp_path, {"data.yaml": "train: images/train\nvalidation: images/val\nnames: [cat, dog]", **files})
    assert objects(tmp_path, split="val") == {"b.jpg": (DOG,)}
    with pytest.raises(InputError, match="choose one with --split, or to train give --split train --val-split val"):
        objects(tmp_path)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.txt": "2 0.5 0.5 0.1 0.1"}, r"a.txt, line 1: the class 2 has no name"),
        ({"a.txt": "\n0 20 10 60 50"}, "line 2: YOLO's numbers are fractions"),
        ({"a.txt": "0 0,5 0,5 0,1 0,1"}, "expected a class number"),
        ({"a.txt": "0 0.5 0.5 nan 0.1"}, "expected a class number"),
        ({"a.txt": DOG_LINE, "a.png": None}, "could label a.jpg or a.png"),
        ({"a.txt": DOG_LINE, "a.jpg": "text"}, "its size"),
        ({"classes.txt": "\ncat\ndog"}, "line 1: is blank"),
        ({}, "no image has a .txt"),
        ({"data.yaml": "train: list.txt\nnames: [a]", "list.txt": "/old/b.jpg"}, "lists /old/b.jpg, which is not"),
        ({"data.yaml": "train: /old/x/images\nnames: [a]", "images/a.jpg": None}, "train images are not at"),
        ({"data.yaml": "train: ../x/images\nnames: [a]", "images/a.jpg": None}, "train images are not at"),
        ({"data.yaml": "names: [a"}, "not valid YAML"),
        ({"data.yaml": "train: gone\nnames: [a]"}, "train images are not at"),
    ],
)
def test_bad_yolo_data_is_named(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        objects(write(tmp_path, {"classes.txt": "cat\ndog", "a.jpg": None} | files))


def voc(width=200, xmin="21"):
    box = f"<bndbox><xmin>{xmin}</xmin><ymin> 11 </ymin><xmax>60.0</xmax><ymax>50</ymax></bndbox>"
    return (
        f"<annotation><filename>old name.jpg</filename><size><width>{width}</width><height>100</height></size>"
        f"<object><part><name>head</name>{box.replace('50', '30')}</part><name>dog</name>{box}</object>"
        f"<object><name>cat</name><difficult>1</difficult>{box}</object></annotation>"
    )


def test_voc_in_the_challenges_folders_and_beside_its_images(tmp_path):
    files = {"Annotations/a.xml": voc(), "Annotations/b.xml": "<annotation/>", "SegmentationClass/a.png": None}
    files |= {"ImageSets/Main/train.txt": "a\n", "ImageSets/Main/val.txt": "b\n"}
    root = write(tmp_path / "voc", files | {"JPEGImages/a.jpg": None, "JPEGImages/b.jpg": None})
    [row] = read_rows(root, BoxRow, split="train")
    assert (row.image.name, row.objects, row.ignored) == ("a.jpg", (DOG,), (Object("cat", DOG.box),))
    assert objects(root / "Annotations", split="val") == {"b.jpg": ()}
    beside = write(tmp_path / "mine", {"x/a.png": None, "y/a.png": None})
    write(beside, {"x/a.xml": voc(), "y/a.xml": "<annotation/>", "y/._a.xml": "\0"})
    assert [(row.image.parent.name, row.objects) for row in read_rows(beside, BoxRow)] == [("x", (DOG,)), ("y", ())]


def test_each_year_of_vocdevkit_has_its_own_lists(tmp_path):
    for year, lists in (
        ("VOC2007", {"trainval": "a\n", "test": "b.jpg\n"}),
        ("VOC2012", {"trainval": "a\nb", "val": "a"}),
    ):
        files = {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}
        for stem in "ab":
            files |= {f"Annotations/{stem}.xml": voc(), f"JPEGImages/{stem}.jpg": None}
        write(tmp_path / year, files)

    def images(split):
        return [(row.image.parts[-3], row.image.stem) for row in read_rows(tmp_path, BoxRow, split=split)]

    assert (images("test"), images("val")) == ([("VOC2007", "b")], [("VOC2012", "a")])
    assert images("trainval") == [("VOC2007", "a"), ("VOC2012", "b")]


def test_boxes_drawn_before_the_exif_turn_are_refused(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (100, 200)).save(tmp_path / "a.jpg", exif=exif)
    assert objects(write(tmp_path, {"a.xml": voc()})) == {"a.jpg": (DOG,)}
    Image.new("RGB", (200, 100)).save(tmp_path / "a.jpg", exif=exif)
    with pytest.raises(InputError, match="100x200 after its EXIF turn"):
        objects(tmp_path)


def test_a_few_wrong_sizes_are_skipped_and_more_are_refused(tmp_path, caplog):
    def sized(wrong):
        sizes = [{"image_id": number, "width": 200 + (number < wrong), "height": 100} for number in range(100)]
        return read_rows(write(tmp_path, {"image_data.json": sizes}) / "regions.json", RegionRow)

    write(tmp_path, {f"{number}.jpg": None for number in range(100)})
    write(tmp_path, {"regions.json": [{"id": number, "regions": []} for number in range(100)]})
    assert [row.image_id for row in sized(1)] == [str(number) for number in range(1, 100)]
    assert "item 1: skipped: an image of another size" in caplog.text
    with pytest.raises(InputError, match="201x100"):
        sized(2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [(voc(width=400), "400x100 image"), (voc(xmin="left"), "line 1: 'bndbox'"), ("<a", "XML"), ("<a/>", "not Pascal")],
)
def test_bad_voc_data_is_named(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        objects(write(tmp_path, {"a.jpg": None, "a.xml": text}))


def test_visual_genome_regions(tmp_path, caplog):
    region = {"phrase": "a  brown dog", "x": 20, "y": 10, "width": 40, "height": 40}
    regions = [region, region | {"phrase": " "}, region | {"width": 0}]
    write(tmp_path, {"region_descriptions.json": [{"id": 7, "regions": regions}], "VG_100K_2/7.jpg": None})
    [row] = read_rows(tmp_path / "region_descriptions.json", RegionRow, images=tmp_path)
    assert (row.image_id, row.regions) == ("7", (Region("a brown dog", DOG.box),))
    assert "(2 in all)" in caplog.text
    write(tmp_path, {"image_data.json": [{"image_id": 7, "width": 800, "height": 400}]})
    with pytest.raises(InputError, match="800x400"):
        read_rows(tmp_path / "region_descriptions.json", RegionRow, images=tmp_path)


def test_average_precision_of_a_worked_case():
    near, far = (0, 0, 10, 10), (50, 50, 60, 60)
    truths = [[("dog", near)], [("dog", near), ("cat", far)], []]
    # By score: right, wrong on an image with no objects, a repeat, right.
    predictions = [[("dog", near, 0.9), ("dog", near, 0.7)], [("dog", near, 0.6)], [("dog", far, 0.8)]]
    report = BoxMatches(predictions, truths).report()
    assert report["AP50 dog"] == pytest.approx(100 * (51 + 50 * 2 / 4) / 101)
    assert report["AP50 cat"] == 0 and report["AP50"] == pytest.approx(report["AP50 dog"] / 2)
    in_a_crowd = BoxMatches(predictions, truths, [[], [], [("dog", (40, 40, 90, 90))]]).report()
    assert in_a_crowd["AP50 dog"] == pytest.approx(100 * (51 + 50 * 2 / 3) / 101)
    assert BoxMatches([[], [], []], truths).report()["AP"] == 0


@given(st.lists(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 9)), unique=True), min_size=1).filter(any))
def test_the_truth_itself_scores_100(images):
    truths = [[(label, (5 * x, 0, 5 * x + 4, 4)) for label, x in image] for image in images]
    found = [[(*item, 0.5) for item in image] for image in truths]
    assert BoxMatches(found, truths).report()["AP"] == pytest.approx(100)


@pytest.mark.parametrize("name", ["saved.json", "saved.jsonl"])
def test_saved_detections_are_read_back_and_scored_without_the_images(tmp_path, name):
    shared = {"image_id": 4, "category_id": 18}
    document = {
        "images": [{"id": 4, "file_name": "a.jpg"}, {"id": 9, "file_name": "b.jpg"}],
        "categories": [{"id": 18, "name": "dog"}],
        "annotations": [shared | {"bbox": [20, 10, 40, 40]}, shared | {"bbox": [100, 0, 99, 99], "iscrowd": 1}],
    }
    data = write(tmp_path, {"data.json": document}) / "data.json"
    rows = read_rows(data, BoxRow, need_images=False)
    found = [[("dog", (110, 10, 130, 30), 0.9), ("dog", DOG.box, 0.5)], []]
    write_detections(tmp_path / name, rows, found, data)
    assert read_detections(tmp_path / name, rows, data) == found
    assert foveal.evaluate("detect", data, predictions=tmp_path / name)["AP"] == pytest.approx(100)
    write(tmp_path, {"other.json": [shared | {"bbox": [20, 10, 40, 40], "score": 0.5}]})
    assert read_detections(tmp_path / "other.json", rows, data) == [found[0][1:], []]
