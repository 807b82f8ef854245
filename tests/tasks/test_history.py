"""Changing an image's reviews, naming the version that a write replaces, and taking changes back."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import foveal
from foveal import ConflictError, InputError, annotations, mark_complete, review_box, set_caption, undo
from foveal.store.database import open_store
from foveal.tasks.review import NewReview, ReviewUpdate, change_reviews, labels, propose_boxes
from foveal.tasks.review.folder import folder_annotations

from support.serving import PATCH, marked, save

OTHER = (100, 100, 150, 200)
TWO = [NewReview("cup", PATCH), NewReview("cup", OTHER)]


@pytest.fixture
def file(home, tmp_path):
    return save(marked(), tmp_path / "photos" / "a.jpg")


def shown(work):
    return sorted((review.id, review.label, review.box, review.verdict) for review in work.reviews)


def test_a_review_keeps_its_id_when_it_is_relabelled_moved_or_rejected(file):
    first, second = change_reviews(file, add=TWO).reviews
    updates = [ReviewUpdate(first.id, label="mug", box=(1, 2, 30, 40)), ReviewUpdate(second.id, verdict="rejected")]
    work = change_reviews(file, update=updates)
    assert shown(work) == [(1, "mug", (1, 2, 30, 40), "accepted"), (2, "cup", OTHER, "rejected")]
    assert (work.accepted[0].proposed, len(work.rejected)) == (PATCH, 1)
    assert [review.id for review in change_reviews(file, delete=[2], add=TWO[1:]).reviews] == [1, 3]
    with pytest.raises(ConflictError, match="has no review 2"):
        change_reviews(file, delete=[2])


def test_a_change_with_one_bad_part_changes_nothing(file):
    with pytest.raises(InputError, match="empty"):
        change_reviews(file, add=[*TWO, NewReview("cup", (900, 0, 999, 9))])
    assert annotations(file).version == 0


def test_captions_and_reviews_have_one_history(file, cli):
    states = [
        set_caption(file, "First"),
        change_reviews(file, add=TWO, complete={"cup": True}),
        set_caption(file, "Second"),
        change_reviews(file, delete=[1]),
    ]
    set_caption(file, None)
    for state in reversed(states):
        back = undo(file)
        assert (back.caption, shown(back), back.complete_labels) == (state.caption, shown(state), state.complete_labels)
    assert cli("undo", file).stdout == f"{file}\t0 reviewed boxes\tno edited caption\n"
    assert undo(file, annotations(file).version).caption == "First"  # a redo
    assert undo(file).caption is None and "no change to take back" in cli("undo", file).stderr


def test_undo_in_a_folder_takes_back_the_latest_change_wherever_it_was(file):
    other = save(marked(90), file.with_name("b.jpg"))
    review_box(file, "cup", PATCH), set_caption(other, "Mine"), review_box(file, "cup", OTHER)
    assert [undo(file.parent).path for _ in range(3)] == [file, other, file]
    with pytest.raises(InputError, match="no change"):
        undo(file.parent)


def test_an_earlier_change_is_taken_back_only_if_nothing_builds_on_it(file):
    first, boxes = set_caption(file, "First").version, change_reviews(file, add=TWO).version
    set_caption(file, "Second")
    with pytest.raises(ConflictError, match="later changes"):
        undo(file, first)
    work = undo(file, boxes)
    assert (work.caption, work.reviews) == ("Second", ())


def test_a_write_that_names_an_old_version_is_refused(file):
    captioned = set_caption(file, "From one tab", replaces=0).version
    with pytest.raises(ConflictError, match="caption has changed"):
        set_caption(file, "From another", replaces=0)
    review_box(file, "cup", PATCH, replaces=0)  # a new caption is no reason to refuse a box
    for version in (0, captioned, 999):
        with pytest.raises(ConflictError, match="reviews have changed"):
            mark_complete(file, replaces=version)
    assert set_caption(file, None, replaces=captioned).caption is None


def test_of_several_writers_that_name_one_version_one_wins(file):
    def write(number):
        try:
            return set_caption(file, f"Words {number}", replaces=0).caption
        except ConflictError:
            return None

    with ThreadPoolExecutor(4) as pool:
        assert list(filter(None, pool.map(write, range(4)))) == [annotations(file).caption]


def test_an_image_is_complete_for_a_label_or_for_all_even_with_nothing_in_it(file, tmp_path):
    work = mark_complete(file, "Cup")
    assert (work.is_complete("CUP"), work.is_complete("dog")) == (True, False)
    assert not mark_complete(file, "cup", False).is_complete("cup") and mark_complete(file).is_complete("dog")
    review_box(save(marked(90), file.with_name("b.jpg")), "cup", PATCH)
    report = foveal.export_reviews(file.parent, tmp_path / "out.json")
    assert (report.images, report.boxes) == (2, 1)


def test_imported_boxes_await_their_review(file, tmp_path):
    boxes = [("cup", PATCH, 0.9), ("dog", OTHER, None)]
    assert propose_boxes(file, boxes) == 2
    cup, dog = annotations(file).proposals
    assert foveal.reviews(file) == [] and foveal.status().reviews == 0
    work = change_reviews(file, update=[ReviewUpdate(cup.id, verdict="accepted")])
    assert (work.accepted[0].score, work.proposals, propose_boxes(file, boxes)) == (0.9, (dog,), 0)
    foveal.export_reviews(file.parent, out := tmp_path / "out.json")
    assert [category["name"] for category in json.loads(out.read_text())["categories"]] == ["cup"]


def test_labels_are_a_list_for_the_folder_and_ignore_case(file, tmp_path):
    review_box(file, "Red Cell", PATCH), review_box(file, "platelet", OTHER)
    assert review_box(save(marked(90), file.with_name("b.jpg")), "RED CELL", PATCH)[0].label == "Red Cell"
    assert len(review_box(file, "red cell", PATCH, "rejected")) == 2
    assert review_box(save(marked(50), tmp_path / "other" / "c.jpg"), "red cell", PATCH)[0].label == "red cell"
    assert labels(file.parent) == labels(tmp_path) == ["platelet", "Red Cell"]
    assert folder_annotations(tmp_path).images[0].reviews[0].label == "Red Cell"


def test_peoples_captions_can_be_listed_without_reading_any_history(file):
    set_caption(file, "First"), set_caption(file, "Second"), undo(file)
    assert open_store().query("SELECT path, caption FROM tracked WHERE present") == [(bytes(file), "First")]
