"""Answering from facts with no training: each clause of a parse follows one fact, forwards or backwards.

Word vectors shortlist the chains. The span reader then checks each hop, given the clause and that fact alone.
"""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from foveal.data.rows import Named
from foveal.knowledge.index.facts import FactIndex, Step
from foveal.knowledge.retrieval.forms import AREAS, FORM_WORDS, asked_forms, given_forms
from foveal.knowledge.retrieval.likeness import Likeness
from foveal.knowledge.retrieval.question import MAX_HOPS, MAX_PARSES, SLOT, Clause, Mention, Tokens, find_name, parses
from foveal.knowledge.retrieval.relations import (
    against,
    encloses,
    in_order,
    is_noun,
    is_object,
    is_trait,
    qualifiers,
    ruled_out,
    statement,
)
from foveal.knowledge.retrieval.senses import Senses, senses
from foveal.perception.reading import get_span_reader
from foveal.probs import sigmoid
from foveal.text.lexicon import BEING
from foveal.text.words import content_words, words

STAND_IN = "Vega"  # the models see this name, so that what they know or guess of the real one cannot sway them
MAX_VALUES = 50  # of one relation
BRANCHES = 8  # of those, followed on to a further hop
BEAM = 12
CHECKED = 10  # chains that the reader sees
MIN_SCORE = 0.4  # of every hop
SAME_WORD = 0.45  # the least likeness of two words that say the same
CLOSE = 0.6  # and where words of one topic must not pass, such as two parts of a thing


class Signs(NamedTuple):
    """How well a fact fits a clause."""

    bias: float
    read: float  # the reader's odds that the fact answers the clause
    divisible: float  # the clause is a long question, and could hold a phrase
    unexplained: float  # by how much the clause's words fall short of being accounted for
    sentence: float  # the likeness of the two as wholes
    rival: float  # by how much another of the file's relations is more like the clause
    backwards: float  # the fact is read from its object, and the wording does not plainly ask for that
    nested: float  # the clause seems to need two facts
    agreed: float  # the two share a sense


# The logit of a hop's score. tools/fit_fact_weights.py fits it, on model-written questions.
WEIGHTS = Signs(-0.1, 0.9, -2.5, -2.7, 1.6, -6.5, -3.5, -0.6, 1.0)


class Hop(NamedTuple):
    clause: Clause
    step: Step
    group: Sequence[Step]  # the step and the others of its relation
    signs: Signs | None  # None for a hop that no word asks for; see `_widened`

    @property
    def score(self) -> float:
        return 1.0 if self.signs is None else float(sigmoid(np.dot(WEIGHTS, self.signs)))


class Chain(NamedTuple):
    entity: Named
    hops: tuple[Hop, ...]

    @property
    def score(self) -> float:
        return float(np.prod([hop.score for hop in self.hops]))

    @property
    def holds(self) -> bool:
        return all(hop.score >= MIN_SCORE for hop in self.hops)


