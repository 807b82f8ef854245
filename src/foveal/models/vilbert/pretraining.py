"""ViLBERT's three pretraining tasks: masked words, masked regions and alignment."""

from collections import Counter
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.models.vilbert.config import Config
from foveal.models.vilbert.examples import CLS, MASK, SEP, Pairs
from foveal.models.vilbert.streams import EPSILON, Side, Streams

VALIDATION_SHARE = 0.15  # of the words, whatever share training masks


def true_pairs(batch: Pairs) -> Tensor:
    """Which text is true of which image, B x B: pairs that share their image, or their text."""
    tokens = batch.tokens[:, 0]
    return (batch.image[:, None] == batch.image) | (tokens[:, None] == tokens).all(-1)


def early_loss(streams: Streams, align: nn.Module, texts: Side, images: Side, true: Tensor) -> Tensor:
    """Not in the paper: the alignment head picks each text's image, and each image's text, before any exchange.

    Every pair of the batch can be scored there for almost nothing, where a full pass teaches about one.
    """
    words, regions = streams.pool(texts, images.states[:, 0])
    logits = align(words[:, None] * regions)[..., 0].float()
    return -sum((logits.log_softmax(axis) * true).sum() for axis in (0, 1)) / (2 * true.sum())


def _transform(width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width, EPSILON))


def _chance(like: Tensor, generator: torch.Generator | None = None) -> Tensor:
    return torch.rand(like.shape, generator=generator).to(like.device)


class Pretraining(nn.Module):
    """The heads of the masked tasks. `align` is the alignment head: one logit, for "aligned"."""

    def __init__(self, config: Config, pieces: int, classes: int, ids: Mapping[str, int]) -> None:
        super().__init__()
        self.config, self.ids = config, ids
        self.words = _transform(config.text_width)
        self.bias = nn.Parameter(torch.zeros(pieces))
        self.sought: Tensor = nn.Buffer(torch.full((pieces,), config.all_pieces))
        self.regions = _transform(config.visual_width).append(nn.Linear(config.visual_width, max(classes, 1)))

    def count(self, pieces: Tensor, fresh: bool) -> None:
        """See every word piece of the training data."""
        counts = pieces.bincount(minlength=len(self.bias))
        self.sought |= counts > 0
        if fresh:
            self.bias.data.copy_((counts + 1).log())

    def choose_words(self, batch: Pairs, share: float, generator: torch.Generator | None = None) -> Tensor:
        tokens = batch.tokens[:, 0]
        plain = batch.token_mask[:, 0] & (tokens != self.ids[CLS]) & (tokens != self.ids[SEP])
        return plain & (_chance(tokens, generator) < share)

    def choose_regions(self, batch: Pairs) -> Tensor:
        chosen: Tensor = batch.region_mask & (_chance(batch.region_mask) < self.config.masked_regions)
        chosen[:, 0] = False
        return chosen

    def corrupt(self, tokens: Tensor, chosen: Tensor) -> Tensor:
        """Of the chosen words, 80% become MASK, 10% another piece, and 10% stay."""
        sought, fate = self.sought.nonzero()[:, 0], _chance(tokens)
        others = sought[torch.randint(len(sought), tokens.shape).to(tokens.device)]
        return torch.where(chosen & (fate < 0.9), torch.where(fate < 0.8, self.ids[MASK], others), tokens)

    def piece_logits(self, streams: Streams, states: Tensor) -> Tensor:
        """N x text width gives a logit for each sought piece, through the tied embeddings."""
        sought = self.sought.nonzero()[:, 0]
        table = streams.bert.pieces.weight.index_select(0, sought)
        return F.linear(self.words(states), table).float() + self.bias[sought]

    def word_loss(self, streams: Streams, words: Tensor, tokens: Tensor, chosen: Tensor) -> Tensor:
        targets = (self.sought.cumsum(0) - 1)[tokens[chosen]]
        total = F.cross_entropy(self.piece_logits(streams, words[chosen]), targets, reduction="sum")
        return total / max(len(targets), 1)

    def region_loss(self, regions: Tensor, shares: Tensor, chosen: Tensor) -> Tensor:
        predicted = self.regions(regions[chosen]).float().log_softmax(-1)
        return F.kl_div(predicted, shares[chosen], reduction="sum") / max(len(predicted), 1)

    def loss(self, streams: Streams, align: nn.Module, batch: Pairs) -> Tensor:
        """Half of the texts get another pair's image. Those are masked too, or a mask would give the answer away."""
        tokens, own = batch.tokens[:, 0], torch.arange(len(batch.image), device=batch.image.device)
        partners = torch.where(own % 2 == 0, own, own.roll(2 if len(own) > 3 else 1))
        true = true_pairs(batch)
        aligned = true[own, partners]
        words, regions = self.choose_words(batch, self.config.masked_words), self.choose_regions(batch)
        texts = streams.read(self.corrupt(tokens, words), batch.segments[:, 0], batch.token_mask[:, 0])
        images = streams.see(batch.features, batch.places, batch.region_mask, regions & (_chance(regions) < 0.9))
        fused = streams(texts, images.take(partners))
        return (
            F.binary_cross_entropy_with_logits(align(fused.joint)[:, 0].float(), aligned.float())
            + self.word_loss(streams, fused.words, tokens, words & aligned[:, None])
            + self.region_loss(fused.regions, batch.target[partners], regions[partners] & aligned[:, None])
            + self.config.early_alignment * early_loss(streams, align, texts, images, true)
        )

    def recovered(self, streams: Streams, texts: Side, images: Side, tokens: Tensor, chosen: Tensor) -> int:
        guesses = self.piece_logits(streams, streams(texts, images).words[chosen]).argmax(-1)
        return int((self.sought.nonzero()[guesses, 0] == tokens[chosen]).sum())

    def validate(self, streams: Streams, align: nn.Module, batches: Iterable[Pairs]) -> dict[str, float]:
        """Every text meets its own image and the one before it, once whole and once with the same words masked."""
        generator = torch.Generator().manual_seed(0)
        right: Counter[str] = Counter()
        asked: Counter[str] = Counter()
        for batch in batches:
            tokens, rest = batch.tokens[:, 0], (batch.segments[:, 0], batch.token_mask[:, 0])
            own = torch.arange(len(tokens), device=tokens.device)
            chosen = self.choose_words(batch, VALIDATION_SHARE, generator)
            whole, masked = (streams.read(t, *rest) for t in (tokens, tokens.masked_fill(chosen, self.ids[MASK])))
            images = streams.see(batch.features, batch.places, batch.region_mask)
            for name, partners in (("masked words", own), ("with a wrong image", own.roll(1))):
                shown = images.take(partners)
                said = align(streams(whole, shown).joint)[:, 0] > 0
                right["alignment"] += int((said == true_pairs(batch)[own, partners]).sum())
                right[name] += self.recovered(streams, masked, shown, tokens, chosen)
                asked.update({"alignment": len(own), name: int(chosen.sum())})
        scores = {name: 100 * right[name] / max(count, 1) for name, count in asked.items()}
        return {"accuracy": (scores["alignment"] + scores["masked words"]) / 2, **scores}
