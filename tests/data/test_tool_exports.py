"""The files and folders that labelling tools and public data sets really have."""

import gzip
import json
import unicodedata

import pytest

import foveal
from foveal.data import names
from foveal.data.export import Item, write_csv
from foveal.data.predictions import predicted_captions
from foveal.data.read import DataSet, read_rows
from foveal.data.rows import BoxRow, CaptionRow, ExpressionRow, ImageRow, PairRow, QuestionRow, Region, RegionRow
from foveal.errors import InputError

from support.label_files import DOG, DOG_LINE, objects, write

CLASSES = "cat\ndog\n"
NAMES = "names: [cat, dog]\n"
BNDBOX = "<bndbox><xmin>21</xmin><ymin>11</ymin><xmax>60</xmax><ymax>50</ymax></bndbox>"
CVAT_BOX = '<box label="dog" xtl="20" ytl="10" xbr="60" ybr="50"/>'
PERCENT = {"x": 10, "y": 10, "width": 20, "height": 40, "rotation": 0, "rectanglelabels": ["dog"]}
SIZE = {"original_width": 200, "original_height": 100}


def voc(shape=BNDBOX):
    return f"<annotation><object><name>dog</name>{shape}</object></annotation>"


def coco(*files, **annotation):
    box = {"category_id": 1, "bbox": [20, 10, 40, 40]} | annotation
    return {
        "images": [{"id": number, "file_name": name} for number, name in enumerate(files)],
        "categories": [{"id": 0, "name": "pets"}, {"id": 1, "name": "dog"}],
        "annotations": [box | {"id": number, "image_id": number} for number in range(len(files))],
    }


def cvat(shape=CVAT_BOX, subsets=("",)):
    images = (f'<image id="0" name="a.jpg" {own} width="200" height="100">{shape}</image>' for own in subsets)
    return f'<?xml version="1.0"?>\n<annotations><version>1.1</version>{"".join(images)}</annotations>'


def studio(value=PERCENT, image="/data/upload/3/0a1b2c3d-a.jpg"):
    return [{"data": {"photo": image}, "annotations": [{"result": [{"id": "x", **SIZE, "value": value}]}]}]


def create_ml(name):
    place = {"x": 40, "y": 30, "width": 40, "height": 40}
    return [{"image": name, "annotations": [{"label": "dog", "coordinates": place}]}]


def both(pattern, content=None, subsets=("train", "val")):
    return {pattern.format(subset): content for subset in subsets}


