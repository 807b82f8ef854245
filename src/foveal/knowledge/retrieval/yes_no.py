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


def confirm(search: ChainSearch, mentions: Sequence[EntityMention]) -> Answer | None:
    """The answer "yes", if a fact of a mentioned entity says so."""
    for mention in mentions:
        for entity in mention.entities:
            for edge in search.edges(entity):
                if _entails(search, edge, mention.clause):
                    return Answer.best_of([("yes", 1.0)], [Evidence.of_entity(entity), edge.evidence()])
    return None


def _entails(search: ChainSearch, edge: Edge, clause: Clause) -> bool:
    if not (span := find_name(clause.tokens, edge.end_name)):
        return False
    start, end = span
    rest = Clause((*clause.tokens[:start], *clause.tokens[end:]))
    if not rest.words:  # "Is _ black?"
        is_trait = not _TRAITS.isdisjoint(words(edge.relation)) or BEING.issuperset(words(edge.relation))
        return is_trait and not edge.backwards and not BEING.isdisjoint(clause.lower) and "'s" not in clause.lower
    if search.vectors.word_matches(rest.words, edge.relation).min() < SAME_WORD:
        return False
    return _slot_is_subject(clause, start, edge.relation) != edge.backwards


def _slot_is_subject(clause: Clause, other: int, relation: str) -> bool:
    """Whether a clause makes its slot the relation's subject. `other` is the index of the other name."""
    slot = clause.lower.index(SLOT)
    if is_noun(relation) and clause.lower[slot + 1 : slot + 2] == ("'s",):
        return True
    # A noun for a doer reads as a passive: "manufacturer" says "made by".
    is_passive = "by" in words(relation) or (is_noun(relation) and relation.endswith(("er", "or", "ist")))
    same_voice = is_passive == ("by" in clause.lower)
    return slot <= other if same_voice else slot > other
