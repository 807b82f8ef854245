"""How well a sentence's prepositions suit the words around them. `tools/train_prepositions.py` trains the weights.

The encoder gives "a cow in a field" and "a cow under a field" nearly the same vector, and a field has no box. This
prior reads the text alone, so it orders the sentences for one image, and plays no part in ordering images.

N prepositions in a text, K of `CAPTION_PREPOSITIONS`.
"""

import json
import re
from dataclasses import dataclass
from functools import cache
from itertools import takewhile

import numpy as np
from safetensors.numpy import load_file

from foveal.boxes import Floats
from foveal.probs import softmax
from foveal.tasks.search.relations import FOLDER
from foveal.text.grammar import is_verb
from foveal.text.lexicon import CAPTION_PREPOSITIONS, DETERMINERS, LINKS
from foveal.text.phrases import PrepositionContext, preposition_slots
from foveal.text.words import singular

WEIGHTS, FEATURES = FOLDER / "prepositions.safetensors", FOLDER / "preposition_features.json"
VERB_WINDOW = 4  # words before a preposition


@dataclass(frozen=True)
class PrepositionPrior:
    """A softmax regression from a preposition's context to the preposition."""

    indices: dict[str, int]
    table: Floats  # features x K
    log_frequencies: Floats  # K

    def pmi(self, text: str) -> float:
        """The summed pointwise mutual information of each preposition and its context. Rarity alone costs nothing."""
        total = 0.0
        for slot in preposition_slots(text):
            rows = [self.indices[feature] for feature in features(slot) if feature in self.indices]
            probs = softmax(self.log_frequencies + self.table[rows].sum(axis=0, dtype=np.float32))
            said = CAPTION_PREPOSITIONS.index(slot.preposition)
            total += np.log(probs[said]) - self.log_frequencies[said]
        return float(total)


@cache
def preposition_prior() -> PrepositionPrior:
    names = json.loads(FEATURES.read_bytes())
    return PrepositionPrior({name: index for index, name in enumerate(names)}, **load_file(WEIGHTS))


def features(slot: PrepositionContext) -> list[str]:
    """The words on both sides, the nearest verb, and the first and last words of the object."""
    previous, following = ("", *slot.before)[-1], (*slot.after, "")[0]
    verb = next((word for word in reversed(slot.before[-VERB_WINDOW:]) if is_verb(word)), "")
    first, *rest = [word for word in slot.after if word not in DETERMINERS] or [""]
    head = [first, *takewhile(_continues_phrase, rest)][-1]
    return [
        f"previous {_stem(previous)}",
        f"previous kind {_kind(previous)}",
        f"following {following}",
        f"following kind {_kind(following)}",
        f"verb {_stem(verb)}",
        f"first {first}",
        f"head {singular(head)}",
    ]


def _continues_phrase(word: str) -> bool:
    return _kind(word) == "other"


def _kind(word: str) -> str:
    if word in DETERMINERS:
        return "determiner"
    if word in LINKS or word in CAPTION_PREPOSITIONS or word in ("and", "or", "that", ""):
        return "link"
    return "verb" if is_verb(word) else "other"


def _stem(word: str) -> str:
    return re.sub(r"(ing|ed|s)$", "", word)
