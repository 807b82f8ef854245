"""Synthetic advertisements in which only a symbol tells the true statement from its twin."""

from pathlib import Path

import numpy as np

from foveal.boxes import as_boxes
from foveal.data.rows import AdRow, NamedEntity
from foveal.scenes import Scene, l2_normalise

from support.toy import SIZE, WIDTH, Case, ToyFeatureStore, word_vector

PRODUCTS = ("car", "drink", "phone", "shoe", "watch", "snack")
REASONS = {"danger": ("risky", "deadly", "unsafe"), "fun": ("joyful", "playful", "exciting")}
PROPS = {"danger": "knife", "fun": "balloon"}


def contents(number):
    """The product, four signs, and the symbol, which is their parity: a linear layer cannot read it."""
    signs = np.random.default_rng(number).choice([-1, 1], 4)
    return PRODUCTS[number % len(PRODUCTS)], signs, "danger" if signs.prod() > 0 else "fun"


def statements(product, symbol):
    return tuple(f"I should notice this {product} because it is {reason}" for reason in REASONS[symbol])


class AdFeatureStore(ToyFeatureStore):
    """The symbol shows in the whole image's signs, and in the label of a prop whose features say nothing."""

    def scene(self, image):
        if Path(image).stem == "empty":
            return super().scene(image)
        number = int(Path(image).stem)
        product, signs, symbol = contents(number)
        noise = 0.02 * np.random.default_rng(number).normal(size=(4, WIDTH))
        whole = word_vector(product) + signs @ [*map(word_vector, "abcd")]
        vectors = l2_normalise((noise + np.stack([whole, *map(word_vector, (product, "prop", "sky"))])).astype("f4"))
        count = 2 + number % 2
        boxes = as_boxes([(0, 0, 60, 60), (60, 60, 90, 90), (0, 0, 120, 30)])[:count]
        labels, scores = (product, PROPS[symbol], None)[:count], np.float32([0.95, 0.9, 0])[:count]
        return Scene(SIZE, vectors[0], boxes, labels, scores, vectors[1 : 1 + count])


def ad_rows(numbers):
    rows = []
    for number in numbers:
        product, _, symbol = contents(number)
        said = statements(product, symbol)
        rows.append(
            AdRow(Path(f"{number}.png"), said, (), (NamedEntity(symbol),) * (number % 5 > 0), (f"a {product}",))
        )
    return rows


CASES = {
    "advise": Case(
        ad_rows,
        AdRow(Path("empty.png"), ("I should",)),
        {"width": 24, "min_count": 1, "min_steps": 0, "word_start": "random"},
        AdFeatureStore(),
        perfect=2.9,
    )
}