ROBOFLOW, CAPITALS = ("train", "valid"), ("Train", "Validation")
SPLIT_LAYOUTS = {
    "classes beside split folders": {"classes.txt": CLASSES}
    | both("images/{}/a.jpg")
    | both("labels/{}/a.txt", DOG_LINE),
    "labels/valid for images/val": {"data.yaml": f"train: images/train\nval: images/val\n{NAMES}"}
    | both("images/{}/a.jpg")
    | both("Labels/{}/a.txt", DOG_LINE, ROBOFLOW),
    "labelImg in two folders": {"train/classes.txt": CLASSES, "val/classes.txt": "dog\ncat\n"}
    | {"train/a.txt": DOG_LINE, "val/a.txt": "0" + DOG_LINE[1:]}
    | both("{}/a.jpg"),
    "CVAT for Ultralytics": {"data.yaml": f"Train: Train.txt\nValidation: Validation.txt\npath: .\n{NAMES}"}
    | {f"{subset}.txt": f"data/images/{subset}/a.jpg\n" for subset in CAPITALS}
    | both("images/{}/a.jpg", None, CAPITALS)
    | both("labels/{}/a.txt", DOG_LINE, CAPITALS),
    "Darknet": {"obj.data": "classes = 2\ntrain = data/train.txt\nvalid = data/valid.txt\nnames = data/obj.names\n"}
    | {"obj.names": CLASSES}
    | {f"{subset}.txt": f"data/obj_{subset}_data/a.jpg\n" for subset in ROBOFLOW}
    | both("obj_{}_data/a.jpg", None, ROBOFLOW)
    | both("obj_{}_data/a.txt", DOG_LINE, ROBOFLOW),
    "Roboflow for Darknet": {"README.roboflow.txt": "Exported"}
    | both("{}/_darknet.labels", CLASSES, ROBOFLOW)
    | both("{}/a.jpg", None, ROBOFLOW)
    | both("{}/a.txt", DOG_LINE, ROBOFLOW),
    "Roboflow VOC": both("{}/a.jpg", None, ROBOFLOW) | both("{}/a.xml", voc(), ROBOFLOW),
    "longer names": both("dogs_{}_v2/a.jpg") | both("dogs_{}_v2/a.xml", voc()),
    "VOC with lists at the top": both("{}-1.jpg")
    | both("{}-1.xml", voc())
    | {"train.txt": "train-1", "val.txt": "val-1.jpg"},
    "YOLO with classes in each split": both("images/{}/a.jpg")
    | both("labels/{}/a.txt", DOG_LINE)
    | both("labels/{}/classes.txt", CLASSES),
    "VOC in mirrored folders": both("images/{}/a.jpg") | both("annotations/{}/a.xml", voc()),
    "Roboflow COCO": both("{}/a.jpg", None, ROBOFLOW) | both("{}/_annotations.coco.json", coco("a.jpg"), ROBOFLOW),
    "Roboflow CSV": both("{}/a.jpg")
    | both("{}/_annotations.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,200,100,dog,20,10,60,50\n"),
    "Roboflow Create ML": both("{}/a.jpg") | both("{}/_annotations.createml.json", create_ml("a.jpg")),
    "COCO itself": both("{}2017/a.jpg")
    | both("annotations/instances_{}2017.json", coco("a.jpg"))
    | both("annotations/person_keypoints_{}2017.json", coco("a.jpg")),
    "CVAT COCO": both("images/{}/a.jpg", None, CAPITALS)
    | both("annotations/instances_{}.json", coco("a.jpg"), CAPITALS),
    "a CVAT project": {"annotations.xml": cvat(subsets=[f'subset="{subset}"' for subset in CAPITALS])}
    | both("images/{}/a.jpg", None, CAPITALS),
}


@pytest.mark.parametrize("layout", SPLIT_LAYOUTS)
@pytest.mark.parametrize("place", ["pets", "labels/pets", "images/train/pets"])
def test_splits_are_known_and_never_mixed(tmp_path, layout, place):
    tmp_path = write(tmp_path / place, SPLIT_LAYOUTS[layout])
    for split in ("train", "val"):
        [row] = read_rows(tmp_path, BoxRow, split=split)
        assert row.objects == (DOG,) and split in str(row.image.relative_to(tmp_path)).lower()
    with pytest.raises(InputError, match="give --split train --val-split val"):
        objects(tmp_path)
    assert len(read_rows(tmp_path, BoxRow, split="all")) == 2
    assert DataSet(tmp_path).kind("val", boxes=True) is BoxRow


def test_a_folder_beside_a_known_split_is_a_split_too(tmp_path):
    write(tmp_path, {"train/a.jpg": None, "train/a.xml": voc(), "holdout/b.jpg": None, "holdout/b.xml": voc()})
    assert objects(tmp_path, split="holdout") == {"b.jpg": (DOG,)}
    with pytest.raises(InputError, match="'holdout', 'train'"):
        objects(tmp_path)


def test_voc_lists_of_any_name_are_splits(tmp_path):
    lists = {"Train": "a\n", "batch 2": "b\n", "dog_train": "a  1\nc -1\n"}
    files = both("Annotations/{}.xml", voc(), "abc") | both("JPEGImages/{}.jpg", None, "abc")
    write(tmp_path, files | {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()})
    found = [[*objects(tmp_path, split=split)] for split in ("train", "batch 2", "other")]
    assert found == [["a.jpg"], ["b.jpg"], ["c.jpg"]]


