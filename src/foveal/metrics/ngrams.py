"""Counts the n-grams of many sentences at once, for BLEU and CIDEr-D."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foveal.errors import InputError

Tokens = Sequence[Hashable]
Ints = NDArray[np.int64]
MAX_N = 4
UNKNOWN = -1


class Counts(NamedTuple):
    """For one n: a row for each different n-gram of each sentence."""

    sentence: Ints
    gram: Ints
    frequency: Ints


def lengths(sentences: Sequence[Tokens]) -> Ints:
    if any(isinstance(sentence, str) for sentence in sentences):
        raise InputError("expected each sentence as a list of tokens, got a string; see foveal.metrics.ptb.tokenize")
    return np.fromiter(map(len, sentences), np.int64, len(sentences))


def reference_images(references: Sequence[Sequence[Tokens]]) -> Ints:
    """The image of each reference, once they are laid end to end."""
    if not len(references) or not all(map(len, references)):
        raise InputError("expected one or more images, each with at least one reference caption")
    return np.repeat(np.arange(len(references)), [len(group) for group in references])


def _token_ids(sentences: Sequence[Tokens]) -> tuple[dict[Hashable, int], Ints]:
    tokens = list(chain.from_iterable(sentences))
    words = {word: number for number, word in enumerate(dict.fromkeys(tokens))}
    return words, np.fromiter(map(words.__getitem__, tokens), np.int64, len(tokens))


def _count_ngrams(tokens: Ints, sizes: Ints, width: int) -> Iterator[tuple[Ints, Counts]]:
    """For each n, the sorted keys of the n-grams, and their counts by index into those keys.

    A key is the index of the n-gram's first n - 1 words, times `width`, plus its last word. So it fits 64 bits
    whatever the size of the vocabulary.
    """
    sentence = np.repeat(np.arange(len(sizes)), sizes)
    end = np.cumsum(sizes)[sentence]
    start = np.arange(len(tokens))
    gram = np.zeros(len(tokens), np.int64)
    for offset in range(MAX_N):
        fits = start + offset < end[start]
        start = start[fits]
        keys, gram = np.unique(gram[fits] * width + tokens[start + offset], return_inverse=True)
        pairs, frequencies = np.unique(sentence[start] * len(keys) + gram, return_counts=True)
        yield keys, Counts(pairs // max(len(keys), 1), pairs % max(len(keys), 1), frequencies)


def find(keys: Ints, queries: Ints) -> Ints:
    """The index of each query in the sorted keys, or UNKNOWN."""
    if not len(keys):
        return np.full(len(queries), UNKNOWN)
    indices = np.minimum(np.searchsorted(keys, queries), len(keys) - 1)
    return np.where(keys[indices] == queries, indices, UNKNOWN)


class Ngrams:
    """Numbers the n-grams of reference sentences. `counts[n - 1]` are theirs, and `sizes[n - 1]` is how many differ."""

    def __init__(self, sentences: Sequence[Tokens]) -> None:
        self.lengths = lengths(sentences)
        self._words, tokens = _token_ids(sentences)
        by_n = list(_count_ngrams(tokens, self.lengths, len(self._words)))
        self._keys = [keys for keys, _ in by_n]
        self.counts = [counts for _, counts in by_n]
        self.sizes = [len(keys) for keys in self._keys]

    def count(self, sentences: Sequence[Tokens]) -> Iterator[Counts]:
        """Other sentences' counts for each n. An n-gram that no reference has keeps its row, as UNKNOWN."""
        words, tokens = _token_ids(sentences)
        known_words = np.array([self._words.get(word, UNKNOWN) for word in words], np.int64)
        known = np.zeros(1, np.int64)  # the references' index for each of these sentences' (n - 1)-grams
        by_n = _count_ngrams(tokens, lengths(sentences), len(words))
        for reference_keys, (keys, counts) in zip(self._keys, by_n, strict=True):
            prefix, last = np.divmod(keys, max(len(words), 1))
            prefix, last = known[prefix], known_words[last]
            is_new = (prefix == UNKNOWN) | (last == UNKNOWN)
            known = find(reference_keys, np.where(is_new, UNKNOWN, prefix * len(self._words) + last))
            yield counts._replace(gram=known[counts.gram])
