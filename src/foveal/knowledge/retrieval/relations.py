"""What the English wording of a relation says: which way it runs, and which clauses it cannot answer."""

from collections.abc import Iterator

from foveal.knowledge.index.facts import Step
from foveal.knowledge.retrieval.forms import FORM_WORDS, SOMEONE, fits_form, given_forms
from foveal.knowledge.retrieval.question import SLOT, Clause, Tokens
from foveal.knowledge.retrieval.senses import DOER, DONE, VAGUE, Senses, senses, terms
from foveal.text.lexicon import BEING, DETERMINERS, FUNCTION_WORDS, HELPING, PREPOSITIONS, word_set
from foveal.text.words import stem, words

_MUTUAL = word_set("spouse married husband wife sibling brother sister cousin partner border borders twinned")
_TRAITS = word_set("color colour material type kind category instance occupation profession nationality")
_WITHIN = word_set("located location situated part")
_FORMER = word_set("former formerly previous previously earlier ex")
_WHOLE = _FORMER | word_set(
    "main primary principal dominant overall total net gross top max maximum average approximate approx estimated "
    "original first official native usual typical retail list present"
)
_HAVING = word_set("has have had")
_VALUE = "*"  # stands for a fact's object, as the slot does for its subject
_IS, _HAS, _PASSIVE = "is", "has", "passive"
_OPPOSITE = {DOER: DONE, DONE: DOER, _IS: _HAS, _HAS: _IS}


def _is_verb(relation: str) -> bool:
    first = (words(relation) or [""])[0]
    third_person = first.endswith("s") and not first.endswith(("ss", "us", "ics", "ies"))
    past = first.endswith("ed") and not first.endswith("eed")  # "speed" and "breed" are nouns
    return first in BEING | HELPING | _HAVING or past or third_person


def is_noun(relation: str) -> bool:
    return not _is_verb(relation) and PREPOSITIONS.isdisjoint(words(relation)[-1:])


def statement(subject: str, relation: str, value: str) -> tuple[str, tuple[int, int], tuple[int, int]]:
    """A fact as a sentence, and the spans of its subject and its object. A relation may be a verb or a noun."""
    if is_noun(relation):
        before, between = f"The {relation} of ", " is "
    else:
        before, between = "", f" {relation} " if _is_verb(relation) else f" is {relation} "
    start = len(before + subject + between)
    return f"{before}{subject}{between}{value}.", (len(before), len(before + subject)), (start, start + len(value))


def encloses(step: Step, kind: str) -> bool:
    """Whether a fact leads to an area around its subject."""
    said = words(step.relation)
    return not step.backwards and (said == [kind] or said[-2:] == ["capital", "of"] or not _WITHIN.isdisjoint(said))


def against(step: Step) -> bool:
    """Whether a step goes against its relation's direction. That of "spouse" has none."""
    return step.backwards and _MUTUAL.isdisjoint(words(step.relation))


def is_trait(step: Step) -> bool:
    """Whether a fact's value can be said of its subject with a bare "is", as a colour can."""
    return not step.backwards and not _TRAITS.isdisjoint(words(step.relation))


def ruled_out(clause: Clause, step: Step) -> bool:
    """Whether a fact cannot answer a clause, however alike their words are."""
    said = tuple(words(step.relation))
    asked, given = senses(clause.said), senses(said)
    forms = given_forms(step.reached, "" if step.backwards else step.relation)
    return (
        bool(asked and given and (asked.isdisjoint(given) or _holds_more(clause, given)))
        or bool(clause.counts and given and not asked)  # a wheel's diameter does not say how many wheels
        or is_object(clause, step.relation) not in (None, step.backwards)
        or not fits_form(clause, step.reached, "" if step.backwards else step.relation)
        or (bool(forms) and SOMEONE not in forms and _other_person(clause, said))
        or _other_time(clause, said)
    )


def _holds_more(clause: Clause, given: Senses) -> bool:
    """Whether a clause has a phrase inside it, and a sense that one fact leaves over: "the CEO of _'s maker"."""
    left = (term for term in terms(clause.said) if given.isdisjoint(term.senses))
    return clause.nesting > 0 and any(left)


def _other_person(clause: Clause, said: Tokens) -> bool:
    """Whether just one of the two speaks of someone: where the artist is from is not where the picture was made."""

    def people(text: Tokens) -> set[str]:
        acts = {sense for term in terms(text) if not term.part for sense in term.senses}  # "did the artist paint"
        return {sense for term in terms(text) if term.part and acts.isdisjoint(term.senses) for sense in term.senses}

    asked, given = people(clause.said), people(said)
    return bool(asked or given) and asked.isdisjoint(given) and not clause.counts


