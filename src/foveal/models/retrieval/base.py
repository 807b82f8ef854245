"""What the trained search models share: their examples, the embedding of whole images and sentences, and serving.

B images with K captions and M contrasts each, S sentences, N images, P pairs, T words, R regions, D features,
E text features.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from more_itertools import sliced
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.boxes import Floats
from foveal.data.rows import CaptionRow
from foveal.metrics.retrieval import recall_both_ways
from foveal.models.base import Model, collate, subsample
from foveal.models.regions import Regions, read_regions
from foveal.models.retrieval.matching import Encode, Pairs, rerank_both_ways
from foveal.models.settings import PositiveInt, Probability, Settings
from foveal.models.spec import DataSpec
from foveal.nn.layers import FeatureScaler, MaskedBatchNorm, dot_products
from foveal.nn.masking import masked_mean
from foveal.nn.padding import Array
from foveal.perception.text import clean_text
from foveal.scenes import OnDemand, Scene
from foveal.store.features import FeatureStore

TEXT_BATCH, SCENE_BATCH = 2048, 256
ENCODE_BATCH = 10_000  # training captions, which take several times their final memory on the way
STATISTICS_IMAGES = 1000
VALIDATION_DEPTH = 20
RESIDUAL_SCALE = 0.1
NEAREST_SENTENCES = 10
# A pair is as likely as not to match when it scores this many standard deviations above unrelated pairs.
MATCH_DEVIATIONS = 2.5
LOG_ODDS_PER_DEVIATION = 2.0


@dataclass(frozen=True)
class RetrievalConfig(Settings):
    """The settings that every search model has."""

    residual: bool = True  # start from the text encoder's vectors, and from their alignment with the features
    captions: int = 0  # how many of each image's captions are used, from the first; 0 is all
    linear: bool = True  # a residual on aligned features has no hidden layer, which a few thousand images overfit
    hidden_width: PositiveInt = 1024  # of each branch of the embedding
    embedding_width: PositiveInt = 512  # unless it is a residual on aligned features, whose width it then keeps
    dropout: Probability = 0.3
    memory: int = 8192  # training sentences that are kept, embedded, to tell which images match nearly anything
    hub_share: float = 0.45  # of its cosine with the nearest of them, which an image's scores lose
    max_regions: int = 36
    margin: float = 0.02
    hardest: int = 10  # negatives of each anchor; 0 is all


Config = TypeVar("Config", bound=RetrievalConfig)


class MatchBatch(NamedTuple, Generic[Array]):
    """Images with their captions, so that each is encoded once. Region 0 is the whole image."""

    features: Array  # B x R x D
    boxes: Array  # B x R x 4, as fractions of the image
    mask: Array  # B x R
    sentences: Array  # B x K x E: the text encoder's vectors
    words: Array  # B x K x T
    text_ids: Array  # B x K: the same number for the same text, and 0 for padding
    contrasts: Array  # B x M x 2 x T: the words of a true sentence, and of a false one that differs in a relation


class Embeddings(NamedTuple):
    """Encoded images or sentences. What a model does not use has no width."""

    vectors: Tensor  # N x (D + 1): the unit embedding, then an image's correction for hubness or a sentence's 1
    fragments: Tensor  # N x R x D or S x T x D, of unit length
    mask: Tensor  # N x R or S x T


class Branch(nn.Module):
    """Linear, ReLU, dropout, linear, and then batch norm, or else addition to a given vector."""

    def __init__(self, input_width: int, output_width: int, config: RetrievalConfig, residual: bool) -> None:
        super().__init__()
        linear = residual and config.linear
        hidden = [] if linear else [nn.Linear(input_width, config.hidden_width), nn.ReLU(), nn.Dropout(config.dropout)]
        self.hidden = nn.Sequential(*hidden)
        self.output = nn.Linear(input_width if linear else config.hidden_width, output_width, bias=False)
        self.norm = None if residual else MaskedBatchNorm(output_width)
        if residual:
            nn.init.zeros_(self.output.weight)

    def forward(self, inputs: Tensor, base: Tensor) -> Tensor:
        """N x input_width gives N x output_width at unit length. Only a residual uses `base`, of that shape."""
        delta = self.output(self.hidden(inputs)).float()
        if self.norm is None:
            return F.normalize(base + delta * RESIDUAL_SCALE / delta.shape[-1] ** 0.5, dim=-1)
        return F.normalize(self.norm(delta, delta.new_ones(len(delta), dtype=torch.bool)), dim=-1)


class MemoryBank(nn.Module):
    """The latest embedding of each training sentence, as far as there is room."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.vectors: Tensor = nn.Buffer(torch.zeros(size, width, dtype=torch.float16))
        self.filled: Tensor = nn.Buffer(torch.zeros(size, dtype=torch.bool))

    def update(self, vectors: Tensor, text_ids: Tensor) -> None:
        # Of two sentences with one slot, only the first is written, so that the result is the same on every device.
        indices, first = np.unique(text_ids.cpu().numpy() % len(self.filled), return_index=True)
        self.vectors[indices], self.filled[indices] = vectors.detach()[first].half(), True

    @torch.no_grad()
    def hubness(self, images: Tensor, own: Tensor | None = None) -> Tensor:
        """Each image's mean cosine with its nearest sentences, other than those whose ids `own` gives."""
        usable = self.filled.repeat(len(images), 1)
        if own is not None:
            usable.scatter_(1, own % len(self.filled), False)
        cosines = (images @ self.vectors.T.float()).float().masked_fill_(~usable, -2)
        best = cosines.topk(min(NEAREST_SENTENCES, len(self.filled))).values
        return masked_mean(best[..., None], best > -2)[:, 0]


