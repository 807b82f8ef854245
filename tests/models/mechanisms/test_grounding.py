"""Each of MAttNet's modules solves its own kind of phrase, in the paper's form, and the other two cannot."""

import pytest

from foveal.boxes import to_box
from foveal.data.rows import ExpressionRow

from support.mechanisms import PAINTS, World, check, trained, validated

# The relationship module is kept from the other dogs, whose colours and offsets would stand in for the other modules.
TINY = {
    "preset": "paper",
    "rate": 0.02,
    "batch_size": 12,
    "width": 16,
    "min_count": 1,
    "dropout": 0,
    "word_dropout": 0,
    "shared_neighbours": False,
    "margin": 0.5,
}


def three_dogs(world, kind):
    """Each box is one patch, so that a dog's patches show nothing else."""
    columns, paints = sorted(world.pick(range(0, 120, 20), 3)), world.pick(PAINTS[:3], 3)
    boxes, regions = [(x, 80, x + 20, 100) for x in columns], [f"{paint} dog" for paint in paints]
    if kind == "relationship":
        others, columns = world.pick(("ball", "chair"), 2), [columns[0], columns[2]]
        boxes = [boxes[0], boxes[2]]
        image = world.add(regions[:2] + others, boxes + [(x, 60, x + 20, 80) for x in columns])
        texts = [f"dog under the {other}" for other in others]
    else:
        image = world.add(regions, boxes)
        texts = regions if kind == "subject" else ["left dog", "middle dog", "right dog"]
    return [ExpressionRow(image, text, to_box(box)) for text, box in zip(texts, boxes, strict=True)]


def grounding(kind, steps, seed=0, **settings):
    world = World(seed)
    train, test = ([row for _ in range(count) for row in three_dogs(world, kind)] for count in (60, 30))
    model = trained("mattnet", train, world, steps, seed=seed, **TINY | settings)
    return validated(model, test, world)


@pytest.mark.parametrize(("module", "steps"), [("subject", 40), ("location", 50), ("relationship", 80)])
def test_a_module(module, steps):
    check(grounding, {"kind": module, "steps": steps}, {module: False})
