"""Captions that need ASFA, AORA, the sign of an offset, or top-down attention."""

import numpy as np
import pytest

from foveal.data.rows import CaptionRow

from support.mechanisms import PAINTS, THINGS, World, check, trained

TINY = {"width": 32, "dropout": 0, "feature_dropout": 0, "coverage": 1, "max_words": 4, "whole_image_input": False}
FINEFORMER = TINY | {"feed_forward": 32, "heads": 2, "decoder_layers": 1, "encoder_rate": 1}


def exact_captions(name, draw, steps, seed, **settings):
    """The percentage of new scenes that get their very caption. `draw` gives a scene's path and its caption."""
    world = World(seed)
    rows = [CaptionRow(image, (caption,)) for image, caption in (draw(world) for _ in range(700))]
    model = trained(name, rows[100:], world, steps, seed=seed, **settings)
    captions = model.generate(world.scenes([row.image for row in rows[:100]]), beam=1)
    texts = [" ".join(model.spec.vocabulary.decode(caption.words)) for caption in captions]
    return 100 * np.mean([text == row.captions[0] for text, row in zip(texts, rows, strict=False)])


def foreground(seed=0, **settings):
    """Name the one thing of three that has the colour of the whole picture."""

    def draw(world):
        things, paints = world.pick(THINGS, 3), world.pick(PAINTS[:3], 3)
        regions = [f"{paint} {thing}" for paint, thing in zip(paints, things, strict=True)]
        return world.add(regions, whole=f"{paints[0]}ish"), things[0]

    return exact_captions("fineformer", draw, 500, seed, batch_size=64, **FINEFORMER | {"heads": 1} | settings)


def neighbour(seed=0, **settings):
    """Name the one thing of three that touches the dog."""

    def draw(world):
        others = world.pick(THINGS[1:], 3)
        return world.add(["dog", *others], world.pairs_of_boxes()), others[0]

    return exact_captions("fineformer", draw, 120, seed, **FINEFORMER | settings)


def upper_thing(seed=0, **settings):
    """Name the upper of two things."""

    def draw(world):
        things = world.pick(THINGS[:3], 2)
        return world.add(things, world.stacked_boxes()), things[0]

    return exact_captions("fineformer", draw, 80, seed, **FINEFORMER | settings)


def two_colours(seed=0, **settings):
    """Give the colour of the dog, and then that of the ball."""

    def draw(world):
        paints = world.pick(PAINTS[:3], 3)
        regions = [f"{paint} {thing}" for paint, thing in zip(paints, THINGS, strict=False)]
        return world.add(regions), " ".join(paints[:2])

    sizes = {"region_width": 32, "attention_width": 16}
    return exact_captions("updown-caption", draw, 100, seed, rate=0.02, **TINY | sizes | settings)


def test_asfa():
    """An encoder layer's self-attention can learn the same, so there is none here."""
    check(foreground, {"encoder_layers": 0}, {"asfa": False})


@pytest.mark.parametrize("relations", ["one-sided", "two-sided"])
def test_aora(relations):
    check(neighbour, {"relations": relations}, {"relations": "plain"})


def test_signed_offsets():
    check(upper_thing, {}, {"signed_offsets": False})


def test_top_down_attention():
    check(two_colours, {}, {"attention": False})
