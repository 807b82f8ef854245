"""Train the shipped box head: python tools/train_box_head.py DATA/coco/boxes-all.train.jsonl

The head sees heat maps and never a name, so COCO's classes stand in for nouns that it has not met.
"""

import argparse
import json
from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
from safetensors.numpy import save_file as save_arrays
from safetensors.torch import save_file
from torch.nn import functional
from torchvision.ops import generalized_box_iou_loss

from foveal.boxes import as_boxes, clip, iou, sizes_wh, to_unit
from foveal.data.headers import upright_size
from foveal.data.read import read_rows
from foveal.data.rows import BoxRow
from foveal.models.open_vocabulary import text_vector
from foveal.models.open_vocabulary.assets import TRAINING_IMAGES, VECTORS, WEIGHTS, vectors
from foveal.models.open_vocabulary.box_features import BoxFeatures, objects_of
from foveal.models.open_vocabulary.dense import DenseFeatures
from foveal.models.open_vocabulary.network import Ensemble
from foveal.progress import track
from foveal.store.closer_look import CloserLook
from foveal.store.features import get_feature_store
from foveal.tasks.describe.phrasebook import read_words
from foveal.text.lexicon import BASIC_COLOURS

IMAGES = 520  # the largest
STEPS, BATCH = 2500, 256
UNDETECTED = 0.7  # how often a class's own detections are hidden, since the detector misses most other things
# Asked for one of these, a box around the whole object is wrong.
PARTS = {
    "person": ("shirt", "jacket", "hat", "shoe", "trousers", "face", "hand", "hair", "glove", "helmet"),
    "car": ("wheel", "window", "headlight"),
    "bus": ("wheel", "window", "door"),
    "truck": ("wheel", "window"),
    "train": ("window", "door"),
    "motorcycle": ("wheel", "seat"),
    "airplane": ("engine",),
    "bed": ("pillow",),
    "couch": ("cushion",),
    "dog": ("ear", "tail", "collar"),
    "cat": ("ear", "paw"),
    "horse": ("tail", "saddle"),
}
UNIT_BOX = torch.tensor([0.0, 0, 1, 1])


class Samples(NamedTuple):
    crops: np.ndarray
    statistics: np.ndarray
    offsets: np.ndarray  # to the nearest true box
    overlaps: np.ndarray  # the IoU with it
    proposed: np.ndarray  # the others are true boxes with noise, which teach only the offsets
    weights: np.ndarray


def save_vectors(feature_store):
    nouns = feature_store.phrases([f"a photo of {noun.text}." for noun in read_words()[0]])
    coloured = [[f"a {colour} {noun}" for colour in BASIC_COLOURS] for noun in ("object", "shirt", "dog", "car")]
    colours = np.mean([feature_store.phrases(texts) for texts in coloured], axis=0)
    save_arrays({"nouns": nouns.astype(np.float16), "colours": colours.astype(np.float16)}, VECTORS)


def samples(box_features, text, objects, boxes, truths, weight, proposed=True):
    crops, statistics = box_features.head_inputs(text, boxes, objects)
    overlaps = iou(boxes, truths)
    targets = truths[overlaps.argmax(axis=1)] if len(truths) else boxes
    offsets = (targets - boxes) / np.tile(sizes_wh(boxes), 2)
    each = np.full(len(boxes), proposed), np.full(len(boxes), weight)
    return Samples(crops.astype(np.float16), statistics, offsets, overlaps.max(axis=1, initial=0), *each)


