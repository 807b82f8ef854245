"""The batched operations against their one-image references, in NumPy and in PyTorch."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.cluster import hierarchy

from foveal.boxes import iou, nms
from foveal.perception import batched
from foveal.perception.detector import MAX_DETECTIONS, select_detections
from foveal.perception.extractor import MAX_REGIONS
from foveal.perception.image import Picture

from support.stand_in_networks import extractor_with_outputs

libraries = pytest.mark.parametrize("convert", [np.asarray, torch.asarray], ids=["numpy", "torch"])


@libraries
@pytest.mark.parametrize("points", [9, 60])
def test_ward_gives_scipys_clusters(convert, points):
    batch = np.random.default_rng(points).normal(size=(5, points, 4)).astype(np.float32)
    found = batched.to_numpy(batched.ward_clusters(convert(batch @ batch.mT), 8))
    for members, image in zip(found, batch, strict=True):
        expected = hierarchy.fcluster(hierarchy.ward(image), 8, "maxclust")
        assert np.array_equal(members.T @ members, expected[:, None] == expected)


@libraries
@pytest.mark.parametrize("value", [0, np.nan])
def test_ward_ends_on_points_that_cannot_be_told_apart(convert, value):
    members = batched.ward_clusters(convert(np.full((1, 16, 16), value, np.float32)), 8)
    assert members.shape == (1, 8, 16) and members.any(axis=2).all()


@libraries
def test_nms_equals_the_greedy_one(convert):
    random = np.random.default_rng(0)
    corners = random.uniform(0, 0.4, (6, 40, 2))
    boxes = np.concatenate([corners, corners + random.uniform(0.2, 0.5, corners.shape)], axis=2).astype(np.float32)
    mask = random.random((6, 40)) < 0.8
    overlaps = batched.ious(convert(boxes), convert(boxes))
    assert batched.to_numpy(overlaps[0]) == pytest.approx(iou(boxes[0], boxes[0]), abs=1e-6)
    for kept, own, real in zip(batched.nms(overlaps > 0.4, convert(mask)), boxes, mask, strict=True):
        assert np.array_equal(np.flatnonzero(kept), np.flatnonzero(real)[nms(own[real], 0.4)])


@libraries
def test_a_crowd_does_not_push_out_the_only_thing_of_its_class(convert):
    probs, boxes = np.zeros((1, 30, 2), np.float32), np.full((1, 30, 4), 0.02, np.float32)
    boxes[0, :, 0] = np.linspace(0.1, 0.9, 30)
    probs[0, 1:, 0], probs[0, 0, 1] = np.linspace(0.8, 0.9, 29), 0.5
    found = select_detections(convert(probs), convert(boxes))
    assert found.classes.tolist() == [[0] * (MAX_DETECTIONS - 1) + [1]] and found.mask.all()


def test_a_batch_of_tensors_gives_the_scenes_that_single_arrays_do():
    sizes = [(640, 480), (300, 500), (640, 480)]
    pictures = [Picture(Image.new("RGB", size, (shade,) * 3), size) for shade, size in enumerate(sizes)]
    together = extractor_with_outputs(torch.asarray).extract(pictures)
    for picture, (scene, grid) in zip(pictures, together, strict=True):
        [(alone, own_grid)] = extractor_with_outputs(np.asarray).extract([picture])
        assert scene.labels == alone.labels and {"person", None} <= set(scene.labels) and len(scene) == MAX_REGIONS
        assert scene.boxes == pytest.approx(alone.boxes, abs=0.01) and np.array_equal(scene.scores, alone.scores)
        assert scene.features == pytest.approx(alone.features, abs=1e-4) and np.array_equal(grid.last, own_grid.last)
