"""BLEU (Papineni et al. 2002) and ROUGE-L (Lin 2004) from 0 to 1, as the COCO caption toolkit computes them."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from foveal.metrics.ngrams import MAX_N, UNKNOWN, Ngrams, Tokens, find, reference_images

BETA = 1.2
# The toolkit's guards against dividing by zero.
TINY, SMALL = 1e-15, 1e-9


def bleu(candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> list[float]:
    """BLEU-1 to BLEU-4 of the whole corpus, which is not the mean of its sentences' scores."""
    return bleu_from(bleu_counts(candidates, references).sum(axis=1)).tolist()


def bleu_counts(candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> NDArray[np.float64]:
    """9 x candidates: the matched n-grams for each n, all the n-grams for each n, and the closest reference length."""
    image = reference_images(references)
    ngrams = Ngrams([caption for group in references for caption in group])
    matched, totals = [], []
    by_n = zip(ngrams.count(candidates), ngrams.counts, ngrams.sizes, strict=True)
    for (sentence, gram, frequency), reference_grams, size in by_n:
        # A candidate's count of an n-gram is clipped to its largest count in one of the image's references.
        reference_keys = image[reference_grams.sentence] * size + reference_grams.gram
        keys, key_indices = np.unique(reference_keys, return_inverse=True)
        max_counts = np.zeros(len(keys) + 1, np.int64)  # the extra last entry is for UNKNOWN
        np.maximum.at(max_counts, key_indices, reference_grams.frequency)
        indices = find(keys, np.where(gram == UNKNOWN, UNKNOWN, sentence * size + gram))
        matched.append(np.bincount(sentence, np.minimum(frequency, max_counts[indices]), len(candidates)))
        totals.append(np.bincount(sentence, frequency, len(candidates)))
    closest = [
        min((abs(len(caption) - len(candidate)), len(caption)) for caption in group)[1]
        for candidate, group in zip(candidates, references, strict=True)
    ]
    return np.array([*matched, *totals, closest], dtype=np.float64)


def bleu_from(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """BLEU-1 to BLEU-4 from `bleu_counts` summed over a corpus, or with a column for each of several."""
    matched, totals, closest = counts[:MAX_N], counts[MAX_N:-1], counts[-1]
    brevity = np.exp(np.minimum(0, 1 - (closest + SMALL) / (totals[0] + TINY)))
    products = np.cumprod((matched + TINY) / (totals + SMALL), axis=0)
    return np.array([brevity * product ** (1 / n) for n, product in enumerate(products, 1)])


def _lcs_length(first: Tokens, second: Tokens) -> int:
    """The length of the longest common subsequence, with a row of the usual table held in one integer's bits."""
    positions: dict[Hashable, int] = {}
    for index, token in enumerate(first):
        positions[token] = positions.get(token, 0) | 1 << index
    row = full = (1 << len(first)) - 1
    for token in second:
        matched = row & positions.get(token, 0)
        row = ((row + matched) | (row - matched)) & full
    return len(first) - row.bit_count()


def rouge_l(candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> float:
    """The mean F score, in which precision and recall are each the best over the image's references."""
    total = 0.0
    for candidate, group in zip(candidates, references, strict=True):
        common = [(shared, len(caption)) for caption in group if (shared := _lcs_length(candidate, caption))]
        if common:
            precision = max(shared for shared, _ in common) / len(candidate)
            recall = max(shared / length for shared, length in common)
            total += (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision)
    return total / len(candidates)
