"""The sentence encoder's vectors of words and texts, kept in memory."""

from collections.abc import Sequence

import numpy as np
from cachetools import LRUCache

from foveal.boxes import Floats
from foveal.knowledge.retrieval.senses import senses
from foveal.perception.reading import WORD_WIDTH, get_sentence_encoder
from foveal.text.words import content_words, stem


class TextVectors:
    width = WORD_WIDTH

    def __init__(self, device: str) -> None:
        self.device = device
        self._vectors: LRUCache[str, Floats] = LRUCache(30_000)

    def __call__(self, texts: Sequence[str]) -> Floats:
        """N x D unit vectors. The new texts are encoded in one go."""
        found = {text: self._vectors[text] for text in texts if text in self._vectors}
        if new := [text for text in dict.fromkeys(texts) if text not in found]:
            found.update(zip(new, get_sentence_encoder(self.device).encode(new), strict=True))
            self._vectors.update((text, found[text]) for text in new)
        return np.array([found[text] for text in texts], np.float32).reshape(len(texts), WORD_WIDTH)

    def token_states(self, text: str) -> Floats:
        """T x D: a state for each of a text's tokens, in its context. Their mean points as the text's vector does."""
        encoder = get_sentence_encoder(self.device)
        return encoder.run([encoder.tokenizer.encode(text)])[0]

    def cosines(self, first: Sequence[str], second: Sequence[str]) -> Floats:
        return self(first) @ self(second).T

    def best_matches(self, words: Sequence[str], others: Sequence[str]) -> Floats:
        """Each word's cosine with the closest of some others. Stems and listed senses overrule the vectors."""
        table = self.cosines(words, others)
        other_senses = [senses([other]) for other in others]
        for row, word in enumerate(words):
            sense = senses([word])
            for column, (other, other_sense) in enumerate(zip(others, other_senses, strict=True)):
                if stem(word) == stem(other):
                    table[row, column] = 1
                elif sense and other_sense:
                    table[row, column] = sense == other_sense
        return table.max(axis=1, initial=0)

    def word_matches(self, words: Sequence[str], text: str) -> Floats:
        return self.best_matches(words, content_words(text))
