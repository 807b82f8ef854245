"""A question's memory: where its entities stand and the facts near them, or else the facts that retrieval finds."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from foveal.answers import Evidence
from foveal.boxes import Floats
from foveal.data.rows import NamedEntity
from foveal.knowledge.index.facts import Edge, FactIndex
from foveal.knowledge.positions import positions
from foveal.knowledge.retrieval.facts import candidates, cloze
from foveal.knowledge.retrieval.picture import ImageMatcher
from foveal.knowledge.retrieval.vectors import TextVectors
from foveal.metrics.vqa import normalise
from foveal.text.words import words

NOWHERE, PICTURE = range(2)  # the first two nodes of every memory
NAMED, SHOWN, REVERSED = "<named>", "<shown>", "<reversed>"
VALUES = 3  # of one relation
REVERSED_VALUES = 1  # a relation is also read backwards from a named entity, if it has no more subjects than this


class Slot(NamedTuple):
    """A fact that leads from one node to another."""

    start: int
    relation: tuple[str, ...]
    end: int
    origin: Edge | NamedEntity

    @property
    def evidence(self) -> Evidence:
        return Evidence.of_entity(self.origin) if isinstance(self.origin, NamedEntity) else self.origin.evidence()


class Memory(NamedTuple):
    question: list[str]  # an entity's name is one special word
    names: list[str]  # of the nodes
    slots: list[Slot]
    features: Floats | None = None  # M x F: of retrieved facts, as the default answerer weighs them

    def sentence(self, slot: Slot) -> tuple[str, ...]:
        return (*words(self.names[slot.start]), *slot.relation, *words(self.names[slot.end]))


def retrieved(index: FactIndex, vectors: TextVectors, image: ImageMatcher, question: str) -> Memory:
    """Where no entity is named, each retrieved fact leads straight from the picture to its answer."""
    steps, features = candidates(index, vectors, image, question)
    answers = [image.name_of(step.end_name) for step in steps]
    keys = [normalise(answer) for answer in answers]
    names = {key: answers[keys.index(key)] for key in keys}
    nodes = {key: node for node, key in enumerate(names, PICTURE + 1)}
    slots = [Slot(PICTURE, tuple(words(cloze(step))), nodes[key], step) for step, key in zip(steps, keys, strict=True)]
    return Memory(words(question), ["", "", *names.values()], slots, features)


class MemoryBuilder:
    """Gathers the facts around a question's entities."""

    def __init__(self, index: FactIndex | None, hops: int, limit: int) -> None:
        self.index, self.hops, self.limit = index, hops, limit
        self._steps = lru_cache(50_000)(self._read)

    def __call__(self, question: str, entities: Sequence[NamedEntity]) -> Memory:
        memory, nodes = Memory(words(question), ["", ""], []), dict[str, int]()

        def number(node: str, name: str) -> int:
            if node not in nodes:
                nodes[node] = len(memory.names)
                memory.names.append(name)
            return nodes[node]

        by_position = positions(entities)
        for entity in entities:
            own = [tuple(words(position)) for position, other in by_position.items() if other == entity]
            if not own or len(entities) == 1:  # among several, a fact that all share would only blur the choice
                own.append((SHOWN,))
            name, asked = words(entity.name), memory.question
            if name and (found := [at for at in range(len(asked)) if asked[at : at + len(name)] == name]):
                asked[found[0] : found[0] + len(name)] = [NAMED]
                own.append((NAMED,))
            for node in (self.index and self.index.find(entity.name)) or [entity.name]:
                memory.slots.extend(Slot(PICTURE, relation, number(node, entity.name), entity) for relation in own)
        done = 0
        for hop in range(self.hops):  # nearest first, so that the limit cuts off the farthest facts
            frontier, done = list(nodes)[done:], len(nodes)
            for node in frontier:
                for relation, step in self._steps(node):
                    if len(memory.slots) >= self.limit:
                        return memory
                    if not (hop and step.backwards):
                        memory.slots.append(Slot(nodes[node], relation, number(step.end, step.end_name), step))
        return memory

    def _read(self, node: str) -> list[tuple[tuple[str, ...], Edge]]:
        groups = self.index.edges(node, VALUES) if self.index else []
        kept = (step for group in groups for step in group if not step.backwards or len(group) <= REVERSED_VALUES)
        return [((*([REVERSED] if step.backwards else []), *words(step.relation)), step) for step in kept]


def wordings(memory: Memory, linked: bool) -> list[tuple[str, ...]]:
    """What is read of each fact. Linked, its ends are known by their nodes, so their names are left out."""
    return [slot.relation if linked else memory.sentence(slot) for slot in memory.slots]


def trace(slots: Sequence[Slot], flows: Floats, stays: Floats, node: int) -> tuple[Evidence, ...]:
    """The strongest way back from a node. For a label, which has a negative index, each hop's strongest fact."""
    path: dict[Edge | NamedEntity, Evidence] = {}
    ends = np.array([slot.end for slot in slots])
    for flow, stay in zip(flows[::-1, : len(slots)], stays[::-1], strict=True):
        arriving = flow * (ends == node) if node >= 0 else flow
        if arriving.max() > (stay[node] if node >= 0 else stay.sum()):
            slot = slots[arriving.argmax()]
            path[slot.origin] = replace(slot.evidence, score=round(float(arriving.max()), 3))
            node = slot.start if node >= 0 else node
    return tuple(path.values())[::-1]
