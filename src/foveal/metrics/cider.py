"""CIDEr-D (Vedantam et al. 2015), equal to the COCO caption toolkit's and fast enough to be a training reward."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from foveal.errors import InputError
from foveal.metrics.ngrams import MAX_N, UNKNOWN, Counts, Ints, Ngrams, Tokens, lengths, reference_images

SIGMA = 6.0
Doubles = NDArray[np.float64]


class _Table(NamedTuple):
    """For one n: the references' weights, sorted by image and n-gram."""

    idf: Doubles  # by n-gram; the extra last entry is for UNKNOWN
    key: Ints  # image * len(idf) + n-gram
    weight: Doubles
    normalised: Doubles  # the weight over its reference's norm
    length: Ints  # of the weight's reference


def _weights(counts: Counts, idf: Doubles) -> tuple[Doubles, Doubles]:
    """Each row's weight, and one over the norm of its sentence (0 for a norm of 0)."""
    weight = counts.frequency * idf[counts.gram]
    norm = np.sqrt(np.bincount(counts.sentence, weight**2))[counts.sentence]
    return weight, np.divide(1, norm, out=np.zeros(len(norm)), where=norm > 0)


class CiderD:
    """Scores candidates against fixed references, which also fix the document frequencies.

    `references[i]` holds image i's captions, each a list of tokens: words, or ids, or anything hashable.
    A reward should name an `end` token. It is added to every reference and every finished candidate, so that a
    caption that stops on "with a" scores less than one that stops where people do.
    """

    def __init__(self, references: Sequence[Sequence[Tokens]], *, end: Hashable | None = None) -> None:
        self._end = end
        image = reference_images(references)
        self._reference_counts = np.bincount(image)
        self._ngrams = Ngrams(self._ended([caption for group in references for caption in group]))
        self._tables = []
        for counts, size in zip(self._ngrams.counts, self._ngrams.sizes, strict=True):
            key = image[counts.sentence] * (size + 1) + counts.gram
            order = np.argsort(key)
            key = key[order]
            distinct = key[np.diff(key, prepend=-1) > 0]  # an n-gram counts once for each image
            document_frequency = np.bincount(distinct % (size + 1), minlength=size + 1)
            idf = np.log(len(references) / np.maximum(document_frequency, 1))
            weight, scale = _weights(counts, idf)
            length = self._ngrams.lengths[counts.sentence]
            self._tables.append(_Table(idf, key, weight[order], (weight * scale)[order], length[order]))

    def _ended(self, sentences: Sequence[Tokens], finished: ArrayLike = True) -> Sequence[Tokens]:
        if self._end is None:
            return sentences
        ends = np.broadcast_to(finished, lengths(sentences).shape).tolist()
        return [[*tokens, self._end] if ended else tokens for tokens, ended in zip(sentences, ends, strict=True)]

    def score(
        self, candidates: Sequence[Tokens], images: ArrayLike | None = None, *, finished: ArrayLike = True
    ) -> Doubles:
        """Each candidate's score, from 0 to 10; papers print 100 times the mean.

        `images[c]` is the index of candidate c's references, and may repeat; by default it is c. Candidates come
        without the end token, and `finished[c]` is false for one that was cut off before it.
        """
        count = len(self._reference_counts)
        image = np.arange(count) if images is None else np.asarray(images, dtype=np.int64)
        if image.shape != (len(candidates),) or ((image < 0) | (image >= count)).any():
            raise InputError(f"expected an image from 0 to {count - 1} for each of {len(candidates)} candidates")
        candidates = self._ended(candidates, finished)
        length = lengths(candidates)
        total = np.zeros(len(candidates))
        for table, counts in zip(self._tables, self._ngrams.count(candidates), strict=True):
            weight, scale = _weights(counts, table.idf)
            known = np.flatnonzero(counts.gram != UNKNOWN)
            key = image[counts.sentence[known]] * len(table.idf) + counts.gram[known]
            first = np.searchsorted(table.key, key)
            matches = np.searchsorted(table.key, key, side="right") - first
            # Pair each of the candidates' n-grams with every reference of that image that has it.
            rows = np.repeat(known, matches)
            table_rows = np.arange(len(rows)) + np.repeat(first - (np.cumsum(matches) - matches), matches)
            sentence = counts.sentence[rows]
            overlap = np.minimum(weight[rows], table.weight[table_rows]) * scale[rows] * table.normalised[table_rows]
            penalty = np.exp(-((length[sentence] - table.length[table_rows]) ** 2) / (2 * SIGMA**2))
            total += np.bincount(sentence, overlap * penalty, minlength=len(total))
        return 10 * total / (MAX_N * self._reference_counts[image])
