"""The properties of Fast R-CNN, the proposal network and DenseCap's localisation layer."""

from dataclasses import replace

import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torchvision.ops import box_iou

from foveal.boxes import area, intersection, iou
from foveal.errors import InputError
from foveal.models.detection import densecap, faster_rcnn, localisation
from foveal.models.detection.backbones import PRETRAINED, Backbone, normalised
from foveal.models.detection.examples import unpadded
from foveal.models.detection.localisation import (
    BOX_CODER,
    Proposer,
    RegionConfig,
    bilinear_sample,
    roi_align,
    sample_regions,
)
from foveal.perception.hub import fetch
from foveal.perception.image import read_image
from foveal.perception.trained import STRIDE, square_pixels

from support.tiny_models import overfit, tiny_model
from support.toy_detect import TINY, ProposingFeatureStore, blocks, box_rows, picture, region_rows

seeds = st.integers(0, 10_000)


def random_boxes(count, side=64):
    low = torch.rand(count, 2) * (side - 10)
    return torch.cat([low, low + 2 + torch.rand(count, 2) * (side - 2 - low)], dim=1)


def built(name, rows, **changes):
    return tiny_model(name, TINY, rows, ProposingFeatureStore(), **changes)


def spy(monkeypatch, module, name):
    """Record each call's arguments. Those that have a gradient keep it."""
    calls, original = [], getattr(module, name)

    def recording(*arguments):
        for argument in arguments:
            if getattr(argument, "requires_grad", False):
                argument.retain_grad()
        calls.append(arguments)
        return original(*arguments)

    monkeypatch.setattr(module, name, recording)
    return calls


@given(seeds)
def test_encoding_then_decoding_returns_the_box(seed):
    torch.manual_seed(seed)
    regions, truth = random_boxes(5), random_boxes(3)
    targets = localisation.refinement_targets(regions, truth, torch.tensor([2, 0]))
    expected = torch.cat([truth[[2, 0]], regions[2:]])
    torch.testing.assert_close(BOX_CODER.decode_single(targets, regions), expected, atol=1e-3, rtol=0)


@given(seeds)
def test_roi_align_equals_torchvisions(seed):
    torch.manual_seed(seed)
    features, boxes = torch.randn(3, 4, 4), random_boxes(6)
    expected = torchvision.ops.roi_align(features[None], [boxes], 3, 1 / STRIDE, sampling_ratio=2, aligned=True)
    torch.testing.assert_close(roi_align(features, boxes, 3), expected, atol=1e-4, rtol=0)


def test_bilinear_sampling_reads_a_ramp_exactly_and_zero_outside():
    centres = (torch.arange(6.0) + 0.5) * STRIDE
    ramp = torch.stack([centres.expand(6, 6), centres[:, None].expand(6, 6)])  # each cell holds its own x and y
    for shift in (0, 0.3, 5):
        [(xs, ys)] = bilinear_sample(ramp, torch.tensor([[10.0, 20, 70, 50]]) + shift, 3)
        torch.testing.assert_close(xs, (torch.tensor([10.0, 40, 70]) + shift).expand(3, 3))
        torch.testing.assert_close(ys, (torch.tensor([[20.0], [35], [50]]) + shift).expand(3, 3))
    assert not bilinear_sample(ramp, torch.tensor([[110.0, 0, 130, 50]]), 3).any()


def test_anchors_repeat_with_the_stride_and_every_true_box_gets_one():
    proposer = Proposer(RegionConfig(side=96, anchor_sizes=3, largest_anchor=64))
    anchors = proposer.anchors.reshape(6, 6, 9, 4)
    assert (anchors[:, 1:] - anchors[:, :-1] == torch.tensor([STRIDE, 0, STRIDE, 0])).all()
    assert (anchors[1:] - anchors[:-1] == torch.tensor([0, STRIDE, 0, STRIDE])).all()
    truth = torch.tensor([[3.0, 3, 9, 90], [40, 40, 95, 95]])  # the first is like no anchor
    [labels], _ = proposer.assign_targets_to_anchors([proposer.anchors], [{"boxes": truth}])
    assert (labels[box_iou(truth, proposer.anchors).argmax(dim=1)] == 1).all()


