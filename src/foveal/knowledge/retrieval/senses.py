"""Which words say the same and which only seem to, from the list in senses.toml.

To word vectors the architect is much like the builder, and a place of death like a place of burial.
"""

import tomllib
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from foveal.text.lexicon import FUNCTION_WORDS, word_set
from foveal.text.words import stem

Senses = frozenset[str]
Meanings = Mapping[str, Senses]  # a word that is not in the list has no sense
DOER, DONE = "doer", "done"
VAGUE = word_set("thing things entity item object called exact particular specific current currently")
LONGEST = 3  # words in a phrase of the list


class Term(NamedTuple):
    """A word or a phrase of the list."""

    senses: Senses
    part: str | None  # DOER for a noun such as "teacher", DONE for one such as "pupil"
    bare: bool
    span: range = range(0)  # where a text has it


@cache
def _listed() -> dict[tuple[str, ...], Term]:
    tables = tomllib.loads(Path(__file__).with_name("senses.toml").read_text(encoding="utf-8"))
    entries = [(text, sense, False) for sense, text in tables["narrow"].items()]
    entries += [(text, senses, name == "bare") for name in ("broad", "bare") for text, senses in tables[name].items()]
    listed: dict[tuple[str, ...], Term] = {}
    for text, senses, bare in entries:
        for part, phrases in zip((None, DOER, DONE), text.split("|"), strict=False):
            for key in filter(None, (tuple(phrase.split()) for phrase in phrases.split(","))):
                listed[key] = Term(word_set(senses) | (listed[key].senses if key in listed else set()), part, bare)
    return listed


@cache
def _inflected() -> dict[tuple[str, ...], Term]:
    """The list by stems. Of two entries with one stem, such as "design" and "designer", the first counts."""
    return {tuple(map(stem, key)): term for key, term in reversed(_listed().items())}


@lru_cache(2**16)
def _look_up(said: tuple[str, ...]) -> Term | None:
    singular = (*said[:-1], said[-1].removesuffix("s"))
    inflected = any(word.endswith(("s", "ed", "ing")) for word in said)
    return (
        _listed().get(said) or _listed().get(singular) or (_inflected().get((*map(stem, said),)) if inflected else None)
    )


def _matches(said: tuple[str, ...]) -> Iterator[Term]:
    start = 0
    while start < len(said):
        spans = (range(start, end) for end in range(min(len(said), start + LONGEST), start, -1))
        found = (term._replace(span=span) for span in spans if (term := _look_up(said[span.start : span.stop])))
        if longest := next(found, None):
            yield longest
        start = longest.span.stop if longest else start + 1


@lru_cache(4096)
def terms(said: tuple[str, ...]) -> list[Term]:
    """The list's words and phrases among some lower-case words."""
    alone = sum(word not in FUNCTION_WORDS and word not in VAGUE for word in said) == 1
    return [term for term in _matches(said) if alone or not term.bare]


def meanings(said: tuple[str, ...]) -> dict[str, Senses]:
    """The senses of each word that says something."""
    known = {said[at]: term.senses for term in terms(said) for at in term.span}
    return {word: known.get(word, Senses()) for word in said if word not in FUNCTION_WORDS}


def senses(said: tuple[str, ...]) -> Senses:
    return Senses().union(*(term.senses for term in terms(said)))
