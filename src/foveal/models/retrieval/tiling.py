"""Scoring pairs of a sentence and an image in bounded tiles, with little padding.

P pairs, G tiles of one image and K sentences.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from foveal.models.retrieval.base import Embeddings

TILE = 32  # sentences, at most
PAIR_BATCH = {"cpu": 512, "gpu": 16384}  # on a CPU, few enough to stay in its cache
TileScorer = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]  # words, regions and their masks give G x K


def score_in_tiles(score: TileScorer, texts: Embeddings, images: Embeddings, pairs: Tensor, training: bool) -> Tensor:
    """One score for each of P x 2 pairs."""
    limit = PAIR_BATCH["cpu" if pairs.device.type == "cpu" else "gpu"]
    with torch.autocast(pairs.device.type, enabled=False):
        if 2 * len(pairs) > len(texts.mask) * len(images.mask):
            return _all_pairs(score, texts, images, limit)[pairs[:, 0], pairs[:, 1]]
        return _some_pairs(score, texts, images, pairs, limit, training)


def tiles(pairs: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each tile's image (G) and sentences (G x K), and each pair's index among the G * K. Spare slots hold 0."""
    order = pairs[:, 1].argsort(stable=True)
    images, counts = pairs[order, 1].unique_consecutive(return_counts=True)
    needed = (counts + size - 1) // size
    shift = (needed.cumsum(0) - needed) * size - (counts.cumsum(0) - counts)
    indices = torch.empty_like(order)
    indices[order] = torch.arange(len(order), device=order.device) + shift.repeat_interleave(counts)
    sentences = pairs.new_zeros(int(needed.sum()) * size).index_put((indices,), pairs[:, 0])
    return images.repeat_interleave(needed), sentences.view(-1, size), indices


def _all_pairs(score: TileScorer, texts: Embeddings, images: Embeddings, limit: int) -> Tensor:
    order = texts.mask.sum(1).argsort(stable=True)
    columns = []
    for sentences in order.split(TILE):
        words, mask = _gather(texts, sentences[None])
        count = limit // len(sentences)
        parts = zip(images.fragments.split(count), images.mask.split(count), strict=True)
        columns.append(torch.cat([score(words, mask, *part) for part in parts]))
    return torch.cat(columns, 1).T[order.argsort()]


def _some_pairs(
    score: TileScorer, texts: Embeddings, images: Embeddings, pairs: Tensor, limit: int, training: bool
) -> Tensor:
    # Each image's sentences go into its tiles by length, and tiles into chunks likewise, so that little is padded.
    lengths = texts.mask.sum(1)
    order = lengths[pairs[:, 0]].argsort(stable=True)
    size = min(TILE, max(1, len(pairs) // len(images.mask) // 2))
    image_indices, sentences, indices = tiles(pairs[order], size)
    by_length = lengths[sentences].amax(1).argsort(stable=True)
    # One gather for all the chunks would be unbounded, but its gradient is much cheaper than one for each.
    chunks = by_length.split(len(by_length) if training else limit // size)
    scores = [score(*_gather(texts, sentences[part]), *_gather(images, image_indices[part])) for part in chunks]
    return torch.cat(scores)[by_length.argsort()].flatten()[indices][order.argsort()]


def _gather(part: Embeddings, indices: Tensor) -> tuple[Tensor, Tensor]:
    """The fragments and masks at some indices, cut to the longest."""
    mask = part.mask[indices]
    longest = int(mask.sum(-1).max())
    fragments = part.fragments[:, :longest].index_select(0, indices.flatten())
    return fragments.unflatten(0, indices.shape), mask[..., :longest]