def image_samples(feature_store, row, counts, rng):
    look = CloserLook(feature_store, row.image)
    box_features, every_object = BoxFeatures(DenseFeatures(look), vectors("nouns")), objects_of(look.scene)
    texts, nothing = {label: text_vector(feature_store, label) for label in counts}, as_boxes([])
    present = dict.fromkeys(item.label for item in row.objects)
    for label in present:
        truths = to_unit([item.box for item in row.objects if item.label == label], box_features.dense.size_wh)
        weight, in_patches = min(1, 20 / counts[label]) ** 0.5, sizes_wh(truths) * box_features.grid_hw[::-1]
        objects = objects_of(look.scene, without=label if rng.random() < UNDETECTED else None)
        boxes = box_features.proposals(texts[label], objects)
        boxes = boxes[(np.arange(len(boxes)) < len(objects.scores) + 16) | (rng.random(len(boxes)) < 0.4)]
        yield samples(box_features, texts[label], objects, boxes, truths, weight)

        noisy = np.repeat(truths[in_patches.min(axis=1) > 0.7][:4], 4, axis=0)
        noisy = clip(noisy + rng.normal(0, 0.2, noisy.shape) * np.tile(sizes_wh(noisy), 2), (1, 1))
        if len(noisy := noisy[sizes_wh(noisy).min(axis=1) > 0.008]):
            yield samples(box_features, texts[label], objects, noisy, truths, weight, proposed=False)

        # In a close-up of a person, a part may well fill the box.
        wholes = truths[in_patches[:, 1] > 1.6 * in_patches[:, 0]] if label == "person" else truths
        for part in rng.permutation(PARTS.get(label, ()))[:3]:
            boxes = box_features.proposals(text := text_vector(feature_store, str(part)), every_object)
            if len(boxes := boxes[iou(boxes, wholes).max(axis=1, initial=0) > 0.55]):
                yield samples(box_features, text, every_object, boxes, nothing, weight=2)

    absent = [text for label, text in texts.items() if label not in present]
    absent.sort(key=lambda text: -(box_features.dense.frame_embeddings @ text).max())
    for index in (rng.integers(5), rng.integers(len(absent))):  # a likely one, and any one
        boxes = box_features.proposals(absent[index], every_object, 8)
        yield samples(box_features, absent[index], every_object, boxes, nothing, weight=0.7)


def mirrored(crops, statistics, offsets):
    """One of the square's eight symmetries, at random."""
    across, down, transpose = torch.rand(3) < 0.5
    if across:
        crops, offsets = crops.flip(3), offsets[:, [2, 1, 0, 3]] * torch.tensor([-1, 1, -1, 1])
    if down:
        crops, offsets = crops.flip(2), offsets[:, [0, 3, 2, 1]] * torch.tensor([1, -1, 1, -1])
    if transpose:
        crops, offsets = crops.transpose(2, 3), offsets[:, [1, 0, 3, 2]]
        statistics = statistics[:, [1, 0, *range(2, statistics.shape[1])]]  # the width and the height come first
    return crops.float().contiguous(), statistics, offsets


def paired_iou(first, second):
    shared = (first[:, 2:].minimum(second[:, 2:]) - first[:, :2].maximum(second[:, :2])).clamp(0).prod(dim=1)
    areas = sum((boxes[:, 2:] - boxes[:, :2]).clamp(0).prod(dim=1) for boxes in (first, second))
    return shared / (areas - shared + 1e-9)


def train(head, data):
    """The logit learns whether the box is right after it has been moved."""
    data = Samples(*map(torch.from_numpy, data))
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=STEPS, pct_start=0.1)
    for batch in track(torch.multinomial(data.weights, STEPS * BATCH, True).view(STEPS, BATCH), "Training"):
        crops, statistics, true_offsets = mirrored(data.crops[batch], data.statistics[batch], data.offsets[batch])
        logits, offsets = head(crops, statistics)
        moved, true = UNIT_BOX + offsets, UNIT_BOX + true_offsets
        overlaps, proposed, near = data.overlaps[batch], data.proposed[batch], data.overlaps[batch] > 0.25
        right = ((paired_iou(moved.detach(), true) * (overlaps > 0) - 0.35) / 0.3).clamp(0, 1)
        loss = functional.binary_cross_entropy_with_logits(logits[proposed], right[proposed])
        loss = loss + 2 * generalized_box_iou_loss(moved[near], true[near], "mean")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("boxes")
    rows = [row for row in read_rows(parser.parse_args().boxes, BoxRow) if row.objects]
    rows = sorted(rows, key=lambda row: (-np.prod(upright_size(row.image)), row.image))[:IMAGES]
    feature_store, rng = get_feature_store("cpu"), np.random.default_rng(0)
    save_vectors(feature_store)
    counts = Counter(label for row in rows for label in sorted({item.label for item in row.objects}))
    parts = [part for row in track(rows, "Sampling") for part in image_samples(feature_store, row, counts, rng)]
    data = Samples(*map(np.concatenate, zip(*parts, strict=True)))
    torch.manual_seed(0)
    model = Ensemble()
    for head in model:
        train(head, data)
    save_file(model.state_dict(), WEIGHTS)
    TRAINING_IMAGES.write_text(json.dumps(sorted(row.image.name for row in rows), indent=0) + "\n")


if __name__ == "__main__":
    main()
