"""The general answerer: SmolVLM, checked against the scene and helped by OCR."""

import os
import re
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from cachetools import LRUCache
from more_itertools import sliced

from foveal.answers import Answer, Evidence, Question
from foveal.boxes import Floats
from foveal.metrics.vqa import NUMBER_WORDS, normalise
from foveal.perception.image import ImageSource, decode, read_file, read_image
from foveal.perception.ocr import TextLine
from foveal.perception.vlm import DEFAULT_VLM, get_vlm
from foveal.perception.vlm.answer import answer_log_probs, find_answers
from foveal.perception.vlm.context import Context
from foveal.perception.vlm.prompts import ANSWER_PROMPTS
from foveal.probs import softmax
from foveal.store.features import get_feature_store
from foveal.store.records import content_key
from foveal.tasks.ask.declining import YesOrNo, fits, is_absent, lacks_colour, presence_question
from foveal.tasks.ask.detections import Position, counted_regions
from foveal.tasks.ask.identity import asks_identity, is_name
from foveal.tasks.ask.printed import cited_lines, lines_for, with_lines
from foveal.tasks.ask.subject import colour_of, subject_of
from foveal.text.mentions import counted
from foveal.text.words import holds, singular, split_words

__all__ = ["Answer", "Evidence", "GeneralAnswerer", "Question"]

WHOLE_PICTURE = (Evidence("image", "the whole picture"),)
BATCH = 16
ECHO = 0.25  # the factor on an answer that only repeats words of the question
_ARTICLE = re.compile(r"^(?:an?|the) (?=\w)", re.IGNORECASE)


