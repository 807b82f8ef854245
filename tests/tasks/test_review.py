import json
import shutil

import numpy as np
import pytest

from foveal import InputError, Library, export_reviews, prune, review_box, reviews, set_caption
from foveal.perception.image import read_image
from foveal.tasks.caption.stored import stored_caption

from support.serving import PATCH, index_without_models, marked, red_box, save

OTHER = (100, 100, 150, 200)


@pytest.fixture
def file(home, tmp_path):
    return save(marked(), tmp_path / "photos" / "a.jpg")


def test_a_verdict_is_replaced_adjusted_and_taken_back(file):
    review_box(file, "red", OTHER, "rejected", score=0.7)
    review_box(file, "blue", OTHER)
    blue, red = review_box(file, " red ", OTHER, adjusted=(20, 30, 80, 999))
    assert (blue.box, red.verdict, red.proposed, red.box) == (OTHER, "accepted", OTHER, (20, 30, 80, 300))
    assert review_box(file, "red", OTHER, None) == [blue] == reviews(file)


@pytest.mark.parametrize(
    ("label", "box", "verdict", "cause"),
    [
        (" ", PATCH, "accepted", "a label is empty"),
        ("a\0", PATCH, "accepted", "character"),
        ("a", (300, 0, 400, 9), "accepted", "empty"),
        ("a", (1, 1, 1.01, 9), "accepted", "empty"),
        ("a", (0, 0, float("nan"), 9), "accepted", "finite"),
        ("a", PATCH, "yes", "verdict"),
    ],
)
def test_a_bad_review_is_refused(file, label, box, verdict, cause):
    with pytest.raises(InputError, match=cause):
        review_box(file, label, box, verdict)
    assert reviews(file) == []


def test_reviews_follow_a_move_then_new_metadata_and_outlive_pruning(file):
    made = review_box(file, "red", PATCH)
    moved = file.rename(file.with_name("b.jpg"))
    prune()
    assert reviews(moved) == made
    save(marked(), moved, taken="2020:01:01 00:00:00")
    assert reviews(moved) == made


@pytest.mark.usefixtures("seen")
@pytest.mark.parametrize("between", ["nothing", "an update", "a prune"])
def test_work_is_found_again_on_a_file_that_is_both_moved_and_rewritten(file, between):
    library, original = Library(file.parent), file.read_bytes()
    made = review_box(file, "red", PATCH)
    set_caption(file, "A red door")
    (file.parent / "new").mkdir()
    moved = file.rename(file.parent / "new" / (file.name if between == "a prune" else "b.jpg"))
    {"nothing": list, "an update": library.update, "a prune": prune}[between]()
    save(marked(), moved, taken="2020:01:01 00:00:00")
    look_alike = save(marked(4), file.parent / "other" / file.name)
    library.update()
    assert (reviews(moved), stored_caption(moved).text) == (made, "A red door")
    assert (reviews(look_alike), stored_caption(look_alike)) == ([], None)
    if between != "an update":  # the first file may have been on an unplugged drive all along
        file.write_bytes(original)
        assert (reviews(file), stored_caption(file).text) == (made, "A red door")


@pytest.mark.usefixtures("seen")
def test_a_verdict_that_was_taken_back_does_not_return_with_other_models(file):
    review_box(file, "red", PATCH)
    moved = save(marked(), file.rename(file.with_name("b.jpg")), taken="2020:01:01 00:00:00")
    Library(file.parent).update()
    assert reviews(moved) and not review_box(moved, "red", PATCH, None)
    Library(file.parent, detail=True).update()
    assert reviews(moved) == []


def test_a_review_in_a_renamed_folder_is_exported_without_an_index(file, tmp_path):
    folder = index_without_models(file.parent).rename(tmp_path / "renamed")
    review_box(folder / file.name, "red", PATCH)
    assert export_reviews(folder, tmp_path / "out.json").boxes == 1


@pytest.mark.parametrize("orientation", range(2, 9))
def test_boxes_turn_with_a_new_orientation_tag(file, orientation):
    review_box(file, "red", PATCH)
    save(marked(), file, orientation, turned=False)
    image = read_image(file).image
    assert np.divide(reviews(file)[0].box, image.size * 2) == pytest.approx(red_box(image), abs=0.01)


def test_another_picture_gets_no_reviews_and_the_first_keeps_them(file):
    made, original = review_box(file, "red", PATCH), file.read_bytes()
    save(marked(100), file)
    assert reviews(file) == []
    file.write_bytes(original)
    assert reviews(file) == made


def test_only_accepted_boxes_of_the_folder_are_exported_and_once(file, tmp_path, caplog):
    folder, out = file.parent, tmp_path / "out.json"
    refused, gone = save(marked(30), folder / "b.jpg"), save(marked(60), folder / "c.jpg")
    shutil.copy(file, folder / "0 copy.jpg")
    index_without_models(folder)
    review_box(refused, "red", PATCH, "rejected")
    review_box(save(marked(90), tmp_path / "elsewhere.jpg"), "red", PATCH)
    with pytest.raises(InputError, match="no box has been accepted"):
        export_reviews(folder, out)
    review_box(file, "red", OTHER, adjusted=PATCH)
    review_box(file, "red", PATCH)
    review_box(file, "blue", PATCH, "rejected")
    review_box(gone, "red", PATCH)
    gone.unlink()
    export_reviews(folder, out)
    coco = json.loads(out.read_text())
    assert [image["file_name"] for image in coco["images"]] == ["a.jpg"]
    assert [found["bbox"] for found in coco["annotations"]] == [[20, 30, 60, 90]]
    assert "c.jpg" in caplog.text


def test_a_scenes_own_arrays_can_be_reviewed(file):
    boxes, scores = np.float32([OTHER, PATCH]), np.float32([0.5])
    [review] = review_box(file, "red", boxes[0], adjusted=boxes[1], score=scores[0])
    assert (review.proposed, review.box, review.score) == (OTHER, PATCH, 0.5)


def test_an_export_holds_images_that_are_new_or_rewritten_since_the_index(file, tmp_path):
    review_box(index_without_models(file.parent) / "a.jpg", "red", PATCH)
    assert reviews(save(marked(), file, taken="2020:01:01 00:00:00"))
    review_box(save(marked(90), file.with_name("new.jpg")), "red", PATCH)
    export_reviews(file.parent, tmp_path / "out.json")
    images = json.loads((tmp_path / "out.json").read_text())["images"]
    assert [image["file_name"] for image in images] == ["a.jpg", "new.jpg"]
