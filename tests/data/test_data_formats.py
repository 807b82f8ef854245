"""Each format gives the same rows, and each fault in a file gives its place and cause."""

import gc
import json
import os
import pickle

import pytest
from PIL import Image

from foveal.data.read import DataSet, read_rows, row_kind
from foveal.data.rows import BoxRow, CaptionRow, ExpressionRow, ImageRow, Object, Region, RegionRow
from foveal.errors import InputError

CAPTIONS = [("a.jpg", ("A dog, wet.", 'The "big" dog')), ("b.jpg", ("Un café",))]
CSV = 'image,caption\na.jpg,"A dog, wet."\na.jpg,"The ""big"" dog"\nb.jpg,Un café\n'
JSONL = "".join(json.dumps({"image": name, "captions": texts}, ensure_ascii=False) + "\n" for name, texts in CAPTIONS)
TOKENS = 'a.jpg#0\tA dog, wet.\na.jpg#1\tThe "big" dog\nb.jpg#0\tUn café\n'
COCO_IMAGES = [
    {"id": 7, "file_name": "a.jpg", "width": 40, "height": 30},
    {"id": 9, "file_name": "b.jpg", "width": 40, "height": 30},
]
COCO = {
    "images": COCO_IMAGES,
    "annotations": [
        {"id": 1, "image_id": 7, "caption": " A dog,\r\nwet.\n"},
        {"id": 2, "image_id": 9, "caption": "Un café"},
        {"id": 3, "image_id": 7, "caption": 'The "big" dog'},
    ],
}
INSTANCES = {
    "images": COCO_IMAGES,
    "categories": [{"id": 1, "name": "person"}, {"id": 18, "name": "dog"}],
    "annotations": [
        {"id": 70, "image_id": 7, "category_id": 18, "bbox": [1, 2, 10, 20], "iscrowd": 0},
        {"id": 71, "image_id": 7, "category_id": 1, "bbox": [20.1, 0, 10.2, 5], "iscrowd": 0},
        {"id": 72, "image_id": 7, "category_id": 1, "bbox": [0, 0, 40, 30], "iscrowd": 1},
    ],
}
OBJECTS = (Object("dog", (1, 2, 11, 22)), Object("person", (20.1, 0, 30.3, 5)))


def picture(path, size=(40, 30)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size).save(path)
    return path


@pytest.fixture
def save(tmp_path):
    picture(tmp_path / "a.jpg")
    picture(tmp_path / "b.jpg")

    def write(name, content):
        text = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


def captions(path, **options):
    return [(row.image.name, row.captions) for row in read_rows(path, CaptionRow, **options)]


def karpathy(*splits):
    return {
        "images": [
            {"filename": name, "split": split, "imgid": 0, "cocoid": 7, "sentences": [{"raw": text} for text in texts]}
            for (name, texts), split in zip(CAPTIONS, splits, strict=True)
        ]
    }


CAPTION_FILES = {
    "rows.jsonl": JSONL,
    "rows-as-lines.json": JSONL,
    "list.json": json.dumps([json.loads(line) for line in JSONL.splitlines()], indent=2),
    "coco.json": json.dumps(COCO, indent=1),
    "karpathy.json": json.dumps(karpathy("train", "restval")),
    "Flickr8k.token.txt": TOKENS,
    "resaved.token": "Flickr8k\t\n" + TOKENS.replace('The "big" dog', '"The ""big"" dog"'),
    "captions.txt": CSV,
    "results.csv": 'image_name| comment_number| comment\na.jpg| 0| A dog, wet.\na.jpg| 1   The "big" dog\n'
    "b.jpg| 0| Un café",
    "resaved results.csv": 'image_name| comment_number| comment|\na.jpg| 0| A dog, wet.|\na.jpg| 1| The "big" dog|\n'
    "b.jpg| 0| Un café|",
    "semicolons.csv": 'sep=;\nImage;Caption\na.jpg;A dog, wet.\n;\na.jpg;"The ""big"" dog"\nb.jpg;Un café;\n',
    "titled.csv": f"Captions by image,\n,\nImage,\n{CSV}",
    "joined.csv": CSV.replace("b.jpg", "image,caption\nb.jpg"),
    "wide.tsv": 'File Name\tCaption 1\tCaption 2\na.jpg\tA dog, wet.\tThe "big" dog\n.\\b.jpg\tUn café\n',
    "pandas.csv": ",image,captions\n0,a.jpg,\"['A dog, wet.', 'The \"\"big\"\" dog']\"\n1,b.jpg,['Un café']\n",
}


@pytest.mark.parametrize("name", CAPTION_FILES)
@pytest.mark.parametrize("windows", [False, True])
def test_every_caption_format_gives_the_same_rows(save, name, windows):
    text = CAPTION_FILES[name]
    path = save(name, "\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n" if windows else text)
    assert captions(path) == CAPTIONS
    assert row_kind(path) is CaptionRow


