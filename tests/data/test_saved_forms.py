"""Every reader gives the same result for a file however it was saved, or names the cause."""

import base64
import io
import json
import pickle
import re
import unicodedata
from functools import partial

import numpy as np
import pytest
from PIL import Image

from foveal.data import detections, predictions, rankings, source
from foveal.data.precomputed import read_scene
from foveal.data.read import read_rows
from foveal.data.rows import AdRow, BoxRow, CaptionRow, ExpressionRow, PairRow, QuestionRow, RegionRow
from foveal.data.sentences import read_sentences
from foveal.errors import InputError

from support.sidecars import read_sidecar

A, B = "images/000000000007.jpg", "images/b.jpg"
BOX = [20.5, 10, 60, 50]
IMAGES = [{"id": 7, "file_name": A, "width": 200, "height": 100}, {"id": 9, "file_name": B}]
INSTANCES = {
    "images": IMAGES,
    "categories": [{"id": 18, "name": "café"}],
    "annotations": [{"id": 1, "image_id": 7, "category_id": 18, "bbox": [20.5, 10, 39.5, 40], "iscrowd": 0}],
}
REF = {"ann_id": 1, "image_id": 7, "split": "val", "sentences": [{"sent": "the café"}]}
QUESTION = {"question_id": 70, "image_id": 7, "question": "Which café?"}
VOC = (
    "<annotation>\n<filename>b.jpg</filename>\n<size><width>200</width><height>100</height></size>\n<object>\n"
    "<name>café</name><difficult>0</difficult>\n"
    "<bndbox><xmin>21</xmin><ymin>11</ymin><xmax>60</xmax><ymax>50</ymax></bndbox>\n</object>\n</annotation>\n"
)
XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/">\n<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">\n'
    '<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/">\n<dc:description><rdf:Alt>\n'
    '<rdf:li xml:lang="x-default">A café</rdf:li>\n'
    "</rdf:Alt></dc:description>\n</rdf:Description>\n</rdf:RDF>\n</x:xmpmeta>\n"
)


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def document(value):
    return json.dumps(value, ensure_ascii=False, indent=1) + "\n"


