"""ViLBERT's three pretraining tasks: masked words, masked regions and alignment."""

from collections import Counter
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.models.vilbert.config import VilbertConfig
from foveal.models.vilbert.examples import CLS, MASK, SEP, VilbertBatch
from foveal.models.vilbert.streams import LAYER_NORM_EPS, Streams, StreamStates

VALIDATION_MASK_PROB = 0.15  # of the words, whatever share training masks


def aligned_pairs(batch: VilbertBatch) -> Tensor:
    """Which text is aligned with which image, B x B: pairs that share their image, or their text."""
    tokens = batch.tokens[:, 0]
    return (batch.image[:, None] == batch.image) | (tokens[:, None] == tokens).all(-1)


def early_loss(
    streams: Streams, align: nn.Module, texts: StreamStates, images: StreamStates, aligned_mask: Tensor
) -> Tensor:
    """Not in the paper: the alignment head picks each text's image, and each image's text, before any co-attention.

    Every pair of the batch can be scored there for almost nothing, where a full pass teaches about one.
    """
    words, regions = streams.pool(texts, images.states[:, 0])
    logits = align(words[:, None] * regions)[..., 0].float()
    return -sum((logits.log_softmax(axis) * aligned_mask).sum() for axis in (0, 1)) / (2 * aligned_mask.sum())


def _transform(width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width, LAYER_NORM_EPS))


def _uniform(like: Tensor, generator: torch.Generator | None = None) -> Tensor:
    return torch.rand(like.shape, generator=generator).to(like.device)


