"""A small English template parser for referring expressions: what thing a phrase names, and its attributes.

A phrase in another language is taken whole as the name of its thing.
"""

from collections.abc import Collection
from dataclasses import dataclass

from foveal.text.lexicon import COLOURS, DETERMINERS, LINKS, NUMBERS, PEOPLE, PLACES, SIZES, WORN, word_set
from foveal.text.words import singular, split_words

_NOT_VERBS = word_set(
    "building ceiling clothing painting railing swing string thing icing frosting earring awning pudding dumpling "
    "duckling drawing carving family belly jelly butterfly dragonfly seaweed moped bobsled"
)
_TAKES_OBJECT = word_set("holding wearing eating carrying riding using facing touching")
_COMPOUNDS = word_set("parking dining swimming bathing cutting hooded striped sleeved haired")
_PORTIONS = word_set(
    "group crowd couple pair bunch piece slice half part portion pile set stack row lot body patch bit kind one"
)
_VAGUE = word_set(
    "one ones thing object item area part portion piece slice section spot pic picture photo image "
    "and or there she he it number all"
)
_LOOKS = word_set("wooden plastic young younger old older empty open single only blond bald")
_PLURALS = word_set("people men women children crowd family")
_MODIFIERS = DETERMINERS | NUMBERS - PEOPLE | PLACES | COLOURS | SIZES | _LOOKS | _VAGUE
_NOT_OF_A_THING = DETERMINERS | NUMBERS | PLACES | {"there", "it", "is", "are"}
_AFTER_NOUN = DETERMINERS | LINKS | PLACES - WORN | {"and"}
_SYNONYMS = {
    "grey": "gray", "silver": "gray", "tan": "brown", "beige": "brown", "gold": "yellow", "darker": "dark",
    "darkest": "dark", "lighter": "light", "lightest": "light", "large": "big", "larger": "big", "largest": "big",
    "bigger": "big", "biggest": "big", "little": "small", "tiny": "small", "smaller": "small", "smallest": "small",
    "taller": "tall", "tallest": "tall", "shorter": "short", "shortest": "short", "blurred": "blurry", "guy": "man",
    "dude": "man", "male": "man", "lady": "woman", "female": "woman", "kid": "child", "ump": "umpire",
    "tshirt": "shirt", "t-shirt": "shirt", "tee": "shirt", "coat": "jacket", "cap": "hat", "trousers": "pants",
}  # fmt: skip


@dataclass(frozen=True)
class Phrase:
    text: str
    words: tuple[str, ...]
    noun: str  # "scarf" in "the red scarf on the left"; empty if it names no thing, as in "the left one"
    thing: str  # "red scarf"; the whole text if it says no more than that, or names no thing
    subject_length: int  # how many of the words come before the first preposition or verb
    plural: bool
    article: bool  # it opens with one


def parse(text: str, names: Collection[str] = (), max_words: int | None = None) -> Phrase:
    """`names` are known nouns. They keep "hot dog" in one piece, and "orange" from being only a colour."""
    words = split_words(text)[:max_words] or [text]
    chunk = _subject(words)
    length = len(chunk)
    nouns = [index for index, word in enumerate(chunk) if word not in _MODIFIERS | LINKS and not word.isdigit()]
    nouns = [index for index in nouns if not is_verb(chunk[index])]
    nouns = nouns or [index for index, word in enumerate(chunk) if word in names]
    # "man black shirt" is about the man, but "baby elephant" and "the man's hat" are not.
    people = [index for index in nouns if chunk[index] in PEOPLE]
    if people and (chunk[nouns[-1]] in WORN or any(word in _MODIFIERS for word in chunk[people[0] + 1 : nouns[-1]])):
        nouns = people[:1]
    if not nouns:
        return Phrase(text, tuple(words), "", text, length, False, words[0] in DETERMINERS)
    chunk = chunk[: nouns[-1] + 1]
    pair = " ".join(chunk[-2:])
    noun = pair if pair in names or singular(pair) in names else chunk[-1]
    plural = noun in _PLURALS or (noun not in names and singular(noun) != noun) or not NUMBERS.isdisjoint(chunk)
    thing = " ".join(word for word in chunk if word not in _NOT_OF_A_THING or word == noun)
    if len(chunk) == len(words) and PLACES.isdisjoint(words):
        thing = text
    return Phrase(text, tuple(words), noun, thing, length, plural, words[0] in DETERMINERS)


def is_verb(word: str) -> bool:
    return len(word) > 4 and word.endswith(("ing", "ed", "ly")) and word not in _NOT_VERBS


def _subject(words: list[str]) -> list[str]:
    """The words up to the first preposition, verb or place that follows a noun."""
    if words[:2] in (["there", "is"], ["there", "are"], ["this", "is"], ["it", "is"]):
        return words[:2] + _subject(words[2:])
    named = False
    for index, word in enumerate(words):
        before = words[index - 1] if index else ""
        if word == "of" and (singular(before) in _PORTIONS | NUMBERS or not named):
            return words[:index] + _subject(words[index + 1 :])
        if is_verb(word) and word not in _MODIFIERS:
            if word in _TAKES_OBJECT or before in _VAGUE or (named and word not in _COMPOUNDS):
                return words[:index]
        elif word not in _MODIFIERS | LINKS:
            named = True
        elif word not in _MODIFIERS or (named and word in _AFTER_NOUN and before not in COLOURS):
            return words[:index]
    return words


def attributes(text: str, merge: bool) -> set[str]:
    """The words that say what the subject looks like. With `merge`, synonyms count as one."""
    words = split_words(text)
    own = _subject(words)
    if words[len(own) :][:1] in (["in"], ["wearing"], ["with"]):
        own = own + _subject(words[len(own) + 1 :])
    found = {word for word in own if word in COLOURS | SIZES | PEOPLE | WORN} - {"color", "colored", "person", "top"}
    return {_SYNONYMS.get(word, word) for word in found} if merge else found
