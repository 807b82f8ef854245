"""Finds the box that a phrase refers to, with a trained MAttNet."""

from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np
from more_itertools import sliced

from foveal.boxes import Floats, centres, from_unit, iou, nms, to_box
from foveal.models.grounding.candidates import GroundingImage, GroundingQuery
from foveal.models.grounding.inputs import (
    MODULES,
    MAttNetBatch,
    MAttNetConfig,
    MAttNetOutput,
    candidate_probs,
    make_inputs,
)
from foveal.perception.runtime import Network, Runner
from foveal.tasks.ground.base import (
    MIN_SCORE,
    RUNNER_UP,
    SAME_THING,
    Grounder,
    Grounding,
    Match,
    Module,
    Neighbour,
    rounded,
)
from foveal.tasks.ground.presence import phrase_probability
from foveal.tasks.ground.shipped import CAL, DEFAULT_RUN, default_graph
from foveal.tasks.runs import loaded
from foveal.training.run import Run

BATCH = 16  # phrases in one call of the network
AKIN = 0.2  # from this match with an object's label, a noun may be another name for that object
FAR = 0.5  # of the image's side: beyond it, all boxes are alike to a neighbour


class MAttNetGrounder(Grounder):
    def __init__(self, run: Run, device: str, trained: str | None = None) -> None:
        super().__init__(run, device, trained)
        self.config = run.config_as(MAttNetConfig)
        self.max_words, self.crops = self.config.max_words, self.config.close_looks
        # The shipped weights are converted, so that a process on the CPU starts without PyTorch.
        self.converted = _converted() if run.folder == DEFAULT_RUN and device == "cpu" else None

    @cached_property
    def network(self) -> Runner:
        if self.converted:
            return self.converted
        from foveal.tasks.ground.network import runner

        return runner(loaded(self.run, self.device), self.device)

    def preload(self) -> None:
        super().preload()
        if self.converted:
            self.converted.preload()

    def ground(self, image: GroundingImage, queries: Sequence[GroundingQuery]) -> list[Grounding]:
        found = []
        for some in sliced(queries, BATCH):
            batch = make_inputs(image, some, self.config, self.run.spec.vocabulary)
            outputs = MAttNetOutput(*(output[0] for output in self.network(*(array[None] for array in batch))))
            for index, query in enumerate(some):
                output = MAttNetOutput(*(array if array is outputs.attributes else array[index] for array in outputs))
                found.append(_grounding(image, query, batch, batch.eligible[index], output, self.config))
        return found


@cache
def _converted() -> Network:
    return Network(default_graph(), "cpu")


def _grounding(
    image: GroundingImage,
    query: GroundingQuery,
    batch: MAttNetBatch[np.ndarray],
    eligible: np.ndarray,
    output: MAttNetOutput[np.ndarray],
    config: MAttNetConfig,
) -> Grounding:
    """`eligible` and `output` are those of this one phrase."""
    boxes = from_unit(batch.boxes, image.scene.size_wh)
    labels = (*image.scene.labels, *[None] * len(boxes))
    probs = candidate_probs(output.total, batch.boxes, eligible)
    if config.grammar_rules and image.needs_detection(query):
        weight = _plain_weight(image, query) if config.detect_weight == "plain" else 1
        probs = probs * _support(image, query, batch.boxes) ** weight
    neighbour = None
    if config.grammar_rules and (nearby := _detected_neighbour(image, query)):
        name, unit_box = nearby
        neighbour = Neighbour(to_box(from_unit(unit_box, image.scene.size_wh)[0]), name)
        is_neighbour = iou(batch.boxes, unit_box)[:, 0] > SAME_THING  # and nothing is next to itself
        is_neighbour[: len(image.scene)] &= image.named(query.classes) < AKIN
        distances = np.where(is_neighbour, FAR, np.minimum(_distances(batch.boxes, unit_box), FAR))
        probs = probs * np.exp(-CAL.neighbour_decay * distances)

    relative = (probs / probs.max()) ** CAL.runner_up_power
    order = np.argsort(-relative, kind="stable")
    order = order[relative[order] >= RUNNER_UP]
    order = order[nms(boxes[order], SAME_THING)]
    holds, matches = phrase_probability(image, query, boxes[order[0]]), []
    for index in order:
        support = output.support[index]
        beside = neighbour or (Neighbour(to_box(boxes[support]), labels[support]) if support >= 0 else None)
        score = rounded(holds * relative[index])
        matches.append(Match(to_box(boxes[index]), score, labels[index], _modules(query, output, index), beside))
    return Grounding(matches, boxes[eligible], output.patch_attention[order[0]].reshape(image.grid.side, -1))


def _support(image: GroundingImage, query: GroundingQuery, unit_boxes: Floats) -> Floats:
    """For a thing outside the classes, a candidate counts as far as `detect` puts a box there."""
    detected, scores = image.detections(query)
    best_score = scores[0]
    support = (np.clip((iou(unit_boxes, detected) - 0.5) / 0.4, 0, 1) * scores).max(axis=1) / best_score
    if len(group := image.group_box(query)):
        support = np.maximum(support, iou(unit_boxes, group)[:, 0] > 0.99)
    # `detect` reads only the subject, so it counts for less where the phrase says more, and where it is unsure.
    if query.is_placed:  # the place chooses among the detections, and not their scores
        support = np.minimum(2 * support, 1)
    power = CAL.plain_support_power * best_score**4 if query.is_plain else CAL.support_power
    factors = (support + CAL.support_floor) ** (power * best_score)
    factors[: len(image.scene)] *= image.scene.scores > 0  # a class-free region is nobody's detection
    return factors


def _plain_weight(image: GroundingImage, query: GroundingQuery) -> float:
    """`detect` overrules the network for a phrase that plainly names a thing. A bare noun is often only a nickname."""
    if not query.is_plain:
        return 0.0
    if query.phrase.article:
        return 1.0
    return 0.0 if query.is_placed or image.best_label_match(query) >= AKIN else CAL.bare_noun_support


def _detected_neighbour(image: GroundingImage, query: GroundingQuery) -> tuple[str, Floats] | None:
    """The window of "by the window", with its unit box. The network's own neighbours are the detector's objects."""
    for mention in query.mentions:
        if mention.near and image.needs_detection(mention.query):
            boxes, scores = image.detections(mention.query)
            if scores[0] >= MIN_SCORE:
                return mention.query.phrase.noun, boxes[0]
    return None


def _distances(unit_boxes: Floats, other: Floats) -> Floats:
    """The mean of the gap between two boxes and the distance between their centres."""
    gaps = np.maximum(np.maximum(unit_boxes[:, :2] - other[2:], other[:2] - unit_boxes[:, 2:]), 0)
    return (np.linalg.norm(gaps, axis=1) + np.linalg.norm(centres(unit_boxes) - centres(other), axis=1)) / 2


def _modules(query: GroundingQuery, output: MAttNetOutput[np.ndarray], candidate: int) -> tuple[Module, ...]:
    parts = zip(MODULES, output.weights, output.modules[candidate], output.word_attention.T, strict=True)
    return tuple(
        Module(name, rounded(weight), rounded(score), tuple(zip(query.phrase.words, map(rounded, words), strict=False)))
        for name, weight, score, words in parts
        if weight
    )