BOX_ROW = {"image": "a.jpg", "objects": [{"label": item.label, "box": item.box} for item in OBJECTS]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.jsonl", json.dumps(BOX_ROW) + '\n{"image": "b.jpg", "objects": []}'),
        ("instances.json", INSTANCES),
        ("rows.csv", "image,label,x1,y1,x2,y2\na.jpg,dog,1,2,11,22\nb.jpg,,,,,\na.jpg,person,20.1,0,30.3,5\n"),
        ("german.csv", "image;class;xmin;ymin;xmax;ymax\na.jpg;dog;1;2;11;22\na.jpg;person;20,1;0;30,3;5\nb.jpg\n"),
        ("cell.csv", 'image,label,box\na.jpg,dog,"[1, 2, 11, 22]"\na.jpg,person,"20.1,0,30.3,5"\nb.jpg,,\n'),
    ],
)
def test_every_box_format_gives_the_same_rows(save, name, content):
    path = save(name, content)
    assert [(row.image.name, row.objects) for row in read_rows(path, BoxRow)] == [("a.jpg", OBJECTS), ("b.jpg", ())]
    assert row_kind(path) is BoxRow


def test_regions_can_be_read_as_expressions(save, tmp_path):
    path = save("regions.csv", "image,phrase,type,x1,y1,x2,y2\na.jpg,a dog,animals,1,2,3,4\n")
    image = tmp_path / "a.jpg"
    assert read_rows(path, RegionRow) == [RegionRow(image, (Region("a dog", (1, 2, 3, 4), "animals"),))]
    assert read_rows(path, ExpressionRow) == [ExpressionRow(image, "a dog", (1, 2, 3, 4), "animals")]


def expression(box, image="a.jpg"):
    return json.dumps({"image": image, "expression": "the dog", "box": box}) + "\n"


GOOD = expression([1, 2, 3, 4])


def test_an_empty_box_is_skipped_with_a_notice(save, caplog):
    rows = read_rows(save("rows.jsonl", GOOD + expression([1, 2, 3, 2])), ExpressionRow)
    assert [row.box for row in rows] == [(1, 2, 3, 4)]
    assert "line 2: skipped: empty box" in caplog.text


def test_labels_may_be_absent_only_when_asked(save):
    path = save("rows.jsonl", expression(None))
    assert read_rows(path, ExpressionRow, labelled=False)[0].box is None
    with pytest.raises(InputError, match="line 1: 'box' is missing"):
        read_rows(path, ExpressionRow)


CORNERS = "image;expression;x1;y1;x2;y2\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.jsonl", GOOD + "\n" + GOOD[:30], "line 3: not valid JSON"),
        ("x.jsonl", GOOD + "[1]", "line 2: expected an object"),
        ("x.jsonl", GOOD + expression([1, 2, 3]), "line 2: 'box' must be four finite numbers"),
        ("x.jsonl", expression([1, 2, 3, float("nan")]), "line 1: 'box' must be four finite numbers"),
        ("x.jsonl", expression([10, 10, 5, 5]), "line 1: .* not x, y, w, h"),
        ("x.jsonl", expression([0.1, 0.1, 0.5, 1]), "in pixels"),
        ("x.jsonl", GOOD + expression([1, 2, 3, 4], "c.jpg"), "line 2: the image 'c.jpg' is not in .* --images"),
        ("x.jsonl", expression([1, 2, 3, 4], "\x1b[2J.jpg"), r"the image '\\x1b\[2J.jpg'"),
        ("x.jsonl", expression([1, 2, 1, 4]), "no row has a usable label"),
        ("x.jsonl", JSONL, "line 1: expected expressions.* found captions"),
        ("x.jsonl", "\n", "holds no rows"),
        ("x.csv", CSV.encode("cp1252"), "line 4: not UTF-8"),
        ("x.csv", "image,expression,box\na.jpg,dog,1,2,3,4\n", "line 2: has more cells"),
        ("x.csv", 'image,expression\n\na.jpg,"dog\nb.jpg,cat\n', "line 3: not valid CSV"),
        ("x.csv", "image,Image,expression\na.jpg,b.jpg,dog\n", "line 1: two columns"),
        ("x.csv", "image,expression,x,y,w,h\na.jpg,dog,1,2,3,4\n", "line 1: .* x1, y1, x2 and y2"),
        ("x.csv", CORNERS + "a.jpg;dog;1;2;1,234;4\n", "line 2: the number '1,234' is ambiguous"),
        ("x.csv", CORNERS + "a.jpg;dog;1,5;2;1.234;4\n", "line 2: the number '1.234' is ambiguous"),
        ("x.csv", "a.jpg,dog\n", "not a format that Foveal reads.* header row"),
        ("x.xlsx", b"PK\xff", "not a format that Foveal reads"),
        ("x.txt", TOKENS + "b.jpg a cat\n", "line 4: expected name.jpg#0"),
        ("x.txt", TOKENS + "b.jpg#1\ta cat\tchecked\n", "line 4: expected name.jpg#0, one tab"),
        ("x.json", COCO | {"images": COCO_IMAGES[:1]}, r"annotations\[1\]: image_id '9' is not among the images"),
        ("x.p", b"\x80\x02]q", "not a readable refs pickle"),
        ("x.p", pickle.dumps([]), "instances.json"),
    ],
)
def test_an_error_gives_file_line_and_cause(save, name, content, message):
    path = save(name, content)
    with pytest.raises(InputError, match=message) as caught:
        read_rows(path, ExpressionRow)
    assert str(caught.value).startswith(str(path))


