"""What the fine-grained matchers share: words and regions as fragments, cross attention, scores and losses.

S sentences, N images, P pairs, T words, R regions, D features, G tiles of one image and K sentences.
"""

import random
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.data.rows import CaptionRow, PairRow
from foveal.models.retrieval.base import Embeddings, MatchBatch, RetrievalConfig, RetrievalModel, used_captions
from foveal.models.retrieval.layout import LayoutEncoder, box_layout, layout_scores
from foveal.models.retrieval.matching import WHOLE_IMAGE, Encode
from foveal.models.retrieval.relation_sentences import relation_rows, swapped_pairs
from foveal.models.retrieval.tiling import score_in_tiles
from foveal.models.settings import PositiveFloat, PositiveInt, Schedule
from foveal.models.spec import DataSpec
from foveal.nn.layers import Recurrent, dot_products, principal_axes
from foveal.nn.losses import ranking_loss
from foveal.nn.masking import masked_softmax
from foveal.nn.padding import pad_ids
from foveal.scenes import OnDemand, Scene
from foveal.store.features import FeatureStore
from foveal.text.lexicon import DIRECTIONS
from foveal.text.phrases import visual_words
from foveal.text.vocabulary import PAD, UNKNOWN, Vocabulary
from foveal.text.words import split_words

ALL_NEGATIVES, RANKING = "all-negatives", "ranking"
PAPER_WORD_WIDTH = 300
LAYOUT_PENALTY = 0.02
MIN_TEMPERATURE = 1e-3  # of the loss on contrasts, which is otherwise half the margin
# Factors on the learning rate. A word's entries are near 1, and the layout score starts from nothing.
WORD_RATE, LAYOUT_RATE = 10.0, 25.0


@dataclass(frozen=True)
class FragmentConfig(RetrievalConfig):
    width: PositiveInt = 256  # of a word or a region
    context_width: PositiveInt = 32  # of each direction of the words' GRU; without `residual`, it is `width`
    min_count: int = 4  # of a word in the vocabulary
    max_words: PositiveInt = 12  # with `residual`, those outside the vocabulary do not count
    function_words: bool = False  # with `residual`, read them as the context of the other words
    layout: float = 0.0  # the weight of the score for where things lie
    relation_sentences: int = 0  # contrasts that are made from each image's boxes
    swapped_captions: int = 0  # and from its captions
    contrast_weight: float = 0.1  # of their loss
    sharpness: PositiveFloat = 9.0  # of the attention from words to regions
    share: float = 0.04  # of the fragments' score, beside the embedding's cosine, on aligned features
    trust: float = 0.4  # times that share outside training, since fragments fit training images better than new ones
    aligned_rate: float = 0.2  # times the learning rate, for layers that start out aligned and soon overfit
    negatives: int = 3  # sentences and images scored against each, the nearest in the embedding; 0 is the whole batch


# A run that is older than a setting gets the default above, so what came later is turned on here.
SMALL_SETTINGS: dict[str, Any] = {
    "function_words": True,
    "max_words": 24,
    "layout": 0.04,
    "relation_sentences": 6,
    "swapped_captions": 2,
}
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
SMALL_STAGES = {RANKING: Schedule(3, 256, 8e-4, weight_decay=0.1, warmup_steps=5, validate_every=3, min_steps=60)}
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


