"""Model-labelled questions to train on: the default model writes a few about each image, and answers them."""

import logging
import random
from collections.abc import Sequence
from pathlib import Path

from foveal.answers import Answer, Question
from foveal.data.rows import QuestionRow
from foveal.errors import ImageError, InputError
from foveal.perception.vlm.question import write_questions
from foveal.progress import track
from foveal.tasks.ask.vlm import GeneralAnswerer

log = logging.getLogger("foveal")

SOURCE = "model-labelled"
PER_IMAGE = 4
VOTES = 10  # an answer's probability is given as its share of so many annotators
OPENING_WORDS = 2
OPENINGS = ("What is", "What color", "What kind", "How many", "Is the", "Is there", "Are the", "Where is")


def label_questions(images: Sequence[Path], examples: Sequence[str], device: str | None = None) -> list[QuestionRow]:
    """The questions open as those of `examples` do, so that they are of the same kinds. A bad image is left out."""
    openings = [" ".join(text.split()[:OPENING_WORDS]).capitalize() for text in examples if " " in text] or OPENINGS
    answerer, rows = GeneralAnswerer(device=device), []
    for image in track(images, "Writing questions"):
        drawn = random.Random(ascii(image.name)).choices(openings, k=10 * PER_IMAGE)
        starts = list(dict.fromkeys(drawn))[:PER_IMAGE]
        try:
            written = write_questions(answerer.vlm, answerer.read([image] * len(starts)), starts)
            questions = [Question(image, text) for text in written if text]
            answers = answerer.answer(questions)
        except ImageError as error:
            log.warning("skipped %s", error)
            continue
        rows += [
            QuestionRow(image, question.text, votes, source=SOURCE)
            for question, answer in zip(questions, answers, strict=True)
            if (votes := _votes(answer))
        ]
    if images and not rows:
        raise InputError(f"no question could be written about any of the {len(images)} images")
    return rows


def _votes(answer: Answer) -> tuple[str, ...]:
    total = sum(one.score for one in answer.ranking)
    return tuple(one.text for one in answer.ranking if total for _ in range(round(VOTES * one.score / total)))
