"""How alike words and phrases are in meaning, from 0 to 1."""

from collections.abc import Iterable, Sequence

import numpy as np
from cachetools import LRUCache

from foveal.boxes import Floats
from foveal.knowledge.retrieval.senses import Meanings, meanings
from foveal.perception.reading import get_word_encoder
from foveal.text.words import stem, words


class Likeness:
    def __init__(self, device: str) -> None:
        self.device = device
        self._vectors: LRUCache[str, Floats] = LRUCache(20_000)

    def __call__(self, first: Sequence[str], second: Sequence[str]) -> Floats:
        if not first or not second:
            return np.zeros((len(first), len(second)), np.float32)
        self.encode([*first, *second])
        return np.array([self._vectors[text] for text in first]) @ np.array([self._vectors[text] for text in second]).T

    def of_words(self, first: Meanings, second: Meanings) -> Floats:
        """Word by word. Where both words have senses these decide, and otherwise one stem makes them the same."""
        table = self([*first], [*second])
        for row, (word, senses) in enumerate(first.items()):
            for column, (other, others) in enumerate(second.items()):
                if senses and others:
                    table[row, column] = not senses.isdisjoint(others)
                elif stem(word) == stem(other):
                    table[row, column] = 1
        return table

    def explained(self, said: Meanings, text: str) -> Floats:
        """Each word's likeness to the closest word of a text."""
        return self.of_words(said, meanings(tuple(words(text)))).max(1, initial=0)

    def encode(self, texts: Iterable[str]) -> None:
        """Encode ahead, in one batch."""
        if new := [text for text in dict.fromkeys(texts) if self._vectors.get(text) is None]:
            self._vectors.update(zip(new, get_word_encoder(self.device).encode(new), strict=True))