@given(seeds)
def test_proposals_lie_in_the_image_and_do_not_repeat(seed):
    torch.manual_seed(seed)
    proposer = Proposer(RegionConfig(side=64, width=4, largest_anchor=48, proposals=30)).eval()
    boxes = proposer.propose(torch.randn(len(proposer.anchors)), torch.randn(len(proposer.anchors), 4))
    assert 0 < len(boxes) <= 30 and boxes.min() >= 0 and boxes.max() <= 64 and (boxes[:, 2:] > boxes[:, :2]).all()
    assert box_iou(boxes, boxes).triu(1).max() <= 0.7


@given(seeds)
def test_sampling_keeps_to_its_share_and_overlaps(seed):
    torch.manual_seed(seed)
    truth = random_boxes(3)
    regions, matches = sample_regions(random_boxes(300), truth, RegionConfig(samples=16, min_background_iou=0.1))
    assert len(regions) <= 16 and 1 <= len(matches) <= 4
    overlaps = box_iou(regions, truth)
    assert (overlaps[range(len(matches)), matches] >= 0.5).all()
    background = overlaps[len(matches) :].amax(dim=1)
    assert ((background >= 0.1) & (background < 0.5)).all()


def test_a_step_makes_one_backbone_pass_and_trains_only_the_true_class_offsets(monkeypatch):
    model, batch = built("faster-rcnn", box_rows([1, 2]))
    passes, losses = spy(monkeypatch, model.backbone, "forward"), spy(monkeypatch, faster_rcnn, "fastrcnn_loss")
    model.loss(batch, "train").backward()
    [(pixels,)], [(_, offsets, labels, _)] = passes, losses
    assert len(pixels) == len(labels) == 2 and all((image > 0).sum() <= 4 for image in labels)
    true_class = nn.functional.one_hot(torch.cat(labels), 3).bool() & (torch.cat(labels) > 0)[:, None]
    assert offsets.grad.reshape(-1, 3, 4).any(dim=-1).equal(true_class)


def test_a_flip_moves_the_boxes_with_the_pixels():
    _, batch = built("faster-rcnn", box_rows(range(8)))
    flipped = faster_rcnn._flipped(batch, 64)
    assert 0 < sum(not a.equal(b) for a, b in zip(batch.inputs, flipped.inputs, strict=True)) < 8
    for pixels, boxes, names in zip(flipped.inputs, unpadded(flipped.boxes, flipped.mask), batch.names, strict=True):
        for (x1, y1, x2, y2), name in zip(boxes.round().int().tolist(), names, strict=True):
            assert pixels[y1 + 2 : y2 - 2, x1 + 2 : x2 - 2, 0 if name == "red" else 2].min() == 255


def with_second_object_ignored(row):
    return replace(row, objects=row.objects[:1], ignored=row.objects[1:])


def test_a_flip_moves_the_ignored_boxes_too():
    _, batch = built("faster-rcnn", [replace(row, ignored=row.objects[:1]) for row in box_rows(range(8))])
    flipped = faster_rcnn._flipped(batch, 64)
    assert not flipped.boxes.equal(batch.boxes)
    ignored_boxes = torch.tensor([ignored.box for [ignored] in flipped.ignored])
    assert torch.allclose(ignored_boxes, flipped.boxes[:, 0], atol=0.1)


@given(seeds)
def test_what_lies_in_a_crowd_is_never_background(seed):
    torch.manual_seed(seed)
    truth, crowd = random_boxes(1), (0, 0, 40, 64)
    regions, matches = sample_regions(random_boxes(300), truth, RegionConfig(), [crowd])
    background = regions[len(matches) :].numpy()
    assert len(matches) and len(background)
    assert (intersection(background, crowd)[:, 0] < area(background) / 2).all()


