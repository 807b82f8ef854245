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

# The first two nodes of every memory. Attention starts at the picture, and goes nowhere when the network declines.
NOWHERE, PICTURE = range(2)
NAMED = "<named>"  # stands for an entity's name in the question, and is the relation of the picture to that entity
SHOWN = "<shown>"  # the relation of the picture to an entity that has no position
REVERSED = "<reversed>"  # precedes a relation that is read from its object to its subject
MAX_VALUES = 3  # of one relation
MAX_REVERSED_VALUES = 1  # a relation is also read backwards from a named entity, if it has no more subjects


class MemorySlot(NamedTuple):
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
    names: list[str]  # of the nodes; the first two have none
    slots: list[MemorySlot]
    features: Floats | None = None  # M x F: of retrieved facts, as the default answerer weighs them

    def sentence(self, slot: MemorySlot) -> tuple[str, ...]:
        return (*words(self.names[slot.start]), *slot.relation, *words(self.names[slot.end]))


def retrieved_memory(index: FactIndex, vectors: TextVectors, image: ImageMatcher, question: str) -> Memory:
    """Where no entity is named, each retrieved fact leads straight from the picture to its answer."""
    edges, features = candidates(index, vectors, image, question)
    answers = [image.name_of(edge.end_name) for edge in edges]
    keys = [normalise(answer) for answer in answers]
    names = {key: answers[keys.index(key)] for key in keys}  # answers that differ only in form share a node
    nodes = {key: node for node, key in enumerate(names, PICTURE + 1)}
    slots = [
        MemorySlot(PICTURE, tuple(words(cloze(edge))), nodes[key], edge) for edge, key in zip(edges, keys, strict=True)
    ]
    return Memory(words(question), ["", "", *names.values()], slots, features)


class MemoryBuilder:
    """Gathers the facts around a question's entities."""

    def __init__(self, index: FactIndex | None, hops: int, max_facts: int) -> None:
        self.index, self.hops, self.max_facts = index, hops, max_facts
        self._edges = lru_cache(50_000)(self._read_edges)

    def __call__(self, question: str, entities: Sequence[NamedEntity]) -> Memory:
        memory = Memory(words(question), ["", ""], [])
        node_ids: dict[str, int] = {}

        def node_id(node: str, name: str) -> int:
            if node not in node_ids:
                node_ids[node] = len(memory.names)
                memory.names.append(name)
            return node_ids[node]

        # The picture leads to each entity.
        by_position = positions(entities)
        for entity in entities:
            relations = [tuple(words(position)) for position, other in by_position.items() if other == entity]
            if not relations or len(entities) == 1:  # among several, a fact that all share would only blur the choice
                relations.append((SHOWN,))
            if _mask_name(memory.question, words(entity.name)):
                relations.append((NAMED,))
            nodes = self.index.find(entity.name) if self.index else None
            for node in nodes or [entity.name]:
                end = node_id(node, entity.name)
                memory.slots.extend(MemorySlot(PICTURE, relation, end, entity) for relation in relations)

        # The search is breadth first, so that the limit cuts off the farthest facts.
        expanded = 0
        for hop in range(self.hops):
            frontier = list(node_ids)[expanded:]
            expanded = len(node_ids)
            for node in frontier:
                for relation, edge in self._edges(node):
                    if len(memory.slots) >= self.max_facts:
                        return memory
                    if hop == 0 or not edge.backwards:
                        end = node_id(edge.end, edge.end_name)
                        memory.slots.append(MemorySlot(node_ids[node], relation, end, edge))
        return memory

    def _read_edges(self, node: str) -> list[tuple[tuple[str, ...], Edge]]:
        """A node's edges, each with its relation's words."""
        edges = []
        for group in self.index.edges(node, MAX_VALUES) if self.index else []:
            for edge in group:
                if not edge.backwards:
                    edges.append((tuple(words(edge.relation)), edge))
                elif len(group) <= MAX_REVERSED_VALUES:
                    edges.append(((REVERSED, *words(edge.relation)), edge))
        return edges


def _mask_name(question: list[str], name: list[str]) -> bool:
    """Replace the name's first occurrence with NAMED, in place, and return whether there was one."""
    for start in range(len(question)):
        if name and question[start : start + len(name)] == name:
            question[start : start + len(name)] = [NAMED]
            return True
    return False


def wordings(memory: Memory, linked: bool) -> list[tuple[str, ...]]:
    """What is read of each fact. Linked, its ends are known by their nodes, so their names are left out."""
    return [slot.relation if linked else memory.sentence(slot) for slot in memory.slots]


def evidence_path(slots: Sequence[MemorySlot], flows: Floats, stays: Floats, node: int | None) -> tuple[Evidence, ...]:
    """The strongest way from the picture to a node, traced backwards. With no node, each hop's strongest fact.

    For each of K hops, `flows` has the attention on the facts, K x M, and `stays` what stayed at each node, K x N.
    """
    path: dict[Edge | NamedEntity, Evidence] = {}
    ends = np.array([slot.end for slot in slots])
    for flow, stay in zip(flows[::-1, : len(slots)], stays[::-1], strict=True):
        if node is None:
            arriving, stayed = flow, stay.sum()
        else:
            arriving, stayed = flow * (ends == node), stay[node]
        if arriving.max() > stayed:
            slot = slots[arriving.argmax()]
            path[slot.origin] = replace(slot.evidence, score=round(float(arriving.max()), 3))
            if node is not None:
                node = slot.start
    return tuple(path.values())[::-1]
