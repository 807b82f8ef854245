import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal.data.predictions import predicted_boxes, predicted_captions, write_predictions
from foveal.data.rankings import predicted_scores
from foveal.data.rows import CaptionRow, ExpressionRow
from foveal.data.write import write_jsonl
from foveal.errors import InputError


def rows_of(folder, *names):
    return [CaptionRow(folder / name) for name in names]


def saved(folder, *records):
    (folder / "results.json").write_text(json.dumps(records))
    return folder / "results.json"


@pytest.mark.parametrize("name", ["out.jsonl", "new/out.json"])
def test_saved_captions_come_back_for_the_right_images(tmp_path, name):
    rows = rows_of(tmp_path, "a/1.jpg", "b/1.jpg", "a/1.png", "000000000139.jpg", "v1.2.jpg", "caf\udce9 =%.jpg")
    texts = [f"caption {number}" for number in range(len(rows))]
    write_predictions(tmp_path / name, rows, [{"caption": text} for text in texts])
    assert predicted_captions(tmp_path / name, rows[::-1]) == texts[::-1]


names = st.builds(
    "{}{}{}".format, *map(st.sampled_from, (["", "a/", "b/", "b/a/"], ["1", "01", "x", "X", "v1.2"], [".jpg", ".png"]))
)


@given(
    st.lists(names, min_size=1, max_size=6, unique=True).flatmap(st.permutations), st.sampled_from(["jsonl", "json"])
)
def test_look_alike_names_get_their_own_predictions_in_any_order(tmp_path_factory, given_names, suffix):
    folder = tmp_path_factory.mktemp("saved").resolve()
    rows = rows_of(folder, *given_names)
    write_predictions(folder / f"out.{suffix}", rows, [{"caption": name} for name in given_names])
    assert predicted_captions(folder / f"out.{suffix}", rows[::-1]) == given_names[::-1]


@given(st.permutations(range(5)), st.integers(1, 5))
def test_a_saved_ranking_gives_scores_in_its_order(tmp_path_factory, order, depth):
    folder = tmp_path_factory.mktemp("ranking").resolve()
    rows = [CaptionRow(folder / f"{number}.jpg", (f"text {number}",)) for number in range(5)]
    path = saved(folder, {"query": "text 3", "images": [f"{number}.jpg" for number in order[:depth]]})
    scores, _ = predicted_scores(path, rows)
    assert np.argsort(-scores[3])[:depth].tolist() == order[:depth] and np.isfinite(scores).sum() == depth


def test_a_json_name_gives_coco_results(tmp_path):
    rows = [CaptionRow(tmp_path / "x.jpg", image_id="7"), CaptionRow(tmp_path / "COCO_val2014_000000000139.jpg")]
    write_predictions(tmp_path / "out.json", rows, [{"caption": "a"}, {"caption": "b"}])
    results = json.loads((tmp_path / "out.json").read_text())
    assert results == [{"image_id": 7, "caption": "a"}, {"image_id": 139, "caption": "b"}]


@pytest.mark.parametrize(
    "about",
    [
        {"image_id": 139},
        {"image_id": "139"},
        {"image_id": "000000000139.jpg"},
        {"image": "D:\\coco\\000000000139.jpg"},
        {"path": "/elsewhere/COCO_val2014_000000000139.jpg"},
    ],
)
def test_another_tools_results_match_by_id_or_name(tmp_path, about, caplog):
    path = saved(tmp_path, {"image_id": 5, "caption": "other"}, about | {"caption": "a dog"})
    assert predicted_captions(path, rows_of(tmp_path, "2.webp", "000000000139.webp")) == ["", "a dog"]
    assert "1 of 2 rows have no prediction" in caplog.text
    assert "are ignored" in caplog.text


def test_ids_come_before_numbers_in_file_names(tmp_path):
    rows = [CaptionRow(tmp_path / "1.jpg", image_id="2"), CaptionRow(tmp_path / "2.jpg", image_id="1")]
    path = saved(tmp_path, {"image_id": 1, "caption": "one"}, {"image_id": 2, "caption": "two"})
    assert predicted_captions(path, rows) == ["two", "one"]


def test_a_prediction_for_a_namesake_in_another_folder_is_not_used(tmp_path):
    path = saved(tmp_path, {"image": "val/1.jpg", "caption": "one"}, {"image": "train/2.jpg", "caption": "two"})
    assert predicted_captions(path, rows_of(tmp_path, "val/1.jpg", "val/2.jpg")) == ["one", ""]


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"image_id": 9, "caption": "a"}], "none of its 1 predictions"),
        ([{"image_id": 1, "caption": "a"}], "item 1: could be about"),
        ([{"image_id": 2, "caption": "a"}] * 2, "item 2: a second prediction"),
        ([{"image_id": 2, "captions": ["a", "b"]}], "must be one caption"),
        ([{"image_id": 2, "answer": "a"}], "'caption' is missing"),
    ],
)
def test_unclear_predictions_are_refused(tmp_path, records, message):
    with pytest.raises(InputError, match=message):
        predicted_captions(saved(tmp_path, *records), rows_of(tmp_path, "a/1.jpg", "b/1.jpg", "2.jpg"))


@pytest.mark.parametrize("name", ["out.jsonl", "out.json"])
def test_saved_boxes_keep_refusals_and_repeated_expressions(tmp_path, name):
    rows = [ExpressionRow(tmp_path / "a.jpg", text) for text in ("dog", "cat", "dog")]
    boxes = [np.float32([1, 2, 3, 4]), None, (5, 6, 7, 8)]
    write_predictions(tmp_path / name, rows, [{"box": box} for box in boxes])
    assert predicted_boxes(tmp_path / name, rows) == [(1, 2, 3, 4), None, (5, 6, 7, 8)]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "out.jsonl"
    write_jsonl(path, [{"a": 1}])
    with pytest.raises(TypeError):
        write_jsonl(path, [{"a": 2}, {"a": object()}])
    with pytest.raises(InputError, match="cannot write"):
        write_jsonl(path / "below-a-file.jsonl", [])
    assert path.read_text() == '{"a": 1}\n'
    assert list(tmp_path.iterdir()) == [path]


def test_predictions_never_replace_an_image(tmp_path):
    with pytest.raises(InputError, match="image's name"):
        write_predictions(tmp_path / "a.JPG", rows_of(tmp_path, "a.JPG"), [{"caption": "a"}])
