"""The few-shot detector, on toy patches that are a function of colour."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from foveal.boxes import iou
from foveal.data.rows import BoxRow, Object, PartialBoxRow
from foveal.errors import InputError
from foveal.models.base import collate
from foveal.models.detection.chips import SIDE, LabelledImage, cut_chip
from foveal.models.detection.few_shot import FewShot, choose_levels
from foveal.perception.dino import WHOLE
from foveal.perception.few_shot import CELLS
from foveal.perception.image import read_image
from foveal.perception.pyramid import UncachedLook, grid_hw, level_patches
from foveal.perception.trained import load_detector
from foveal.store.closer_look import CloserLook
from foveal.training.fit import fit

from support.toy import begin
from support.toy_detect import TINY_FEW_SHOT, ColourPatches, PatchFeatureStore, blocks, box_rows, picture

STORE = PatchFeatureStore()
PRESET = FewShot.presets["small"].changed(TINY_FEW_SHOT | {"min_chips": 800, "learning_rate": 0.01})
LABELS = ("red", "blue")


def chips(row, count=20, level=11):
    image = LabelledImage.of(row, partial(CloserLook, STORE, row.image), LABELS)
    patches = level_patches(image.look(), level)
    return [cut_chip(image, patches, (0, np.inf), np.random.default_rng(seed)) for seed in range(count)]


def shows(chip, colour):
    """Which of a chip's cells lie on a patch that is all of one colour."""
    [[state]] = level_patches(UncachedLook(read_image(Image.new("RGB", (8, 8), colour)), ColourPatches()), 8)[:1, :1]
    return ((np.abs(chip.patches - state).max(axis=-1) < 0.01) & chip.mask).repeat(CELLS, 0).repeat(CELLS, 1)


def test_numpy_serves_what_pytorch_trains():
    rows = box_rows([1])
    model = FewShot(PRESET.config, FewShot.build_spec(PRESET.config, rows, STORE))
    chip = begin(model, rows, STORE)[0]._replace(mask=np.ones((SIDE, SIDE), bool))
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    with torch.no_grad():
        expected = torch.cat(model(collate([chip])), dim=-1)[0]
    head = model.numpy_head()
    assert head.outputs(head.project(chip.patches)) == pytest.approx(expected.numpy(), abs=1e-3)


def test_a_chips_boxes_follow_its_patches_however_it_is_turned():
    checked = 0
    for chip in chips(box_rows([1])[0], 40, level=16):
        for index, colour in enumerate(LABELS):
            y, x = np.unravel_index(chip.targets[..., index].argmax(), chip.box_weights.shape)
            box = (np.array([x, y, x, y]) + 0.5) / CELLS + chip.distances[y, x] * [-1, -1, 1, 1]
            if chip.targets[y, x, index] > 0.8 and box.min() > 0 and box.max() < SIDE:
                rows, columns = np.nonzero(shows(chip, colour))
                seen = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / CELLS
                assert np.abs(seen - box).max() < 2.2  # the patches on a block's edge are of mixed colour
                checked += 1
    assert checked > 10


def test_the_rest_of_an_image_is_background_only_for_its_complete_labels():
    red = (Object("red", dict(blocks(1))["red"]),)
    for row, complete in (
        (PartialBoxRow(picture(1), red), (False, False)),
        (PartialBoxRow(picture(1), red, complete_labels=("red",)), (True, False)),
        (BoxRow(picture(1), red), (True, True)),
    ):
        weights = np.concatenate([chip.class_weights[shows(chip, "blue")] for chip in chips(row)])
        assert len(weights) and (weights == complete).all()


def test_a_rejected_box_is_a_negative_for_its_label_alone():
    row = PartialBoxRow(picture(1), rejected=(Object("red", dict(blocks(1))["blue"]),))
    for chip in chips(row):
        assert not chip.targets.any() and not chip.class_weights[..., 1].any()
        assert chip.class_weights[shows(chip, "blue"), 0].any() and not chip.class_weights[shows(chip, "red")].any()


def test_a_crowd_counts_neither_way():
    row = BoxRow(picture(1), ignored=(Object("red", dict(blocks(1))["red"]),))
    weights = np.concatenate([chip.class_weights[shows(chip, "red")] for chip in chips(row)])
    assert len(weights) and (weights == (0, 1)).all()


def test_it_learns_from_one_image_and_finds_the_things_in_another_shape(tmp_path):
    fit("few-shot", PRESET, box_rows([1]), None, STORE, tmp_path)
    wide = Image.new("RGB", (192, 96), "grey")
    wide.paste(Image.open(picture(2)), (64, 0))
    found = load_detector(tmp_path, "", "cpu").detect(UncachedLook(read_image(wide), ColourPatches())).listed(wide.size)
    for colour, box in blocks(2):
        best = next(one for one in found if one[0] == colour)
        assert iou(best[1], np.add(box, (64, 0, 64, 0))) > 0.5


def test_smaller_boxes_get_finer_levels():
    def levels(*sides):
        return choose_levels([BoxRow(picture(1), tuple(Object(str(side), (0, 0, side, side)) for side in sides))])

    assert (levels(80), levels(30), levels(2), levels(80, 2)) == ((8, 16), (16, 32), (32, 64), (8, 64))
    with pytest.raises(InputError, match="finest must be one of 8, 11"):
        replace(PRESET.config, finest=40)


@pytest.mark.parametrize("size_wh", [(1260, 840), (40, 2000), (1, 1)])
def test_tiles_join_into_the_whole_grid(size_wh):
    noise = np.random.default_rng(0).integers(0, 256, (9, 9, 3), np.uint8)
    image = read_image(Image.fromarray(noise).resize(size_wh, Image.Resampling.BICUBIC))
    look = UncachedLook(image, ColourPatches())
    whole = look.patches(replace(WHOLE, grid_hw=grid_hw(size_wh, 64)))
    assert np.abs(level_patches(look, 64) - whole).max() < 0.02
