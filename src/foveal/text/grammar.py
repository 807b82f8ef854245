"""A small English template parser for referring expressions: what thing a phrase names, and its attributes.

A phrase in another language is taken whole as the name of its thing.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


ARTICLES = _set("a an the his her its their my your our this that these those another some")
NUMBER_OF = {"both": 2, "couple": 2, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "seven": 7, "eight": 8}
NUMBERS = _set("nine ten several many few group crowd pair bunch").union(NUMBER_OF)
PLACES = _set(
    "left right top bottom middle center centre front back rear far near upper lower corner side edge end "
    "close leftmost rightmost topmost closest nearest closer nearer farthest furthest farther further highest lowest "
    "first second third fourth fifth 1st 2nd 3rd 4th 5th last next foreground background most very main other"
)
COLOURS = _set(
    "red orange yellow green blue purple pink brown black white gray grey tan beige silver gold dark light darker "
    "lighter darkest lightest color colour colored coloured"
)
SIZES = _set(
    "big bigger biggest large larger largest small smaller smallest little littlest tiny tall taller tallest short "
    "shorter shortest long longer longest full whole half partial blurry blurred visible"
)
PEOPLE = _set(
    "person people man men woman women guy lady girl boy kid child children baby toddler dude male female adult teen "
    "teenager player skier snowboarder surfer skater skateboarder rider biker cyclist bicyclist batter catcher "
    "pitcher umpire ump referee someone somebody mom mother dad father bride groom chef worker officer policeman "
    "soldier gentleman chick gal blonde brunette spectator athlete runner climber hiker swimmer driver human "
    "crowd friend student tourist pedestrian dancer musician singer performer family infant youth"
)
WORN = _set(
    "shirt tshirt t-shirt tee top jacket coat sweater sweatshirt hoodie vest dress suit jersey uniform blouse jeans "
    "pants trousers shorts skirt hat cap helmet scarf glasses sunglasses apron sleeve sleeves hair beard shoes boots "
    "socks outfit plaid stripes arm hand leg legs head face"
)
# These end the part of a phrase that names its subject.
LINKS = _set(
    "for in on at to of by with without w from near next behind under underneath above below beside between over "
    "inside outside against across along around atop beneath toward towards into off up down out away not no that "
    "thats which who whose where is are was has have can being while closest nearest closer farthest furthest just "
    "almost we you i held worn cut made seen shown close closet about number way looks sits stands holds wears"
)
_NOT_VERBS = _set(
    "building ceiling clothing painting railing swing string thing icing frosting earring awning pudding dumpling "
    "duckling drawing carving family belly jelly butterfly dragonfly seaweed moped bobsled"
)
_TAKES_OBJECT = _set("holding wearing eating carrying riding using facing touching")
_COMPOUNDS = _set("parking dining swimming bathing cutting hooded striped sleeved haired")
_PORTIONS = _set(
    "group crowd couple pair bunch piece slice half part portion pile set stack row lot body patch bit kind one"
)
_VAGUE = _set(
    "one ones thing object item area part portion piece slice section spot pic picture photo image "
    "and or there she he it number all"
)
_LOOKS = _set("wooden plastic young younger old older empty open single only blond bald")
_PLURALS = _set("people men women children crowd family")
_MODIFIERS = ARTICLES | NUMBERS - PEOPLE | PLACES | COLOURS | SIZES | _LOOKS | _VAGUE
_NOT_OF_A_THING = ARTICLES | NUMBERS | PLACES | {"there", "it", "is", "are"}
_AFTER_NOUN = ARTICLES | LINKS | PLACES - WORN | {"and"}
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


def split_words(text: str) -> list[str]:
    return re.findall(r"[^\s.,;:!?\"()\[\]{}/]+", text.lower().replace(" - ", "-").replace("\u2019", "'"))


def singular(noun: str) -> str:
    return re.sub(r"(?<=ch|sh|ss)es$|(?<=^bus)es$|(?<![su])s$", "", noun)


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
        return Phrase(text, tuple(words), "", text, length, False, words[0] in ARTICLES)
    chunk = chunk[: nouns[-1] + 1]
    pair = " ".join(chunk[-2:])
    noun = pair if pair in names or singular(pair) in names else chunk[-1]
    plural = noun in _PLURALS or (noun not in names and singular(noun) != noun) or not NUMBERS.isdisjoint(chunk)
    thing = " ".join(word for word in chunk if word not in _NOT_OF_A_THING or word == noun)
    if len(chunk) == len(words) and PLACES.isdisjoint(words):
        thing = text
    return Phrase(text, tuple(words), noun, thing, length, plural, words[0] in ARTICLES)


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