class GeneralAnswerer:
    """No question is ever stored.

    A file's encoding is cached on disk. That of an image in memory is only kept in memory.
    """

    def __init__(self, name: str = DEFAULT_VLM, device: str | None = None, plain: bool = False) -> None:
        """`plain` is the model as published: a written prompt, its likeliest reply, and no other model."""
        self.feature_store = get_feature_store(device)
        self.vlm = get_vlm(name, self.feature_store.device, 1)
        self.plain, self.tuned = plain, None if plain else ANSWER_PROMPTS.vectors.get(name)
        self._key = self.vlm.checkpoint.name, self.vlm.checkpoint.revision, self.vlm.graphs[0].version
        self._recent: LRUCache[bytes, Context] = LRUCache(8)
        self._lock = threading.Lock()

    def answer(self, questions: Sequence[Question]) -> list[Answer]:
        """A bad image raises ImageError."""
        placed = [self._from_position(question) for question in questions]
        rest = [question for question, answer in zip(questions, placed, strict=True) if answer is None]
        made = (answer for part in sliced(rest, BATCH) for answer in self._batch(part))
        return [answer or next(made) for answer in placed]

    def read(self, images: Sequence[ImageSource]) -> Context:
        """The language model after each image. One that was asked about a moment ago is not read again."""
        subjects = [self._identify(image) for image in images]
        distinct = dict(subjects)
        with self._lock:
            context = self._recent.get(subjects[0][0]) if len(distinct) == 1 else None
        if context is None:
            self.vlm.preload()
            context = self.vlm.prefill(np.stack([self._encoding(*subject) for subject in distinct.items()]))
            if len(distinct) == 1:
                with self._lock:
                    self._recent[subjects[0][0]] = context
        rows = [list(distinct).index(content) for content, _ in subjects]
        return context if len(rows) == len(distinct) else context.rows(rows)

    def _identify(self, image: ImageSource) -> tuple[bytes, ImageSource]:
        """The content key, with the file's path or else the pixels that the model reads."""
        if isinstance(image, str | os.PathLike):
            return self.feature_store.store.identify(image), image
        pixels = self.vlm.pixels(read_image(image, self.vlm.side).image)
        return content_key(pixels.tobytes()), pixels

    def _encoding(self, content: bytes, image: ImageSource) -> Floats:
        if not isinstance(image, str | os.PathLike):
            return _rounded(self.vlm.encode([np.asarray(image)])[0])
        if (cached := self.feature_store.cache.get((*self._key, content))) is not None:
            return cached.reshape(-1, self.vlm.width)
        data = read_file(image)  # read once, so that the key and the pixels are of the same bytes
        encoding = _rounded(self.vlm.encode([self.vlm.pixels(decode(data, image, self.vlm.side).image)])[0])
        self.feature_store.cache.put({(*self._key, content_key(data)): encoding})
        return encoding

    def prompted(self, seen: Context, texts: Sequence[str]) -> Context:
        """The language model, ready to reply to one question about each image that it has read."""
        if self.tuned is not None:
            return self.vlm.tuned_prompt(seen, self.tuned, texts)
        return self.vlm.prompt(seen, [text + ANSWER_PROMPTS.text for text in texts])

    def yes_log_odds(self, seen: Context, row: int, question: str) -> float:
        log_probs = self.prompted(seen.rows([row]), [question]).log_probs[0, 0]
        yes, no = (np.logaddexp.reduce(log_probs[self.vlm.tokens(words)]) for words in (" Yes yes", " No no"))
        return float(yes - no)

    def choice_log_probs(self, asked: Context, choices: Sequence[str]) -> tuple[Floats, Floats]:
        """Of each choice's tokens and its ending: their sum, and their mean."""
        spellings = [bare[:1].upper() + bare[1:] for bare in (_ARTICLE.sub("", text) for text in choices)]
        lengths = np.array([len(self.vlm.tokens(f" {spelling}")) + 1 for spelling in spellings], np.float32)
        log_probs = answer_log_probs(self.vlm, asked, spellings)[0]
        return log_probs, log_probs / lengths

    def colour_evidence(self, seen: Context, row: int, noun: str, colour: str) -> tuple[float, float]:
        """The arguments of `lacks_colour`."""
        [log_prob], _ = self.choice_log_probs(self.prompted(seen.rows([row]), [f"What color is the {noun}?"]), [colour])
        return float(log_prob), self.yes_log_odds(seen, row, presence_question(f"{colour} {noun}"))

    def _batch(self, questions: Sequence[Question]) -> list[Answer]:
        seen = self.read([question.image for question in questions])
        lines = [[] if self.plain else lines_for(question, self.feature_store, self.vlm) for question in questions]
        asked = self.prompted(seen, [with_lines(q.text, own) for q, own in zip(questions, lines, strict=True)])

        answers: dict[int, Answer] = {}
        for row, question in enumerate(questions):
            if subject := self._absent_subject(question, seen, row):
                answers[row] = Answer.none(f"the picture seems to have no {subject}")
            elif question.choices:
                answers[row] = self._choose(question, asked.rows([row]), partial(self.yes_log_odds, seen, row))
        if rows := [row for row in range(len(questions)) if row not in answers]:
            for row, found in zip(rows, find_answers(self.vlm, asked.rows(rows)), strict=True):
                answers[row] = self._best(questions[row], found)
        return [self._with_evidence(question, answers[row], lines[row]) for row, question in enumerate(questions)]

    def _absent_subject(self, question: Question, seen: Context, row: int) -> str | None:
        subject = None if self.plain else subject_of(question.text, self.feature_store.class_names)
        if subject is None:
            return None
        scene = self.feature_store.scene(question.image)
        if is_absent(self.feature_store, scene, subject, partial(self.yes_log_odds, seen, row)):
            return subject
        colour = colour_of(question.text, subject)
        if colour and lacks_colour(*self.colour_evidence(seen, row, subject, colour)):
            return f"{colour} {subject}"
        return None

    def _best(self, question: Question, found: Sequence[tuple[str, float]]) -> Answer:
        """Spellings of one answer add up, under the likeliest of them."""
        spellings: dict[str, str] = {}
        probs: dict[str, float] = defaultdict(float)
        for text, prob in found[:1] if self.plain else found:
            echo = not self.plain and _echoes(question.text, text)
            probs[spellings.setdefault(normalise(text), tidy(text))] += prob * (ECHO if echo else 1)
        return Answer.best_of(probs.items(), WHOLE_PICTURE) if probs else Answer.none("the model gave no answer")

    def _choose(self, question: Question, asked: Context, yes_or_no: YesOrNo) -> Answer:
        """By the mean log-probability of a choice's tokens, since a sum would favour short ones."""
        sums, means = self.choice_log_probs(asked, question.choices)
        ranked = Answer.best_of(zip(question.choices, softmax(means).tolist(), strict=True), WHOLE_PICTURE, keep=None)
        if self.plain or fits(question.text, ranked.text, float(sums.max()), yes_or_no):
            return ranked
        own = self._best(question, find_answers(self.vlm, asked)[0]).text
        if own and (holds(ranked.text, own) or holds(own, ranked.text)):  # "a sleepy tabby cat" is an unlikely wording
            return ranked
        note = "none of the choices seems to fit" + (f'; without them the answer is "{own}"' if own else "")
        return replace(Answer.none(note), ranking=ranked.ranking)

    def _with_evidence(self, question: Question, answer: Answer, lines: Sequence[TextLine]) -> Answer:
        regions, cited = [], cited_lines(answer.text, lines)
        if not self.plain and asks_identity(question.text) and is_name(answer.text) and not cited:
            return Answer.none("Foveal does not name people from their looks, and no name is printed in the picture")
        classes, every = counted(question.text, self.feature_store.class_names)
        if every and answer.text.isdecimal() and not self.plain:
            regions = counted_regions(self.feature_store.scene(question.image), classes, int(answer.text))
        return replace(answer, evidence=(*regions, *cited, *answer.evidence))

    def _from_position(self, question: Question) -> Answer | None:
        position = None if self.plain else Position.parse(question.text, self.feature_store.class_names)
        if not position or not (found := position.answer(self.feature_store.scene(question.image))):
            return None
        text, score, evidence = found
        options = question.choices or (text,)
        if text not in map(normalise, options):
            return None
        return Answer.best_of(((option, score * (normalise(option) == text)) for option in options), evidence, None)


def tidy(answer: str) -> str:
    """An answer as annotators write one: in lower case, with no article before it, and a small number in digits."""
    text = _ARTICLE.sub("", answer.lower())
    return str(NUMBER_WORDS.index(text)) if text in NUMBER_WORDS else text


def _echoes(question: str, answer: str) -> bool:
    """Whether "What kind of bird is this?" gets "bird". A question with an "or" offers its own answers."""
    asked, said = ({singular(word) for word in split_words(text)} for text in (question, answer))
    return "or" not in asked and said <= asked - {"yes", "no"} and not answer.isdecimal()


def _rounded(encoding: Floats) -> Floats:
    """As it is read back from the cache, so that the first answer about an image equals the later ones."""
    return encoding.astype(np.float16).astype(np.float32)
