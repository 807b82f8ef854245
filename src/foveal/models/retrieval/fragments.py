"""What the fine-grained matchers share: words and regions as fragments, cross attention, pair scoring and the loss.

S sentences, N images, P pairs, T words, R regions, D features, G tiles of one image and K sentences.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.data.rows import CaptionRow
from foveal.models.retrieval.base import Embeddings, MatchBatch, RetrievalConfig, RetrievalModel, used_captions
from foveal.models.retrieval.matching import WHOLE_IMAGE, Encode
from foveal.models.settings import PositiveFloat, PositiveInt, Schedule
from foveal.models.spec import DataSpec
from foveal.nn.layers import Recurrent, dot_products, principal_axes
from foveal.nn.losses import ranking_loss
from foveal.nn.masking import masked_softmax
from foveal.nn.padding import pad_ids
from foveal.scenes import Scene
from foveal.store.features import FeatureStore
from foveal.text.phrases import visual_words
from foveal.text.vocabulary import PAD, UNKNOWN, Vocabulary
from foveal.text.words import split_words

ALL_NEGATIVES, RANKING = "all-negatives", "ranking"
TILE = 32  # sentences, at most
PAIR_BATCH = {"cpu": 512, "gpu": 16384}  # on a CPU, few enough to stay in its cache
PAPER_WORD_WIDTH = 300
# Factors on the learning rate. A word's entries are near 1, and layers that start out aligned soon overfit.
WORD_RATE, ALIGNED_RATE = 10.0, 0.2


@dataclass(frozen=True)
class FragmentConfig(RetrievalConfig):
    width: PositiveInt = 256  # of a word or a region
    context_width: PositiveInt = 32  # of each direction of the words' GRU; without `residual`, it is `width`
    min_count: int = 4  # of a word in the vocabulary
    max_words: PositiveInt = 12  # with `residual`, function words and unknown ones do not count
    sharpness: PositiveFloat = 9.0  # of the attention from words to regions
    share: float = 0.04  # of the fragments' score, beside the embedding's cosine, on aligned features
    trust: float = 0.4  # times that share outside training, since fragments fit training images better than new ones
    negatives: int = 3  # sentences and images scored against each, the nearest in the embedding; 0 is the whole batch


# What SCAN and its successors do, where the defaults above differ.
PAPER_SETTINGS: dict[str, Any] = {
    "residual": False,
    "width": 1024,
    "max_words": 80,
    "margin": 0.2,
    "hardest": 1,
    "negatives": 0,
}
# From a random start, training on the hardest negatives alone can collapse.
PAPER_STAGES = {
    ALL_NEGATIVES: Schedule(1, 128, 2e-4, decay="none", clip_norm=2),
    RANKING: Schedule(29, 128, 2e-4, decay="none", clip_norm=2),
    "fine": Schedule(10, 128, 2e-5, decay="none", clip_norm=2),
}
SMALL_STAGES = {RANKING: Schedule(3, 256, 8e-4, weight_decay=0.1, warmup_steps=5, validate_every=3, min_steps=30)}
Config = TypeVar("Config", bound=FragmentConfig)


def cross_attention(dots: Tensor, query_mask: Tensor, context_mask: Tensor, sharpness: float) -> Tensor:
    """SCAN's weights (Lee et al., ECCV 2018), from ... x Q x C cosines and masks of ... x Q and ... x C.

    Each fragment of the context is normalised over the queries, and then each query takes a softmax over the context.
    """
    relevance = F.leaky_relu(dots, 0.1) * query_mask[..., None]
    scale = sharpness * (relevance.square().sum(-2, keepdim=True) + 1e-8).rsqrt()
    return masked_softmax(relevance * scale, context_mask[..., None, :])


def word_region_dots(words: Tensor, regions: Tensor) -> Tensor:
    """G x K x T x D and G x R x D give G x K x T x R. Words of 1 x K x T x D take a single matrix product."""
    return torch.einsum("gktd,grd->gktr", words, regions)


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


class FragmentMatcher(RetrievalModel[Config]):
    """An architecture supplies `similarity`. With `residual`, a share of it is added to the embedding's cosine."""

    reads_regions = True

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec)
        self.project_regions = nn.Linear(spec.feature_width, config.width)
        word_width = config.width if config.residual else PAPER_WORD_WIDTH
        self.embed_words = nn.Embedding(len(spec.vocabulary), word_width)
        nn.init.uniform_(self.embed_words.weight, -0.1, 0.1)
        self.context = Recurrent(
            word_width, config.context_width if config.residual else config.width, bidirectional=True
        )
        if config.residual:
            self.adjust_words = nn.Linear(2 * config.context_width, config.width, bias=False)
            nn.init.zeros_(self.adjust_words.weight)

    @abstractmethod
    def similarity(self, words: Tensor, word_mask: Tensor, regions: Tensor, region_mask: Tensor) -> Tensor:
        """G x K scores, from words (G x K x T x D, or 1 x K x T x D for all tiles alike) and regions (G x R x D)."""

    def relate_words(self, words: Tensor, mask: Tensor) -> Tensor:
        return words

    def relate_regions(self, regions: Tensor, boxes: Tensor, mask: Tensor) -> Tensor:
        return regions

    def rate_factor(self, parameter_name: str) -> float:
        if self.config.residual and parameter_name.startswith("embed_words"):
            return WORD_RATE
        adjusts = parameter_name.startswith(("project_regions", "adjust_words", "word_graph", "region_graph"))
        return ALIGNED_RATE if self.aligned and adjusts else 1.0

    @classmethod
    def build_spec(cls, config: Config, rows: Sequence[CaptionRow], feature_store: FeatureStore) -> DataSpec:
        split = visual_words if config.residual else split_words
        sentences = (split(text) for row in rows for text in used_captions(config, row))
        spec = replace(
            super().build_spec(config, rows, feature_store), vocabulary=Vocabulary.build(sentences, config.min_count)
        )
        return spec if config.residual else replace(spec, text_width=0)

    def init_from_data(
        self,
        rows: Sequence[CaptionRow],
        examples: Sequence[MatchBatch[np.ndarray]],
        feature_store: FeatureStore,
        fresh: bool,
    ) -> None:
        """Start each word from the text encoder's vector for it, and project both sides on the words' main axes."""
        super().init_from_data(rows, examples, feature_store, fresh)
        words = self.spec.vocabulary.words
        if not (fresh and self.config.residual and len(words) > 1):
            return
        vectors = torch.from_numpy(feature_store.phrases(words))
        vectors = vectors - vectors.mean(0)
        axes = principal_axes(vectors, self.config.width).T
        with torch.no_grad():
            self.embed_words.weight[-len(words) :, : len(axes)] = F.normalize(vectors @ axes.T) * len(axes) ** 0.5
            if self.aligned:
                self.project_regions.weight[: len(axes)] = axes

    def words_of(self, text: str) -> list[str]:
        """Those that are read. The sentence's own vector stands for any that a residual model does not know."""
        words = split_words(text)
        if self.config.residual:
            ids = self.spec.vocabulary.encode(words)
            words = [word for word, known in zip(words, ids, strict=True) if known != UNKNOWN]
        return words[: self.config.max_words]

    def word_ids(self, texts: Sequence[str]) -> np.ndarray:
        return pad_ids(self.spec.vocabulary.encode(self.words_of(text)) or [UNKNOWN] for text in texts)

    def text_fragments(self, words: Tensor) -> tuple[Tensor, Tensor]:
        mask, embedded = words != PAD, self.embed_words(words)
        states = self.context(embedded, mask)[0]
        encoded = embedded + self.adjust_words(states) if self.config.residual else torch.add(*states.chunk(2, -1))
        return self.relate_words(F.normalize(encoded.float(), dim=-1), mask), mask

    def image_fragments(self, features: Tensor, boxes: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        regions = F.normalize(self.project_regions(self.scaler(features)).float(), dim=-1)
        return self.relate_regions(regions, boxes, mask), mask

    def pair_scores(self, texts: Embeddings, images: Embeddings, pairs: Tensor) -> Tensor:
        with torch.autocast(pairs.device.type, enabled=False):
            limit = PAIR_BATCH["cpu" if pairs.device.type == "cpu" else "gpu"]
            if 2 * len(pairs) > len(texts.mask) * len(images.mask):
                scores = self._all_pairs(texts, images, limit)[pairs[:, 0], pairs[:, 1]]
            else:
                scores = self._some_pairs(texts, images, pairs, limit)
        if not self.config.residual:
            return scores
        share = self.config.share * (1.0 if self.training else self.config.trust) if self.aligned else 1.0
        return super().pair_scores(texts, images, pairs) + share * scores

    def _all_pairs(self, texts: Embeddings, images: Embeddings, limit: int) -> Tensor:
        order = texts.mask.sum(1).argsort(stable=True)
        columns = []
        for sentences in order.split(TILE):
            words, mask = _gather(texts, sentences[None])
            count = limit // len(sentences)
            parts = zip(images.fragments.split(count), images.mask.split(count), strict=True)
            columns.append(torch.cat([self.similarity(words, mask, *part) for part in parts]))
        return torch.cat(columns, 1).T[order.argsort()]

    def _some_pairs(self, texts: Embeddings, images: Embeddings, pairs: Tensor, limit: int) -> Tensor:
        # Each image's sentences go into its tiles by length, and tiles into chunks likewise, so that little is padded.
        lengths = texts.mask.sum(1)
        order = lengths[pairs[:, 0]].argsort(stable=True)
        size = min(TILE, max(1, len(pairs) // len(images.mask) // 2))
        image_indices, sentences, indices = tiles(pairs[order], size)
        by_length = lengths[sentences].amax(1).argsort(stable=True)
        # One gather for all the chunks would be unbounded, but its gradient is much cheaper than one for each.
        chunks = by_length.split(len(by_length) if self.training else limit // size)
        scores = [
            self.similarity(*_gather(texts, sentences[part]), *_gather(images, image_indices[part])) for part in chunks
        ]
        return torch.cat(scores)[by_length.argsort()].flatten()[indices][order.argsort()]

    def batch_loss(self, texts: Embeddings, images: Embeddings, matches: Tensor, stage: str) -> tuple[Tensor, Tensor]:
        config = self.config
        margin, hardest = config.margin, 0 if stage == ALL_NEGATIVES else config.hardest
        # Batches are shuffled, so the image after a sentence's own is a random one.
        unrelated = matches.roll(1, 1) & ~matches
        scored, loss = torch.ones_like(matches), torch.zeros(())
        if config.residual:
            first = dot_products(texts.vectors, images.vectors)
            loss = _bidirectional_loss(first, matches, margin, hardest, scored)
            if config.negatives:
                candidates = first.detach().masked_fill(matches, -torch.inf)
                scored = matches | unrelated
                for axis in (0, 1):
                    scored.scatter_(
                        axis, candidates.topk(min(config.negatives, candidates.shape[axis]), axis).indices, True
                    )
        values = self.pair_scores(texts, images, scored.nonzero())
        scores = values.new_zeros(scored.shape).masked_scatter(scored, values)
        return loss + _bidirectional_loss(scores, matches, margin, hardest, scored), scores[unrelated]

    @torch.no_grad()
    def attended(self, text: str, scene: Scene, encode: Encode) -> list[tuple[str, int, float]]:
        texts, images = self.encode_texts([text], encode), self.encode_scenes([scene])
        dots = texts.fragments[0] @ images.fragments[0].T
        weights = cross_attention(dots, texts.mask[0], images.mask[0], self.config.sharpness)
        best = (weights * dots).argmax(-1).tolist()  # a weight alone is high wherever the other words are weak
        triples = zip(self.words_of(text), best, dots.tolist(), strict=False)
        return [(word, index - 1 if index else WHOLE_IMAGE, row[index]) for word, index, row in triples]


def _gather(part: Embeddings, indices: Tensor) -> tuple[Tensor, Tensor]:
    """The fragments and masks at some indices, cut to the longest."""
    mask = part.mask[indices]
    longest = int(mask.sum(-1).max())
    fragments = part.fragments[:, :longest].index_select(0, indices.flatten())
    return fragments.unflatten(0, indices.shape), mask[..., :longest]


def _bidirectional_loss(scores: Tensor, matches: Tensor, margin: float, hardest: int, scored: Tensor) -> Tensor:
    ways = (scores, matches, scored), (scores.T, matches.T, scored.T)
    return torch.stack([ranking_loss(table, match, margin, hardest, known) for table, match, known in ways]).sum()
