import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal import boxes
from foveal.errors import InputError
from foveal.scenes import Scene

side, corner = st.floats(0.01, 0.5), st.floats(0, 0.5)
unit_box = st.builds(lambda x, y, w, h: (x, y, x + w, y + h), corner, corner, side, side)
unit_boxes = st.lists(unit_box, min_size=1, max_size=8)


@given(unit_boxes, unit_boxes)
def test_iou_agrees_with_torchvision(first, second):
    import torch
    from torchvision.ops import box_iou

    assert boxes.iou(first, second) == pytest.approx(
        box_iou(torch.tensor(first), torch.tensor(second)).numpy(), abs=1e-4
    )


@given(unit_boxes, st.integers(1, 5000), st.integers(1, 5000))
def test_pixels_and_fractions_round_trip(given_boxes, width, height):
    back = boxes.to_unit(boxes.from_unit(given_boxes, (width, height)), (width, height))
    assert back == pytest.approx(np.array(given_boxes), abs=1e-6)


@given(unit_boxes, st.floats(0.1, 0.9))
def test_suppression_drops_exactly_the_boxes_that_a_kept_one_covers(given_boxes, threshold):
    kept = boxes.nms(given_boxes, threshold)
    overlaps = boxes.iou(given_boxes, given_boxes)
    for index in range(len(given_boxes)):
        assert (index in kept) != any(overlaps[index, other] > threshold for other in kept if other < index)
    assert boxes.nms(given_boxes, threshold, np.arange(len(given_boxes))) == list(range(len(given_boxes)))


@given(unit_boxes, st.integers(1, 14))
def test_cell_weights_sum_to_one_over_the_cells_under_the_box(given_boxes, cells):
    weights = boxes.cell_weights(given_boxes, cells)
    assert weights.sum(axis=1) == pytest.approx(1, abs=1e-4)
    grid = boxes.grid_boxes(cells)
    centres = weights @ ((grid[:, :2] + grid[:, 2:]) / 2)
    expected = (np.array(given_boxes)[:, :2] + np.array(given_boxes)[:, 2:]) / 2
    assert centres == pytest.approx(expected, abs=0.5 / cells + 1e-4)


@given(unit_boxes)
def test_the_forms_of_a_box_agree_with_torchvision_and_lead_back(given_boxes):
    import torch
    from torchvision.ops import box_convert

    as_tensor, as_array = torch.tensor(given_boxes), np.array(given_boxes)
    centred, cornered = boxes.xyxy_to_cxcywh(given_boxes), [boxes.xyxy_to_xywh(box) for box in given_boxes]
    assert centred == pytest.approx(box_convert(as_tensor, "xyxy", "cxcywh").numpy(), abs=1e-5)
    assert np.array(cornered) == pytest.approx(box_convert(as_tensor, "xyxy", "xywh").numpy(), abs=1e-5)
    assert boxes.cxcywh_to_xyxy(centred) == pytest.approx(as_array, abs=1e-5)
    assert np.array([boxes.xywh_to_xyxy(box) for box in cornered]) == pytest.approx(as_array, abs=1e-5)


@given(unit_boxes, unit_box)
def test_overlaps_do_not_depend_on_the_frame(given_boxes, frame):
    moved = boxes.from_frames(given_boxes, frame)
    assert boxes.iou(moved, moved) == pytest.approx(boxes.iou(given_boxes, given_boxes), abs=2e-3)
    assert boxes.intersection(moved, frame)[:, 0] == pytest.approx(boxes.area(moved), abs=1e-6)


@given(unit_boxes)
def test_the_hull_holds_every_box_and_touches_one_on_each_side(given_boxes):
    hull = boxes.hull(given_boxes)
    assert boxes.intersection(given_boxes, hull)[:, 0] == pytest.approx(boxes.area(given_boxes))
    assert (boxes.as_boxes(given_boxes) == hull).any(axis=0).all()


@given(st.lists(st.tuples(*[st.floats(-9000, 9000, width=32)] * 4), max_size=5), st.integers(1, 5000))
def test_clipping_keeps_the_part_in_the_image_and_rounding_is_the_same_for_many(given_boxes, width):
    inside = boxes.intersection(given_boxes, (0, 0, width, 300))[:, 0]
    assert boxes.area(boxes.clip(given_boxes, (width, 300))) == pytest.approx(inside)
    assert boxes.to_boxes(given_boxes) == [boxes.to_box(box) for box in given_boxes]


def test_a_users_box_is_clipped_or_named_as_empty():
    assert boxes.check_box((-10, 5, 20, 500), (100, 50)) == (0, 5, 20, 50)
    for box in [(5, 5, 5, 5), (200, 0, 300, 10), (9, 9, 1, 1)]:
        with pytest.raises(InputError, match="empty within the 100x50 image"):
            boxes.check_box(box, (100, 50))
    with pytest.raises(InputError, match="finite"):
        boxes.check_box(boxes.parse_box("0,0,nan,1"), (100, 50))
    with pytest.raises(InputError, match="four numbers"):
        boxes.parse_box("1,2,3")


def test_a_scene_may_be_empty_but_not_inconsistent():
    empty = Scene.without_regions((4, 3), np.ones(8, np.float32))
    assert len(empty) == 0 and empty.features.shape == (0, 8)
    with pytest.raises(InputError, match=r"boxes of shape \(1, 4\); got \(0, 4\)"):
        Scene(empty.size_wh, empty.vector, empty.boxes, ("cat",), empty.scores, empty.features)
