"""The four tests by which `foveal ask` declines, from COCO training images.

Each is a logistic regression, whose bias is then set so that it wrongly declines a stated share of good questions.
"""

import random
import re
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from calibration.regression import logistic
from foveal.data.read import read_rows
from foveal.data.rows import BoxRow, CaptionRow, ExpressionRow, QuestionRow
from foveal.progress import track
from foveal.tasks.ask.declining import (
    LIKELY_CHOICE,
    AskCalibration,
    choice_question,
    presence_question,
    scene_log_odds,
)
from foveal.tasks.ask.subject import visible_nouns
from foveal.tasks.ask.vlm import GeneralAnswerer
from foveal.text.lexicon import BASIC_COLOURS
from foveal.text.mentions import classes_of
from foveal.text.words import singular, split_words

IMAGES, EXPRESSIONS, QUESTIONS = 110, 35, 90
ASKS_COLOUR = re.compile(r"what color (?:is|are) the (?:\w+'s )?(\w+(?: \w+)?)")
WRONGLY_DECLINED = {"class": 0.04, "word": 0.04, "colour": 0.02, "choice": 0.05}


def fit(data: Path) -> AskCalibration:
    answerer = GeneralAnswerer(device="cpu")
    cases = subject_cases(answerer, data)
    cases |= {"colour": colour_cases(answerer, data), "choice": choice_cases(answerer, data)}
    return AskCalibration(
        *(value for kind, share in WRONGLY_DECLINED.items() for value in fit_test(cases[kind], share))
    )


def fit_test(cases, share):
    """A case with no features passes without the test."""
    features = np.array([found for found, _ in cases if found])
    tested, good = np.array([(found is not None, good) for found, good in cases]).T
    weights, _ = logistic(features, good[tested], l2=1.0)
    margins = np.full(len(good), np.inf)
    margins[tested] = features @ weights
    threshold = np.quantile(margins[good], share, method="lower")
    print(f"{good.sum()} good cases; of {(~good).sum()} others, {(margins[~good] < threshold).mean():.1%} are declined")
    return *weights, -threshold


def subject_cases(answerer, data):
    """An image's boxes and captions say what it has. Absent things are drawn from those of other images."""
    features, generator = answerer.feature_store, random.Random(0)
    boxes = {row.image: row.objects for row in read_rows(data / "coco/boxes-all.train.jsonl", BoxRow)}
    rows = [row for row in read_rows(data / "coco/captions-all.train.jsonl", CaptionRow) if row.image in boxes]
    nouns = {noun for noun in visible_nouns() if not classes_of(noun, features.class_names)}
    present = {
        "class": [sorted({thing.label for thing in boxes[row.image]}) for row in rows],
        "word": [sorted(nouns.intersection(map(singular, split_words(" ".join(row.captions))))) for row in rows],
    }
    cases = {kind: [] for kind in present}
    for index, row in enumerate(track(rows[:IMAGES], "Asking about subjects")):
        scene, seen = features.scene(row.image), answerer.read([row.image])
        for kind, names in present.items():
            absent = generator.choice([name for other in names for name in other if name not in names[index]])
            for name in (
                *(names[index] if kind == "class" else generator.sample(names[index], len(names[index]))[:2]),
                absent,
            ):
                log_odds = scene_log_odds(features, scene, name)
                found = None if log_odds > 0 else (log_odds, answerer.yes_log_odds(seen, 0, presence_question(name)))
                cases[kind].append((found, name != absent))
    return cases


def colour_cases(answerer, data):
    """A thing's true colour is the commonest answer to a question about it. A wrong one is a colour that none gave.

    Referring expressions give the harder true cases, in which the thing stands among others of its kind.
    """
    things = []
    for row in read_rows(data / "coco/questions.train.jsonl", QuestionRow):
        asked = ASKS_COLOUR.fullmatch(" ".join(split_words(row.question)))
        if asked and (colour := Counter(row.answers).most_common(1)[0][0]) in BASIC_COLOURS:
            things.append((row, asked[1], colour))
    generator, cases = random.Random(0), []
    for row, noun, colour in track(things, "Asking about colours"):
        given, seen = " ".join(row.answers), answerer.read([row.image])
        wrong = generator.choice([other for _, _, other in things if other not in given])
        for said in (colour, wrong):
            cases.append((answerer.colour_evidence(seen, 0, noun, said), said == colour))
    referred = {}
    for row in read_rows(data / "coco/expressions.train.jsonl", ExpressionRow):
        colour, noun, *_ = *(word for word in split_words(row.expression) if word not in ("the", "a")), "", ""
        if colour in BASIC_COLOURS and classes_of(noun, answerer.feature_store.class_names):
            referred.setdefault(row.image, (noun, colour))
    for image, thing in track(list(referred.items())[:EXPRESSIONS], "Asking about expressions"):
        cases.append((answerer.colour_evidence(answerer.read([image]), 0, *thing), True))
    return cases


def choice_cases(answerer, data):
    """Wrong choices are the answers of other questions that open alike. The right one is the commonest answer."""
    generator = random.Random(0)
    rows = [row for row in read_rows(data / "coco/questions.train.jsonl", QuestionRow) if row.type == "other"]
    knowledge = read_rows(data / "coco/knowledge-questions.train.jsonl", QuestionRow)
    asked = Counter(row.image for row in read_rows(data / "coco/questions.train.jsonl", QuestionRow))
    chosen = [*knowledge[: QUESTIONS // 3], *sorted(rows, key=lambda row: -asked[row.image])][:QUESTIONS]
    cases = []
    for row in track(chosen, "Asking with choices"):
        opening = split_words(row.question)[:2]
        others = [other for other in (*rows, *knowledge) if other.answers[0] not in row.answers]
        alike = sorted({other.answers[0] for other in others if split_words(other.question)[:2] == opening})
        wrong = generator.sample(alike if len(alike) >= 3 else [other.answers[0] for other in others], 3)
        choices, seen = [Counter(row.answers).most_common(1)[0][0], *wrong], answerer.read([row.image])
        asked = answerer.prompted(seen, [row.question])
        sums, means = answerer.choice_log_probs(asked, choices)
        yes_or_no = partial(answerer.yes_log_odds, seen, 0)
        for first in (0, 1):  # with the right one, and without
            best, log_prob = choices[first + means[first:].argmax()], sums[first:].max()
            found = None if log_prob > LIKELY_CHOICE else (log_prob, yes_or_no(choice_question(row.question, best)))
            cases.append((found, first == 0))
    return cases
