"""Whatever is written is read back, and whatever is wrong is an InputError."""

import contextlib
import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal.data.kinds import KINDS
from foveal.data.predictions import predicted_captions
from foveal.data.read import DataSet, read_rows
from foveal.data.rows import CaptionRow, ExpressionRow
from foveal.data.write import write_jsonl
from foveal.errors import InputError

texts = st.text(st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from(',;|"\t\r\n '), min_size=1)
sides = st.tuples(st.floats(0, 5000), st.floats(2, 5000)).map(lambda side: (side[0], side[0] + side[1]))
boxes = st.tuples(sides, sides).map(lambda xy: (xy[0][0], xy[1][0], xy[0][1], xy[1][1]))
labelled = st.lists(st.tuples(texts.filter(str.strip), boxes), min_size=1, max_size=4)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data").resolve()
    (folder / "a.jpg").touch()
    return folder


@given(labelled, st.sampled_from(",;\t|"), st.sampled_from(["utf-8", "utf-8-sig"]), st.sampled_from([0, 1]))
def test_csv_and_json_lines_give_back_what_was_written(folder, items, delimiter, encoding, quoting):
    with (folder / "rows.csv").open("w", newline="", encoding=encoding) as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
        writer.writerow(["Image", "Expression", "X1", "Y1", "X2", "Y2"])
        writer.writerows(["a.jpg", text, *box] for text, box in items)
    write_jsonl(folder / "rows.jsonl", [{"image": "a.jpg", "expression": text, "box": box} for text, box in items])
    expected = [ExpressionRow(folder / "a.jpg", " ".join(text.split()), box) for text, box in items]
    assert read_rows(folder / "rows.csv", ExpressionRow) == expected
    assert read_rows(folder / "rows.jsonl", ExpressionRow) == expected


BOX = {"box": [1, 2, 3, 4]}
VALID = [
    {
        "image": "a.jpg",
        "image_id": 1,
        "split": "val",
        "captions": ["a"],
        "expression": "a",
        "candidates": [{"label": "a", **BOX}],
        "objects": [{"label": "a", **BOX}],
        "regions": [{"phrase": "a", "type": "a", **BOX}],
        **BOX,
    },
    {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 4, "height": 4}],
        "categories": [{"id": 1, "name": "a"}],
        "annotations": [{"image_id": 1, "category_id": 1, "caption": "a", "bbox": [1, 2, 3, 4], "iscrowd": 0}],
    },
    {"images": [{"filename": "a.jpg", "filepath": ".", "split": "val", "imgid": 0, "sentences": [{"raw": "a"}]}]},
    {"image": "a.jpg", "question": "a", "answers": ["a"], "choices": ["a"], "correct": 0, "entities": [{"name": "a"}]},
    [{"image_id": 1, "question_id": 1, "question": "a", "choices": ["a"], "direct_answers": ["a"]}],
    {"1": {"imgPath": "a.jpg", "Questions": ["a"], "Answers": [1], "Type of Question": [["a"]], "split": [1]}},
    {
        "questions": [{"question_id": 1, "image_id": 1, "question": "a"}],
        "annotations": [{"question_id": 1, "question_type": "a", "answers": [{"answer": "a", "raw_answer": "a"}]}],
        "question_types": {"a": "b"},
    },
    [{"id": "a", "regions": [{"phrase": "a", "x": 1, "y": 2, "width": 3, "height": 4}]}],
    {"a.jpg": [["a"], ["a", "b"]]},
    {"a.jpg": [[1, 2, 3, 4, "a"]]},
]
WRONG = [None, True, -1, 10**400, float("nan"), "", " ", "\0", "/", "\ud800", "x" * 5000, [], [[]], {}, {"a": None}]


def damaged(value):
    """Every copy of a JSON value with one part replaced by something wrong."""
    yield from WRONG
    if isinstance(value, dict):
        yield from (value | {key: other} for key in value for other in damaged(value[key]))
    if isinstance(value, list):
        yield from ([other, *value[1:]] for other in damaged(value[0]))


def read_in_every_way(path):
    data = DataSet(path, images=path.parent)
    for kind in KINDS:
        with contextlib.suppress(InputError):
            assert all(row.image.is_file() for row in data.rows(kind))
    with contextlib.suppress(InputError):
        assert isinstance(predicted_captions(path, [CaptionRow(path.parent / "a.jpg")])[0], str)


@pytest.mark.parametrize("valid", VALID)
def test_a_wrong_value_anywhere_is_read_or_refused_but_never_crashes(folder, valid):
    for value in damaged(valid):
        (folder / "x.json").write_text(json.dumps(value))
        read_in_every_way(folder / "x.json")


pieces = st.sampled_from(
    ["image", "caption", "label", "box", "x1", "objects", "a.jpg", "#0", "1", "[", "]", "{", "'", *',;|\t\n\r"\0 ']
)


@given(
    st.sampled_from(
        ["", "image,captions\n", "image,label,box\n", "a.jpg#0\t", "image_name| comment_number| comment\n"]
    ),
    st.lists(pieces).map("".join),
)
def test_scrambled_text_is_read_or_refused_but_never_crashes(folder, start, rest):
    (folder / "x.txt").write_text(start + rest)
    read_in_every_way(folder / "x.txt")
