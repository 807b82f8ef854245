"""The form of answer that a clause asks for, and that a fact or a phrase has: a time, a place, someone or an amount."""

import re

from foveal.knowledge.retrieval.question import Clause
from foveal.knowledge.retrieval.senses import senses, terms
from foveal.metrics.vqa import NUMBER_WORDS
from foveal.text.lexicon import BEING, HELPING, PREPOSITIONS, word_set
from foveal.text.words import words

TIME, PLACE, SOMEONE, AMOUNT, QUALITY = "time", "place", "someone", "amount", "quality"
AREAS = word_set("country nation state continent region province county city town")
_TIMES = word_set("when date dated year month century decade birthday birthdate")
_PLACES = word_set(
    "where whereabouts place location located address site headquarters headquartered birthplace findspot workplace"
)
_BODIES = word_set("who whom company firm business organisation organization person")
_QUALITIES = word_set("material colour language discipline style genre occupation religion condition")  # senses
FORM_WORDS = _TIMES | _PLACES | _BODIES | AREAS | {"name", "number"}

_LOTS = "dozen|hundred|thousand|million|billion|several|few|half|hour|day|week|month|year"
NUMBER = re.compile(rf"\d|\b({'|'.join(NUMBER_WORDS)}|eleven|twelve|\w+teen|\w+[nrfx]ty|{_LOTS})s?\b", re.IGNORECASE)
_MEASURING = re.compile(r"how (many|much|long|tall|high|wide|deep|far|fast|hot|cold|old|heavy)\b")
_MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"
_ANY_TIME = re.compile(
    rf"\d|\b({_MONTHS}|spring|summer|autumn|fall|winter|\w*days?|\w*nights?|mornings?|evenings?|dawn|dusk|noon|century"
    r"|era|age|period|dynasty|\w+ly|date|time|year|month|season|when|during|after|before)\b",
    re.IGNORECASE,
)
_FIGURE = re.compile(r"[\d\W]*\d[\d\W]*")
_OF_A_DATE = re.compile(
    rf"\b({_MONTHS}|c|ca|circa|about|in|early|mid|late|century|bce?|ad|ce)\b|(?<=\d)(s|st|nd|rd|th)\b"
)


def asked_forms(clause: Clause) -> set[str]:
    """Empty where the wording leaves it open."""
    said = clause.lower
    opening = {*said[:2], *clause.kind} if clause.is_question else {*said[:3], *clause.kind} - {"who", "whom"}
    if clause.counts:  # facts of any other form can be counted
        return {AMOUNT, PLACE, SOMEONE, QUALITY}
    if said[0] in ("how", "why"):  # the slot is a word, so there is a second
        return {QUALITY} if said[0] == "why" or said[1] in BEING | HELPING else {AMOUNT, QUALITY}
    if said[0] == "what" and not HELPING.isdisjoint(said[1:2]) and said[-1] not in PREPOSITIONS:
        return {AMOUNT, SOMEONE, QUALITY}
    if opening & _TIMES:
        return {TIME}
    if opening & _PLACES or (opening & AREAS and not {"in", "where"}.isdisjoint(said)):
        return {PLACE}
    if opening & AREAS:
        return {PLACE, SOMEONE}
    return {SOMEONE} if opening & _BODIES else set()


def given_forms(value: str, relation: str) -> set[str]:
    """Empty where neither tells."""
    said = tuple(words(relation))
    if _TIMES.intersection(said):
        return {TIME}
    if _FIGURE.fullmatch(value):
        return {TIME, AMOUNT}
    if _FIGURE.fullmatch(_OF_A_DATE.sub("", value.lower())):
        return {TIME}
    if "employ" in (meant := senses(said)):
        return {PLACE, SOMEONE}
    head = len(said) - (said[-1:] == ("name",))
    if said[-1:] == ("by",) or any(term.part and term.span.stop == head for term in terms(said)):
        return {SOMEONE}
    if meant and meant <= _QUALITIES:
        return {QUALITY}
    if _PLACES.intersection(said) or said[-1:] in (("in",), ("at",)):
        return {PLACE}
    return {QUALITY} if head < len(said) else set()


def fits_form(clause: Clause, value: str, relation: str = "") -> bool:
    """Whether a value is of the form that a clause asks for: a date does not say where, nor a builder when."""
    asked, given = asked_forms(clause), given_forms(value, relation)
    if asked == {TIME}:
        return bool(_ANY_TIME.search(f"{relation} {value}")) and (TIME in given or SOMEONE not in given)
    return not asked or not given or not asked.isdisjoint(given)


def asks_number(clause: Clause) -> bool:
    return bool(_MEASURING.match(" ".join(clause.lower)))
