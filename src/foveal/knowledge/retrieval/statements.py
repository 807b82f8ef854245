"""Questions that name both ends of a fact, such as "Was _ born in Paris?". A missing fact never proves a no."""

from collections.abc import Sequence

from foveal.answers import Answer, Evidence
from foveal.knowledge.index.facts import Edge
from foveal.knowledge.retrieval.chains import SAME_WORD, ChainSearch, is_noun
from foveal.knowledge.retrieval.mentions import EntityMention, find_name
from foveal.knowledge.retrieval.question import SLOT, Clause
from foveal.text.lexicon import BEING, word_set
from foveal.text.words import words

# The value of such a relation can be said of its subject with a bare "is".
_TRAITS = word_set("color colour material type kind category instance occupation profession nationality")


def confirmed(search: ChainSearch, mentions: Sequence[EntityMention]) -> Answer | None:
    """ "yes", if a fact of a mentioned entity says so."""
    for mention in mentions:
        for entity in mention.entities:
            for step in search.steps(entity):
                if _states(search, mention.clause, step):
                    return Answer.best_of([("yes", 1.0)], [Evidence.of_entity(entity), step.evidence()])
    return None


def _states(search: ChainSearch, clause: Clause, step: Edge) -> bool:
    if not (span := find_name(clause.tokens, step.reached)):
        return False
    rest = Clause((*clause.tokens[: span[0]], *clause.tokens[span[1] :]))
    if not rest.words:
        is_trait = not _TRAITS.isdisjoint(words(step.relation)) or BEING.issuperset(words(step.relation))
        return is_trait and not step.backwards and not BEING.isdisjoint(clause.lower) and "'s" not in clause.lower
    if search.vectors.word_matches(rest.words, step.relation).min() < SAME_WORD:
        return False
    return _runs_forwards(clause, span[0], step.relation) != step.backwards


def _runs_forwards(clause: Clause, other: int, relation: str) -> bool:
    """Whether a clause makes its slot the relation's subject, given the index of the other name."""
    slot = clause.lower.index(SLOT)
    if is_noun(relation) and clause.lower[slot + 1 : slot + 2] == ("'s",):
        return True
    # A noun for a doer reads as a passive: "manufacturer" says "made by".
    is_passive = "by" in words(relation) or (is_noun(relation) and relation.endswith(("er", "or", "ist")))
    return (slot <= other) == (("by" in clause.lower) == is_passive)
