"""What the trained search models share: their examples, the embedding of whole images and sentences, and serving.

B images with K captions each, S sentences, N images, P pairs, T words, R regions, D features, E text features.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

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
from foveal.nn.layers import FeatureScaler, MaskedBatchNorm, products
from foveal.nn.masking import masked_mean
from foveal.perception.text import clean_text
from foveal.scenes import OnDemand, Scene

if TYPE_CHECKING:
    from foveal.store.features import FeatureStore

SENTENCES_AT_ONCE, SCENES_AT_ONCE = 2048, 256
ENCODED_AT_ONCE = 10_000  # training captions, which take several times their final memory on the way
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


class MatchBatch(NamedTuple):
    """Images with their captions, so that each is encoded once. Region 0 is the whole image."""

    features: Any  # B x R x D
    boxes: Any  # B x R x 4, as fractions of the image
    mask: Any  # B x R
    sentences: Any  # B x K x E: the text encoder's vectors
    words: Any  # B x K x T
    identity: Any  # B x K: the same number for the same text, and 0 for padding


class Side(NamedTuple):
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

    def forward(self, inputs: Tensor, start: Tensor) -> Tensor:
        """N x input_width gives N x output_width at unit length. Only a residual uses `start`, of that shape."""
        change = self.output(self.hidden(inputs)).float()
        if self.norm is None:
            return F.normalize(start + change * RESIDUAL_SCALE / change.shape[-1] ** 0.5, dim=-1)
        return F.normalize(self.norm(change, change.new_ones(len(change), dtype=torch.bool)), dim=-1)


class SentenceMemory(nn.Module):
    """The latest embedding of each training sentence, as far as there is room."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.vectors: Tensor = nn.Buffer(torch.zeros(size, width, dtype=torch.float16))
        self.filled: Tensor = nn.Buffer(torch.zeros(size, dtype=torch.bool))

    def keep(self, vectors: Tensor, identity: Tensor) -> None:
        # Of two sentences with one place, only the first is written, so that the result is the same on every device.
        places, first = np.unique(identity.cpu().numpy() % len(self.filled), return_index=True)
        self.vectors[places], self.filled[places] = vectors.detach()[first].half(), True

    @torch.no_grad()
    def hubness(self, images: Tensor, own: Tensor | None = None) -> Tensor:
        """Each image's mean cosine with its nearest sentences, other than those whose identities `own` gives."""
        usable = self.filled.repeat(len(images), 1)
        if own is not None:
            usable.scatter_(1, own % len(self.filled), False)
        products = (images @ self.vectors.T.float()).float().masked_fill_(~usable, -2)
        best = products.topk(min(NEAREST_SENTENCES, len(self.filled))).values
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
        remembers = self.shortlists and config.memory and config.hub_share
        self.memory = SentenceMemory(config.memory, width) if remembers else None
        self.steps: Tensor = nn.Buffer(torch.zeros(()))
        self.unrelated: Tensor = nn.Buffer(torch.tensor([0.0, 1.0]))  # the mean and deviation of such pairs' scores

    @property
    def shortlists(self) -> bool:
        return self.spec.text_width > 0

    @classmethod
    def build_spec(cls, config: Config, rows: Sequence[CaptionRow], feature_store: "FeatureStore") -> DataSpec:
        widths = len(feature_store.scene(rows[0].image).vector), feature_store.phrases(rows[0].captions[:1]).shape[1]
        return DataSpec(widths[0], text_width=widths[1], aligned=feature_store.pipeline.features is None)

    def examples(
        self, rows: Sequence[CaptionRow], feature_store: "FeatureStore", training: bool
    ) -> Sequence[MatchBatch]:
        scenes = feature_store.scenes([row.image for row in rows])
        captions = [[clean_text(text) for text in used_captions(self.config, row)] for row in rows]
        places = {text: place for place, text in enumerate(dict.fromkeys(text for own in captions for text in own))}
        sentences = np.empty((len(places), self.spec.text_width), np.float16)
        for block, texts in zip(sliced(sentences, ENCODED_AT_ONCE), sliced([*places], ENCODED_AT_ONCE), strict=True):
            block[:] = self.sentence_vectors(texts, feature_store.phrases)

        def example(row: int) -> MatchBatch:
            own = np.array([places[text] for text in captions[row]])
            said = sentences[own].astype(np.float32), self.word_ids(captions[row]), own + 1
            return MatchBatch(*self.regions(scenes[row]), *said)

        return OnDemand(range(len(rows)), example)

    def init_from_data(
        self, rows: Sequence[CaptionRow], examples: Sequence[MatchBatch], feature_store: "FeatureStore", fresh: bool
    ) -> None:
        if fresh:
            sample = subsample(examples, STATISTICS_IMAGES)
            self.scaler.fit([example.features for example in sample])
            if self.shortlists:
                self.text_scaler.fit([example.sentences[:1] for example in sample])

    def regions(self, scene: Scene) -> Regions:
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

    def embed_images(self, wholes: Tensor, own: Tensor | None = None) -> Tensor:
        """N x D whole-image vectors give `Side.vectors`. `own` is for training, as in `SentenceMemory.hubness`."""
        if not self.shortlists:
            return wholes[:, :0]
        vectors = self.image_branch(self.scaler(wholes[:, None])[:, 0], wholes)
        hubness = self.memory.hubness(vectors, own) if self.memory else vectors.new_zeros(len(vectors))
        return torch.cat([vectors, -self.config.hub_share * hubness[:, None]], 1)

    def embed_texts(self, sentences: Tensor) -> Tensor:
        if not self.shortlists:
            return sentences
        return F.pad(self.text_branch(self.text_scaler(sentences[:, None])[:, 0], sentences), (0, 1), value=1)

    def pair_scores(self, texts: Side, images: Side, pairs: Tensor) -> Tensor:
        """One score for each of P x 2 pairs."""
        return products(texts.vectors, images.vectors)[pairs[:, 0], pairs[:, 1]]

    @abstractmethod
    def batch_loss(self, texts: Side, images: Side, matches: Tensor, stage: str) -> tuple[Tensor, Tensor]:
        """The loss, given which of S x N pairs match; and the scores of some unrelated pairs."""

    def sides(self, batch: MatchBatch) -> tuple[Side, Side, Tensor]:
        """The batch's real sentences, its images, and the image of each sentence."""
        mask = batch.identity > 0
        texts = Side(self.embed_texts(batch.sentences[mask]), *self.text_fragments(batch.words[mask]))
        if self.training and self.memory:
            self.memory.keep(texts.vectors[:, :-1], batch.identity[mask])
        vectors = self.embed_images(batch.features[:, 0], batch.identity if self.training else None)
        return (
            texts,
            Side(vectors, *self.image_fragments(batch.features, batch.boxes, batch.mask)),
            mask.nonzero()[:, 0],
        )

    def forward(self, batch: MatchBatch) -> Tensor:
        """Each image's score with each of its own captions: B x K."""
        texts, images, owners = self.sides(batch)
        pairs = torch.stack([torch.arange(len(owners), device=owners.device), owners], 1)
        scores = self.pair_scores(texts, images, pairs)
        return scores.new_zeros(batch.identity.shape).masked_scatter(batch.identity > 0, scores)

    def loss(self, batch: MatchBatch, stage: str) -> Tensor:
        texts, images, _ = self.sides(batch)
        matches = (batch.identity[batch.identity > 0][:, None, None] == batch.identity).any(-1)
        with torch.autocast(matches.device.type, enabled=False):
            loss, unrelated = self.batch_loss(texts, images, matches, stage)
        if self.training and len(unrelated) > 1:
            self.steps += 1
            moments = torch.stack([unrelated.mean(), unrelated.std().clamp(min=1e-4)])
            self.unrelated.lerp_(moments.detach(), (1 / self.steps).clamp(min=0.3))
        return loss

    def validate(self, batches: Iterable[MatchBatch]) -> dict[str, float]:
        parts = [self.sides(batch) for batch in batches]
        starts = np.cumsum([0, *(len(images.vectors) for _, images, _ in parts)])
        owners = np.concatenate([part[2].cpu().numpy() + start for part, start in zip(parts, starts, strict=False)])
        texts, images = _joined([part[0] for part in parts]), _joined([part[1] for part in parts])
        first = products(texts.vectors, images.vectors).cpu().numpy()
        depth = VALIDATION_DEPTH if self.shortlists else 0
        return recall_both_ways(*rerank_both_ways(first, depth, partial(self._scores, texts, images)), owners)

    @torch.no_grad()
    def match(self, texts: Sequence[str], scenes: Sequence[Scene], pairs: Pairs, encode: Encode) -> Floats:
        scores = np.zeros(len(pairs), np.float32)
        # Sentences of like length go together, so that little is padded.
        asked = np.array(sorted(np.unique(pairs[:, 0]), key=lambda place: len(texts[place])), np.intp)
        for sentences, rows, first in _blocks(pairs[:, 0], asked, SENTENCES_AT_ONCE):
            encoded = self.read_texts([texts[place] for place in sentences], encode)
            for pictures, within, second in _blocks(pairs[rows, 1], np.unique(pairs[rows, 1]), SCENES_AT_ONCE):
                images = self.read_scenes([scenes[place] for place in pictures])
                scores[rows[within]] = self._scores(encoded, images, np.stack([first[within], second], 1))
        mean, deviation = self.unrelated.tolist()
        return LOG_ODDS_PER_DEVIATION * ((scores - mean) / deviation - MATCH_DEVIATIONS)

    @torch.no_grad()
    def text_vectors(self, texts: Sequence[str], encode: Encode) -> Floats:
        return self.embed_texts(self._tensor(encode(texts))).cpu().numpy()

    @torch.no_grad()
    def scene_vectors(self, scenes: Sequence[Scene]) -> Floats:
        wholes = self._tensor(np.array([scene.vector for scene in scenes]))
        return torch.cat([self.embed_images(part) for part in wholes.split(SCENES_AT_ONCE)]).cpu().numpy()

    def read_texts(self, texts: Sequence[str], encode: Encode) -> Side:
        sentences, words = self._tensor(self.sentence_vectors(texts, encode)), self._tensor(self.word_ids(texts))
        return Side(self.embed_texts(sentences), *self.text_fragments(words))

    def read_scenes(self, scenes: Sequence[Scene]) -> Side:
        pictures = collate([self.regions(scene) for scene in scenes], self.steps.device)
        return Side(self.embed_images(pictures.features[:, 0]), *self.image_fragments(*pictures))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.steps.device)

    def _scores(self, texts: Side, images: Side, pairs: Pairs) -> Floats:
        return self.pair_scores(texts, images, self._tensor(pairs)).cpu().numpy()


def _blocks(column: np.ndarray, items: np.ndarray, size: int) -> Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each run of `size` items: those items, the rows of `column` that name one, and which one each names."""
    place = np.zeros(column.max(initial=0) + 1, np.intp)
    place[items] = np.arange(len(items))
    block, within = np.divmod(place[column], size)
    for number, some in enumerate(sliced(items, size)):
        rows = np.flatnonzero(block == number)
        yield some, rows, within[rows]


def _joined(sides: Sequence[Side]) -> Side:
    longest = max(side.mask.shape[1] for side in sides)
    return Side(
        torch.cat([side.vectors for side in sides]),
        torch.cat([F.pad(side.fragments, (0, 0, 0, longest - side.mask.shape[1])) for side in sides]),
        torch.cat([F.pad(side.mask, (0, longest - side.mask.shape[1])) for side in sides]),
    )
