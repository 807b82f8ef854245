"""A question's memory: where its entities stand, and the facts within a few hops of them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from foveal.answers import Evidence
from foveal.data.rows import Named
from foveal.knowledge.index.facts import FactIndex, Step
from foveal.knowledge.positions import places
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
    origin: Step | Named

    @property
    def evidence(self) -> Evidence:
        origin = self.origin
        if isinstance(origin, Named):
            return Evidence("entity", origin.name, origin.box)
        return Evidence("fact", origin.text, source=origin.source)


class Memory(NamedTuple):
    question: list[str]  # an entity's name is one special word
    names: list[str]  # of the nodes
    slots: list[Slot]

    def sentence(self, slot: Slot) -> tuple[str, ...]:
        return (*words(self.names[slot.start]), *slot.relation, *words(self.names[slot.end]))


class Recall:
    def __init__(self, index: FactIndex | None, hops: int, limit: int) -> None:
        self.index, self.hops, self.limit = index, hops, limit
        self._steps = lru_cache(50_000)(self._read)

    def __call__(self, question: str, entities: Sequence[Named]) -> Memory:
        memory, nodes = Memory(words(question), ["", ""], []), dict[str, int]()

        def number(node: str, name: str) -> int:
            if node not in nodes:
                nodes[node] = len(memory.names)
                memory.names.append(name)
            return nodes[node]

        placed = places(entities)
        for entity in entities:
            own = [tuple(words(place)) for place, there in placed.items() if there == entity]
            if not own or len(entities) == 1:  # among several, a fact that all share would only blur the choice
                own.append((SHOWN,))
            name, said = words(entity.name), memory.question
            if name and (found := [at for at in range(len(said)) if said[at : at + len(name)] == name]):
                said[found[0] : found[0] + len(name)] = [NAMED]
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
                        memory.slots.append(Slot(nodes[node], relation, number(step.end, step.reached), step))
        return memory

    def _read(self, node: str) -> list[tuple[tuple[str, ...], Step]]:
        groups = self.index.steps(node, VALUES) if self.index else []
        kept = (step for group in groups for step in group if not step.backwards or len(group) <= REVERSED_VALUES)
        return [((REVERSED,) * step.backwards + tuple(words(step.relation)), step) for step in kept]
