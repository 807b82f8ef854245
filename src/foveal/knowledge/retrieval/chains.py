"""Answers about a named entity: each clause of the question follows one fact, forwards or backwards.

A beam search scores each hop by word and sentence vectors. The span reader then checks the best few chains.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from more_itertools import flatten, unique_everseen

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
MIN_BEAM_SCORE = 0.02  # a weaker chain is not followed further
CHECKED = 4  # chains that the reader sees
SAME_WORD = 0.55  # the cosine from which two words count as saying the same
SAME_NOUN = 0.75
KIND_BONUS = 0.15  # "city" is less like "Paris" than like "town"
WIDENING_BONUS = 0.1  # for a further fact whose relation is the kind of area asked for, and against any other
_AREAS = word_set("country nation state continent region province county city town")
_CONTAINING = word_set("located location part")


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
    edge: Edge
    group: Sequence[Edge]  # the edge and the others of its relation
    features: HopFeatures
    score: float


class Chain(NamedTuple):
    entity: NamedEntity
    hops: tuple[Hop, ...]

    @property
    def score(self) -> float:
        return float(np.prod([hop.score for hop in self.hops]))

    @property
    def start(self) -> str:
        """The entity's node. Namesakes have one each."""
        return self.hops[0].edge.start

    @property
    def answer(self) -> str:
        return self.hops[-1].edge.end_name

    @property
    def evidence(self) -> list[Evidence]:
        return [Evidence.of_entity(self.entity), *(hop.edge.evidence(hop.score) for hop in self.hops)]


FeatureCache = dict[tuple[Clause, Edge], HopFeatures]