def test_captions_have_splits_by_folder_but_photos_of_trains_do_not(tmp_path):
    write(tmp_path / "set", both("{}/a.jpg") | both("{}/a.txt", "a dog"))
    with pytest.raises(InputError, match="choose one"):
        read_rows(tmp_path / "set", CaptionRow)
    write(tmp_path / "own", both("{}/a.jpg", None, ("train", "bus")) | both("{}/a.txt", "it goes", ("train", "bus")))
    assert len(read_rows(tmp_path / "own", CaptionRow)) == 2
    table = write(tmp_path, {"a.csv": "image,caption\nset/train/a.jpg,one\nset/val/a.jpg,two\n"}) / "a.csv"
    with pytest.raises(InputError, match="holds the splits 'train', 'val'"):
        read_rows(table, CaptionRow)
    assert len(read_rows(table, CaptionRow, split="all")) == len(read_rows(table, ImageRow, labelled=False)) == 2
    assert [row.captions for row in read_rows(table, CaptionRow, split="val")] == [("two",)]
    table.write_text("image,caption,subset\nset/train/a.jpg,one,Training\nset/val/a.jpg,two,Validation\n")
    assert [row.captions for row in read_rows(table, CaptionRow, split="val")] == [("two",)]
    write(tmp_path / "bare", both("{}/a.jpg"))
    assert [len(read_rows(tmp_path / "bare", ImageRow, split=split)) for split in (None, "val")] == [2, 1]


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("my dog", "my%20dog"),
        ("café", unicodedata.normalize("NFD", "café")),
        ("IMG_1", "img_1"),
        ("my dog", "0a1b2c3d-my_dog"),
        ("dog", "0a1b2c3d__dog"),
        ("dog", "dog.jpg"),
    ],
)
@pytest.mark.parametrize(("suffix", "content"), [("txt", DOG_LINE), ("xml", voc())], ids=["YOLO", "VOC"])
def test_a_label_reaches_an_image_that_is_spelt_otherwise(tmp_path, image, label, suffix, content):
    files = {f"images/{image}.jpg": None, f"labels/{label}.{suffix}": content}
    write(tmp_path, files | ({"classes.txt": CLASSES} if suffix == "txt" else {}))
    assert objects(tmp_path) == {f"{image}.jpg": (DOG,)}


def test_a_label_with_no_image_is_reported_and_given_to_no_other(tmp_path, caplog):
    files = {"classes.txt": CLASSES, "README.txt": "My dogs"} | both("images/{}.jpg", None, ("x/a", "x/b", "y/c"))
    write(tmp_path, files | both("labels/{}.txt", DOG_LINE, ("x/a", "x/b", "x/c")))
    assert objects(tmp_path) == {"a.jpg": (DOG,), "b.jpg": (DOG,), "c.jpg": ()}
    assert "c.txt: there is no image of its name; skipped 1 of 3" in caplog.text
    with pytest.raises(InputError, match="nor for 2 more"):
        objects(write(tmp_path, both("labels/{}.txt", DOG_LINE, ("x/d", "x/e"))))


@pytest.mark.parametrize("images", ["data", "data/coco8", "data/coco8/images"])
@pytest.mark.parametrize("path", ["coco8", "../datasets/coco8"])
def test_ultralytics_stock_layout(tmp_path, path, images):
    files = both("data/coco8/images/{}/a.jpg") | both("data/coco8/labels/{}/a.txt", DOG_LINE)
    write(tmp_path, files | {"cfg/coco8.yaml": f"path: {path}\ntrain: images/train\nval: images/val\ntest:\nnc: 2\n"})
    [row] = read_rows(tmp_path / "cfg/coco8.yaml", BoxRow, images=tmp_path / images, split="val")
    assert (row.image.parent.name, row.objects[0].label, row.objects[0].box) == ("val", "class_1", DOG.box)


@pytest.mark.parametrize(
    "files",
    [
        {"classes.txt": CLASSES, "labels/0a1b2c3d-a.txt": DOG_LINE},
        {"obj.names": CLASSES, "train.txt": "data/obj_train_data/a.jpg", "obj_train_data/a.txt": DOG_LINE},
        {"data.yaml": f"train: train.txt\n{NAMES}", "train.txt": "data/images/train/a.jpg"}
        | {"labels/train/a.txt": DOG_LINE},
        {"Annotations/a.xml": voc()},
        {"result.json": coco("..\\..\\label-studio\\media\\upload\\4\\0a1b2c3d-a.jpg")},
        {"result.json": coco("/data/local-files/?d=my%20photos/a.jpg")},
        {"result.json": coco("s3://bucket/a.jpg?signature=1")},
        {"annotations.xml": cvat()},
        {"project-3.json": studio()},
    ],
)
def test_an_export_without_images_finds_the_originals(tmp_path, files):
    write(tmp_path / "my photos", {"a.jpg": None})
    assert objects(write(tmp_path / "export", files), images=tmp_path / "my photos") == {"a.jpg": (DOG,)}


