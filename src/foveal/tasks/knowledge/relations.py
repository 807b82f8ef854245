"""What the English wording of a relation says. These are the things that word vectors cannot tell apart."""

import re
from collections.abc import Sequence

from foveal.data.words import BEING, HELPING, PREPOSITIONS, content_words, stem, word_set, words
from foveal.models.grammar import singular
from foveal.store.knowledge.facts import Step
from foveal.tasks.knowledge.question import SLOT, Clause

_MUTUAL = word_set("spouse married sibling partner border borders twinned")
_KIN = [
    word_set("father dad parent"),
    word_set("mother mom mum parent"),
    word_set("child children kid son daughter"),
    word_set("spouse wife husband married"),
    word_set("sibling brother sister"),
]
# Within each list, the models take one group's words for another's.
_ROLES = [
    word_set("own owns owned owner owners ownership belong belongs"),
    word_set("make makes made maker makers manufacturer manufacturers manufactures manufactured produces produced"),
    word_set("founded founder founders"),
    word_set("ceo chief executive"),
    word_set("sell sells sold seller sellers retailer retailers"),
]
_MEASURES = [word_set(group) for group in ("long length", "wide width", "tall high height", "deep depth")]
_PLACES = word_set("headquarters headquarter headquartered located location place birthplace")
_TRAITS = word_set("color colour material type kind category instance occupation profession nationality")
_WITHIN = word_set("located location situated part")
_TIME = re.compile(
    r"\d|\b(january|february|march|april|may|june|july|august|september|october|november|december|spring|summer|autumn"
    r"|fall|winter|\w*days?|\w*nights?|mornings?|evenings?|dawn|dusk|noon|century|era|age|period|dynasty|\w+ly"
    r"|date|time|year|month|season|when|during|after|before)\b",
    re.IGNORECASE,
)
_FIGURE = re.compile(r"[\d\W]+")


def _is_verb(relation: str) -> bool:
    first = (words(relation) or [""])[0]
    third_person = first.endswith("s") and not first.endswith(("ss", "us", "ics", "ies"))
    return first in BEING | HELPING | {"have", "had"} or first.endswith("ed") or third_person


def _preposition(relation: str) -> str | None:
    return next((last for last in words(relation)[-1:] if last in PREPOSITIONS), None)


def statement(subject: str, relation: str, value: str) -> tuple[str, tuple[int, int], tuple[int, int]]:
    """A fact as a sentence, and the spans of its subject and its object. A relation may be a verb or a noun."""
    if _is_verb(relation):
        before, between = "", f" {relation} "
    elif _preposition(relation):
        before, between = "", f" is {relation} "
    else:
        before, between = f"The {relation} of ", " is "
    start = len(before + subject + between)
    return f"{before}{subject}{between}{value}.", (len(before), len(before + subject)), (start, start + len(value))


def encloses(step: Step, kind: str) -> bool:
    """Whether a fact leads to an area around its subject."""
    said = words(step.relation)
    return not step.backwards and (said == [kind] or said[-2:] == ["capital", "of"] or not _WITHIN.isdisjoint(said))


def against(step: Step) -> bool:
    """Whether a step goes against its relation's direction. That of "spouse" has none."""
    return step.backwards and _MUTUAL.isdisjoint(words(step.relation))


def is_object(clause: Clause, relation: str) -> bool | None:
    """Whether the slot is the relation's object, as in "Who owns _?" for "owns"; None unless both have one verb."""
    tokens, ending, own = clause.lower, _preposition(relation), content_words(relation)[:1]
    verbs = [at for at, token in enumerate(tokens) if own and stem(token) == stem(own[0]) and not token.endswith("er")]
    if len(verbs) != 1 or not (ending or _is_verb(relation)) or not _MUTUAL.isdisjoint(words(relation)):
        return None
    slot, verb = tokens.index(SLOT), verbs[0]
    if not ending and not (BEING | PREPOSITIONS).isdisjoint(words(relation)):  # "is represented by label"
        return None
    if ending == "of" and words(relation)[0] not in BEING:  # "has the position of", but "the position of _"
        return None
    if slot > verb:
        between = tokens[verb + 1 : slot]
        if between == ((ending,) if ending else ()):
            return True
        return False if (between, ending) in (((), "by"), (("by",), None)) else None
    if "'s" in tokens[slot:verb] or tokens[verb - 1] in ("the", "a", "an"):
        return None
    passive = "by" in tokens[verb:] or not BEING.isdisjoint(tokens[max(slot - 1, 0) : verb])
    return not passive if ending == "by" else not ending and "by" in tokens[verb:]


def ruled_out(clause: Clause, step: Step) -> bool:
    """Whether a fact cannot answer a clause, however alike their words are."""
    if is_object(clause, step.relation) not in (None, step.backwards) or near_miss(clause, step.relation):
        return True
    if clause.lower[0] == "who" and not step.backwards and not _PLACES.isdisjoint(words(step.relation)):
        return True
    if clause.lower[0] == "when" or "year" in clause.kind:
        return not _TIME.search(f"{step.relation} {step.reached}") or _other_kin(clause, step)
    return bool(clause.lower[0] == "who" and _FIGURE.fullmatch(step.reached)) or _other_kin(clause, step)


def near_miss(clause: Clause, text: str) -> bool:
    """Whether a clause asks for one role or measure and a text has only another, such as the maker for the owner."""
    contrasts = ((_groups(family, clause.words), _groups(family, words(text))) for family in (_ROLES, _MEASURES))
    return any(asked and given and asked.isdisjoint(given) for asked, given in contrasts)


def is_trait(step: Step) -> bool:
    """Whether a fact's value can be said of its subject with a bare "is", as a colour can."""
    return not step.backwards and not _TRAITS.isdisjoint(words(step.relation))


def in_order(clause: Clause, slot_first: bool, step: Step) -> bool:
    """Whether a clause that names both ends of a fact gives each its own part, as "Was _ made by Fiat?" may."""
    is_noun = not _is_verb(step.relation) and not _preposition(step.relation)
    if is_noun and "'s" in clause.lower[clause.lower.index(SLOT) :][:2]:
        return not against(step)
    # A noun for a doer reads as a passive: "manufacturer" says "made by".
    doer = is_noun and step.relation.endswith(("er", "or")) and not is_trait(step)
    turned = ("by" in clause.lower) != (doer or "by" in words(step.relation))
    return slot_first != (against(step) != turned)


def _groups(family: Sequence[frozenset[str]], said: Sequence[str]) -> set[int]:
    return {at for at, group in enumerate(family) if not group.isdisjoint(said)}


def _other_kin(clause: Clause, step: Step) -> bool:
    """Whether the clause asks for one relative and the fact gives another. To the models, all of them are alike."""
    asked, given = (_groups(_KIN, [*map(singular, said)]) for said in (clause.words, words(step.relation)))
    return bool(asked and given) and (asked.isdisjoint(given) or against(step))
