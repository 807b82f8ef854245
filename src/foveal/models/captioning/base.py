"""What the trained captioners share: their examples, cross-entropy and self-critical losses, and validation.

B images, K captions of each, T tokens, N unpadded tokens in a batch, R regions, D features, V vocabulary entries.
"""

import logging
import sys
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.data.rows import CaptionRow
from foveal.errors import InputError
from foveal.metrics.cider import CiderD
from foveal.metrics.ptb import tokenize
from foveal.models.base import Model, collate, subsample
from foveal.models.regions import read_regions
from foveal.models.settings import PositiveFloat, PositiveFraction, PositiveInt, Probability, Schedule, Settings
from foveal.models.spec import DataSpec
from foveal.nn import decoding
from foveal.nn.decoding import Constraints, Decoded, DecoderState, previous_words, token_mask
from foveal.nn.layers import FeatureScaler
from foveal.nn.masking import Packing
from foveal.nn.padding import Array
from foveal.scenes import OnDemand, Scene
from foveal.store.features import FeatureStore
from foveal.text.vocabulary import END, UNKNOWN, Vocabulary

log = logging.getLogger("foveal")
CROSS_ENTROPY, SELF_CRITICAL = "cross-entropy", "self-critical"
BEAM = 3
STATISTICS_IMAGES = 2000
MAX_UNKNOWN_SHARE = 0.1  # of the words in fine-tuning, above which there is a warning


@dataclass(frozen=True)
class CaptionConfig(Settings):
    """The settings that every captioner has."""

    coverage: PositiveFraction = 0.97  # the share of the training text that the vocabulary covers
    max_vocabulary: PositiveInt = 10_006
    width: PositiveInt = 256
    dropout: Probability = 0.1
    max_words: PositiveInt = 40
    max_regions: int = 24
    whole_image_input: bool = True  # give the decoder the whole-image vector at every word
    tie_embeddings: bool = True
    embedding_rate: float = 4.0  # times the learning rate, for the word embedding
    encoder_rate: float = 0.5  # and for the layers that read the image
    feature_dropout: Probability = 0.2
    label_smoothing: Probability = 0.0
    samples: PositiveInt = 5  # per image, in self-critical training
    temperature: PositiveFloat = 0.5  # of those samples
    baseline: Literal["mean", "greedy"] = "mean"  # of the image's other samples, or the greedy caption's reward
    length_power: float = 0.0  # beam search ranks by log-probability over length to this power

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.baseline == "mean" and self.samples < 2:
            raise InputError("the mean baseline needs samples=2 or more; with one sample, set baseline=greedy")


# What the published systems do, where the defaults above differ.
PAPER_SETTINGS: dict[str, Any] = {
    "coverage": 1.0,
    "max_words": 20,
    "max_regions": 100,
    "whole_image_input": False,
    "tie_embeddings": False,
    "embedding_rate": 1.0,
    "encoder_rate": 1.0,
    "feature_dropout": 0.0,
    "samples": 1,
    "temperature": 1.0,
    "baseline": "greedy",
}
Config = TypeVar("Config", bound=CaptionConfig)


def small_stages(
    epochs: float, batch_size: int, learning_rate: float, warmup_steps: int, self_critical_rate: float
) -> dict[str, Schedule]:
    """The schedule of a `small` preset. All arguments but the last are the cross-entropy stage's."""
    return {
        CROSS_ENTROPY: Schedule(
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            beta2=0.98,
            weight_decay=0.1,
            warmup_steps=warmup_steps,
            clip_norm=10,
            validate_every=2,
            min_steps=300,
        ),
        SELF_CRITICAL: Schedule(
            epochs=2, batch_size=32, learning_rate=self_critical_rate, warmup_steps=20, clip_norm=10, validate_every=0.5
        ),
    }


class CaptionBatch(NamedTuple, Generic[Array]):
    """Images with all their captions, so that each is encoded once. Region 0 is the whole image."""

    features: Array  # B x R x D
    boxes: Array  # B x R x 4, as fractions of the image
    mask: Array  # B x R
    tokens: Array  # B x K x T: the words and the end token
    references: Sequence[Sequence[Sequence[str]]]  # B x K captions, as words
    row: Sequence[int]  # B indices in the data set


