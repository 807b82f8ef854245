"""Answers about a named entity: each clause of the question follows one fact, forwards or backwards.

A beam search scores each hop by word and sentence vectors. The span reader then checks the best few chains.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from foveal.answers import Evidence
from foveal.calibration import read_calibration
from foveal.data.rows import NamedEntity
from foveal.knowledge.index.facts import Edge, FactIndex
from foveal.knowledge.retrieval.mentions import EntityMention
from foveal.knowledge.retrieval.question import MAX_HOPS, Clause, parses
from foveal.knowledge.retrieval.senses import conflict
from foveal.knowledge.retrieval.vectors import TextVectors
from foveal.perception.reading import get_span_reader
from foveal.probs import sigmoid
from foveal.text.lexicon import BEING, HELPING, PREPOSITIONS, word_set
from foveal.text.words import content_words, words

STAND_IN = "Vega"  # the reader sees this name, so that what it knows or guesses of the real one cannot sway it
MAX_VALUES = 50  # of one relation
BRANCHES = 8  # of those, followed on to a further hop
MAX_PARSES = 24
BEAM = 12
CHECKED = 4  # chains that the reader sees
SAME_WORD = 0.55  # the cosine from which two words count as saying the same
SAME_NOUN = 0.75
KIND_BONUS = 0.15  # "city" is less like "Paris" than like "town"
_AREAS = word_set("country nation state continent region province county city town")


class HopFeatures(NamedTuple):
    """How well a fact fits a clause."""

    bias: float
    sentence: float  # the cosine of the clause and the relation as a sentence
    rival: float  # by how much another of the file's relations is closer to the clause
    best_word: float  # the best cosine of a word of the clause and one of the relation
    unexplained: float  # by how much the clause's words fall short of being accounted for
    worst_word: float
    unasked: float  # the same of the relation's words: "frame" in "frame material"
    misfit: float  # the value has the wrong form
    relative: float  # the clause holds a relative clause
    nested: float  # it could be split in two
    phrase: float  # the clause is a phrase, and not the question
    backwards: float
    inner: float = 0.0  # the best score of a fact for a phrase inside the clause, which then needs two facts
    read: float = 0.0  # the reader's log odds that the fact answers the clause


@dataclass(frozen=True)
class ChainCalibration:
    """Weights for `HopFeatures`, by name."""

    shortlist: dict[str, float]  # before the reader
    final: dict[str, float]
    min_score: float  # of a chain


@cache
def calibration() -> ChainCalibration:
    return read_calibration("fact_chains", ChainCalibration)


class Hop(NamedTuple):
    clause: Clause
    step: Edge
    group: Sequence[Edge]  # the step and the others of its relation
    features: HopFeatures
    score: float


class Chain(NamedTuple):
    entity: NamedEntity
    hops: tuple[Hop, ...]

    @property
    def score(self) -> float:
        return float(np.prod([hop.score for hop in self.hops]))

    @property
    def holds(self) -> bool:
        return self.score >= calibration().min_score

    @property
    def end(self) -> str:
        return self.hops[-1].step.reached

    @property
    def evidence(self) -> list[Evidence]:
        return [Evidence.of_entity(self.entity), *(hop.step.evidence(hop.score) for hop in self.hops)]


class ChainSearch:
    def __init__(self, index: FactIndex, vectors: TextVectors) -> None:
        self.index, self.vectors = index, vectors
        self._groups: LRUCache[str, list[list[Edge]]] = LRUCache(1000)

    def chains(self, mentions: Sequence[EntityMention]) -> list[Chain]:
        """The likeliest ways to answer, best first."""
        return _ranked(self.checked(self.shortlist(mentions)[:CHECKED]))

    def shortlist(self, mentions: Sequence[EntityMention]) -> list[Chain]:
        """Chains before the reader has seen them, best first, each with its best parse."""
        features: dict[tuple[Clause, Edge], HopFeatures] = {}
        found: list[Chain] = []
        for mention in mentions:
            # Where an entity has a teacher, "the teacher" is that teacher and not the entity itself.
            entities = [entity for entity in mention.entities if not self._has_relation(entity, mention.noun)]
            for parse in islice(parses(mention.clause), MAX_PARSES):
                found += self._follow(parse, entities, features)
        best: dict[tuple[Edge, ...], Chain] = {}
        for chain in _ranked(found):
            best.setdefault(tuple(hop.step for hop in chain.hops), chain)
        fits: dict[tuple[Clause, str], float] = {}
        for (clause, step), own in features.items():
            fits[clause, step.start] = max(fits.get((clause, step.start), 0), _score(own, calibration().shortlist))

        def with_inner(hop: Hop) -> Hop:
            phrases = [inner for inner, outer in hop.clause.splits if set(outer.stated_words) - {outer.kind}]
            inner = max((fits.get((phrase, hop.step.start), 0) for phrase in phrases), default=0)
            return hop._replace(features=hop.features._replace(inner=inner))

        return [Chain(chain.entity, tuple(map(with_inner, chain.hops))) for chain in best.values()]

    def groups(self, node: str) -> list[list[Edge]]:
        """A node's facts, by relation and direction."""
        if node not in self._groups:
            self._groups[node] = self.index.steps(node, MAX_VALUES)
        return self._groups[node]

    def steps(self, entity: NamedEntity) -> list[Edge]:
        return [step for node in self.index.find(entity.name) for group in self.groups(node) for step in group]

    def relations(self, entity: NamedEntity) -> list[str]:
        """Those of which an entity is the subject."""
        return list(dict.fromkeys(step.relation for step in self.steps(entity) if not step.backwards))

    def widened(self, chain: Chain) -> Chain:
        """Go on from a city to its country, where the question asks "which country" and the fact gives the city."""
        last = chain.hops[-1]
        kind = last.clause.kind
        if kind not in _AREAS or kind in words(last.step.relation):
            return chain
        paths: list[tuple[Hop, ...]] = [chain.hops]
        for hops in paths:  # grows as it goes
            for step, *_ in self.groups(hops[-1].step.end) if len(hops) < MAX_HOPS else ():
                if not step.backwards and not {kind, "located", "location", "part"}.isdisjoint(words(step.relation)):
                    paths.append((*hops, last._replace(step=step, group=[step], score=1.0)))
        fits = self.vectors.cosines([kind], [hops[-1].step.reached for hops in paths])[0]
        fits[1:] += [0.1 if words(hops[-1].step.relation) == [kind] else -0.1 for hops in paths[1:]]
        return Chain(chain.entity, paths[fits.argmax()])

    def _has_relation(self, entity: NamedEntity, noun: Sequence[str]) -> bool:
        if not noun:
            return False
        return bool(self.vectors.cosines([" ".join(noun)], self.relations(entity)).max(initial=0) >= SAME_NOUN)

    def _follow(
        self, parse: Sequence[Clause], entities: Sequence[NamedEntity], known: dict[tuple[Clause, Edge], HopFeatures]
    ) -> list[Chain]:
        beam = [(Chain(entity, ()), node) for entity in entities for node in self.index.find(entity.name)]
        chains: list[Chain] = []
        for clause in parse:
            options = []
            for chain, node in beam:
                visited = {hop.step.start for hop in chain.hops}
                groups = ([step for step in group if step.end not in visited] for group in self.groups(node))
                options += [
                    (chain, group) for group in groups if group and not conflict(clause.words, group[0].relation)
                ]
            new = [group[0] for _, group in options if (clause, group[0]) not in known]
            known.update(zip(((clause, step) for step in new), self._features(clause, new), strict=True))
            chains = []
            for chain, group in options:
                features = known[clause, group[0]]
                score = _score(features, calibration().shortlist)
                for step in group[: 1 if clause is parse[-1] else BRANCHES]:
                    chains.append(Chain(chain.entity, (*chain.hops, Hop(clause, step, group, features, score))))
            chains = _ranked(chains)[:BEAM]
            beam = [(chain, chain.hops[-1].step.end) for chain in chains if chain.score > 0.02]
        return chains

    def _features(self, clause: Clause, steps: Sequence[Edge]) -> list[HopFeatures]:
        if not steps:
            return []
        vectors, asked = self.vectors, clause.words
        outlines = [_outline(step.relation, step.backwards) for step in steps]
        rivals = [_outline(relation) for relation in self.index.relations]
        told = [[*content_words(step.relation), step.relation] for step in steps]
        values = [step.reached for step in steps] if clause.kind else []
        vectors([clause.asked("it"), *asked, *outlines, *rivals, *values, *(word for own in told for word in own)])
        sentences = vectors.cosines([clause.asked("it")], [*outlines, *rivals])[0]
        found = []
        for step, own, sentence in zip(steps, told, sentences, strict=False):
            matches = vectors.best_matches(asked, own)
            best_word = matches.max()
            if clause.kind in asked:  # "city" is accounted for by "Paris"
                at = asked.index(clause.kind)
                matches[at] = max(matches[at], KIND_BONUS + vectors.cosines([asked[at]], [step.reached])[0, 0])
            found.append(
                HopFeatures(
                    bias=1.0,
                    sentence=sentence,
                    rival=max(sentences[len(steps) :].max(), sentence) - sentence,
                    best_word=best_word,
                    unexplained=np.maximum(SAME_WORD - matches, 0).sum(),
                    worst_word=matches.min(),
                    unasked=np.maximum(SAME_WORD - vectors.best_matches(own[:-1], asked), 0).sum(),
                    misfit=clause.misfits(step.reached),
                    relative=clause.has_relative,
                    nested=clause.is_nested,
                    phrase=not clause.is_question,
                    backwards=step.backwards,
                )
            )
        return found

    def checked(self, chains: Sequence[Chain]) -> list[Chain]:
        """With each hop scored anew, after the reader has seen its clause and its fact alone."""
        tasks = {}
        for clause, step, *_ in (hop for chain in chains for hop in chain.hops):
            subject, value = (step.reached, STAND_IN) if step.backwards else (STAND_IN, step.reached)
            text = statement(subject, step.relation, value)
            start = text.find(step.reached) if step.backwards else text.rfind(step.reached)
            tasks[clause, step] = (clause.asked(STAND_IN), text), (start, start + len(step.reached))
        readings = get_span_reader(self.vectors.device).read([pair for pair, _ in tasks.values()])
        odds = {key: reading.best(*span)[1] for (key, (_, span)), reading in zip(tasks.items(), readings, strict=True)}

        def check(hop: Hop) -> Hop:
            features = hop.features._replace(read=float(np.clip(odds[hop.clause, hop.step], -25, 15)) / 10)
            return hop._replace(features=features, score=_score(features, calibration().final))

        return [Chain(chain.entity, tuple(map(check, chain.hops))) for chain in chains]


def is_verb(relation: str) -> bool:
    first = (words(relation) or [""])[0]
    third_person = first.endswith("s") and not first.endswith(("ss", "us", "ics", "ies"))
    past = first.endswith("ed") and not first.endswith("eed")  # "speed" and "breed" are nouns
    return first in BEING | HELPING | {"have", "had"} or past or third_person


def is_noun(relation: str) -> bool:
    return not is_verb(relation) and PREPOSITIONS.isdisjoint(words(relation)[-1:])


def statement(subject: str, relation: str, value: str) -> str:
    """A fact as a sentence. Its relation may be a verb or a noun."""
    if is_noun(relation):
        return f"The {relation} of {subject} is {value}."
    return f"{subject} {relation} {value}." if is_verb(relation) else f"{subject} is {relation} {value}."


@cache
def _outline(relation: str, backwards: bool = False) -> str:
    return statement("something", relation, "it") if backwards else statement("it", relation, "")


def _score(features: HopFeatures, weights: dict[str, float]) -> float:
    return float(sigmoid(sum(weight * getattr(features, name) for name, weight in weights.items())))


def _ranked(chains: Iterable[Chain]) -> list[Chain]:
    return sorted(chains, key=lambda chain: -chain.score)
