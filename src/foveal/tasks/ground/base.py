"""What grounding returns, and the steps that every model shares."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from foveal.boxes import Box, Floats
from foveal.data.rows import ExpressionRow
from foveal.models.grounding.candidates import GroundingImage, GroundingQuery, read_queries, with_mentions
from foveal.perception.image import ImageSource
from foveal.perception.pipeline import Pipeline
from foveal.store.features import get_feature_store
from foveal.text.words import split_words
from foveal.training.run import Run

log = logging.getLogger("foveal")

MIN_SCORE = 0.5
RUNNER_UP = 0.3  # a further box is listed if it is at least this likely, beside the best
SAME_THING = 0.5  # the IoU above which the weaker of two matches is left out


@dataclass(frozen=True)
class Module:
    """One module's part in a match. The boxes are ranked by the sum of weight times score."""

    name: str
    weight: float
    score: float
    words: tuple[tuple[str, float], ...]  # every word of the phrase, with the module's attention to it


@dataclass(frozen=True)
class Neighbour:
    box: Box
    label: str | None


@dataclass(frozen=True)
class Match:
    box: Box
    score: float  # how sure it is that the whole phrase holds, times this box's likelihood beside the best box's
    label: str | None = None  # the detector's, if the box is one of its own
    modules: tuple[Module, ...] = ()
    neighbour: Neighbour | None = None  # the object that gave the relationship module its score

    def explain(self) -> list[str]:
        lines = []
        for module in self.modules:
            attended = sorted(module.words, key=lambda pair: -pair[1])[:3]
            words = ", ".join(f"{word} {share:.2f}" for word, share in attended if share >= attended[0][1] / 5)
            lines.append(f"{module.name:13} weight {module.weight:.2f}  score {module.score:+.2f}  words: {words}")
        if self.neighbour:
            box = ",".join(f"{value:.0f}" for value in self.neighbour.box)
            lines.append(f"{'neighbour':13} {self.neighbour.label} at {box}")
        return lines


@dataclass(frozen=True, eq=False)
class Grounding:
    matches: list[Match]  # best first, however weak
    candidates: Floats  # every box that was weighed
    attention: Floats | None  # S x S: where in the best box the subject module looked


class Grounder(ABC):
    max_words = 20
    crops = 0  # how many look-alike objects are also encoded as crops

    def __init__(self, run: Run, device: str, trained: str | None = None) -> None:
        """`trained` is the digest of a detector whose regions join the run's own."""
        self.run, self.device = run, device
        pipeline = Pipeline.from_json(run.pipeline)
        self.feature_store = get_feature_store(device, replace(pipeline, trained=trained or pipeline.trained))

    def preload(self) -> None:
        """Start to load the networks that a phrase needs, while the image is looked at."""
        self.feature_store.extractor.text.tower.preload()

    def image(self, source: ImageSource) -> GroundingImage:
        return GroundingImage(source, self.feature_store, crops=self.crops)

    def images(self, rows: Sequence[ExpressionRow], given: bool) -> Iterator[tuple[Any, list[int]]]:
        """Each image, with the indices of its rows."""
        from foveal.models.grounding.examples import by_image

        return by_image(rows, self.feature_store, given, self.crops, "Grounding")

    def queries(self, texts: Sequence[str]) -> list[GroundingQuery]:
        limit = self.max_words
        if cut := sum(len(split_words(text)) > limit for text in texts):
            log.warning("%s cut to %d words", "the phrase was" if len(texts) == 1 else f"{cut} phrases were", limit)
        return with_mentions(read_queries(texts, self.feature_store, limit), self.feature_store)

    @abstractmethod
    def ground(self, image: GroundingImage, queries: Sequence[GroundingQuery]) -> list[Grounding]: ...


def rounded(value: float) -> float:
    return round(float(value), 4)
