"""The default describer's words, with their vectors in the default encoder's text space."""

import tomllib
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

import numpy as np
from safetensors.numpy import load_file

from foveal.boxes import Floats
from foveal.disk import ASSETS

FOLDER = ASSETS / "phrasebook"
WORDS, VECTORS = FOLDER / "words.toml", FOLDER / "vectors.safetensors"


@dataclass(frozen=True)
class Noun:
    text: str  # with its article, if it takes one
    role: Literal["being", "thing", "part", "stuff"]
    slots: tuple[str, ...]
    classes: frozenset[str]  # the detector's classes that it is a kind of
    penalty: float


@dataclass(frozen=True)
class Slot:
    """Alternatives such as "red {}" and "{} lying down", and some nouns that they all suit."""

    options: tuple[str, ...]
    samples: tuple[str, ...]
    optional: bool


@dataclass(frozen=True, eq=False)
class Phrasebook:
    nouns: tuple[Noun, ...]
    slots: dict[str, Slot]
    noun_vectors: Floats  # nouns x D
    shifts: dict[str, Floats]  # for each slot, options x D: how an option moves a noun's vector

    @cached_property
    def _penalties(self) -> Floats:
        return np.array([noun.penalty for noun in self.nouns], np.float32)

    def cosines(self, vector: Floats) -> Floats:
        """Of each noun with a region's vector, less its penalty."""
        return self.noun_vectors @ vector - self._penalties


def bare(phrase: str) -> str:
    """A phrase without its article."""
    first, _, rest = phrase.partition(" ")
    return rest if first in ("a", "an") else phrase


def with_article(words: str) -> str:
    return f"{'an' if words.startswith(tuple('aeiou')) and not words.startswith('uni') else 'a'} {words}"


def modified(phrase: str, option: str) -> str:
    """The phrase with an option applied: "an apple" and "red {}" give "a red apple"."""
    words = option.format(bare(phrase))
    return words if bare(phrase) == phrase else with_article(words)


def read_words() -> tuple[tuple[Noun, ...], dict[str, Slot]]:
    def items(listing: str) -> tuple[str, ...]:
        return tuple(" ".join(item.split()) for item in listing.split(","))

    table = tomllib.loads(WORDS.read_text(encoding="utf-8"))
    nouns = []
    for group in table["groups"]:
        for text in items(group["nouns"]):
            classes = {name for name, kinds in group.get("classes", {}).items() if {"*", text} & {*items(kinds)}}
            taken, penalty = tuple(group.get("slots", ())), group.get("penalty", 0)
            nouns.append(Noun(text, group["role"], taken, frozenset({*classes, bare(text)}), penalty))
    slots = {
        name: Slot(items(slot["options"]), items(slot["samples"]), slot.get("optional", False))
        for name, slot in table["slots"].items()
    }
    return tuple(nouns), slots


@cache
def phrasebook() -> Phrasebook:
    vectors = {name: array.astype("float32") for name, array in load_file(VECTORS).items()}
    return Phrasebook(*read_words(), vectors.pop("nouns"), vectors)
