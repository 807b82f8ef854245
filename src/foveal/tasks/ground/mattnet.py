"""Finds the box that a phrase refers to, with a trained MAttNet."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from more_itertools import sliced

from foveal.boxes import Box, Floats, from_unit, suppress, to_box
from foveal.data.rows import ExpressionRow
from foveal.disk import ASSETS, StrPath
from foveal.models.grounding.candidates import Query, Sight, read_queries
from foveal.models.grounding.inputs import (
    MODULES,
    MAttNetBatch,
    MAttNetConfig,
    MAttNetOutput,
    candidate_probs,
    make_inputs,
)
from foveal.perception.image import ImageSource
from foveal.perception.pipeline import Pipeline
from foveal.perception.runtime import Graph, Network, Runner
from foveal.store.features import get_feature_store
from foveal.tasks.draw import PALETTE, Mark, draw_boxes, save_drawing
from foveal.tasks.ground.presence import presence
from foveal.tasks.runs import loaded
from foveal.text.words import split_words
from foveal.training.run import CONFIG, WEIGHTS, Run

log = logging.getLogger("foveal")

DEFAULT_RUN = ASSETS / "mattnet"
MIN_SCORE = 0.5
RUNNER_UP = 0.3  # a further box is listed if it is at least this likely, beside the best
RELATED = 0.02  # if the relationship module adds less than this, the phrase is not about a neighbour
TOGETHER = 16  # phrases in one call of the network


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
    score: float  # how sure it is that the thing is there, times this box's likelihood beside the best box's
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


class Grounder:
    def __init__(self, run: Run, device: str, trained: str | None = None) -> None:
        self.run, self.device = run, device
        # The shipped weights are converted, so that a process on the CPU starts without PyTorch.
        self.converted = _converted() if run.folder == DEFAULT_RUN and device == "cpu" else None
        pipeline = Pipeline.from_json(run.pipeline)
        self.feature_store = get_feature_store(device, replace(pipeline, trained=trained or pipeline.trained))

    @cached_property
    def config(self) -> MAttNetConfig:
        return self.run.config_as(MAttNetConfig)

    @cached_property
    def network(self) -> Runner:
        if self.converted:
            return self.converted
        from foveal.tasks.ground.network import runner

        return runner(loaded(self.run, self.device), self.device)

    def preload(self) -> None:
        """Start to load the networks that a phrase needs, while the image is looked at."""
        self.feature_store.extractor.text.tower.preload()
        if self.converted:
            self.converted.preload()

    def sight(self, image: ImageSource) -> Sight:
        return Sight(image, self.feature_store, crops=self.config.close_looks)

    def sights(self, rows: Sequence[ExpressionRow], given: bool) -> Iterator[tuple[Sight, list[int]]]:
        """Each image's sight, with the indices of its rows."""
        from foveal.models.grounding.examples import by_image

        return by_image(rows, self.feature_store, given, self.config.close_looks, "Grounding")

    def queries(self, texts: Sequence[str]) -> list[Query]:
        limit = self.config.max_words
        queries = read_queries(texts, self.feature_store, limit)
        if cut := sum(len(split_words(text)) > limit for text in texts):
            log.warning("%s cut to %d words", "the phrase was" if len(texts) == 1 else f"{cut} phrases were", limit)
        return queries

    def ground(self, sight: Sight, queries: Sequence[Query]) -> list[Grounding]:
        found = []
        for some in sliced(queries, TOGETHER):
            inputs = make_inputs(sight, some, self.config, self.run.spec.vocabulary)
            scores = MAttNetOutput(*(output[0] for output in self.network(*(array[None] for array in inputs))))
            found += [_grounding(sight, query, inputs, scores, index) for index, query in enumerate(some)]
        return found


def default_graph() -> Graph:
    digest = hashlib.sha256((DEFAULT_RUN / WEIGHTS).read_bytes() + (DEFAULT_RUN / CONFIG).read_bytes()).hexdigest()
    # Its scores are small differences of large sums, which half precision would blur.
    return Graph("grounder", "foveal.tasks.ground.network:export", (digest,), bf16=False)


@cache
def _converted() -> Network:
    return Network(default_graph(), "cpu")


def _grounding(
    sight: Sight, query: Query, inputs: MAttNetBatch[np.ndarray], scores: MAttNetOutput[np.ndarray], index: int
) -> Grounding:
    boxes = from_unit(inputs.boxes, sight.scene.size_wh)
    labels = (*sight.scene.labels, *[None] * len(boxes))
    eligible = np.flatnonzero(inputs.eligible[index])
    likelihood = candidate_probs(scores.total[index], inputs.boxes, inputs.eligible[index])[eligible]
    likelihood = (likelihood / likelihood.max()) ** 3  # pooling softened the differences
    order = np.argsort(-likelihood, kind="stable")
    order = order[likelihood[order] >= RUNNER_UP]
    there = presence(sight, query)

    def match(candidate: int, share: float) -> Match:
        modules = [
            Module(
                name,
                rounded(weight),
                rounded(score),
                tuple(zip(query.phrase.words, map(rounded, words), strict=False)),
            )
            for name, weight, score, words in zip(
                MODULES,
                scores.weights[index],
                scores.modules[index, candidate],
                scores.word_attention[index].T,
                strict=True,
            )
            if weight
        ]
        support = scores.support[index, candidate]
        neighbour = Neighbour(to_box(boxes[support]), labels[support]) if support >= 0 else None
        return Match(to_box(boxes[candidate]), rounded(there * share), labels[candidate], tuple(modules), neighbour)

    kept = order[suppress(boxes[eligible[order]], 0.5)]
    attention = scores.patch_attention[index, eligible[kept[0]]].reshape(sight.grid.side, -1)
    return Grounding([match(eligible[place], likelihood[place]) for place in kept], boxes[eligible], attention)


def rounded(value: float) -> float:
    return round(float(value), 4)


def draw_grounding(image: ImageSource, text: str, found: Grounding, out: StrPath) -> None:
    """The best box, lit where the subject module looked, with its neighbour and each module's part."""
    best = found.matches[0]
    marks = [Mark(best.box, f"{best.score:.2f} {text}")]
    if best.neighbour and best.modules[-1].weight * best.modules[-1].score >= RELATED:
        marks.append(Mark(best.neighbour.box, f"neighbour: {best.neighbour.label}", PALETTE[1]))
    save_drawing(draw_boxes(image, marks, best.explain()[: len(best.modules)], found.attention), out)