def used_captions(config: RetrievalConfig, row: CaptionRow) -> tuple[str, ...]:
    return row.captions[: config.captions or None]


class RetrievalModel(Model[Config, MatchBatch]):
    """Embeds whole images and sentences, if its spec has a text width. An architecture supplies `batch_loss`."""

    task = "search"
    reads = CaptionRow
    metric = "rsum"
    reads_regions = False

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec)
        self.aligned = config.residual and spec.aligned
        self.scaler = FeatureScaler(spec.feature_width)
        width = spec.feature_width if self.aligned else config.embedding_width
        if self.shortlists:
            self.text_scaler = FeatureScaler(spec.text_width)
            self.image_branch = Branch(spec.feature_width, width, config, self.aligned)
            self.text_branch = Branch(spec.text_width, width, config, self.aligned)
        has_memory = self.shortlists and config.memory and config.hub_share
        self.memory = MemoryBank(config.memory, width) if has_memory else None
        self.steps: Tensor = nn.Buffer(torch.zeros(()))
        # The mean and deviation of unrelated pairs' scores.
        self.negative_stats: Tensor = nn.Buffer(torch.tensor([0.0, 1.0]))

    @property
    def shortlists(self) -> bool:
        return self.spec.text_width > 0

    @classmethod
    def build_spec(cls, config: Config, rows: Sequence[CaptionRow], feature_store: FeatureStore) -> DataSpec:
        widths = len(feature_store.scene(rows[0].image).vector), feature_store.phrases(rows[0].captions[:1]).shape[1]
        return DataSpec(widths[0], text_width=widths[1], aligned=feature_store.pipeline.features is None)

    def examples(
        self, rows: Sequence[CaptionRow], feature_store: FeatureStore, training: bool
    ) -> Sequence[MatchBatch[np.ndarray]]:
        scenes = feature_store.scenes([row.image for row in rows])
        captions = [[clean_text(text) for text in used_captions(self.config, row)] for row in rows]
        indices = {text: index for index, text in enumerate(dict.fromkeys(text for own in captions for text in own))}
        sentences = np.empty((len(indices), self.spec.text_width), np.float16)
        for block, texts in zip(sliced(sentences, ENCODE_BATCH), sliced([*indices], ENCODE_BATCH), strict=True):
            block[:] = self.sentence_vectors(texts, feature_store.phrases)

        def example(row: int) -> MatchBatch[np.ndarray]:
            own = np.array([indices[text] for text in captions[row]], np.int64)
            vectors, words = sentences[own].astype(np.float32), self.word_ids(captions[row])
            return MatchBatch(*self.regions(scenes[row]), vectors, words, own + 1, np.zeros((0, 2, 0), np.int64))

        return OnDemand(range(len(rows)), example)

    def init_from_data(
        self,
        rows: Sequence[CaptionRow],
        examples: Sequence[MatchBatch[np.ndarray]],
        feature_store: FeatureStore,
        fresh: bool,
    ) -> None:
        if fresh:
            sample = subsample(examples, STATISTICS_IMAGES)
            self.scaler.fit([example.features for example in sample])
            if self.shortlists:
                self.text_scaler.fit([example.sentences[:1] for example in sample])

    def regions(self, scene: Scene) -> Regions[np.ndarray]:
        return read_regions(scene, slice(self.config.max_regions if self.reads_regions else 0))

    def sentence_vectors(self, texts: Sequence[str], encode: Encode) -> Floats:
        return encode(texts) if self.shortlists else np.zeros((len(texts), 0), np.float32)

    def word_ids(self, texts: Sequence[str]) -> np.ndarray:
        """S x T, padded."""
        return np.zeros((len(texts), 0), np.int64)

    def image_fragments(self, features: Tensor, boxes: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return features[:, :0], mask[:, :0]

    def text_fragments(self, words: Tensor) -> tuple[Tensor, Tensor]:
        return words[..., None].float(), words > 0

    def embed_images(self, image_vectors: Tensor, own: Tensor | None = None) -> Tensor:
        """N x D image vectors give `Embeddings.vectors`. `own` is for training, as in `MemoryBank.hubness`."""
        if not self.shortlists:
            return image_vectors[:, :0]
        vectors = self.image_branch(self.scaler(image_vectors[:, None])[:, 0], image_vectors)
        hubness = self.memory.hubness(vectors, own) if self.memory else vectors.new_zeros(len(vectors))
        return torch.cat([vectors, -self.config.hub_share * hubness[:, None]], 1)

    def embed_texts(self, sentences: Tensor) -> Tensor:
        if not self.shortlists:
            return sentences
        return F.pad(self.text_branch(self.text_scaler(sentences[:, None])[:, 0], sentences), (0, 1), value=1)

    def pair_scores(self, texts: Embeddings, images: Embeddings, pairs: Tensor) -> Tensor:
        """One score for each of P x 2 pairs."""
        return dot_products(texts.vectors, images.vectors)[pairs[:, 0], pairs[:, 1]]

    @abstractmethod
    def batch_loss(self, texts: Embeddings, images: Embeddings, matches: Tensor, stage: str) -> tuple[Tensor, Tensor]:
        """The loss, given which of S x N pairs match; and the scores of some unrelated pairs."""

    def encode_batch(self, batch: MatchBatch) -> tuple[Embeddings, Embeddings, Tensor]:
        """The batch's sentences without padding, its images, and the image of each sentence."""
        mask = batch.text_ids > 0
        texts = Embeddings(self.embed_texts(batch.sentences[mask]), *self.text_fragments(batch.words[mask]))
        if self.training and self.memory:
            self.memory.update(texts.vectors[:, :-1], batch.text_ids[mask])
        vectors = self.embed_images(batch.features[:, 0], batch.text_ids if self.training else None)
        return (
            texts,
            Embeddings(vectors, *self.image_fragments(batch.features, batch.boxes, batch.mask)),
            mask.nonzero()[:, 0],
        )

    def forward(self, batch: MatchBatch) -> Tensor:
        """Each image's score with each of its own captions: B x K."""
        texts, images, owners = self.encode_batch(batch)
        pairs = torch.stack([torch.arange(len(owners), device=owners.device), owners], 1)
        scores = self.pair_scores(texts, images, pairs)
        return scores.new_zeros(batch.text_ids.shape).masked_scatter(batch.text_ids > 0, scores)

    def loss(self, batch: MatchBatch, stage: str) -> Tensor:
        texts, images, _ = self.encode_batch(batch)
        matches = (batch.text_ids[batch.text_ids > 0][:, None, None] == batch.text_ids).any(-1)
        with torch.autocast(matches.device.type, enabled=False):
            loss, unrelated = self.batch_loss(texts, images, matches, stage)
        if self.training and len(unrelated) > 1:
            self.steps += 1
            moments = torch.stack([unrelated.mean(), unrelated.std().clamp(min=1e-4)])
            self.negative_stats.lerp_(moments.detach(), (1 / self.steps).clamp(min=0.3))
        return loss

    def validate(self, batches: Iterable[MatchBatch]) -> dict[str, float]:
        parts = [self.encode_batch(batch) for batch in batches]
        starts = np.cumsum([0, *(len(images.vectors) for _, images, _ in parts)])
        owners = np.concatenate([part[2].cpu().numpy() + base for part, base in zip(parts, starts, strict=False)])
        texts, images = _concatenate([part[0] for part in parts]), _concatenate([part[1] for part in parts])
        first = dot_products(texts.vectors, images.vectors).cpu().numpy()
        depth = VALIDATION_DEPTH if self.shortlists else 0
        return recall_both_ways(*rerank_both_ways(first, depth, partial(self._scores, texts, images)), owners)

    @torch.no_grad()
    def match(self, texts: Sequence[str], scenes: Sequence[Scene], pairs: Pairs, encode: Encode) -> Floats:
        scores = np.zeros(len(pairs), np.float32)
        # Sentences of like length go together, so that little is padded.
        by_length = np.array(sorted(np.unique(pairs[:, 0]), key=lambda index: len(texts[index])), np.intp)
        for sentences, rows, first in _blocks(pairs[:, 0], by_length, TEXT_BATCH):
            encoded = self.encode_texts([texts[index] for index in sentences], encode)
            for image_indices, within, second in _blocks(pairs[rows, 1], np.unique(pairs[rows, 1]), SCENE_BATCH):
                images = self.encode_scenes([scenes[index] for index in image_indices])
                scores[rows[within]] = self._scores(encoded, images, np.stack([first[within], second], 1))
        mean, deviation = self.negative_stats.tolist()
        return LOG_ODDS_PER_DEVIATION * ((scores - mean) / deviation - MATCH_DEVIATIONS)

    @torch.no_grad()
    def text_vectors(self, texts: Sequence[str], encode: Encode) -> Floats:
        return self.embed_texts(self._tensor(encode(texts))).cpu().numpy()

    @torch.no_grad()
    def scene_vectors(self, scenes: Sequence[Scene]) -> Floats:
        image_vectors = self._tensor(np.array([scene.vector for scene in scenes]))
        return torch.cat([self.embed_images(part) for part in image_vectors.split(SCENE_BATCH)]).cpu().numpy()

    def encode_texts(self, texts: Sequence[str], encode: Encode) -> Embeddings:
        sentences, words = self._tensor(self.sentence_vectors(texts, encode)), self._tensor(self.word_ids(texts))
        return Embeddings(self.embed_texts(sentences), *self.text_fragments(words))

    def encode_scenes(self, scenes: Sequence[Scene]) -> Embeddings:
        regions = collate([self.regions(scene) for scene in scenes], self.steps.device)
        return Embeddings(self.embed_images(regions.features[:, 0]), *self.image_fragments(*regions))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.steps.device)

    def _scores(self, texts: Embeddings, images: Embeddings, pairs: Pairs) -> Floats:
        return self.pair_scores(texts, images, self._tensor(pairs)).cpu().numpy()


def _blocks(column: np.ndarray, items: np.ndarray, size: int) -> Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each run of `size` items: those items, the rows of `column` that name one, and which one each names."""
    index = np.zeros(column.max(initial=0) + 1, np.intp)
    index[items] = np.arange(len(items))
    block, within = np.divmod(index[column], size)
    for number, chunk in enumerate(sliced(items, size)):
        rows = np.flatnonzero(block == number)
        yield chunk, rows, within[rows]


def _concatenate(parts: Sequence[Embeddings]) -> Embeddings:
    longest = max(part.mask.shape[1] for part in parts)
    return Embeddings(
        torch.cat([part.vectors for part in parts]),
        torch.cat([F.pad(part.fragments, (0, 0, 0, longest - part.mask.shape[1])) for part in parts]),
        torch.cat([F.pad(part.mask, (0, longest - part.mask.shape[1])) for part in parts]),
    )
