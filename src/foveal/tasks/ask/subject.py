"""The thing that a question takes for granted, such as the dog of "what colour is the dog?"."""

import re
from collections.abc import Collection, Sequence
from functools import cache
from itertools import takewhile

from foveal.tasks.describe.phrasebook import bare, phrasebook
from foveal.text.grammar import is_verb
from foveal.text.lexicon import (
    BASIC_COLOURS,
    BEING,
    COLOURS,
    FUNCTION_WORDS,
    HELPING,
    IRREGULAR_PLURALS,
    LINKS,
    PEOPLE,
    PLACES,
    word_set,
)
from foveal.text.mentions import ABOUT_THE_PICTURE, classes_of
from foveal.text.words import singular, split_words

_DEFINITE = word_set("the this that these those")
_BREAKS = FUNCTION_WORDS | LINKS | word_set("contain containing include including show showing feature depict")
_NOT_THINGS = ABOUT_THE_PICTURE | PLACES | COLOURS | word_set("object thing item area part one background")
# These have an answer, "no" or "0", whatever is missing.
_OPEN_TO_ABSENCE = re.compile(r"\bhow many\b|\bnumber of\b|^count\b|\b(?:is|are) there\b|\b(?:visible|present|shown)$")
_ASKS_COLOUR = re.compile(r"what(?: is the|'s the)? colou?rs? (?:is|are|of) (?:the|this|that|these|those) ")


def subject_of(question: str, class_names: Collection[str]) -> str | None:
    """The noun of the first definite noun phrase. None if there is none, or if it may name nothing visible."""
    words = split_words(question)
    text = " ".join(words)
    if _OPEN_TO_ABSENCE.search(text):
        return None
    start = next((index for index, word in enumerate(words) if word in _DEFINITE), None)
    # "Is a cat on the bed?" and "is this pizza?" can get "no".
    if start is None or (words[0] in BEING | HELPING and words[1] != "the"):
        return None
    while True:
        phrase = _noun_phrase(words[start + 1 :])
        rest = words[start + 1 + len(phrase) :]
        noun = _known_noun(phrase, class_names)
        if noun or rest[:1] != ["of"] or _DEFINITE.isdisjoint(rest[1:2]):
            break
        start += len(phrase) + 2  # "the colour of the dog"
    # Whatever has a colour is visible, so here any noun will do.
    if _ASKS_COLOUR.match(text) and phrase and not noun and not is_verb(phrase[-1]) and phrase[-1] not in _NOT_THINGS:
        return phrase[-1]
    return noun


def colour_of(question: str, noun: str) -> str | None:
    """The colour that the question gives its subject, if any, as in "the red car". A person is given none."""
    found = re.search(rf"\b(?:the|this|that|these|those) (\w+) {re.escape(noun)}\b", " ".join(split_words(question)))
    if found and found[1] in (*BASIC_COLOURS, "gray") and {noun, singular(noun)}.isdisjoint(PEOPLE):
        return found[1]
    return None


def _noun_phrase(words: Sequence[str]) -> list[str]:
    """The words up to a function word. Of "dog's collar", that is the dog."""
    phrase = []
    for word in takewhile(lambda word: word not in _BREAKS, words):
        phrase.append(word.removesuffix("'s").removesuffix("'"))
        if phrase[-1] != word:
            break
    return phrase


def _known_noun(phrase: Sequence[str], class_names: Collection[str]) -> str | None:
    """The last of the first run of known nouns: "red fire hydrant standing" has the fire hydrant."""
    noun = None
    for index, word in enumerate(phrase):
        pair = " ".join(phrase[index - 1 : index + 1]) if index else ""
        if classes_of(pair, class_names) or (_is_known(pair, class_names) and not _is_known(word, class_names)):
            noun = pair
        elif _is_known(word, class_names) and (word not in _NOT_THINGS or phrase == ["orange"]):
            noun = word
        elif noun:
            break
    return noun


def _is_known(noun: str, class_names: Collection[str]) -> bool:
    forms = {noun, singular(noun), IRREGULAR_PLURALS.get(noun, noun)}
    return bool(forms & visible_nouns() or classes_of(noun, class_names))


@cache
def visible_nouns() -> frozenset[str]:
    return frozenset(bare(noun.text) for noun in phrasebook().nouns)
