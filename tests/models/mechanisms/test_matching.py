"""Sentences that need the mask, the similarity Transformer, the graph, the layout score or the structure terms."""

import numpy as np
import pytest
import torch

from foveal.data.rows import CaptionRow, PairRow
from foveal.scenes import l2_normalise

from support.mechanisms import THINGS, World, check, compare, trained
from support.toy import WIDTH, text_vector

TINY = {"width": 32, "context_width": 8, "min_count": 1, "memory": 0, "swapped_captions": 0}
# The fine-grained score stands at full weight, and without the layout score, which is none of the papers'.
FINE = TINY | {"share": 1, "trust": 1, "margin": 0.2, "layout": 0, "contrast_weight": 1, "aligned_rate": 1}
REASONING = FINE | {"blocks": 4, "similarity_width": 16, "feed_forward": 32}
STYLES = ("plain", "fancy", "day", "night")  # two of sentences, and two of pictures


class WorldWithoutSentences(World):
    """All sentences have one vector, so that only their words can tell them apart."""

    def phrases(self, texts):
        return super().phrases(["sentence" if " " in text else text for text in texts])


def pairs_won(name, draw, steps, seed, **settings):
    """The percentage of new scenes whose true sentence beats the false one. `draw` gives a path and those two."""
    world = WorldWithoutSentences(seed)
    rows = [PairRow(*draw(world)) for _ in range(600)]
    captioned = CaptionRow(rows[0].image, (rows[0].caption,))
    model, test = trained(name, [captioned, *rows[:400]], world, steps, seed=seed, **settings), rows[400:]
    texts = [text for row in test for text in (row.caption, row.negative)]
    pairs = np.stack([np.arange(len(texts)), np.arange(len(texts)) // 2], 1)
    true, false = model.match(texts, world.scenes([row.image for row in test]), pairs, world.phrases).reshape(-1, 2).T
    return 100 * np.mean(true > false)


def among_clutter(seed=0, **settings):
    """Twelve things, a look-alike of each of twelve others, and a backdrop of many regions that dilutes attention."""
    names, closeness = [f"thing{number}" for number in range(40)], 0.85

    def draw(world):
        named = world.pick(names, 24)
        true, false = named[:12], named[12:]
        backdrop, *differences = l2_normalise(world.rng.normal(size=(13, WIDTH)))
        look_alikes = closeness * world.phrases(false) + (1 - closeness**2) ** 0.5 * np.array(differences)
        return world.add([*true, *look_alikes, *[backdrop] * 40]), " ".join(true), " ".join(false)

    return pairs_won("masked-attention", draw, 20, seed, rate=0.003, max_regions=64, **FINE | settings)


def one_but_not_both(seed=0, **settings):
    """The sentence "dog or ball" is true if just one of them is there. No mean over the words can say that."""

    def draw(world):
        there, too, absent, missing = world.pick(THINGS, 4)
        true, false = world.pick((there, absent), 2), world.pick([(there, too), (absent, missing)])
        return world.add([there, too]), " or ".join(true), " or ".join(false)

    return pairs_won("similarity-transformer", draw, 80, seed, **REASONING | settings)


def touching(seed=0, **settings):
    """Every picture has the same four things, in two pairs."""

    def draw(world):
        things = world.pick(THINGS[:4], 4)
        return world.add(things, world.pairs_of_boxes()), f"{things[0]} by {things[1]}", f"{things[0]} by {things[2]}"

    return pairs_won("relation-aware", draw, 200, seed, rate=0.01, **REASONING | {"graph_width": 32} | settings)


def dog_and_ball(seed=0, **settings):
    """Say which of the two is the upper one, from the graph's edges alone."""

    def draw(world):
        upper, lower = world.pick(THINGS[:2], 2)
        return world.add([upper, lower], world.stacked_boxes()), f"{upper} above {lower}", f"{lower} above {upper}"

    return pairs_won("relation-aware", draw, 150, seed, **REASONING | {"graph_width": 32} | settings)


def above_or_below(seed=0, **settings):
    def draw(world):
        upper, lower = world.pick(THINGS[:3], 2)
        said = world.pick(("{0} above {1}", "{1} below {0}"))
        return world.add([upper, lower], world.stacked_boxes()), said.format(upper, lower), said.format(lower, upper)

    return pairs_won("masked-attention", draw, 30, seed, rate=0.002, **TINY | settings)


class WorldWithStyles(World):
    """A sentence "A B" is about A, in the style B. The style weighs more, and says nothing of any picture."""

    def phrases(self, texts):
        things, styles = zip(*map(str.split, texts), strict=True)
        content = l2_normalise(np.array([text_vector(thing)[len(STYLES) :] for thing in things]))
        return l2_normalise(np.hstack([1.5 * np.equal.outer(styles, STYLES), content], dtype=np.float32))


def same_view_neighbours(view, seed=0, **settings):
    """The percentage of new sentences, or pictures, whose nearest fellow is about the same thing."""
    world, styles = WorldWithStyles(seed), STYLES[:2]
    rows = [
        CaptionRow(world.add([], whole=vector), texts)
        for number in range(150)
        for texts in [tuple(f"thing{number} {style}" for style in styles)]
        for vector in world.phrases([f"thing{number} {light}" for light in STYLES[2:]])
    ]
    others = {"sentence_structure": 0} if view == "image" else {"image_structure": 0}
    settings = {f"{view}_structure": 1, "memory": 0, **others, **settings}
    model, test = trained("two-branch", rows[60:], world, 80, seed=seed, rate=0.3, batch_size=96, **settings), rows[:60]
    if view == "image":
        vectors = model.scene_vectors(world.scenes([row.image for row in test]))
    else:
        vectors = model.text_vectors([text for row in test[::2] for text in row.captions], world.phrases)
    nearest = (torch.from_numpy(vectors @ vectors.T).fill_diagonal_(-9)).argmax(1).numpy()
    return 100 * np.mean(nearest // 2 == np.arange(len(vectors)) // 2)


def test_the_mask():
    """Its lead is smaller than the others': unmasked attention is already sharp, and cosines shrug off some blur."""
    masked, unmasked = compare(among_clutter, {}, {"mask": "off"})
    assert masked >= 85 and masked - unmasked >= 5


def test_the_similarity_transformer():
    check(one_but_not_both, {}, {"layers": 0})


def test_the_graph():
    check(touching, {}, {"graph_layers": 0})


def test_signed_offsets():
    check(dog_and_ball, {}, {"signed_offsets": False})


def test_the_layout_score():
    check(above_or_below, {}, {"layout": 0})


@pytest.mark.parametrize("view", ["sentence", "image"])
def test_a_structure_term(view):
    check(same_view_neighbours, {"view": view}, {f"{view}_structure": 0})
