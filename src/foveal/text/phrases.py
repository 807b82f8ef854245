"""The words and phrases of an English sentence that can be looked for in a picture, and the words that join them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from foveal.text.grammar import is_verb
from foveal.text.lexicon import CAPTION_PREPOSITIONS, DETERMINERS, DIRECTIONS, LINKS, word_set
from foveal.text.words import split_words

CONTEXT = 8  # words

# These end a noun phrase, and cannot be seen in a picture.
_BREAKS = (DETERMINERS | LINKS) | word_set(
    "and or there it as be been they them he she each other one very all both top front side"
)


class Triple(NamedTuple):
    """Two noun phrases that follow one another, with the words around them.

    Only a sentence's first triple has words `before`, and only its last has words `after`.
    """

    before: tuple[str, ...]
    subject: str
    predicate: tuple[str, ...]
    object: str
    after: tuple[str, ...]


class PrepositionContext(NamedTuple):
    """A preposition, with the words on its two sides."""

    before: tuple[str, ...]
    preposition: str
    after: tuple[str, ...]


def visual_words(text: str) -> list[str]:
    return [word for word in split_words(text) if word not in _BREAKS]


def noun_phrases(text: str) -> list[str]:
    """ "A little girl riding on two horses" has "little girl" and "two horses". Other languages stay in one piece."""
    words = split_words(text)
    return list(dict.fromkeys(" ".join(words[span]) for span in _spans(words, _BREAKS)))


def scene_graph(text: str) -> tuple[list[str], list[Triple]]:
    """The noun phrases that name things, and their triples: "a cup left of a laptop" has cup, left of a, laptop."""
    words = split_words(text)
    spans = _spans(words, _BREAKS | DIRECTIONS)
    triples = [
        Triple(
            tuple(words[: first.start]) if first is spans[0] else (),
            " ".join(words[first]),
            tuple(words[first.stop : second.start]),
            " ".join(words[second]),
            tuple(words[second.stop :]) if second is spans[-1] else (),
        )
        for first, second in pairwise(spans)
    ]
    return list(dict.fromkeys(" ".join(words[span]) for span in spans)), triples


def preposition_slots(text: str) -> list[PrepositionContext]:
    """The longest reading wins, so "on top of" is one. Each has at most `CONTEXT` words on a side."""
    words, slots, start = tuple(split_words(text)), [], 0
    while start < len(words):
        readings = (words[start : start + length] for length in (3, 2, 1))
        found = next((reading for reading in readings if " ".join(reading) in CAPTION_PREPOSITIONS), ())
        end = start + max(1, len(found))
        if found:
            slots.append(
                PrepositionContext(words[max(0, start - CONTEXT) : start], " ".join(found), words[end : end + CONTEXT])
            )
        start = end
    return slots


def _spans(words: Sequence[str], breaks: frozenset[str]) -> list[slice]:
    """The runs of words between the breaks. A verb ends a run, and is none by itself."""
    spans, start = [], 0
    for index, word in enumerate([*words, ""]):
        if not word or word in breaks or (is_verb(word) and index > start):
            if index - start > 1 or (index > start and not is_verb(words[start])):
                spans.append(slice(start, index))
            start = index + 1
    return spans
