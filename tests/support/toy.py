"""Toy data for the models, and a feature store that needs no network."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from foveal.boxes import as_boxes, cell_weights, grid_boxes, intersection, to_box, to_unit
from foveal.data.rows import CaptionRow, ExpressionRow
from foveal.perception.pipeline import Pipeline
from foveal.scenes import Grid, Scene, l2_normalise

WIDTH, SIDE, SIZE = 32, 6, (120, 120)
CLASSES = ("dog", "ball", "chair", "person")
COLOURS = ("red", "blue", "green")


def word_vector(word):
    return l2_normalise(np.random.default_rng(zlib.crc32(word.encode())).normal(size=WIDTH).astype(np.float32))


def text_vector(text):
    return l2_normalise(sum(map(word_vector, text.split())))


def objects(image):
    """(label, colour, box) for each object. The name `empty` has none; a number has three dogs in a row, left to
    right, with a ball above one and a chair above another."""
    if Path(image).stem == "empty":
        return []
    random = np.random.default_rng(int(Path(image).stem))
    step = random.uniform(16, 30)
    lefts = random.uniform(0, 105 - 2 * step) + step * np.arange(3)
    found = [
        ("dog", colour, (x, 70, x + 15, 100)) for colour, x in zip(random.permutation(COLOURS), lefts, strict=True)
    ]
    for label, x in zip(
        ("ball", "chair")[: 1 + (int(Path(image).stem) % 4 > 0)], random.permutation(lefts), strict=False
    ):
        found.append((label, "white", (x, 48, x + 15, 66)))
    return found


class ToyFeatureStore:
    pipeline = Pipeline()
    device = "cpu"
    class_names = CLASSES
    class_vectors = np.stack([word_vector(name) for name in CLASSES])

    def scene(self, image):
        found = objects(image)
        if not found:
            return Scene.without_regions(SIZE, word_vector("background"))
        order = np.random.default_rng(int(Path(image).stem)).permutation(len(found))
        labels, colours, boxes = zip(*(found[index] for index in order), strict=True)
        features = self.phrases([f"{colour} {label}" for colour, label in zip(colours, labels, strict=True)])
        return Scene(
            SIZE,
            l2_normalise(features.sum(0)),
            as_boxes(boxes),
            labels,
            np.full(len(found), 0.95, np.float32),
            features,
        )

    def scenes(self, images):
        return [self.scene(image) for image in images]

    def grid(self, image):
        scene = self.scene(image)
        covered = intersection(grid_boxes(SIDE), to_unit(scene.boxes, SIZE)) * SIDE**2
        states = covered @ scene.features + 0.2 * word_vector("background")
        return Grid(states[:, ::-1].copy(), states)

    def pool(self, grid, unit_boxes):
        return l2_normalise(cell_weights(unit_boxes, SIDE) @ grid.last)

    def crops(self, image, boxes):
        return self.pool(self.grid(image), to_unit(boxes, SIZE))

    def phrases(self, texts):
        # The real encoder's cosines between texts and pictures are small, too.
        return np.stack([text_vector(text) for text in texts]) / 4

    def label_match(self, texts):
        return np.array([[name in text.split() for name in CLASSES] for text in texts], np.float32)


def expression_rows(numbers, kinds=("colour", "order", "neighbour")):
    rows = []
    for number in numbers:
        image = Path(f"{number}.png")
        found = objects(image)
        dogs = found[:3]
        for (_, colour, box), place in zip(dogs, ("first", "second", "third"), strict=True):
            texts = {"colour": [f"{colour} dog"], "order": [f"{place} dog from the left"]}
            texts["neighbour"] = [f"dog next to the {label}" for label, _, other in found[3:] if other[0] == box[0]]
            rows += [ExpressionRow(image, text, to_box(box), kind) for kind in kinds for text in texts[kind]]
    return rows


def caption_rows(numbers):
    rows = []
    for number in numbers:
        others = " and a ".join(label for label, _, _ in objects(f"{number}.png")[3:])
        rows.append(CaptionRow(Path(f"{number}.png"), (f"three dogs with a {others}",) * (2 + number % 2)))
    return rows


def begin(model, rows, feature_store, fresh=True):
    """Show a model its training set, as `fit` does. Returns the examples."""
    examples = model.examples(rows, feature_store, True)
    model.init_from_data(rows, examples, feature_store, fresh)
    return examples


@dataclass(frozen=True)
class Case:
    """What the contract tests need of a model. Each `toy*.py` file has `CASES`, by the model's name."""

    rows: Callable  # gives labelled rows for some image numbers
    empty: object  # a row about an image with no regions
    settings: Mapping = field(default_factory=dict)  # that make the model tiny; applied where it has them
    feature_store: object = field(default_factory=ToyFeatureStore)
    overfit: Mapping = field(default_factory=dict)  # further settings for learning four images by heart
    perfect: float = 95  # the score that it must then reach
    exempt: Mapping = field(default_factory=dict)  # a test's name, and why it does not apply


_TINY = {"width": 32, "feed_forward": 32, "region_width": 32, "members": 2, "min_count": 1, "synthetic": 0}
_CAPTIONER = Case(caption_rows, CaptionRow(Path("empty.png"), ("three dogs",)), _TINY, perfect=250)  # in CIDEr-D
CASES = {
    "mattnet": Case(
        expression_rows, ExpressionRow(Path("empty.png"), "the dog", (0, 0, 60, 60)), _TINY, overfit={"mirror": False}
    ),
    "updown-caption": _CAPTIONER,
    "fineformer": _CAPTIONER,
}