def saved(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def tsv(name):
    cells = (base64.b64encode(np.float32(values).tobytes()).decode() for values in (BOX, [3, 4]))
    return "\t".join([name, "200", "100", "1", *cells]) + "\n"


def rows(kind, name=None, **options):
    """Reads the case's first file, or else `name`."""
    return lambda path: read_rows(path.parent / (name or path.name), kind, images=path.parent, **options)


def scored(read, *made):
    return lambda path: read(path, [kind(path.parent / image, *fields, **named) for kind, image, fields, named in made])


def features(path):
    (path.parent / "data.csv").write_text("image,caption\n7.jpg,one\n8.jpg,two\n")
    scenes = [read_scene(row.image) for row in read_rows(path.parent / "data.csv", CaptionRow, images=path)]
    return [(scene.size_wh, scene.boxes.tolist(), scene.features.tolist()) for scene in scenes]


CAPTIONED = (CaptionRow, A, [("A café",)], {"image_id": "7"}), (CaptionRow, B, [("Two men",)], {})
ASKED = (QuestionRow, A, ["Which café?"], {"question_id": "70"})
read_found = scored(lambda path, rows: detections.read_detections(path, rows, path.parent / "data.json"), *CAPTIONED)

# Each case: how its first file is read, and its files.
CASES = {
    "rows": (rows(CaptionRow), {"a.jsonl": lines({"image": A, "caption": "A café"}, {"image": B, "caption": "Men"})}),
    "list of rows": (rows(ExpressionRow), {"a.json": document([{"image": A, "expression": "café", "box": BOX}])}),
    "captions table": (rows(CaptionRow), {"a.csv": f"image,caption\n{A},A café\n{B},Two men\n"}),
    "boxes table": (rows(BoxRow), {"a.csv": f"image,label,x1,y1,x2,y2\n{A},café,20.5,10,60,50\n{B},dog,1,2,3,4\n"}),
    "questions table": (rows(QuestionRow), {"a.csv": f"image,question,answer 1,answer 2\n{A},Which?,café,2\n"}),
    "pairs table": (rows(PairRow), {"a.csv": f"image,caption,negative\n{A},A café,A bar\n{B},Men,Women\n"}),
    "statements table": (rows(AdRow), {"a.csv": f"image,statement\n{A},Go to the café\n{A},Drink more\n"}),
    "captioned folder": (rows(CaptionRow, "images"), {"notes": "", "images/b.txt": "A café\nTwo men\n"}),
    "COCO": (rows(BoxRow), {"a.json": document(INSTANCES)}),
    "Karpathy": (
        rows(CaptionRow),
        {"a.json": document({"images": [{"filename": B, "split": "val", "sentences": [{"raw": "A café"}]}]})},
    ),
    "Flickr tokens": (
        rows(CaptionRow, split="val"),
        {"a.token.txt": "b.jpg#0\tA café\nb.jpg#1\tTwo men\n", "Flickr_8k.devImages.txt": "b.jpg\n"},
    ),
    "Flickr bars": (rows(CaptionRow), {"results.csv": "image_name| comment_number| comment\nb.jpg| 0| A café\n"}),
    "RefCOCO": (rows(ExpressionRow), {"refs(unc).p": pickle.dumps([REF], 0), "instances.json": document(INSTANCES)}),
    "YOLO": (
        rows(BoxRow),
        {
            "data.yaml": "train: train.txt\nnames:\n  0: café\n  1: dog\n",
            "train.txt": f"{A}\n{B}\n",
            "labels/b.txt": "0 0.2 0.3 0.2 0.4\n1 0.5 0.5 0.1 0.1\n",
        },
    ),
    "YOLO names": (rows(BoxRow), {"classes.txt": "café\ndog\n", "images/b.txt": "0 0.2 0.3 0.2 0.4\n"}),
    "VOC": (
        rows(BoxRow, ".", split="val"),
        {"notes": "", "Annotations/b.xml": VOC, "ImageSets/Main/val.txt": "b\n"},
    ),
    "Visual Genome": (
        rows(RegionRow),
        {
            "a.json": document([{"id": "b", "regions": [{"phrase": "café", "x": 2, "y": 1, "width": 9, "height": 8}]}]),
            "image_data.json": document([{"image_id": "b", "width": 200, "height": 100}]),
        },
    ),
    "VQA": (
        rows(QuestionRow),
        {
            "questions.json": document({"questions": [QUESTION]}),
            "annotations.json": document({"annotations": [{"question_id": 70, "answers": [{"answer": "café"}]}]}),
        },
    ),
    "A-OKVQA": (
        rows(QuestionRow),
        {"a.json": document([QUESTION | {"choices": ["a", "b"], "correct_choice_idx": 1, "direct_answers": ["b"]}])},
    ),
    "KVQA": (rows(QuestionRow), {"a.json": document({"5": {"imgPath": B, "Questions": ["Café?"], "Answers": [2]}})}),
    "Pitt Ads": (
        rows(AdRow),
        {
            "QA.json": document({B: ["Go to the café", "Drink more"]}),
            "Symbols.json": document({B: [[1, 2, 30, 40, "Fun/Thirst"]]}),
            "Topics.json": document({B: ["2", "2", "31"]}),
        },
    ),
    "SCAN": (
        rows(CaptionRow, "."),
        {"dev_caps.txt": "A café\nMen\nA dog\nA cat\n", "dev_ims.npy": saved(partial(np.save, arr=np.ones((2, 1, 2))))},
    ),
    "bottom-up features": (features, {"a.tsv": tsv("7") + tsv("8")}),
    "predicted captions": (
        scored(predictions.predicted_captions, *CAPTIONED),
        {"a.jsonl": lines({"image": A, "caption": "A café"}, {"image": B, "caption": "Men"})},
    ),
    "predicted answers": (
        scored(predictions.predicted_answers, ASKED),
        {"a.json": document([{"question_id": 70, "answer": "café"}])},
    ),
    "predicted answers table": (
        scored(predictions.predicted_answers, ASKED),
        {"a.csv": "question id,answer\n70,café\n"},
    ),
    "predicted boxes": (
        scored(predictions.predicted_boxes, (ExpressionRow, A, ["the café"], {})),
        {"a.jsonl": lines({"image": A, "expression": "the café", "box": BOX})},
    ),
    "detections": (
        read_found,
        {
            "a.json": document([{"image_id": 7, "category_id": 18, "bbox": BOX, "score": 0.5}]),
            "data.json": document(INSTANCES),
        },
    ),
    "detections table": (read_found, {"a.csv": f"image,label,score,x1,y1,x2,y2\n{A},café,0.125,20.5,10,60,50\n"}),
    "rankings": (
        scored(lambda path, rows: rankings.predicted_scores(path, rows)[0].tolist(), *CAPTIONED),
        {"a.jsonl": lines({"query": "A café", "images": [B, A]}, {"query": "Two men", "images": [B, A]})},
    ),
    "pair scores": (
        scored(lambda *given: rankings.predicted_pair_scores(*given).tolist(), (PairRow, A, ["A café", "A bar"], {})),
        {"a.jsonl": lines({"image": A, "caption": "A café", "negative": "A bar", "scores": [0.5, 0.25]})},
    ),
    "sentences": (read_sentences, {"a.txt": "A café\nTwo men\n"}),
    "list of sentences": (read_sentences, {"a.json": document(["A café", "Two men"])}),
    "text sidecar": (read_sidecar, {"sidecar.txt": "A café\n"}),
    "XMP sidecar": (read_sidecar, {"sidecar.xmp": XMP}),
}
PICTURE = saved(partial(Image.new("RGB", (200, 100)).save, format="JPEG"))


def read(folder, case, change=lambda name, text: text):
    reader, files = CASES[case]
    for name, content in {A: PICTURE, B: PICTURE, **files}.items():
        content = change(name, content) if isinstance(content, str) else content
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return reader(folder / next(iter(files)))


def as_a_spreadsheet(name, text):
    """A title, other headings, semicolons, decimal commas and empty rows."""
    if name != "a.csv":
        return text
    header, body = re.sub(r"(?<=\d)\.(?=\d)", ",", text.replace(",", ";")).split("\n", 1)
    return f"Labels, second batch;;\n;;\n{header.upper().replace(';', ' ;')}\n;;\n{body};;\n"


FORMS = {
    "byte-order mark": lambda name, text: "\ufeff" + text,
    "CR LF": lambda name, text: text.replace("\n", "\r\n"),
    "no last line end": lambda name, text: text.rstrip("\n"),
    "empty lines": lambda name, text: text.replace("\n", "\n\n" if name != "classes.txt" else "\n") + " \n\n",
    "Windows paths": lambda name, text: text.replace("images/", "images\\\\" if ".json" in name else "images\\"),
    "separate accents": lambda name, text: text if "sidecar" in name else unicodedata.normalize("NFD", text),
    "spreadsheet": as_a_spreadsheet,
}


@pytest.mark.parametrize("case", CASES)
def test_the_way_a_file_is_saved_changes_nothing(tmp_path, case):
    expected = read(tmp_path, case)
    assert any(expected)
    for form, change in FORMS.items():
        assert read(tmp_path, case, change) == expected, form


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("case", CASES)
def test_another_encoding_is_read_rightly_or_named(tmp_path, case, encoding):
    expected = read(tmp_path, case)
    try:
        assert read(tmp_path, case, lambda name, text: text.encode(encoding)) == expected
    except InputError as error:
        assert re.search("UTF-8|not valid XM[LP]", str(error))


def test_the_tables_hold_what_they_should(tmp_path):
    assert read(tmp_path, "questions table")[0].answers == ("café", "2")
    assert [(row.caption, row.negative) for row in read(tmp_path, "pairs table")][1] == ("Men", "Women")
    assert read(tmp_path, "statements table")[0].statements == ("Go to the café", "Drink more")
    assert read(tmp_path, "predicted answers table") == ["café"]
    assert read(tmp_path, "detections table") == [[("café", tuple(BOX), 0.125)], []]


@pytest.mark.parametrize("name", ["a.json", "a.csv", "a.p", "a.xml", "data.yaml"])
def test_a_file_over_the_limit_is_refused_unread(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(source.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="over the limit of 2 GB"):
        read_rows(tmp_path / name, BoxRow)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("data.yaml", "- " * 2000, "not valid YAML"),
        ("data.yaml", "names: [a]\ntrain: [[images]]", "'train' must be a path"),
        ("a.xml", "<a>" * 100_000, "not valid XML"),
        ("a.csv", "image,label\na.jpg," + "x" * 2**17 + "x", "line 2: .*131072"),
    ],
    ids=lambda value: value[:12],
)
def test_deep_nesting_and_long_cells_are_refused(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_rows(tmp_path / name, BoxRow)