def test_a_missing_file_or_folder_is_bad_input(save, tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_rows(tmp_path / "absent.jsonl", ImageRow)
    with pytest.raises(InputError, match="not a folder"):
        read_rows(save("x.csv", CSV), ImageRow, images=tmp_path / "absent")


def test_splits_are_never_mixed_unless_named(save):
    path = save("dataset_coco.json", karpathy("restval", "test"))
    with pytest.raises(InputError, match="'train', 'test'; choose one with --split"):
        captions(path)
    with pytest.raises(InputError, match="no split 'val'"):
        captions(path, split="val")
    with pytest.raises(InputError, match="has no splits"):
        captions(save("x.csv", CSV), split="train")
    with pytest.raises(InputError, match="rows with no split"):
        captions(save("y.csv", "image,caption,split\na.jpg,dog,\nb.jpg,cat,test\n"))
    assert captions(path, split="train") == CAPTIONS[:1]
    assert captions(path, split="Train,test") == CAPTIONS
    assert read_rows(path, CaptionRow, split="train")[0].image_id == "7"


def test_a_data_set_is_parsed_once_for_all_its_splits(save):
    data = DataSet(path := save("dataset_coco.json", karpathy("train", "test")))
    assert data.kind() is CaptionRow
    path.unlink()
    assert [data.rows(CaptionRow, split)[0].image.name for split in ("train", "test")] == ["a.jpg", "b.jpg"]
    assert gc.isenabled()


def test_a_box_that_is_listed_twice_is_one_box(save):
    path = save("x.csv", "image,label,box\n" + "".join(f"a.jpg,dog,0 0 {2 + n % 5000} 9\n" for n in range(6000)))
    assert [one.box[2] for one in read_rows(path, BoxRow)[0].objects] == list(range(2, 5002))


def test_flickr8k_has_split_lists_and_one_caption_without_an_image(save, caplog):
    path = save("Flickr8k.token.txt", TOKENS + "2258277193_586949ec62.jpg.1#0\tpeople waiting\n")
    assert captions(path) == CAPTIONS
    assert "line 4: skipped" in caplog.text
    save("Flickr_8k.trainImages.txt", "a.jpg\n")
    save("Flickr_8k.devImages.txt", "b.jpg\r\n")
    assert captions(path, split="val") == CAPTIONS[1:]
    with pytest.raises(InputError, match="--split"):
        captions(path)


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ("x.jpg", "val2017/x.jpg"),
        ("C:\\Users\\me\\cats\\X.JPG", "cats/x.jpg"),
        ("x.jpg", "x.webp"),
        ("caf\u00e9/\u00e9.jpg", "cafe\u0301/e\u0301.jpg"),
        ("val2014/COCO_val2014_000000000139.jpg", "train2017/000000000139.jpg"),
    ],
)
def test_images_are_found_below_the_given_folder(save, tmp_path, written, stored):
    image = picture(tmp_path / "photos" / stored)
    rows = read_rows(save("x.csv", f"image,caption\n{written},a cat\n"), CaptionRow, images=tmp_path / "photos")
    assert rows[0].image == image


@pytest.mark.parametrize(
    ("written", "stored", "message"),
    [
        (["1.jpg"], ["cats/1.jpg", "dogs/1.jpg"], "could be"),
        (["cats/1.jpg"], ["dogs/1.jpg"], "is not in"),
        (["cats/1.jpg", "dogs/1.jpg"], ["1.jpg"], "both match only"),
        (["1.jpg", "dogs/1.jpg"], ["1.jpg"], "both match only"),
        (["1.jpg"], ["1.webp"], "is not in"),  # a converted copy may be of another size
    ],
)
def test_another_image_is_never_taken_for_the_named_one(save, tmp_path, written, stored, message):
    for name in stored:
        picture(tmp_path / "photos" / name)
    path = save("x.jsonl", "".join(expression([1, 2, 3, 4], name) for name in written))
    with pytest.raises(InputError, match=message):
        read_rows(path, ExpressionRow, images=tmp_path / "photos")


