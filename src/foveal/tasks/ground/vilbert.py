"""Finds the box that a phrase refers to, with a fine-tuned ViLBERT."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from more_itertools import map_reduce

from foveal.boxes import suppress, to_box
from foveal.data.rows import ExpressionRow
from foveal.errors import InputError
from foveal.models.grounding.candidates import Query, Sight, read_queries
from foveal.models.grounding.inputs import MAttNetConfig
from foveal.models.vilbert.model import Vilbert
from foveal.progress import track
from foveal.scenes import Scene
from foveal.tasks.ground.mattnet import RUNNER_UP, Grounder, Grounding, Match, Module, rounded
from foveal.tasks.ground.presence import presence
from foveal.tasks.runs import loaded


class VilbertGrounder(Grounder):
    """ViLBERT ranks the boxes. It is only ever shown things that are there, so `presence` decides that, as for MAttNet.

    Precomputed features have no patches, so their scene stands in for a sight, and the thing is taken to be there.
    """

    @cached_property
    def config(self) -> MAttNetConfig:
        """How phrases are read for `presence`."""
        return MAttNetConfig(close_looks=0)

    @cached_property
    def model(self) -> Vilbert:
        return loaded(self.run, self.device)

    def sights(self, rows: Sequence[ExpressionRow], given: bool) -> Iterator[tuple[Any, list[int]]]:
        if self.feature_store.pipeline.features is None:
            yield from super().sights(rows, given)
            return
        if given:
            raise InputError("candidates=given needs images, since precomputed features have boxes of their own")
        groups = map_reduce(range(len(rows)), lambda index: rows[index].image)
        yield from ((self.feature_store.scene(image), indices) for image, indices in track(groups.items(), "Grounding"))

    def queries(self, texts: Sequence[str]) -> list[Query]:
        self.model.processor.check([(text, None) for text in texts])
        return read_queries(texts, self.feature_store, self.config.max_words)

    def ground(self, sight: Sight | Scene, queries: Sequence[Query]) -> list[Grounding]:
        scene = sight if isinstance(sight, Scene) else sight.scene
        boxes, labels = self.model.processor.boxes(scene), (None, *scene.labels)
        first = int(isinstance(sight, Sight) and sight.closed)  # given candidates leave out the whole image
        found = []
        for query, (probs, words) in zip(
            queries, self.model.locate(scene, [query.phrase.text for query in queries]), strict=True
        ):
            there = presence(sight, query) if isinstance(sight, Sight) else 1.0
            order = first + np.argsort(-probs[first:], kind="stable")
            shares = probs / probs[order[0]]
            order = order[shares[order] >= RUNNER_UP]
            matches = []
            for place in order[suppress(boxes[order], 0.5)]:
                attention = tuple((piece, rounded(weights[place])) for piece, weights in words)
                module = Module("co-attention", 1.0, rounded(probs[place]), attention)
                score = rounded(there * shares[place])
                matches.append(Match(to_box(boxes[place]), score, labels[place], (module,) if words else ()))
            found.append(Grounding(matches, boxes[first:], None))
        return found