class FactReasoner:
    def __init__(self, index: FactIndex, device: str) -> None:
        self.index, self.device = index, device
        self._likeness = Likeness(device)
        self._groups: LRUCache[str, list[list[Step]]] = LRUCache(1000)

    def chains(self, found: Sequence[Mention]) -> list[Chain]:
        """The likeliest ways to answer, best first."""
        rough = [
            chain
            for mention in found
            for parse in islice(parses(mention.clause), MAX_PARSES)
            for chain in self._follow(parse, [e for e in mention.entities if not self._has(e, mention.noun)])
        ]
        seen: dict[tuple[Step, ...], int] = {}
        shortlist = []
        for chain in _ranked(rough):  # at most two parses of one path, so that other paths get their turn
            path = tuple(hop.step for hop in chain.hops)
            seen[path] = seen.get(path, 0) + 1
            if seen[path] <= 2:
                shortlist.append(chain)
        return _ranked(self._checked(shortlist[:CHECKED]))

    def _has(self, entity: Named, noun: Tokens) -> bool:
        """Whether a noun names one of an entity's relations. Then "the teacher" is its teacher, and not itself."""
        asked = senses(tuple(words(" ".join(noun))))
        return bool(asked) and any(asked & senses(tuple(words(relation))) for relation in self.relations(entity))

    def relations(self, entity: Named) -> list[str]:
        """Those of which an entity is the subject."""
        firsts = (group[0] for node in self.index.find(entity.name) for group in self.groups(node))
        return list(dict.fromkeys(step.relation for step in firsts if not step.backwards))

    def _widened(self, chain: Chain) -> Chain:
        """Go on from a city to its country, where the question asks "which country" and the fact gives the city."""
        hop = chain.hops[-1]
        kind = next((word for word in hop.clause.kind if word in AREAS), None)
        if kind is None or kind in words(hop.step.relation):
            return chain
        paths: list[tuple[Step, ...]] = [()]
        for path in paths:  # grows as it goes
            if len(chain.hops) + len(path) < MAX_HOPS:
                groups = self.groups((hop.step, *path)[-1].end)
                paths += [(*path, group[0]) for group in groups if encloses(group[0], kind)]
        fits = self._likeness([kind], [(hop.step, *path)[-1].reached for path in paths])[0]
        fits += [0.2 * (words(path[-1].relation) == [kind]) - 0.1 if path else 0 for path in paths]
        return Chain(chain.entity, (*chain.hops, *(Hop(hop.clause, s, [s], None) for s in paths[fits.argmax()])))

    def stated(self, clause: Clause, entity: Named) -> list[Step]:
        """The entity's facts that a clause states in full, with both ends: "Was _ born in Paris?"."""
        found = []
        for group in (group for node in self.index.find(entity.name) for group in self.groups(node)):
            for step in group:
                if span := find_name(clause.tokens, step.reached):
                    rest = Clause((*clause.tokens[: span[0]], *clause.tokens[span[1] :]), True)
                    said = {word: meant for word, meant in rest.words.items() if word not in rest.kind}
                    if said:
                        fits = self._likeness.explained(said, step.relation).min() >= SAME_WORD
                    else:
                        fits = is_trait(step) and not BEING.isdisjoint(clause.lower) and "'s" not in clause.lower
                    if fits and in_order(clause, clause.tokens.index(SLOT) <= span[0], step):
                        found.append(step)
        return found

    def groups(self, node: str) -> list[list[Step]]:
        if node not in self._groups:
            groups = self.index.steps(node, MAX_VALUES)
            # A mutual relation is read backwards only for a node that has none of its own.
            own = {group[0].relation for group in groups if not group[0].backwards}
            mirrored = [first.backwards and not against(first) and first.relation in own for first, *_ in groups]
            self._groups[node] = [group for group, drop in zip(groups, mirrored, strict=True) if not drop]
        return self._groups[node]

    def _follow(self, parse: Sequence[Clause], entities: Sequence[Named]) -> list[Chain]:
        beam = [(Chain(entity, ()), node) for entity in entities for node in self.index.find(entity.name)]
        chains: list[Chain] = []
        for clause in parse:
            options = []
            for chain, node in beam:
                visited = {hop.step.start for hop in chain.hops}
                groups = ([step for step in group if step.end not in visited] for group in self.groups(node))
                options += [(chain, group) for group in groups if group and self._may_answer(clause, group[0])]
            self._likeness.encode(text for _, group in options for text in _texts(clause, group[0]))
            chains = []
            for chain, group in options:
                signs = self._signs(clause, group[0])
                for step in group[: 1 if clause is parse[-1] else BRANCHES]:
                    chains.append(Chain(chain.entity, (*chain.hops, Hop(clause, step, group, signs))))
            chains = [chain for chain in map(self._widened, _ranked(chains)[:BEAM]) if len(chain.hops) <= MAX_HOPS]
            beam = [(chain, chain.hops[-1].step.end) for chain in chains if chain.score > 0.01]
        return chains

    def _may_answer(self, clause: Clause, step: Step) -> bool:
        if ruled_out(clause, step):
            return False
        # Nothing says that a "breed" is someone, so "Who is the vet?" needs more than that both go with dogs.
        unsure = is_noun(step.relation) and not step.backwards and not given_forms(step.reached, step.relation)
        if unsure and clause.lower[0] == "who" and self._likeness.explained(clause.words, step.relation).max() < CLOSE:
            return False
        narrowing = dict.fromkeys(qualifiers(step.relation), Senses())
        return bool((self._likeness.of_words(narrowing, clause.words).max(1, initial=0) >= CLOSE).all())

    def _signs(self, clause: Clause, step: Step) -> Signs:
        said = clause.words
        as_whole = self._likeness([*said], [step.relation])[:, 0]
        explained = np.maximum(self._likeness.explained(said, step.relation), as_whole)
        is_formed = not step.backwards and bool(asked_forms(clause) & given_forms(step.reached, step.relation))
        for at, word in enumerate(said):
            if word in clause.kind:
                fit = self._likeness([word], [step.reached])[0, 0]
                explained[at] = max(explained[at], fit, is_formed and word in FORM_WORDS)
        asked, given = senses(clause.said), senses(tuple(words(step.relation)))
        rivals = self.index.relations
        if asked & given:  # then only a relation that has another of the clause's senses could be meant instead
            rivals = [other for other in rivals if asked & (meant := senses(tuple(words(other)))) and meant != given]
        outlines = [_outline(step.relation, against(step)), *map(_outline, rivals)]
        wholes = self._likeness([clause.asked("it")], outlines)[0]
        return Signs(
            bias=1.0,
            read=0.0,
            divisible=clause.is_question and len(clause.inner) > 0 and len(said) > 2,
            unexplained=np.maximum(0.5 - explained, 0).sum(),
            sentence=wholes[0],
            rival=wholes.max() - wholes[0],
            backwards=against(step) and not is_object(clause, step.relation),
            nested=clause.nesting,
            agreed=bool(asked & given),
        )

    def _checked(self, chains: Sequence[Chain]) -> list[Chain]:
        tasks = {}
        for hop in (hop for chain in chains for hop in chain.hops if hop.signs):
            ends = (STAND_IN, hop.step.reached)[:: -1 if against(hop.step) else 1]
            text, subject, value = statement(ends[0], hop.step.relation, ends[1])
            tasks[hop.clause, hop.step] = (hop.clause.asked(STAND_IN), text), subject if against(hop.step) else value
        readings = get_span_reader(self.device).read([pair for pair, _ in tasks.values()])
        odds = {key: reading.best(*span)[1] for (key, (_, span)), reading in zip(tasks.items(), readings, strict=True)}

        def check(hop: Hop) -> Hop:
            if hop.signs is None:
                return hop
            return hop._replace(signs=hop.signs._replace(read=np.clip(odds[hop.clause, hop.step], -25, 15) / 10))

        return [Chain(chain.entity, tuple(map(check, chain.hops))) for chain in chains]


def _outline(relation: str, backwards: bool = False) -> str:
    return (statement("something", relation, "it") if backwards else statement("it", relation, ""))[0]


def _texts(clause: Clause, step: Step) -> list[str]:
    """What `_signs` compares, so that it can be encoded in one batch."""
    texts = [*clause.words, clause.asked("it"), step.relation, *content_words(step.relation)]
    texts.append(_outline(step.relation, against(step)))
    return [*texts, step.reached] if clause.kind else texts


def _ranked(chains: Iterable[Chain]) -> list[Chain]:
    return sorted(chains, key=lambda chain: -chain.score)