def test_boxes_are_refused_on_a_resized_copy(save, tmp_path):
    picture(tmp_path / "b.jpg", (20, 15))
    with pytest.raises(InputError, match=r"for a 40x30 image, but .*b\.jpg is 20x15"):
        read_rows(save("instances.json", INSTANCES), BoxRow)


def test_scoring_predictions_needs_no_images(save):
    assert captions(save("x.csv", "image,caption\nc.jpg,a cat\n"), need_images=False) == [("c.jpg", ("a cat",))]


def ref(ann_id, split, *sentences):
    texts = [{"raw": text.upper(), "sent": text} for text in sentences]
    return {"ann_id": ann_id, "image_id": 7, "split": split, "file_name": f"a_{ann_id}.jpg", "sentences": texts}


def test_refcoco_joins_refs_to_instances(save, tmp_path):
    save("instances.json", INSTANCES)
    content = pickle.dumps([ref(70, "train", "left dog", "cafX"), ref(71, "testA", "man")], protocol=0)
    path = save("refs(unc).p", content.replace(b"VcafX", b"S'caf\\xe9'"))  # a byte string, as Python 2 wrote them
    assert read_rows(path, ExpressionRow, split="train") == [
        ExpressionRow(tmp_path / "a.jpg", text, OBJECTS[0].box, None, OBJECTS, image_id="7")
        for text in ("left dog", "café")
    ]
    assert row_kind(path) is ExpressionRow
    with pytest.raises(InputError, match="ref 1: ann_id '5' is not among"):
        read_rows(save("other.p", pickle.dumps([ref(5, "val", "x")])), ExpressionRow)


def test_a_pickle_cannot_run_code(save, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    save("instances.json", INSTANCES)
    with pytest.raises(InputError, match="runs no code"):
        read_rows(save("refs(unc).p", pickle.dumps([MakesAFolder()])), ExpressionRow)
    assert not (tmp_path / "ran").exists()


def test_a_folder_with_both_kinds_of_sidecar(save, tmp_path, caplog):
    picture(tmp_path / "sub" / "bare.PNG")
    save("a.txt", '\ufeffA dog, wet.\r\n\r\nThe "big" dog\r\n')
    save("b.jpg.txt", "Un café")
    assert captions(tmp_path) == CAPTIONS
    assert "bare.PNG: skipped: no caption" in caplog.text
    assert captions(tmp_path, labelled=False) == [*CAPTIONS, ("bare.PNG", ())]


def test_a_sidecar_that_fits_two_images_is_refused(save, tmp_path):
    picture(tmp_path / "a.png")
    save("a.txt", "a dog")
    with pytest.raises(InputError, match=r"could describe a\.jpg or a\.png"):
        captions(tmp_path)
    save("a.png.txt", "a logo")
    assert captions(tmp_path) == [("a.jpg", ("a dog",)), ("a.png", ("a logo",))]


def test_a_detectors_label_files_are_not_captions(save, tmp_path):
    save("a.txt", "0 0.5 0.5 0.2 0.2\n")
    assert row_kind(tmp_path) is ImageRow
    with pytest.raises(InputError, match="found images without labels"):
        captions(tmp_path)


def test_an_export_of_edits_is_read_without_the_captions_of_lost_pictures(tmp_path, caplog):
    (tmp_path / "a.jpg").touch()
    rows = [{"last_seen": "b.jpg", "captions": ["Gone."]}, {"image": "a.jpg", "captions": ["Here."]}]
    (path := tmp_path / "edits.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert [row.captions for row in read_rows(path, CaptionRow)] == [("Here.",)]
    assert "line 1: skipped: a caption whose picture has gone" in caplog.text


@pytest.mark.parametrize("spelt", [int, float, str])
def test_a_class_that_lvis_has_not_boxed_everywhere_is_ignored_in_the_whole_image(tmp_path, spelt):
    image = {"id": 1, "file_name": "a.jpg", "width": spelt(80), "height": spelt(40)}
    document = {
        "images": [image | {"not_exhaustive_category_ids": [spelt(3)]}],
        "categories": [{"id": 3, "name": "hat"}],
        "annotations": [{"image_id": 1, "category_id": 3, "bbox": [5, 5, 20, 20]}],
    }
    (path := tmp_path / "lvis.json").write_text(json.dumps(document))
    [row] = read_rows(path, BoxRow, need_images=False)
    assert len(row.objects) == 1 and [(one.label, one.box) for one in row.ignored] == [("hat", (0, 0, 80, 40))]