class FragmentMatcher(RetrievalModel[Config]):
    """An architecture supplies `similarity`. With `residual`, a share of it is added to the embedding's cosine.

    With `layout`, each fragment is followed by what `layout_scores` needs of it.
    """

    reads_regions = True
    uses_unlabelled = True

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
        self.layout = LayoutEncoder(len(spec.vocabulary)) if config.layout else None
        names = map(spec.vocabulary.word, range(len(spec.vocabulary)))
        visual = [bool(visual_words(word)) and word not in DIRECTIONS for word in names]
        self.is_visual: Tensor = nn.Buffer(torch.tensor(visual), persistent=False)

    @abstractmethod
    def similarity(self, words: Tensor, word_mask: Tensor, regions: Tensor, region_mask: Tensor) -> Tensor:
        """G x K scores, from words (G x K x T x D, or 1 x K x T x D for all tiles alike) and regions (G x R x D)."""

    def relate_words(self, words: Tensor, mask: Tensor) -> Tensor:
        return words

    def relate_regions(self, regions: Tensor, boxes: Tensor, mask: Tensor) -> Tensor:
        return regions

    def rate_factor(self, parameter_name: str) -> float:
        if self.config.residual and parameter_name.startswith("layout"):
            return LAYOUT_RATE
        if self.config.residual and parameter_name.startswith("embed_words"):
            return WORD_RATE
        adjusts = parameter_name.startswith(("project_regions", "adjust_words", "word_graph", "region_graph"))
        return self.config.aligned_rate if self.aligned and adjusts else 1.0

    @classmethod
    def synthesise(cls, config: Config, images: Sequence[Path], feature_store: FeatureStore) -> Sequence[PairRow]:
        return relation_rows(images, feature_store, config.relation_sentences)

    @classmethod
    def build_spec(cls, config: Config, rows: Sequence[CaptionRow | PairRow], feature_store: FeatureStore) -> DataSpec:
        captioned = [row for row in rows if isinstance(row, CaptionRow)]
        texts = [text for row in captioned for text in used_captions(config, row)]
        texts += [row.caption for row in rows if isinstance(row, PairRow)]
        split = visual_words if config.residual and not config.function_words else split_words
        vocabulary = Vocabulary.build(map(split, texts), config.min_count)
        spec = replace(super().build_spec(config, captioned, feature_store), vocabulary=vocabulary)
        return spec if config.residual else replace(spec, text_width=0)

    def examples(
        self, rows: Sequence[CaptionRow | PairRow], feature_store: FeatureStore, training: bool
    ) -> Sequence[MatchBatch[np.ndarray]]:
        """Each image with its captions and its contrasts. One that has only contrasts is an example too."""
        made: dict[Path, list[tuple[str, str]]] = defaultdict(list)
        for row in rows:
            if isinstance(row, PairRow):
                made[row.image].append((row.caption, row.negative))
        captioned = [row for row in rows if isinstance(row, CaptionRow)]
        with_captions = {row.image for row in captioned}
        captioned += [CaptionRow(image) for image in made if image not in with_captions]
        plain = super().examples(captioned, feature_store, training)

        def example(index: int) -> MatchBatch[np.ndarray]:
            row, rng = captioned[index], random.Random(int(torch.randint(2**31, ())))
            pairs = [*made.get(row.image, ()), *swapped_pairs(row.captions, rng, self.config.swapped_captions)]
            words = self.word_ids([text for pair in pairs for text in pair])
            return plain[index]._replace(contrasts=words.reshape(len(pairs), 2, words.shape[1]))

        return OnDemand(range(len(captioned)), example) if training else plain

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
        fragments = self.relate_words(F.normalize(encoded.float(), dim=-1), mask)
        if self.layout is not None:
            fragments = torch.cat([fragments, self.layout(words, mask)], -1)
        if self.config.residual and self.config.function_words:
            return _keep(fragments, mask & self.is_visual[words])
        return fragments, mask

    def image_fragments(self, features: Tensor, boxes: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        regions = F.normalize(self.project_regions(self.scaler(features)).float(), dim=-1)
        regions = self.relate_regions(regions, boxes, mask)
        return regions if self.layout is None else torch.cat([regions, box_layout(boxes)], -1), mask

    def pair_scores(self, texts: Embeddings, images: Embeddings, pairs: Tensor) -> Tensor:
        scores = score_in_tiles(self._tile_scores, texts, images, pairs, self.training)
        return super().pair_scores(texts, images, pairs) + scores if self.config.residual else scores

    def _tile_scores(self, words: Tensor, word_mask: Tensor, regions: Tensor, region_mask: Tensor) -> Tensor:
        config = self.config
        words, expected = words.tensor_split([config.width], -1)
        regions, found = regions.tensor_split([config.width], -1)
        share = config.share * (1.0 if self.training else config.trust) if self.aligned else 1.0
        scores = share * self.similarity(words, word_mask, regions, region_mask)
        if self.layout is None:
            return scores
        return scores + config.layout * layout_scores(
            word_region_dots(words, regions), expected, word_mask, found, region_mask
        )

    def loss(self, batch: MatchBatch, stage: str) -> Tensor:
        captioned, contrasted = batch.text_ids.any(1), batch.contrasts.flatten(1).any(1)
        loss = batch.features.new_zeros(())
        if captioned.any():
            loss = loss + super().loss(MatchBatch(*(field[captioned] for field in batch)), stage)
        if contrasted.any():
            contrast_loss = self.contrast_loss(MatchBatch(*(field[contrasted] for field in batch)))
            loss = loss + self.config.contrast_weight * contrast_loss
        return loss

    def contrast_loss(self, batch: MatchBatch) -> Tensor:
        """A logistic loss on each true sentence's lead over its false twin. The embedding has no part in it, so
        these sentences cost no pass of the text encoder."""
        mask = batch.contrasts[:, :, 0, 0] != PAD
        words, owners = batch.contrasts[mask].flatten(0, 1), mask.nonzero()[:, 0].repeat_interleave(2)
        texts = Embeddings(words[:, :0], *self.text_fragments(words))
        images = Embeddings(batch.mask[:, :0], *self.image_fragments(batch.features, batch.boxes, batch.mask))
        pairs = torch.stack([torch.arange(len(owners), device=owners.device), owners], 1)
        true, false = score_in_tiles(self._tile_scores, texts, images, pairs, self.training).view(-1, 2).T
        return F.softplus((false - true) / max(self.config.margin / 2, MIN_TEMPERATURE)).mean()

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
        loss = loss + _bidirectional_loss(scores, matches, margin, hardest, scored)
        # Most captions say nothing of where things lie, and whatever their words expected would be noise.
        expected = texts.fragments[..., config.width :].square().sum(-1)
        return loss + LAYOUT_PENALTY * (expected * texts.mask).sum(1).mean(), scores[unrelated]

    @torch.no_grad()
    def attended(self, text: str, scene: Scene, encode: Encode) -> list[tuple[str, int, float]]:
        texts, images = self.encode_texts([text], encode), self.encode_scenes([scene])
        width, words = self.config.width, self.words_of(text)
        if self.config.residual and self.config.function_words:
            words = [*compress(words, self.is_visual[self.spec.vocabulary.encode(words)].tolist())]
        dots = texts.fragments[0, :, :width] @ images.fragments[0, :, :width].T
        weights = cross_attention(dots, texts.mask[0], images.mask[0], self.config.sharpness)
        best = (weights * dots).argmax(-1).tolist()  # a weight alone is high wherever the other words are weak
        triples = zip(words, best, dots.tolist(), strict=False)
        return [(word, index - 1 if index else WHOLE_IMAGE, row[index]) for word, index, row in triples]


def _keep(fragments: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """Move the kept ones of S x T x D to the front, and give their mask. A sentence with none keeps its first."""
    order = (~kept).to(torch.uint8).argsort(dim=1, stable=True)
    counts = kept.sum(1, keepdim=True).clamp(min=1)
    order = order[:, : int(counts.max())]
    mask = torch.arange(order.shape[1], device=order.device) < counts
    return fragments.gather(1, order[..., None].expand(-1, -1, fragments.shape[-1])), mask


def _bidirectional_loss(scores: Tensor, matches: Tensor, margin: float, hardest: int, scored: Tensor) -> Tensor:
    ways = (scores, matches, scored), (scores.T, matches.T, scored.T)
    return torch.stack([ranking_loss(table, match, margin, hardest, known) for table, match, known in ways]).sum()
