"""Answers to questions about an image, or about a folder of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from more_itertools import sliced

from foveal.disk import StrPath, user_path
from foveal.errors import ImageError, InputError
from foveal.perception.image import ImageSource
from foveal.perception.runtime.devices import resolve_device
from foveal.progress import progress
from foveal.store.features import FeatureStore, get_feature_store
from foveal.tasks.arguments import check_image, check_list, check_text, check_texts, image_files
from foveal.tasks.ask.output import draw_answer
from foveal.tasks.ask.vlm import BATCH, Answer, GeneralAnswerer, Question
from foveal.tasks.draw import check_drawing
from foveal.tasks.runs import feature_store_for, loaded, vlm_named
from foveal.training.run import read_run

if TYPE_CHECKING:
    from foveal.knowledge.entities import EntityLike
    from foveal.models.vqa.answering import Answerer

MAX_QUESTION, MAX_CHOICE, MAX_CHOICES = 1000, 200, 1000  # characters, characters, choices


def ask(
    image: ImageSource,
    question: str,
    *,
    choices: Sequence[str] = (),
    facts: StrPath | None = None,
    articles: StrPath | None = None,
    entities: Sequence["EntityLike"] = (),
    examples: StrPath | None = None,
    draw: StrPath | None = None,
    model: StrPath | None = None,
    device: str | None = None,
) -> Answer:
    """A short answer with its score and evidence. Its text is empty if nothing supports one.

    With `choices` the answer is one of them, and `ranking` has them all. `facts` and `articles` are the user's own
    knowledge, about `entities` that they name or that match a folder of `examples`. `draw` is a picture to write.
    `model` is a trained run's folder or a SmolVLM checkpoint.
    """
    asked = _question(check_image(image), question, choices, entities)
    if draw is not None:
        check_drawing(draw, asked.image)
    asker = Asker(model, device, facts, articles, examples, named=bool(asked.entities))
    [answer] = asker.answers([asked])
    if isinstance(answer, ImageError):
        raise answer
    if draw is not None:
        draw_answer(asked, answer, draw)
    return answer


def ask_folder(
    folder: StrPath,
    question: str,
    *,
    choices: Sequence[str] = (),
    facts: StrPath | None = None,
    articles: StrPath | None = None,
    entities: Sequence["EntityLike"] = (),
    examples: StrPath | None = None,
    model: StrPath | None = None,
    device: str | None = None,
) -> Iterator[Answer | ImageError]:
    """As `ask`, for every image under a folder: yields its answer, with `path` set, or the error that names it."""
    asked = _question(user_path(folder), question, choices, entities)
    if any(entity.box for entity in asked.entities):
        raise InputError("an entity's box belongs to one image; for a folder, give its name alone")
    questions = [replace(asked, image=path) for path in image_files(folder, paired_raws=False)]
    return Asker(model, device, facts, articles, examples, named=bool(asked.entities)).answers(questions)


def _question(image: ImageSource, text: str, choices: Sequence[str], entities: Sequence["EntityLike"]) -> Question:
    choices, entities = check_list(choices, "choices"), check_list(entities, "entities")
    offered = check_texts(choices, "choices", 2, MAX_CHOICES, MAX_CHOICE) if choices else ()
    asked = Question(image, check_text(text, "the question", MAX_QUESTION), tuple(offered))
    if not entities:
        return asked
    from foveal.knowledge.entities import as_named

    return replace(asked, entities=tuple(map(as_named, entities)))


class Asker:
    """Puts questions to a SmolVLM checkpoint or to a run, with the user's knowledge if there is any."""

    def __init__(
        self,
        model: StrPath | None,
        device: str | None,
        facts: StrPath | None,
        articles: StrPath | None,
        examples: StrPath | None,
        *,
        named: bool = False,
        plain: bool = False,
    ) -> None:
        """`named` is whether the user names entities, and `plain` asks for the checkpoint as published."""
        self.vlm, self.device, self.plain = vlm_named(model), resolve_device(device), plain
        self.network: Answerer | None = None
        if model is not None and self.vlm is None:
            if plain:
                raise InputError("plain=true is SmolVLM as published, so it takes no trained run")
            run = read_run(model, "ask")
            self.feature_store, self.network = feature_store_for(run, device), loaded(run, device)
        learned = getattr(self.network, "uses_knowledge", False)
        given = any(source is not None for source in (facts, articles, examples))
        if given and self.network and not learned:
            raise InputError(f"{model}: this run answers from the picture alone, so it takes no facts or articles")
        self.knowledge = None
        if given or learned:
            from foveal.tasks.ask.knowledge import Knowledge

            self.knowledge = Knowledge(facts, articles, examples, self.device)
        elif named:
            raise InputError("--entity says what facts or articles to look up, so it needs --facts or --articles")

    def answers(self, questions: Sequence[Question]) -> Iterator[Answer | ImageError]:
        """Each question's answer, or its image's fault, in order."""
        with progress("Answering", len(questions)) as advance:
            for part in sliced(questions, BATCH):
                yield from self._batch(part)
                advance(len(part))

    def _batch(self, questions: Sequence[Question]) -> list[Answer | ImageError]:
        try:
            answers = self._by_run(self.network, questions) if self.network else self._by_vlm(questions)
        except ImageError as error:  # what was made of the good files is stored by now
            return [self._batch([question])[0] for question in questions] if questions[1:] else [error]
        paths = (question.image if isinstance(question.image, Path) else None for question in questions)
        return [replace(answer, path=path) for answer, path in zip(answers, paths, strict=True)]

    def _by_run(self, network: "Answerer", questions: Sequence[Question]) -> list[Answer]:
        import torch

        if knowledge := self.knowledge:
            questions = [replace(q, entities=knowledge.entities(q.image, q.entities)) for q in questions]
        with torch.no_grad():
            return network.answer(questions, self.feature_store, knowledge and knowledge.sources)

    def _by_vlm(self, questions: Sequence[Question]) -> list[Answer]:
        def from_picture(some: Sequence[Question]) -> list[Answer]:
            return _general(self.vlm, get_feature_store(self.device), self.plain).answer(some)

        if not (knowledge := self.knowledge):
            return from_picture(questions)

        def with_knowledge(q: Question) -> Answer:
            return knowledge.answer(q.image, q.text, q.entities, q.choices, look=lambda: from_picture([q])[0])

        return [with_knowledge(question) for question in questions]


@lru_cache(maxsize=2)
def _general(name: str, feature_store: FeatureStore, plain: bool) -> GeneralAnswerer:
    """One for each store, so that a further question finds its image still read."""
    return GeneralAnswerer(name, feature_store.device, plain)