class Captioner(Model[Config, CaptionBatch]):
    """An architecture supplies `encode`, `teacher_force` and `decode_step`; training and decoding are here."""

    task = "caption"
    reads = CaptionRow
    metric = "CIDEr-D"

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec)
        self.scaler = FeatureScaler(spec.feature_width)
        self.feature_dropout = nn.Dropout(config.feature_dropout)
        self.dropout = nn.Dropout(config.dropout)
        vocabulary_size = len(spec.vocabulary)
        self.embed_words = nn.Embedding(vocabulary_size, config.width)
        nn.init.normal_(self.embed_words.weight, std=config.width**-0.5 / 2)
        self.unembed = None if config.tie_embeddings else nn.Linear(config.width, vocabulary_size, bias=False)
        self.word_bias = nn.Parameter(torch.zeros(vocabulary_size))
        self.bad_endings: Tensor = nn.Buffer(torch.zeros(vocabulary_size, dtype=torch.bool))
        self.banned_tokens = nn.Buffer(decoding.banned_tokens(vocabulary_size), persistent=False)
        self.reward: CiderD | None = None

    @abstractmethod
    def encode(self, features: Tensor, boxes: Tensor, mask: Tensor) -> DecoderState:
        """The state before the first word, from scaled features (B x R x D), boxes (B x R x 4) and mask (B x R)."""

    @abstractmethod
    def teacher_force(self, state: DecoderState, words: Tensor, mask: Tensor) -> Tensor:
        """Teacher forcing: the output after each unpadded word of B x K x T, as N x width in row-major order."""

    @abstractmethod
    def decode_step(self, state: DecoderState, words: Tensor) -> tuple[Tensor, Tensor, DecoderState]:
        """Read one word of each caption (B x K): the output (B x K x width), attention (B x K x R) and next state."""

    def embed(self, words: Tensor) -> Tensor:
        return self.embed_words(words) * self.config.width**0.5

    def logits(self, outputs: Tensor) -> Tensor:
        """... x width -> ... x V."""
        return F.linear(outputs, (self.unembed or self.embed_words).weight, self.word_bias)

    def rate_factor(self, parameter_name: str) -> float:
        if parameter_name.startswith("embed_words"):
            return self.config.embedding_rate
        reads_image = parameter_name.startswith(("embed_regions", "embed_image", "foreground", "encoder"))
        return self.config.encoder_rate if reads_image else 1.0

    @classmethod
    def build_spec(cls, config: Config, rows: Sequence[CaptionRow], feature_store: FeatureStore) -> DataSpec:
        sentences = [words for row in rows for words in _references(row)]
        counts = np.sort([*Counter(word for words in sentences for word in words).values()])[::-1]
        if not len(counts):
            raise InputError("the captions hold no words to learn from")
        # The commonest words are kept, until they cover enough of the text.
        min_count = counts[np.searchsorted(counts.cumsum(), config.coverage * counts.sum())]
        vocabulary = Vocabulary.build(sentences, min_count, config.max_vocabulary)
        return DataSpec(len(feature_store.scene(rows[0].image).vector), vocabulary)

    def examples(
        self, rows: Sequence[CaptionRow], feature_store: FeatureStore, training: bool
    ) -> Sequence[CaptionBatch[np.ndarray]]:
        captioned = [(row.image, references) for row in rows if (references := _references(row))]
        if len(captioned) < len(rows):
            log.warning("Skipping %d of the images, whose captions hold no words.", len(rows) - len(captioned))
        truncated = sum(len(words) > self.config.max_words for _, references in captioned for words in references)
        if training and truncated:
            log.warning(
                "Only the first max_words=%d words of %d captions are learned.", self.config.max_words, truncated
            )
        scenes = feature_store.scenes([image for image, _ in captioned])
        return OnDemand(range(len(captioned)), lambda row: self.example(scenes[row], captioned[row][1], row))

    def example(self, scene: Scene, references: Sequence[Sequence[str]] = (), row: int = 0) -> CaptionBatch[np.ndarray]:
        features, boxes, mask = read_regions(scene, slice(self.config.max_regions))
        tokens = decoding.encode_captions(self.spec.vocabulary, references, self.config.max_words)
        return CaptionBatch(features.astype(np.float16), boxes, mask, tokens, references, row)  # type: ignore[arg-type]

    def init_from_data(
        self,
        rows: Sequence[CaptionRow],
        examples: Sequence[CaptionBatch[np.ndarray]],
        feature_store: FeatureStore,
        fresh: bool,
    ) -> None:
        references, tokens = [], []
        for example in examples:  # in one pass, since each is built on demand
            references.append(example.references)
            tokens.append(example.tokens.ravel())
        self.reward = CiderD(references, end="<end>")
        counts, bad_endings = decoding.word_statistics(np.concatenate(tokens), len(self.spec.vocabulary))
        bad_endings = bad_endings.to(self.bad_endings)
        if fresh:
            self.scaler.fit([example.features for example in subsample(examples, STATISTICS_IMAGES)])
            self.bad_endings.copy_(bad_endings)
            self.word_bias.data.copy_(decoding.log_prior(counts))
        else:
            # A word is no longer a bad ending once the new captions end on it.
            unused = torch.from_numpy(counts == 0).to(self.bad_endings)
            self.bad_endings &= bad_endings | unused
            if (unknown := counts[UNKNOWN] / counts.sum()) > MAX_UNKNOWN_SHARE:
                log.warning("The earlier run's vocabulary lacks %.0f%% of the words, which stay unsaid.", 100 * unknown)

    def init_state(self, batch: CaptionBatch) -> DecoderState:
        return self.encode(self.feature_dropout(self.scaler(batch.features)), batch.boxes, batch.mask)

    def step(self, state: DecoderState, words: Tensor) -> tuple[Tensor, Tensor, DecoderState]:
        outputs, attention, state = self.decode_step(state, words)
        return self.logits(outputs), attention, state

    @property
    def constraints(self) -> Constraints:
        return Constraints(self.config.max_words, self.banned_tokens, self.bad_endings)

    def predict(self, state: DecoderState, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The logits for each unpadded token given those before it (N x V), and the tokens' mask (B x K x T)."""
        mask = token_mask(tokens)
        return self.logits(self.teacher_force(state, previous_words(tokens), mask)), mask

    def forward(self, batch: CaptionBatch) -> Tensor:
        """Teacher-forced logits, B x K x T x V, with zeros at padding."""
        logits, mask = self.predict(self.init_state(batch), batch.tokens)
        return Packing(mask).pad(logits)

    def loss(self, batch: CaptionBatch, stage: str) -> Tensor:
        """The mean over captions of a sum over their tokens."""
        if stage == SELF_CRITICAL:
            return self._self_critical_loss(batch)
        logits, mask = self.predict(self.init_state(batch), batch.tokens)
        smoothing = self.config.label_smoothing
        total = F.cross_entropy(logits, batch.tokens[mask], reduction="sum", label_smoothing=smoothing)
        return total / mask[..., 0].sum()

    def loss_terms(self, batch: CaptionBatch, stage: str) -> int:
        return len(batch.row) if stage == SELF_CRITICAL else sum(map(len, batch.references))

    def _self_critical_loss(self, batch: CaptionBatch) -> Tensor:
        """Rennie et al., CVPR 2017. Dropout is off throughout, so samples are scored by the network that drew them."""
        training, count = self.training, self.config.samples
        self.eval()
        state = self.init_state(batch)
        tokens = decoding.sample(self.step, state, self.constraints, count, self.config.temperature)
        rewards = self.rewards(tokens.flatten(0, 1).tolist(), np.repeat(batch.row, count)).view(-1, count)
        if self.config.baseline == "mean":
            baseline = (rewards.sum(dim=1, keepdim=True) - rewards) / (count - 1)
        else:
            greedy = decoding.greedy(self.step, state, self.constraints)
            baseline = self.rewards([[*caption.words, END] for caption in greedy], batch.row)[:, None]
        loss = self.policy_loss(state, tokens, (rewards - baseline).to(tokens.device, torch.float32))
        self.train(training)
        return loss

    def policy_loss(self, state: DecoderState, tokens: Tensor, advantages: Tensor) -> Tensor:
        """The mean over sampled captions (B x K x T) of -advantage (B x K) times log-probability."""
        logits, mask = self.predict(state, tokens)
        logits = decoding.policy(logits, self.constraints, self.config.temperature)
        nll = F.cross_entropy(logits, tokens[mask], reduction="none")
        return (Packing(mask).pad(nll).sum(dim=-1) * advantages.detach()).mean()

    def rewards(self, captions: Sequence[Sequence[int]], rows: Any) -> Tensor:
        assert self.reward is not None, "init_from_data comes before the first step"
        words = [self.spec.vocabulary.decode(ids) for ids in captions]
        return torch.from_numpy(self.reward.score(words, rows, finished=[END in ids for ids in captions]))

    def validate(self, batches: Iterable[CaptionBatch]) -> dict[str, float]:
        candidates: list[list[str]] = []
        references: list[Sequence[Sequence[str]]] = []
        for batch in batches:
            candidates += [self.spec.vocabulary.decode(caption.words) for caption in self.beam_search(batch)]
            references += batch.references
        return {self.metric: 100 * float(CiderD(references).score(candidates).mean())}

    @torch.no_grad()
    def beam_search(self, batch: CaptionBatch, beam: int = BEAM) -> list[Decoded]:
        return decoding.beam_search(self.step, self.init_state(batch), self.constraints, beam, self.config.length_power)

    def generate(self, scenes: Sequence[Scene], beam: int = BEAM) -> list[Decoded]:
        """A caption for each scene, in one batch. Attention column 0 is the whole image, and r + 1 is region r."""
        return self.beam_search(collate([self.example(scene) for scene in scenes], self.bad_endings.device), beam)


def _references(row: CaptionRow) -> list[list[str]]:
    """The words are interned, since the reward keeps all the training captions in memory."""
    return [list(map(sys.intern, words)) for caption in row.captions if (words := tokenize(caption))]
