"""Toy data for ViLBERT: one coloured thing in each image, so that only the image tells a masked colour."""

from pathlib import Path

import numpy as np

from foveal.boxes import as_boxes
from foveal.data.rows import CaptionRow, QuestionRow
from foveal.scenes import Scene, l2_normalise

from support.toy import COLOURS, SIZE, Case, ToyFeatureStore, word_vector

PAINTS = (*COLOURS, "black")
THINGS = ("dog", "ball")
TINY = {
    **{"bert": "none", "frozen_layers": 0, "text_layers": 2, "exchanges": 1, "text_width": 32, "text_heads": 2},
    **{"text_feed_forward": 32, "exchange_feed_forward": 32, "visual_width": 24, "visual_heads": 2, "bert_rate": 1},
}


def shown(number):
    return PAINTS[number % 4], THINGS[number // 4 % 2]


class PaintFeatureStore(ToyFeatureStore):
    """Image N shows `shown(N)`, and up to two chairs."""

    def scene(self, image):
        if Path(image).stem == "empty":
            return super().scene(image)
        number = int(Path(image).stem)
        paint, thing = shown(number)
        count, random = 1 + number % 3, np.random.default_rng(number)
        clean = np.stack([word_vector(paint) + word_vector(thing), *[word_vector("chair")] * (count - 1)])
        features = l2_normalise(clean + 0.03 * random.normal(size=clean.shape).astype(np.float32))
        boxes = as_boxes([(x, 20, x + 30, 90) for x in random.permutation([0, 40, 80])[:count]])
        labels = (thing, *["chair"] * (count - 1))
        return Scene(SIZE, l2_normalise(features.sum(0)), boxes, labels, np.full(count, 0.9, np.float32), features)


def paint_captions(numbers):
    return [
        CaptionRow(Path(f"{n}.png"), tuple(text.format(*shown(n)) for text in ("a {} {}", "there is a {} {}") * 2))
        for n in numbers
    ]


def paint_questions(numbers, with_choices=False):
    """With choices, their number and order differ from row to row."""
    rows = []
    for number in numbers:
        for question, answer, every in zip(
            ("what colour?", "what is it?"), shown(number), (PAINTS, THINGS), strict=True
        ):
            choices = tuple(map(str, np.random.default_rng(number).permutation(every))) if with_choices else ()
            correct = choices.index(answer) if choices else None
            rows.append(QuestionRow(Path(f"{number}.png"), question, (answer,) * 10, choices, correct))
    return rows


CASES = {
    "vilbert": Case(
        paint_captions,
        CaptionRow(Path("empty.png"), ("a red dog",)),
        TINY | {"questions.epochs": 0, "choices.epochs": 0, "grounding.epochs": 0, "retrieval.epochs": 0},
        PaintFeatureStore(),
        {"pretrain.epochs": 150, "validate_every": 150, "learning_rate": 0.005},
    )
}
