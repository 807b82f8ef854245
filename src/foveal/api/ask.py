"""Answers to questions about an image or a folder of them, and their scores on labelled data."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from foveal.api.evaluate import seen_in_training
from foveal.data.folders import find_images
from foveal.data.rows import QuestionRow
from foveal.data.source import brief
from foveal.disk import StrPath, cache_dir, home_dir
from foveal.errors import ImageError, InputError
from foveal.metrics import vqa
from foveal.perception.image import ImageSource
from foveal.perception.pipeline import Pipeline
from foveal.perception.runtime import resolve_device
from foveal.perception.vlm import DEFAULT_VLM, is_vlm
from foveal.progress import progress
from foveal.store.looker import get_looker
from foveal.tasks.ask import BATCH, TUNED_IMAGES, Answer, GeneralAnswerer, Question
from foveal.tasks.ask_output import draw_answer
from foveal.training.run import WEIGHTS, read_run

if TYPE_CHECKING:
    from foveal.tasks.entities import EntityLike

MAX_QUESTION, MAX_CHOICE, MAX_CHOICES = 1000, 200, 1000  # characters, characters, choices


class _Asker:
    """Puts questions to the default or to a run, with the user's knowledge if there is any."""

    def __init__(
        self, model: StrPath | None, device: str | None, sources: Sequence[StrPath | None], plain: bool = False
    ) -> None:
        self.name, self.device = DEFAULT_VLM if model is None else os.path.expanduser(model), resolve_device(device)
        self.plain, self.network, self.knowledge = plain, None, None
        if not is_vlm(self.name):
            run = read_run(self.name, "ask")
            self.network = _network(run.folder.absolute(), self.device, (run.folder / WEIGHTS).stat().st_mtime_ns)
            self.looker = get_looker(self.device, Pipeline.from_json(run.pipeline))
        learned = getattr(self.network, "uses_knowledge", False)
        given = any(source is not None for source in sources)
        if given and self.network and not learned:
            raise InputError(f"{self.name}: this run answers from the picture alone, so it takes no facts or articles")
        if given or learned:
            from foveal.tasks.knowledge import Knowledge

            facts, articles, examples = sources
            self.knowledge = Knowledge(facts, articles, examples, self.device)

    @cached_property
    def general(self) -> GeneralAnswerer:
        return _general(self.name, self.device, self.plain, (home_dir(), cache_dir(), os.getpid()))

    def answer(self, questions: Sequence[Question]) -> list[Answer]:
        knowledge = self.knowledge
        if self.network:
            import torch

            if knowledge:
                questions = [replace(q, entities=knowledge.entities(q.image, q.entities)) for q in questions]
            with torch.no_grad():
                return list(self.network.answer(questions, self.looker, knowledge and knowledge.sources))
        if not knowledge:
            return self.general.answer(questions)

        def informed(q: Question) -> Answer:
            return knowledge.answer(q.image, q.text, q.entities, q.choices, look=lambda: self.general.answer([q])[0])

        return [informed(question) for question in questions]

    def stream(self, questions: Sequence[Question]) -> Iterator[Answer | ImageError]:
        with progress("Answering", len(questions)) as advance:
            for start in range(0, len(questions), BATCH):
                part = questions[start : start + BATCH]
                yield from self._tolerantly(part)
                advance(len(part))

    def _tolerantly(self, questions: Sequence[Question]) -> list[Answer | ImageError]:
        try:
            answers = self.answer(questions)
        except ImageError as error:  # what was made of the good files is stored by now
            return [self._tolerantly([question])[0] for question in questions] if questions[1:] else [error]
        paths = (Path(q.image) if isinstance(q.image, str | os.PathLike) else None for q in questions)
        return [replace(answer, path=path) for answer, path in zip(answers, paths, strict=True)]


@lru_cache(maxsize=2)
def _general(name: str, device: str, plain: bool, _place: object) -> GeneralAnswerer:
    return GeneralAnswerer(name, device, plain)


@lru_cache(maxsize=4)
def _network(folder: Path, device: str, _written: int) -> Any:
    """A `models.answering.Answerer`."""
    return read_run(folder, "ask").load(device)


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
    image = Path(image).expanduser() if isinstance(image, str | os.PathLike) else image
    asked = _question(image, question, choices, entities)
    if draw is not None:
        from foveal.tasks.draw import check_target

        check_target(draw, image)
    [answer] = _stream([asked], model, device, (facts, articles, examples))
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
    asked = _question(folder := Path(folder).expanduser(), question, choices, entities)
    if any(entity.box for entity in asked.entities):
        raise InputError("an entity's box belongs to one image; for a folder, give its name alone")
    if not (paths := find_images(folder)):
        raise InputError(f"there are no images in {folder}")
    return _stream([replace(asked, image=path) for path in paths], model, device, (facts, articles, examples))


def _stream(
    questions: Sequence[Question], model: StrPath | None, device: str | None, sources: Sequence[StrPath | None]
) -> Iterator[Answer | ImageError]:
    asker = _Asker(model, device, sources)
    if questions[0].entities and not asker.knowledge:
        raise InputError("--entity says what facts or articles to look up, so it needs --facts or --articles")
    return asker.stream(questions)