def qualifiers(relation: str) -> list[str]:
    """The words that narrow a listed noun to a part of its subject: "tower" in "tower height"."""
    said = tuple(words(relation))
    if not is_noun(relation) or not (listed := terms(said)):
        return []
    return [word for word in said[: listed[0].span.start] if word not in FUNCTION_WORDS | FORM_WORDS | VAGUE | _WHOLE]


def _other_time(clause: Clause, said: Tokens) -> bool:
    """Whether one speaks of a former state, such as a previous owner, and the other of the present one."""

    def past(text: Tokens) -> bool:
        return any(word in _FORMER or word in ("was", "were", "did", "had") or word.endswith("ed") for word in text)

    def former(text: Tokens) -> bool:
        return not _FORMER.isdisjoint(text) or text[:3] == ("who", "used", "to")

    return (former(said) and not past(clause.said)) or (former(clause.said) and not past(said))


def is_object(clause: Clause, relation: str) -> bool | None:
    """Whether the slot is the relation's object, as in "Who owns _?" for "owns" or "What did _ paint?" for "artist".

    None where the wording does not tell.
    """
    if not _MUTUAL.isdisjoint(said := words(relation)):
        return None
    fact = tuple(statement(SLOT, " ".join(said), _VALUE)[0].lower().removesuffix(".").split())
    verdicts = set()
    for word, meant, part, at in _heads(clause.ordered):
        for own_word, own_meant, own_part, own_at in _heads(fact):
            if meant & own_meant or stem(word) == stem(own_word):
                role, subject = _role(clause.ordered, SLOT, at, part), _role(fact, SLOT, own_at, own_part)
                value = _role(fact, _VALUE, own_at, own_part) or _OPPOSITE.get(subject or "")
                if role and role in (subject, value, _PASSIVE):
                    verdicts.add(role == value)
    return verdicts.pop() if len(verdicts) == 1 else None


def _heads(text: Tokens) -> Iterator[tuple[str, Senses, str | None, int]]:
    """Each word that says something, with its senses, its part and its place. A phrase may run either way."""
    single = {term.span.start: term for term in terms(text) if len(term.span) == 1}
    for at, word in enumerate(text):
        if word not in FUNCTION_WORDS and word not in (SLOT, _VALUE):
            yield (word, single[at].senses, single[at].part, at) if at in single else (word, Senses(), None, at)


def _role(text: Tokens, mark: str, at: int, part: str | None) -> str | None:
    """How a mark stands to the word at a place: it does it, has it done, is one, has one, or follows a preposition."""
    place, before, after = text.index(mark), text[:at], text[at + 1 :]
    if part or after[:1] == ("of",) or not (DETERMINERS - {"that"} | {"'s"}).isdisjoint(before[-1:]):
        role = None if mark == _VALUE else _noun_role(text, place, at)
        return {_IS: part, _HAS: _OPPOSITE[part]}.get(role or "") if part else role
    if place > at:
        between = " ".join(text[at + 1 : place])
        return {"": DONE, "by": DOER}.get(between, between if between in PREPOSITIONS else None)
    if "'s" in text[place:at]:
        return None
    if "by" in after:
        return DONE
    return DOER if BEING.isdisjoint(text[max(place - 1, 0) : at]) or text[at].endswith("ing") else _PASSIVE


def _noun_role(text: Tokens, place: int, at: int) -> str | None:
    if place > at:
        return _IS if text[at - 1] == "whose" and text[place - 1] in BEING and place == at + 2 else _HAS
    if not (_HAVING | {"'s"}).isdisjoint(text[place:at]):
        return _HAS
    return _IS if text[at + 1 : at + 2] == ("of",) and not BEING.isdisjoint(text[:at]) else None


def in_order(clause: Clause, slot_first: bool, step: Step) -> bool:
    """Whether a clause that names both ends of a fact gives each its own part, as "Was _ made by Fiat?" may."""
    said, noun = tuple(words(step.relation)), is_noun(step.relation)
    if noun and "'s" in clause.lower[clause.lower.index(SLOT) :][:2]:
        return not against(step)
    # A noun for a doer reads as a passive: "manufacturer" says "made by".
    listed = any(term.part == DOER for term in terms(said))
    doer = noun and (listed or step.relation.endswith(("er", "or"))) and not is_trait(step)
    turned = ("by" in clause.lower) != (doer or "by" in said)
    return slot_first != (against(step) != turned)