def test_validation_does_not_count_a_box_in_a_crowd_as_wrong():
    rows = box_rows([1, 2, 4, 5])
    model, batch = built("faster-rcnn", rows, mode="fast", flip=False)
    overfit(model, batch, 30, learning_rate=0.005)
    _, with_crowds = built("faster-rcnn", [*map(with_second_object_ignored, rows)], mode="fast", flip=False)
    with torch.no_grad():
        assert model.eval().validate([with_crowds])["AP50"] == pytest.approx(100)
        assert model.validate([with_crowds._replace(ignored=[[]] * len(rows))])["AP50"] < 100


def test_the_fast_mode_learns_from_given_proposals():
    model, batch = built("faster-rcnn", box_rows([1, 2, 3, "empty"]), mode="fast", flip=False)
    assert not any(name.startswith("proposer") for name in model.state_dict())
    with torch.no_grad():
        assert model.eval().validate([batch])["AP"] < 70
    overfit(model, batch, 30, learning_rate=0.005)
    with torch.no_grad():
        assert model.validate([batch])["AP"] > 80


@pytest.mark.parametrize("rank", [3, 8, 50])
def test_truncated_svd_loses_only_the_dropped_singular_values(rank):
    torch.manual_seed(0)
    layer = nn.Linear(12, 8)
    first, second = factored = localisation.truncated_svd(layer, rank)
    error = (second.weight @ first.weight - layer.weight).square().sum()
    torch.testing.assert_close(error, torch.linalg.svdvals(layer.weight)[rank:].square().sum())
    if rank >= 8:
        torch.testing.assert_close(factored(inputs := torch.randn(4, 12)), layer(inputs))


def test_the_caption_loss_alone_moves_the_boxes(monkeypatch):
    model, batch = built("densecap", region_rows([1, 2]), dropout=0, foreground_iou=0.3, background_iou=0.3)
    sampled, losses = spy(monkeypatch, densecap, "bilinear_sample"), spy(monkeypatch, densecap, "fastrcnn_loss")
    model.losses(batch)[1].backward()
    assert model.proposer.head.bbox_pred.weight.grad.any()
    for (_, boxes, _), foreground in zip(sampled, losses[0][2], strict=True):
        assert boxes.grad.any(dim=1).equal(foreground.bool())  # and the background adds nothing to it

    model.double()
    features, tokens = sampled[0][0].detach().double(), batch.targets[0]
    boxes = torch.tensor([[11.0, 13, 39, 45], [30, 10, 53, 33]], dtype=torch.double, requires_grad=True)

    def caption_loss(boxes):
        return model.language.loss(model.recognition(bilinear_sample(features, boxes, 3)), tokens)

    assert torch.autograd.gradcheck(caption_loss, boxes, atol=1e-8, rtol=1e-3)


def test_two_objects_get_their_own_phrases_from_one_pass(monkeypatch):
    model = overfit(*built("densecap", region_rows([1, 2, 4]), dropout=0), steps=150, learning_rate=0.005)
    passes = spy(monkeypatch, model.backbone, "forward")
    described = model.describe(picture(1))
    assert len(passes) == 1
    for colour, box in blocks(1):
        assert [text for found, text, _ in described[:2] if iou(found, box) > 0.5] == [f"a {colour} block"]
        assert model.describe(picture(1), [box])[0][:2] == (box, f"a {colour} block")
    with pytest.raises(InputError, match="empty within"):
        model.describe(picture(1), [(200, 0, 300, 50)])


@pytest.mark.weights
def test_the_folded_backbone_computes_what_the_published_one_does(samples):
    from safetensors.torch import load_file

    published = torchvision.models.resnet18().eval()
    published.load_state_dict(load_file(fetch(*PRETRAINED["resnet18"][:2]).folder / "model.safetensors"))
    backbone = Backbone("resnet18", 8, 3)
    backbone.load_pretrained()
    pixels = normalised(torch.tensor(square_pixels(read_image(samples["chelsea"]).image, 64)[None]))
    with torch.no_grad():
        expected = nn.Sequential(*list(published.children())[:-2])(pixels)
        torch.testing.assert_close(backbone.stages(pixels), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    "changes", [{"side": 100}, {"frozen_stages": 6}, {"background_iou": 0.6}, {"anchor_sizes": 9}, {"samples": 0}]
)
def test_a_bad_setting_is_named(changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        replace(RegionConfig(), **changes)