def _question(image: ImageSource, text: str, choices: Sequence[str], entities: Sequence["EntityLike"]) -> Question:
    if isinstance(choices, str) or isinstance(entities, str):
        raise InputError("choices and entities are lists, even of one")
    if len(choices) > MAX_CHOICES:
        raise InputError(f"{len(choices):,} choices are over the limit of {MAX_CHOICES:,}")
    offered = tuple(dict.fromkeys(_clean(choice, "a choice", MAX_CHOICE) for choice in choices))
    if len(offered) == 1:
        raise InputError(f"{brief(offered[0])} is the only choice; give at least two")
    asked = Question(image, _clean(text, "the question", MAX_QUESTION), offered)
    if not entities:
        return asked
    from foveal.tasks.entities import as_named

    return replace(asked, entities=tuple(map(as_named, entities)))


def _clean(text: str, what: str, limit: int) -> str:
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"{what} must be text that is not blank; got {brief(text)}")
    if len(text) > limit:
        raise InputError(f"{what} has {len(text):,} characters, which is over the limit of {limit:,}")
    return " ".join(text.encode(errors="replace").decode().split())


@dataclass(frozen=True)
class Options:
    protocol: Literal["auto", "official", "normalised", "stemmed", "a-okvqa"] = "auto"
    choices: bool = False
    plain: bool = False
    facts: str = ""
    articles: str = ""
    examples: str = ""


def evaluate(
    data: StrPath,
    *,
    model: StrPath | None = None,
    images: StrPath | None = None,
    split: str | None = None,
    predictions: StrPath | None = None,
    save: StrPath | None = None,
    device: str | None = None,
    **options: object,
) -> dict[str, Any]:
    """VQA accuracy, in all and by answer type, with the protocol that it was scored by."""
    from foveal.api.evaluate import read_options
    from foveal.data.predictions import predicted_answers, write_predictions
    from foveal.data.read import read_rows

    chosen = read_options(Options(), options)
    sources = [source or None for source in (chosen.facts, chosen.articles, chosen.examples)]
    if predictions is not None and (model is not None or chosen.plain or any(sources)):
        raise InputError("--predictions scores a file of answers, so it takes no model, facts or articles")
    rows = read_rows(data, QuestionRow, images=images, split=split, labelled=not save, need_images=not predictions)
    by_choice = chosen.choices or all(row.choices and len(row.answers) <= 1 for row in rows)
    if by_choice and not (rows := [row for row in rows if row.choices]):
        raise InputError("choices=true needs rows with 'choices', and this data has none")
    scored = [place for place, row in enumerate(rows) if row.answers]
    seen: set[int] = set()
    if predictions is not None:
        texts = predicted_answers(predictions, rows, by_choice)
    else:
        asker = _Asker(model, device, sources, chosen.plain)
        if asker.name == DEFAULT_VLM and not chosen.plain:
            seen = seen_in_training(rows, scored, TUNED_IMAGES, required=not save)
        texts = _answers(asker, rows, by_choice)
    if save:
        write_predictions(save, rows, [{"answer": text} for text in texts])
    if not (kept := [(texts[place], rows[place]) for place in scored if place not in seen]):
        return {"questions": len(rows), "note": "no row could be scored; the predictions were saved"}
    left_out = {"rows left out as training images": len(seen)} if seen else {}
    return {"questions": len(kept), **left_out, **_report(kept, chosen, by_choice)}


def _answers(asker: _Asker, rows: Sequence[QuestionRow], by_choice: bool) -> list[str]:
    """An image's questions go together, so that it is read once."""
    order = sorted(range(len(rows)), key=lambda place: rows[place].image)
    texts = [""] * len(rows)
    for place, answer in zip(order, asker.stream([Question.of(rows[at], by_choice) for at in order]), strict=True):
        if isinstance(answer, ImageError):
            raise answer
        texts[place] = answer.text
    return texts


def _report(answered: Sequence[tuple[str, QuestionRow]], options: Options, by_choice: bool) -> dict[str, Any]:
    from foveal.data.vqa import A_OKVQA, OK_VQA

    own: dict[str | None, vqa.Protocol] = {OK_VQA: "stemmed", A_OKVQA: "a-okvqa"}
    protocol = own.get(answered[0][1].source, "official") if options.protocol == "auto" else options.protocol
    few = sum(len(row.answers) < vqa.FEWEST_ANNOTATORS for _, row in answered)
    about = f"{protocol}: {vqa.PROTOCOLS[protocol]}" + (f"; exact match for {few} with under four answers" * bool(few))
    if by_choice:
        about = "multiple choice: the share of questions with the right choice"
    elif few == len(answered):
        about = "exact match with any answer, once normalised" + " and Porter-stemmed" * (protocol == "stemmed")

    def score(text: str, row: QuestionRow, protocol: vqa.Protocol) -> float:
        if by_choice and row.correct is not None:
            return float(text == row.choices[row.correct])
        return vqa.accuracy(text, row.answers, protocol)

    scores = [score(text, row, protocol) for text, row in answered]
    by_type = defaultdict(list)
    for (_, row), value in zip(answered, scores, strict=True):
        by_type[f"accuracy {row.type or vqa.answer_type(row.answers)}"].append(value)
    parts = {"accuracy": scores, **dict(sorted(by_type.items()))}
    if protocol == "official" and (lenient := [score(text, row, "normalised") for text, row in answered]) != scores:
        parts["accuracy if always normalised"] = lenient
    unanswered = sum(not text for text, _ in answered)
    figures = {name: 100 * float(np.mean(values)) for name, values in parts.items()}
    return {**figures, **({"unanswered": unanswered} if unanswered else {}), "protocol": about}
