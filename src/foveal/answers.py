"""A question and its answer, as every way of answering takes and gives them. This does not import torch."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from foveal.boxes import Box
from foveal.data.rows import NamedEntity, QuestionRow
from foveal.perception.image import ImageSource

RANKED = 5  # answers kept of an open question


@dataclass(frozen=True, eq=False)
class Question:
    image: ImageSource
    text: str
    choices: tuple[str, ...] = ()  # if there are any, the answer is one of them
    entities: tuple[NamedEntity, ...] = ()

    @classmethod
    def of(cls, row: QuestionRow, with_choices: bool = False) -> "Question":
        return cls(row.image, row.question, row.choices if with_choices else (), row.entities)


@dataclass(frozen=True)
class Evidence:
    """One thing that an answer rests on."""

    kind: str  # "image", "region", "entity", "fact" or "sentence"
    text: str
    box: Box | None = None
    score: float | None = None  # a detector's confidence, or the weight that a model gave it
    source: str | None = None  # the file and line of a fact, or the title of an article

    @classmethod
    def of_entity(cls, entity: NamedEntity) -> "Evidence":
        return cls("entity", entity.name, entity.box)


@dataclass(frozen=True)
class Candidate:
    text: str
    score: float


@dataclass(frozen=True)
class Answer:
    """A short answer. Where there is none, `text` is empty and `note` says why."""

    text: str
    score: float
    evidence: tuple[Evidence, ...] = ()
    ranking: tuple[Candidate, ...] = ()  # every choice, or else the likeliest answers; best first
    note: str | None = None
    path: Path | None = None

    @classmethod
    def best_of(
        cls, scores: Iterable[tuple[str, float]], evidence: Iterable[Evidence] = (), keep: int | None = RANKED
    ) -> "Answer":
        """The highest of some scored answers. Of equal ones, the first wins."""
        ranked = sorted(scores, key=lambda pair: -pair[1])[:keep]
        ranking = tuple(Candidate(text, round(float(score), 4)) for text, score in ranked)
        return cls(ranking[0].text, ranking[0].score, tuple(evidence), ranking)

    @classmethod
    def none(cls, why: str, evidence: Iterable[Evidence] = ()) -> "Answer":
        return cls("", 0.0, tuple(evidence), note=why)
