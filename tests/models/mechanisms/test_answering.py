"""Questions that need attention, co-attention, a bilinear fusion, embedded answers or words never seen in training."""

import numpy as np
import torch

from foveal.answers import Question
from foveal.data.rows import ExpressionRow, QuestionRow

from support.mechanisms import PAINTS, THINGS, World, check, random_vector, trained, validated
from support.toy import text_vector
from support.toy_vilbert import TINY as TINY_VILBERT

# Foveal's two additions are off, so that the paper's mechanism has to do the work.
TINY = {"width": 32, "word_width": 16, "region_width": 32, "dropout": 0, "feature_dropout": 0}
TINY |= {"hints": False, "zero_shot": False}
COLUMNS = [(x, 20, x + 30, 90) for x in (0, 40, 80)]


def answered(model, rows, world):
    with torch.no_grad():
        answers = model.answer([Question(row.image, row.question, row.choices) for row in rows], world)
    return 100 * np.mean([answer.text == row.answers[0] for answer, row in zip(answers, rows, strict=True)])


def colour_rows(world, count):
    """Every picture has the same three things and the same three colours, so its mean region says nothing."""
    rows = []
    for _ in range(count):
        paints, asked = world.pick(PAINTS[:3], 3), world.pick(range(3))
        image = world.add([f"{paint} {thing}" for paint, thing in zip(paints, THINGS, strict=False)])
        rows.append(QuestionRow(image, f"colour of {THINGS[asked]}", (paints[asked],)))
    return rows


def colour_of_a_thing(seed=0, steps=150, **settings):
    world = World(seed)
    model = trained("updown-vqa", colour_rows(world, 300), world, steps, seed=seed, **TINY | {"rate": 0.02} | settings)
    return validated(model, colour_rows(world, 100), world)


def dog_of_a_colour(seed=0, **settings):
    """Point at one of three dogs. The paper's head reads a region's state alone, which only co-attention can inform."""
    world, rows = World(seed), []
    for _ in range(300):
        dogs, boxes = [f"{paint} dog" for paint in world.pick(PAINTS[:3], 3)], world.pick(COLUMNS, 3)
        rows.append(ExpressionRow(world.add(dogs, boxes), dogs[0], boxes[0]))
    settings = TINY_VILBERT | {"objective": "grounding", "region_head": "linear", "text_layers": 1} | settings
    return validated(trained("vilbert", rows[100:], world, 100, seed=seed, rate=0.005, **settings), rows[:100], world)


class WorldWithSynonyms(World):
    """A plural's vector is near its singular's, as a text encoder's would be."""

    def phrases(self, texts):
        return super().phrases([text.removesuffix("s") for text in texts]) + [0.2 * random_vector(t) for t in texts]


def new_words(seed=0, **settings):
    """Ask for the colour or for the kind of a picture's one thing, by a word that training never had."""
    world = WorldWithSynonyms(seed)

    def draw(ending):
        answers = {"colour": world.pick(PAINTS), "kind": world.pick(THINGS)}
        asked = world.pick(list(answers))
        return QuestionRow(world.add([" ".join(answers.values())]), f"what {asked}{ending}", (answers[asked],))

    model = trained("updown-vqa", [draw("") for _ in range(200)], world, 150, seed=seed, rate=0.02, **TINY | settings)
    return answered(model, [draw("s") for _ in range(100)], world)


def yes_or_no(seed=0, **settings):
    """Whether the picture has the colour asked about: neither the question nor the picture says anything alone."""
    world, rows = World(seed), []
    for index in range(400):
        shown, other = world.pick(PAINTS[:4], 2)
        question, answer = (f"is it {shown}", "yes") if index % 2 else (f"is it {other}", "no")
        rows.append(QuestionRow(world.add([], whole=shown), question, (answer,)))
    sizes = {"attention": False, "core": 16, "fused": 16}
    return validated(trained("mutan", rows[100:], world, 100, seed=seed, **TINY | sizes | settings), rows[:100], world)


def unseen_answers(name, seed=0, **settings):
    """Name a thing from four choices, none of which was an answer in training."""
    world, names = World(seed), [f"thing{number}" for number in range(500)]
    rows = [QuestionRow(world.add([], whole=text_vector(thing)), "what is it", (thing,)) for thing in names[100:]]
    model = trained(name, rows, world, 80, seed=seed, batch_size=64, **TINY | {"word_width": 32} | settings)
    options = [world.pick(names[:100], 4) for _ in range(100)]
    asked = [QuestionRow(world.add([], whole=own[0]), "what is it", (own[0],), tuple(sorted(own))) for own in options]
    return answered(model, asked, world)


def test_top_down_attention():
    check(colour_of_a_thing, {}, {"attention": False})


def test_co_attention():
    check(dog_of_a_colour, {}, {"exchanges": 0})


def test_the_bilinear_fusion():
    check(yes_or_no, {}, {"fusion": "concat"})


def test_answer_embeddings():
    check(unseen_answers, {"name": "answer-embedding"}, {"name": "updown-vqa"})


def test_the_open_vocabulary():
    check(new_words, {}, {"open_vocabulary": False})
