"""Finds the box that a phrase refers to, with a fine-tuned ViLBERT."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from more_itertools import map_reduce

from foveal.boxes import nms, to_box
from foveal.data.rows import ExpressionRow
from foveal.errors import InputError
from foveal.models.grounding.candidates import GroundingImage, GroundingQuery, read_queries, with_mentions
from foveal.models.vilbert.model import Vilbert
from foveal.progress import track
from foveal.scenes import Scene
from foveal.tasks.ground.base import RUNNER_UP, SAME_THING, Grounder, Grounding, Match, Module, rounded
from foveal.tasks.ground.presence import phrase_probability
from foveal.tasks.runs import loaded


class VilbertGrounder(Grounder):
    """ViLBERT ranks the boxes. It is only ever shown things that are there, so `presence` decides whether they are.

    Precomputed features have no patches, so their scene stands in for the image, and the thing is taken to be there.
    """

    @cached_property
    def model(self) -> Vilbert:
        return loaded(self.run, self.device)

    def images(self, rows: Sequence[ExpressionRow], given: bool) -> Iterator[tuple[Any, list[int]]]:
        if self.feature_store.pipeline.features is None:
            yield from super().images(rows, given)
            return
        if given:
            raise InputError("candidates=given needs images, since precomputed features have boxes of their own")
        groups = map_reduce(range(len(rows)), lambda index: rows[index].image)
        yield from ((self.feature_store.scene(image), indices) for image, indices in track(groups.items(), "Grounding"))

    def queries(self, texts: Sequence[str]) -> list[GroundingQuery]:
        self.model.processor.check([(text, None) for text in texts])
        return with_mentions(read_queries(texts, self.feature_store, self.max_words), self.feature_store)

    def ground(self, image: GroundingImage | Scene, queries: Sequence[GroundingQuery]) -> list[Grounding]:
        scene = image if isinstance(image, Scene) else image.scene
        boxes, labels = self.model.processor.boxes(scene), (None, *scene.labels)
        first = int(isinstance(image, GroundingImage) and image.closed)  # given candidates leave out the whole image
        located, found = self.model.locate(scene, [query.phrase.text for query in queries]), []
        for query, (probs, words) in zip(queries, located, strict=True):
            order = first + np.argsort(-probs[first:], kind="stable")
            holds = phrase_probability(image, query, boxes[order[0]]) if isinstance(image, GroundingImage) else 1.0
            relative = probs / probs[order[0]]
            order = order[relative[order] >= RUNNER_UP]
            matches = []
            for index in order[nms(boxes[order], SAME_THING)]:
                attention = tuple((piece, rounded(weights[index])) for piece, weights in words)
                module = Module("co-attention", 1.0, rounded(probs[index]), attention)
                score = rounded(holds * relative[index])
                matches.append(Match(to_box(boxes[index]), score, labels[index], (module,) if words else ()))
            found.append(Grounding(matches, boxes[first:], None))
        return found