def test_label_studio_paths_lead_to_the_exported_images(tmp_path):
    name = "..\\..\\label-studio\\media\\upload\\4\\0a1b2c3d-a.jpg"
    write(tmp_path, {"result.json": coco(name), "images/0a1b2c3d-a.jpg": None, "a.csv": f"image,caption\n{name},dog"})
    expected = {"0a1b2c3d-a.jpg": (DOG,)}
    assert objects(tmp_path) == objects(tmp_path / "result.json", images=tmp_path) == expected
    assert read_rows(tmp_path / "a.csv", CaptionRow, images=tmp_path)[0].image.name in expected


WIDE = '<box label="dog" xtl="20" ytl="20" xbr="60" ybr="40" rotation="90.00"/>'
WIDE_BNDBOX = BNDBOX.replace("11", "21").replace("50", "40")
TALL = (30, 10, 50, 50)
SHAPES = {
    "CVAT rotation": (cvat(WIDE), TALL),
    "CVAT polygon": (cvat('<polygon label="dog" points="20,10;60,30;25,50"/><tag label="day"/>'), DOG.box),
    "CVAT ellipse": (cvat('<ellipse label="dog" cx="40" cy="30" rx="20" ry="10" rotation="90"/>'), TALL),
    "CVAT mask": (cvat('<mask label="dog" rle="1, 2" left="20" top="10" width="40" height="40"/>'), DOG.box),
    "CVAT COCO": (coco("a.jpg", bbox=[20, 20, 40, 20], attributes={"occluded": False, "rotation": 90.0}), TALL),
    "CVAT VOC": (
        voc(f"{WIDE_BNDBOX}<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"),
        TALL,
    ),
    "roLabelImg": (voc("<robndbox><cx>40</cx><cy>30</cy><w>40</w><h>20</h><angle>1.570796</angle></robndbox>"), TALL),
    "Detectron2 corners": (coco("a.jpg", bbox=[20, 10, 60, 50], bbox_mode=0), DOG.box),
    "Detectron2 rotation": (coco("a.jpg", bbox=[40, 30, 40, 20, 90], bbox_mode=4), TALL),
    "COCO outline alone": (coco("a.jpg", bbox=[], segmentation=[[20, 10, 60, 30, 25, 50]]), DOG.box),
    "Label Studio": (studio(), DOG.box),
    "Label Studio rotation": (studio(PERCENT | {"x": 25, "height": 20, "rotation": 90}), TALL),
    "Label Studio polygon": (studio({"points": [[10, 10], [30, 30], [12, 50]], "polygonlabels": ["dog"]}), DOG.box),
    "JSON-MIN": (
        [{"image": "/data/upload/1/a.jpg", "annotator": 1, "annotation_id": 4, "l": [PERCENT | SIZE]}],
        DOG.box,
    ),
    "LabelMe circle": (
        {"imagePath": "a.jpg", "shapes": [{"label": "dog", "shape_type": "circle", "points": [[40, 30], [52, 46]]}]},
        DOG.box,
    ),
    "Create ML": (create_ml("a.jpg"), DOG.box),
    "Label Studio CSV": (
        'annotation_id,annotator,image,label\n4,1,/data/upload/1/a.jpg,"[{}]"\n'.format(
            json.dumps(PERCENT | SIZE).replace('"', '""')
        ),
        DOG.box,
    ),
    "a table": ("image,label,x1,y1,x2,y2,rotation\na.jpg,dog,20,20,60,40,90\n", TALL),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_box_around_it(tmp_path, shape):
    content, box = SHAPES[shape]
    name = "a.json" if not isinstance(content, str) else "a.xml" if content[0] == "<" else "a.csv"
    [found] = objects(write(tmp_path, {name: content, "a.jpg": None}) / name, images=tmp_path)["a.jpg"]
    assert (found.label, found.box) == ("dog", pytest.approx(box, abs=0.01))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", coco("a.jpg", angle=0.5), "angle 0.5, whose meaning is unclear"),
        ("a.json", coco("a.jpg", bbox=[20, 10, 40, 40, 30]), "four finite numbers"),
        ("classes.txt", CLASSES, "write a turned box as its four corners"),
    ],
)
def test_an_unclear_angle_is_refused(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        objects(write(tmp_path, {name: content, "a.jpg": None, "a.txt": "1 0.5 0.5 0.1 0.1 45"}) / name)


def test_cvat_video_and_label_studios_unfinished_tasks(tmp_path, caplog):
    boxes = CVAT_BOX.replace("<box", '<box frame="3" outside="0"') + CVAT_BOX.replace(
        "<box", '<box frame="4" outside="1"'
    )
    video = {"annotations.xml": f'<annotations><track label="dog">{boxes}</track></annotations>'}
    assert objects(write(tmp_path / "v", video | {"images/frame_000003.PNG": None})) == {"frame_000003.PNG": (DOG,)}
    skipped = {"data": {"image": "b.jpg"}, "annotations": [{"was_cancelled": True, "result": []}]}
    write(tmp_path / "s", {"tasks.json": [*studio(image="a.jpg"), skipped], "a.jpg": None, "b.jpg": None})
    assert objects(tmp_path / "s") == {"a.jpg": (DOG,)} and "a task with no annotation" in caplog.text


def test_a_few_damaged_boxes_and_absent_images_are_skipped_and_counted(tmp_path, caplog):
    document = coco(*(f"{number}.jpg" for number in range(40)))
    document["annotations"][0] = document["annotations"][0] | {"bbox": [0, 0, float("inf"), 5]}
    data = write(tmp_path, {"a.json": document} | both("{}.jpg", None, range(3))) / "a.json"
    with pytest.raises(InputError, match="nor are 36 more"):
        objects(data)
    found = objects(write(tmp_path, both("{}.jpg", None, range(12))) / "a.json")
    assert (len(found), found["0.jpg"], found["1.jpg"]) == (12, (), (DOG,))
    assert "skipped 1 such of 40 labels" in caplog.text and "skipped 28 of 40 images" in caplog.text


def test_difficult_boxes_are_not_scored_as_crowds(tmp_path):
    large = "<object><name>dog</name><difficult>1</difficult>" + BNDBOX.replace("21", "101").replace("60", "200")
    inside = [{"label": "dog", "box": [110 + step, 20, 120 + step, 30], "score": 0.9} for step in range(3)]
    found = {"image": "a.jpg", "objects": [*inside, {"label": "dog", "box": DOG.box, "score": 0.5}]}
    write(tmp_path, {"a.jpg": None, "a.xml": voc(f"{BNDBOX}</object>{large}"), "found.jsonl": found})
    assert foveal.evaluate("detect", tmp_path, predictions=tmp_path / "found.jsonl")["AP50"] == pytest.approx(25)


@pytest.mark.parametrize(
    ("box", "cause"),
    [([20, 10, 40, 40], "x, y, width, height"), ([0.1, 0.1, 0.3, 0.5], "between 0 and 1"), ([9, 9, 4, 4], "not x, y")],
)
def test_predictions_in_another_form_are_refused(tmp_path, box, cause):
    def rows(box):
        fields = {"expression": "dog", "box": box, "objects": [{"label": "dog", "box": box}]}
        return [{"image": f"{number}.jpg", **fields} for number in range(6)]

    write(tmp_path, {"data.json": rows(DOG.box), "found.json": rows(box)})
    for task in ("ground", "detect"):
        with pytest.raises(InputError, match=cause):
            foveal.evaluate(task, tmp_path / "data.json", predictions=tmp_path / "found.json")


def test_tables_keep_their_text(tmp_path):
    write_csv(tmp_path / "a.csv", [Item(tmp_path / "a.jpg", (200, 100), [DOG.box], ["-5 sign"])], tmp_path, False)
    write(tmp_path, {"a.jpg": None, "a.tsv": 'image\tcaption\na.jpg\t"Stop" is on the sign\na.jpg\t\'Tis a dog\n'})
    assert objects(tmp_path / "a.csv")["a.jpg"][0].label == "-5 sign"
    assert read_rows(tmp_path / "a.tsv", CaptionRow)[0].captions == ('"Stop" is on the sign', "'Tis a dog")


@pytest.mark.parametrize("name", ["a.json.gz", "a.json", "a.gz"])
def test_a_gzipped_file_is_unpacked(tmp_path, name):
    packed = gzip.compress(json.dumps(coco("a.jpg")).encode())
    assert objects(write(tmp_path, {name: packed, "a.jpg": None}) / name) == {"a.jpg": (DOG,)}
    with pytest.raises(InputError, match="gzip data is damaged"):
        objects(write(tmp_path, {name: packed[:-20]}) / name)


def test_a_okvqa_with_paths_and_sugarcrepe(tmp_path):
    asked = {"image_id": 7, "question_id": "q", "question": "What?", "choices": ["a", "b"], "correct_choice_idx": 1}
    pair = {"filename": "a.jpg", "caption": "a dog", "negative_caption": "a cat"}
    write(tmp_path, {"a.jpg": None, "q.json": [asked | {"image": "a.jpg"}], "replace_obj.json": {"0": pair}})
    [row] = read_rows(tmp_path / "q.json", QuestionRow)
    assert (row.image.name, row.answers, row.source) == ("a.jpg", ("b",), "A-OKVQA")
    expected = PairRow(tmp_path / "a.jpg", "a dog", "a cat", "replace_obj")
    assert read_rows(tmp_path / "replace_obj.json", PairRow) == [expected]


def test_flickr30k_entities(tmp_path):
    second = BNDBOX.replace("21", "101").replace("60", "150")
    chains = f"<object><name>1</name><name>2</name>{BNDBOX}</object><object><name>2</name>{second}</object>"
    files = {
        "Sentences/7.txt": "[/EN#1/animals A dog] in [/EN#3/scene a park] .\n[/EN#2/animals/other Two pets] play .\n",
        "Annotations/7.xml": f"<annotation>{chains}<object><name>3</name><scene>1</scene></object></annotation>",
    }
    write(tmp_path, files | {"val.txt": "7\n", "flickr30k-images/7.jpg": None})
    [row] = read_rows(tmp_path, RegionRow, split="val")
    assert row.regions == (Region("A dog", DOG.box, "animals"), Region("Two pets", (20, 10, 150, 50), "animals"))
    assert read_rows(tmp_path, CaptionRow)[0].captions == ("A dog in a park .", "Two pets play .")
    assert len(read_rows(tmp_path, ExpressionRow)) == len(objects(tmp_path)["7.jpg"]) == 2


def test_matching_many_namesakes_takes_linear_work(tmp_path, monkeypatch):
    calls, folded = [], names.folded
    monkeypatch.setattr(names, "folded", lambda name: calls.append(name) or folded(name))
    rows = [CaptionRow(tmp_path / f"{number}/frame.jpg") for number in range(500)]
    write(
        tmp_path, {"a.json": [{"image": f"/old/{number}/frame.jpg", "caption": str(number)} for number in range(500)]}
    )
    assert predicted_captions(tmp_path / "a.json", rows) == [str(number) for number in range(500)]
    assert len(calls) < 100 * len(rows)


def test_files_that_merely_lie_near_do_not_decide_the_reading(tmp_path, caplog):
    converted = {"Annotations/a.xml": voc(), "JPEGImages/a.jpg": None, "labels/a.txt": DOG_LINE}
    assert objects(write(tmp_path / "voc", converted)) == {"a.jpg": (DOG,)}
    assert objects(write(tmp_path / "xml", {"a.xml": voc(), "a.jpg": None, "classes.txt": CLASSES})) == {
        "a.jpg": (DOG,)
    }
    mine = {"mine/classes.txt": CLASSES, "mine/a.txt": DOG_LINE, "mine/a.jpg": None, "mine/b.jpg": None}
    write(tmp_path / "Images", mine | {"labels/b.txt": DOG_LINE, "other/c.txt": DOG_LINE})
    assert objects(tmp_path / "Images/mine") == {"a.jpg": (DOG,), "b.jpg": ()} and not caplog.text
    own = {"image": "voc/JPEGImages/a.jpg", "caption": "A dog", "annotations": []}
    assert read_rows(write(tmp_path, {"a.jsonl": own}) / "a.jsonl", CaptionRow)[0].captions == ("A dog",)