class Pretraining(nn.Module):
    """The heads of the masked tasks. `align` is the alignment head: one logit, for "aligned"."""

    def __init__(self, config: VilbertConfig, pieces: int, classes: int, ids: Mapping[str, int]) -> None:
        super().__init__()
        self.config, self.ids = config, ids
        self.word_head = _transform(config.text_width)
        self.bias = nn.Parameter(torch.zeros(pieces))
        self.predictable: Tensor = nn.Buffer(torch.full((pieces,), config.all_pieces))
        self.region_head = _transform(config.visual_width).append(nn.Linear(config.visual_width, max(classes, 1)))

    def init_from_tokens(self, pieces: Tensor, fresh: bool) -> None:
        """See every word piece of the training data."""
        counts = pieces.bincount(minlength=len(self.bias))
        self.predictable |= counts > 0
        if fresh:
            self.bias.data.copy_((counts + 1).log())

    def sample_word_mask(self, batch: VilbertBatch, prob: float, generator: torch.Generator | None = None) -> Tensor:
        tokens = batch.tokens[:, 0]
        plain = batch.token_mask[:, 0] & (tokens != self.ids[CLS]) & (tokens != self.ids[SEP])
        return plain & (_uniform(tokens, generator) < prob)

    def sample_region_mask(self, batch: VilbertBatch) -> Tensor:
        masked: Tensor = batch.region_mask & (_uniform(batch.region_mask) < self.config.masked_regions)
        masked[:, 0] = False
        return masked

    def corrupt(self, tokens: Tensor, masked: Tensor) -> Tensor:
        """Of the masked words, 80% become MASK, 10% another piece, and 10% stay."""
        predictable, draws = self.predictable.nonzero()[:, 0], _uniform(tokens)
        others = predictable[torch.randint(len(predictable), tokens.shape).to(tokens.device)]
        return torch.where(masked & (draws < 0.9), torch.where(draws < 0.8, self.ids[MASK], others), tokens)

    def piece_logits(self, streams: Streams, states: Tensor) -> Tensor:
        """N x text width gives a logit for each predictable piece, through the tied embeddings."""
        predictable = self.predictable.nonzero()[:, 0]
        table = streams.bert.word_embeddings.weight.index_select(0, predictable)
        return F.linear(self.word_head(states), table).float() + self.bias[predictable]

    def word_loss(self, streams: Streams, words: Tensor, tokens: Tensor, masked: Tensor) -> Tensor:
        targets = (self.predictable.cumsum(0) - 1)[tokens[masked]]
        total = F.cross_entropy(self.piece_logits(streams, words[masked]), targets, reduction="sum")
        return total / max(len(targets), 1)

    def region_loss(self, regions: Tensor, target_probs: Tensor, masked: Tensor) -> Tensor:
        predicted = self.region_head(regions[masked]).float().log_softmax(-1)
        return F.kl_div(predicted, target_probs[masked], reduction="sum") / max(len(predicted), 1)

    def loss(self, streams: Streams, align: nn.Module, batch: VilbertBatch) -> Tensor:
        """Half of the pairs are made wrong: by another pair's image or, for every fourth, by the text's false twin.

        Those are masked too, or a mask would give the answer away.
        """
        indices = torch.arange(len(batch.image), device=batch.image.device)
        twinned = (indices % 4 == 3) & batch.token_mask[:, 1:, 0].any(1)
        partners = torch.where((indices % 2 == 0) | twinned, indices, indices.roll(2 if len(indices) > 3 else 1))
        aligned_mask = aligned_pairs(batch)
        aligned = aligned_mask[indices, partners] & ~twinned
        shown = indices, twinned.long()
        batch = batch._replace(tokens=batch.tokens[shown][:, None], token_mask=batch.token_mask[shown][:, None])
        tokens = batch.tokens[:, 0]
        words, regions = self.sample_word_mask(batch, self.config.masked_words), self.sample_region_mask(batch)
        texts = streams.encode_text(self.corrupt(tokens, words), batch.segments[:, 0], batch.token_mask[:, 0])
        images = streams.embed_image(
            batch.features, batch.locations, batch.region_mask, regions & (_uniform(regions) < 0.9)
        )
        fused = streams(texts, images.take(partners))
        return (
            F.binary_cross_entropy_with_logits(align(fused.joint)[:, 0].float(), aligned.float())
            + self.word_loss(streams, fused.words, tokens, words & aligned[:, None])
            + self.region_loss(fused.regions, batch.target[partners], regions[partners] & aligned[:, None])
            + self.config.early_alignment * early_loss(streams, align, texts, images, aligned_mask)
        )

    def count_correct(
        self, streams: Streams, texts: StreamStates, images: StreamStates, tokens: Tensor, masked: Tensor
    ) -> int:
        guesses = self.piece_logits(streams, streams(texts, images).words[masked]).argmax(-1)
        return int((self.predictable.nonzero()[guesses, 0] == tokens[masked]).sum())

    def validate(self, streams: Streams, align: nn.Module, batches: Iterable[VilbertBatch]) -> dict[str, float]:
        """Every text meets its own image and the one before it, once whole and once with the same words masked."""
        generator = torch.Generator().manual_seed(0)
        correct: Counter[str] = Counter()
        totals: Counter[str] = Counter()
        for batch in batches:
            tokens, rest = batch.tokens[:, 0], (batch.segments[:, 0], batch.token_mask[:, 0])
            indices = torch.arange(len(tokens), device=tokens.device)
            masked = self.sample_word_mask(batch, VALIDATION_MASK_PROB, generator)
            unmasked, corrupted = (
                streams.encode_text(t, *rest) for t in (tokens, tokens.masked_fill(masked, self.ids[MASK]))
            )
            images = streams.embed_image(batch.features, batch.locations, batch.region_mask)
            for name, partners in (("masked words", indices), ("with a wrong image", indices.roll(1))):
                paired = images.take(partners)
                predicted = align(streams(unmasked, paired).joint)[:, 0] > 0
                correct["alignment"] += int((predicted == aligned_pairs(batch)[indices, partners]).sum())
                correct[name] += self.count_correct(streams, corrupted, paired, tokens, masked)
                totals.update({"alignment": len(indices), name: int(masked.sum())})
        scores = {name: 100 * correct[name] / max(count, 1) for name, count in totals.items()}
        return {"accuracy": (scores["alignment"] + scores["masked words"]) / 2, **scores}