class ChainSearch:
    def __init__(self, index: FactIndex, vectors: TextVectors) -> None:
        self.index, self.vectors = index, vectors
        self._groups: LRUCache[str, list[list[Edge]]] = LRUCache(1000)

    def chains(self, mentions: Sequence[EntityMention]) -> list[Chain]:
        """The ways to answer that score high enough, best first."""
        checked = self.checked(self.shortlist(mentions)[:CHECKED])
        return _ranked(chain for chain in checked if chain.score >= calibration().min_score)

    def shortlist(self, mentions: Sequence[EntityMention]) -> list[Chain]:
        """Chains before the reader has seen them, best first, each with its best parse."""
        features: FeatureCache = {}
        found: list[Chain] = []
        for mention in mentions:
            # Where an entity has a teacher, "the teacher" is that teacher and not the entity itself.
            entities = [entity for entity in mention.entities if not self._has_relation(entity, mention.noun)]
            for parse in islice(parses(mention.clause), MAX_PARSES):
                found += self._beam_search(parse, entities, features)
        distinct = unique_everseen(_ranked(found), key=lambda chain: tuple(hop.edge for hop in chain.hops))

        best_scores: dict[tuple[Clause, str], float] = defaultdict(float)  # of a clause's hops from a node
        for (clause, edge), own in features.items():
            best_scores[clause, edge.start] = max(best_scores[clause, edge.start], _score(own, calibration().shortlist))

        def with_inner(hop: Hop) -> Hop:
            inner = max((best_scores[phrase, hop.edge.start] for phrase in hop.clause.inner_phrases), default=0)
            return hop._replace(features=hop.features._replace(inner=inner))

        return [Chain(chain.entity, tuple(map(with_inner, chain.hops))) for chain in distinct]

    def checked(self, chains: Sequence[Chain]) -> list[Chain]:
        """With each hop scored anew, after the reader has seen its clause and its fact alone."""
        pairs = list(dict.fromkeys((hop.clause, hop.edge) for chain in chains for hop in chain.hops))
        texts = [(clause.as_question(STAND_IN), _anonymous_statement(edge)) for clause, edge in pairs]
        spans = dict(zip(pairs, get_span_reader(self.vectors.device).read(texts), strict=True))

        def rescored(hop: Hop) -> Hop:
            scores, answer = spans[hop.clause, hop.edge], hop.edge.end_name
            start = scores.passage.find(answer) if hop.edge.backwards else scores.passage.rfind(answer)
            _, log_odds = scores.best(start, start + len(answer))
            features = hop.features._replace(read=float(np.clip(log_odds, -25, 15)) / 10)
            return hop._replace(features=features, score=_score(features, calibration().final))

        return [Chain(chain.entity, tuple(map(rescored, chain.hops))) for chain in chains]

    def groups(self, node: str) -> list[list[Edge]]:
        """A node's facts, by relation and direction."""
        if node not in self._groups:
            self._groups[node] = self.index.edges(node, MAX_VALUES)
        return self._groups[node]

    def edges(self, entity: NamedEntity) -> list[Edge]:
        return [edge for node in self.index.find(entity.name) for group in self.groups(node) for edge in group]

    def relations(self, entity: NamedEntity) -> list[str]:
        """Those of which an entity is the subject."""
        return list(dict.fromkeys(edge.relation for edge in self.edges(entity) if not edge.backwards))

    def widened(self, chain: Chain) -> Chain:
        """Go on from a city to its country, where the question asks "which country" and the fact gives the city."""
        last = chain.hops[-1]
        kind = last.clause.kind
        if kind not in _AREAS or kind in words(last.edge.relation):
            return chain
        paths, bonuses = [chain.hops], [0.0]
        for hops in paths:  # a breadth-first search, which appends to the list that it walks
            if len(hops) == MAX_HOPS:
                continue
            for edge, *_ in self.groups(hops[-1].edge.end):
                relation = words(edge.relation)
                if not edge.backwards and (kind in relation or not _CONTAINING.isdisjoint(relation)):
                    paths.append((*hops, last._replace(edge=edge, group=[edge], score=1.0)))
                    bonuses.append(WIDENING_BONUS if relation == [kind] else -WIDENING_BONUS)
        scores = self.vectors.cosines([kind], [hops[-1].edge.end_name for hops in paths])[0] + bonuses
        return Chain(chain.entity, paths[scores.argmax()])

    def _has_relation(self, entity: NamedEntity, noun: Sequence[str]) -> bool:
        if not noun:
            return False
        return bool(self.vectors.cosines([" ".join(noun)], self.relations(entity)).max(initial=0) >= SAME_NOUN)

    def _beam_search(
        self, parse: Sequence[Clause], entities: Sequence[NamedEntity], known: FeatureCache
    ) -> list[Chain]:
        """The best chains that have a hop for each clause. `known` gains the features of every hop that is tried."""
        beam = [(Chain(entity, ()), node) for entity in entities for node in self.index.find(entity.name)]
        chains: list[Chain] = []
        for clause in parse:
            options = [(chain, group) for chain, node in beam for group in self._next_groups(chain, node, clause)]
            new = [group[0] for _, group in options if (clause, group[0]) not in known]
            for edge, features in zip(new, self._features(clause, new), strict=True):
                known[clause, edge] = features
            chains = []
            for chain, group in options:
                features = known[clause, group[0]]
                score = _score(features, calibration().shortlist)
                for edge in group[: 1 if clause is parse[-1] else BRANCHES]:
                    chains.append(Chain(chain.entity, (*chain.hops, Hop(clause, edge, group, features, score))))
            chains = _ranked(chains)[:BEAM]
            beam = [(chain, chain.hops[-1].edge.end) for chain in chains if chain.score > MIN_BEAM_SCORE]
        return chains

    def _next_groups(self, chain: Chain, node: str, clause: Clause) -> Iterator[list[Edge]]:
        """The facts by which a chain may go on from a node, without going back or against the clause's sense."""
        visited = {hop.edge.start for hop in chain.hops}
        for group in self.groups(node):
            onward = [edge for edge in group if edge.end not in visited]
            if onward and not conflict(clause.words, onward[0].relation):
                yield onward

    def _features(self, clause: Clause, edges: Sequence[Edge]) -> list[HopFeatures]:
        if not edges:
            return []
        vectors, question, asked = self.vectors, clause.as_question("it"), clause.words
        templates = [_template(edge.relation, edge.backwards) for edge in edges]
        rivals = [_template(relation) for relation in self.index.relations]
        terms = [[*content_words(edge.relation), edge.relation] for edge in edges]
        values = [edge.end_name for edge in edges] if clause.kind else []
        vectors([question, *asked, *templates, *rivals, *values, *flatten(terms)])  # encodes them all in one batch
        cosines, rival_cosines = np.split(vectors.cosines([question], [*templates, *rivals])[0], [len(edges)])
        found = []
        for edge, own_terms, cosine in zip(edges, terms, cosines, strict=True):
            matches = vectors.best_matches(asked, own_terms)
            best_word = matches.max()
            if clause.kind in asked:  # "city" is accounted for by "Paris"
                at = asked.index(clause.kind)
                matches[at] = max(matches[at], KIND_BONUS + vectors.cosines([asked[at]], [edge.end_name])[0, 0])
            found.append(
                HopFeatures(
                    bias=1.0,
                    sentence=cosine,
                    rival=max(rival_cosines.max() - cosine, 0),
                    best_word=best_word,
                    unexplained=np.maximum(SAME_WORD - matches, 0).sum(),
                    worst_word=matches.min(),
                    unasked=np.maximum(SAME_WORD - vectors.best_matches(content_words(edge.relation), asked), 0).sum(),
                    misfit=clause.misfits(edge.end_name),
                    relative=clause.has_relative,
                    nested=clause.is_nested,
                    phrase=not clause.is_question,
                    backwards=edge.backwards,
                )
            )
        return found


def _is_verb(relation: str) -> bool:
    first = (words(relation) or [""])[0]
    third_person = first.endswith("s") and not first.endswith(("ss", "us", "ics", "ies"))
    past = first.endswith("ed") and not first.endswith("eed")  # "speed" and "breed" are nouns
    return first in BEING | HELPING | {"have", "had"} or past or third_person


def is_noun(relation: str) -> bool:
    return not _is_verb(relation) and PREPOSITIONS.isdisjoint(words(relation)[-1:])


def _statement(subject: str, relation: str, value: str) -> str:
    """A fact as a sentence. Its relation may be a noun, a verb, or end in a preposition."""
    if is_noun(relation):
        return f"The {relation} of {subject} is {value}."
    return f"{subject} {relation} {value}." if _is_verb(relation) else f"{subject} is {relation} {value}."


def _anonymous_statement(edge: Edge) -> str:
    if edge.backwards:
        return _statement(edge.subject, edge.relation, STAND_IN)
    return _statement(STAND_IN, edge.relation, edge.object)


@cache
def _template(relation: str, backwards: bool = False) -> str:
    """A relation as a sentence about "it"."""
    return _statement("something", relation, "it") if backwards else _statement("it", relation, "")


def _score(features: HopFeatures, weights: dict[str, float]) -> float:
    return float(sigmoid(sum(weight * getattr(features, name) for name, weight in weights.items())))


def _ranked(chains: Iterable[Chain]) -> list[Chain]:
    return sorted(chains, key=lambda chain: -chain.score)
