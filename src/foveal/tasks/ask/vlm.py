"""Answers to questions about an image: the result type, and the general answerer."""

import os
import re
import threading
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from cachetools import LRUCache
from more_itertools import sliced
from safetensors.numpy import load_file

from foveal.answers import RANKED, Answer, Evidence, Question
from foveal.boxes import Floats
from foveal.disk import ASSETS
from foveal.metrics.vqa import NUMBER_WORDS, normalise
from foveal.perception.image import ImageSource, decode, read_file, read_image
from foveal.perception.vlm import DEFAULT_VLM, get_vlm
from foveal.perception.vlm.answer import answer_log_probs, find_answers
from foveal.perception.vlm.context import Context
from foveal.probs import softmax
from foveal.store.features import get_feature_store
from foveal.store.records import content_key
from foveal.tasks.ask.detections import COUNTING, MOST, RIVAL, Position, shown
from foveal.text.mentions import counted, detections
from foveal.text.words import singular, split_words

__all__ = ["Answer", "Evidence", "GeneralAnswerer", "Question"]

PROMPT = "\nAnswer briefly."  # follows the question
# The default checkpoint reads vectors that were trained from that prompt's; the folder holds their card.
TUNED_PROMPT = ASSETS / "answer_prompt" / "prompt.safetensors"
TUNED_IMAGES = TUNED_PROMPT.with_name("images.json")
WHOLE_PICTURE = (Evidence("image", "the whole picture"),)
BATCH = 16
ECHO = 0.25  # the factor on an answer that only repeats words of the question
LEAST_COUNTABLE = 0.3  # the chance that the reply is a count up to MOST, below which it is searched for instead
_ARTICLE = re.compile(r"^(?:an?|the) (?=\w)", re.IGNORECASE)


class GeneralAnswerer:
    """Answers with SmolVLM, and counts and places things with the detector too. No question is ever stored.

    A file's encoding is cached on disk. That of an image in memory is only kept in memory.
    """

    def __init__(self, name: str = DEFAULT_VLM, device: str | None = None, plain: bool = False) -> None:
        """`plain` is the model as published: a written prompt, its likeliest reply, and no detector."""
        self.feature_store = get_feature_store(device)
        self.vlm = get_vlm(name, self.feature_store.device, 1)
        self.plain, self.tuned = plain, name == DEFAULT_VLM and not plain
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
        places = [list(distinct).index(content) for content, _ in subjects]
        return context if len(places) == len(distinct) else context.rows(places)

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

    @cached_property
    def _prompt(self) -> Floats:
        return load_file(TUNED_PROMPT)["prompt"]

    def asked(self, questions: Sequence[Question]) -> Context:
        """The language model, ready to reply to each question."""
        seen, texts = self.read([question.image for question in questions]), [question.text for question in questions]
        if self.tuned:
            return self.vlm.tuned_prompt(seen, self._prompt, texts)
        return self.vlm.prompt(seen, [text + PROMPT for text in texts])

    def _batch(self, questions: Sequence[Question]) -> list[Answer]:
        context = self.asked(questions)

        def part(rows: list[int]) -> Context:
            return context if len(rows) == len(questions) else context.rows(rows)

        answers = {}
        for row, question in enumerate(questions):
            if (counts := self._counts(question)) and (answer := self._count(question, counts, part([row]))):
                answers[row] = answer
            elif question.choices:
                answers[row] = self._choose(question, part([row]))
        if rows := [row for row in range(len(questions)) if row not in answers]:
            for row, found in zip(rows, find_answers(self.vlm, part(rows)), strict=True):
                answers[row] = self._best(questions[row], found)
        return [answers[row] for row in range(len(questions))]

    def _best(self, question: Question, found: Sequence[tuple[str, float]]) -> Answer:
        """Spellings of one answer add up, under the likeliest of them."""
        spellings: dict[str, str] = {}
        chances: dict[str, float] = defaultdict(float)
        for text, chance in found[:1] if self.plain else found:
            echo = not self.plain and _echoes(question.text, text)
            chances[spellings.setdefault(normalise(text), tidy(text))] += chance * (ECHO if echo else 1)
        return Answer.best_of(chances.items(), WHOLE_PICTURE) if chances else Answer.none("the model gave no answer")

    def _choose(self, question: Question, context: Context) -> Answer:
        """By the mean log-probability of a choice's tokens and its ending, since a sum would favour short ones."""
        spellings = [bare[:1].upper() + bare[1:] for bare in (_ARTICLE.sub("", text) for text in question.choices)]
        lengths = [len(self.vlm.tokens(f" {spelling}")) + 1 for spelling in spellings]
        log_probs = answer_log_probs(self.vlm, context, spellings)[0] / np.array(lengths)
        chances = softmax(log_probs)
        return Answer.best_of(zip(question.choices, chances.tolist(), strict=True), WHOLE_PICTURE, keep=None)

    def _counts(self, question: Question) -> dict[str, int]:
        """The possible answers with their values, if the question is one that the detector helps to count."""
        if self.plain or not counted(question.text, self.feature_store.class_names)[0]:
            return {}
        written = {text: normalise(text) for text in question.choices or map(str, range(MOST + 1))}
        numbers = all(re.fullmatch("[0-9]{1,9}", number) for number in written.values())
        return {text: int(number) for text, number in written.items()} if numbers else {}

    def _count(self, question: Question, counts: dict[str, int], context: Context) -> Answer | None:
        log_probs = answer_log_probs(self.vlm, context, [str(count) for count in counts.values()])[0]
        if not question.choices and np.exp(log_probs).sum() < LEAST_COUNTABLE:
            return None
        classes, every = counted(question.text, self.feature_store.class_names)
        scene = self.feature_store.scene(question.image)
        regions = detections(scene, classes)
        chances = COUNTING[every].chances(list(counts.values()), log_probs, scene.scores[regions]).tolist()
        # Where only some are asked for, these are what there was to choose from.
        sure = regions[: [*counts.values()][np.argmax(chances)]] if every else regions
        evidence = [*shown(scene, [at for at in sure if every or scene.scores[at] >= RIVAL]), *WHOLE_PICTURE]
        return Answer.best_of(zip(counts, chances, strict=True), evidence, len(question.choices) or RANKED)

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
