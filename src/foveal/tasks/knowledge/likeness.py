"""How alike words and phrases are in meaning, from 0 to 1."""

from collections.abc import Iterable, Sequence

import numpy as np
from cachetools import LRUCache

from foveal.boxes import Floats
from foveal.data.words import content_words, stem
from foveal.perception.reading import get_word_encoder


class Likeness:
    def __init__(self, device: str) -> None:
        self.device = device
        self._vectors: LRUCache[str, Floats] = LRUCache(20_000)

    def __call__(self, first: Sequence[str], second: Sequence[str]) -> Floats:
        self.encode([*first, *second])
        return np.array([self._vectors[text] for text in first]) @ np.array([self._vectors[text] for text in second]).T

    def explained(self, said: Sequence[str], text: str) -> Floats:
        """Each word's likeness to a text or to its closest word. Words of one stem are the same."""
        own = content_words(text)
        same = [stem(word) in map(stem, own) for word in said]
        return np.maximum(self(said, [text, *own]).max(1), same)

    def encode(self, texts: Iterable[str]) -> None:
        """Encode ahead, in one batch."""
        if new := [text for text in dict.fromkeys(texts) if self._vectors.get(text) is None]:
            self._vectors.update(zip(new, get_word_encoder(self.device).encode(new), strict=True))
