"""FineFormer: a Transformer captioner with soft-foreground attention and adaptive object relation attention.

Neither the paper nor its code was available, so the equations of ASFA and AORA here are our reading of the
authors' description. docs/models/captioners.md sets them out.

B images, R regions, K captions of each, T tokens, N unpadded tokens, H heads, W the width, C = W / H.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from foveal.errors import InputError
from foveal.models.captioning.base import (
    CROSS_ENTROPY,
    PAPER_SETTINGS,
    SELF_CRITICAL,
    CaptionConfig,
    Captioner,
    small_stages,
)
from foveal.models.settings import PositiveInt, Preset, Schedule
from foveal.models.spec import DataSpec
from foveal.nn.attention import AdditiveAttention, dot_attention, merge_heads, scaled_dots, split_heads
from foveal.nn.decoding import DecoderState
from foveal.nn.geometry import GeometryScores, embed_pairs, sinusoids
from foveal.nn.masking import Packing, masked_mean, masked_softmax

Relations = Literal["two-sided", "one-sided", "fixed", "plain"]


@dataclass(frozen=True)
class FineFormerConfig(CaptionConfig):
    asfa: bool = True
    relations: Relations = "two-sided"  # how AORA's gate mixes appearance and geometry; plain ignores the boxes
    signed_offsets: bool = False  # geometry also tells left from right, and above from below
    heads: PositiveInt = 4
    feed_forward: PositiveInt = 512
    encoder_layers: int = 1
    decoder_layers: PositiveInt = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads or self.width % 2:
            raise InputError(f"width must be even and a multiple of heads; got {self.width} and {self.heads}")


def feed_forward(config: FineFormerConfig) -> nn.Module:
    return nn.Sequential(
        nn.Linear(config.width, config.feed_forward), nn.ReLU(), nn.Linear(config.feed_forward, config.width)
    )


class SoftForeground(nn.Module):
    """ASFA: scales each object by its importance in the whole image. Equal weights change nothing."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = AdditiveAttention(width, width, width)

    def weights(self, regions: Tensor, mask: Tensor) -> Tensor:
        """B x R x W and B x R -> B x R."""
        return self.attention(self.attention.key(regions), masked_mean(regions, mask)[:, None], mask)[:, 0]

    def forward(self, regions: Tensor, mask: Tensor) -> Tensor:
        """B x R x W and B x R -> B x R x W."""
        importance = mask.sum(dim=1, keepdim=True) * self.weights(regions, mask)  # 1 on average
        return regions * (1 + importance)[..., None] / 2


class RelationGate(nn.Module):
    """The share of appearance, against geometry, in each head's attention. It starts at one half."""

    def __init__(self, width: int, heads: int, two_sided: bool) -> None:
        super().__init__()
        self.query = nn.Linear(width, heads)
        self.image = nn.Linear(width, heads, bias=False)
        self.key = nn.Linear(width, heads, bias=False) if two_sided else None
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, regions: Tensor, mask: Tensor) -> Tensor:
        """B x R x W and B x R -> B x H x R x R, or B x H x R x 1 if one-sided."""
        logits = (self.query(regions) + self.image(masked_mean(regions, mask))[:, None]).mT[..., None]
        if self.key is not None:
            logits = logits + self.key(regions).mT[:, :, None]
        return logits.float().sigmoid()


class RelationLayer(nn.Module):
    """AORA and a feed-forward block. It is post-norm, since a norm in front would cancel ASFA's scales."""

    def __init__(self, config: FineFormerConfig) -> None:
        super().__init__()
        width, self.heads = config.width, config.heads
        self.query_key_value = nn.Linear(width, 3 * width)
        self.geometry = GeometryScores(self.heads, config.signed_offsets) if config.relations != "plain" else None
        gated = config.relations in ("one-sided", "two-sided")
        self.gate = RelationGate(width, self.heads, config.relations == "two-sided") if gated else None
        self.output = nn.Linear(width, width)
        self.feed_forward = feed_forward(config)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.dropout = nn.Dropout(config.dropout)

    def attend(self, regions: Tensor, pairs: Tensor | None, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The weights, B x H x R x R, and the values, B x H x R x C."""
        queries, keys, values = split_heads(self.query_key_value(regions), 3 * self.heads).chunk(3, dim=1)
        logits = scaled_dots(queries, keys)
        if self.geometry is not None:
            gate = 0.5 if self.gate is None else self.gate(regions, mask)
            logits = 2 * gate * logits + 2 * (1 - gate) * self.geometry(pairs)
        return masked_softmax(logits, mask[:, None, None]), values

    def forward(self, regions: Tensor, pairs: Tensor | None, mask: Tensor) -> Tensor:
        """B x R x W, the embedded pairs of boxes (B x R x R x features) and B x R -> B x R x W."""
        weights, values = self.attend(regions, pairs, mask)
        regions = self.norms[0](regions + self.dropout(self.output(merge_heads(weights @ values))))
        return self.norms[1](regions + self.dropout(self.feed_forward(regions)))


class DecoderLayer(nn.Module):
    """A pre-norm Transformer decoder layer. Its matrix products never see padding."""

    def __init__(self, config: FineFormerConfig) -> None:
        super().__init__()
        width, self.heads = config.width, config.heads
        self.query_key_value = nn.Linear(width, 3 * width)
        self.word_output = nn.Linear(width, width)
        self.region_query = nn.Linear(width, width)
        self.region_key_value = nn.Linear(width, 2 * width)
        self.region_output = nn.Linear(width, width)
        self.feed_forward = feed_forward(config)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.dropout = nn.Dropout(config.dropout)

    def project_memory(self, regions: Tensor) -> Tensor:
        """The regions' keys and values: B x R x W -> B x 2H x R x C."""
        return split_heads(self.region_key_value(regions), 2 * self.heads).contiguous()

    def forward(
        self, tokens: Tensor, packing: Packing, memory: Tensor, mask: Tensor, past: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Read N x W tokens, which are packed from B x K x T and follow those in `past`.

        Returns the new tokens, their attention to the regions (B x H x KT x R), and the keys and values of all
        words so far (B x K x 2H x words x C).
        """
        # Causal attention among each caption's words.
        projected = split_heads(packing.pad(self.query_key_value(self.norms[0](tokens))), 3 * self.heads)
        queries, cache = projected.split([self.heads, 2 * self.heads], dim=2)
        if past is not None:
            cache = torch.cat([past, cache], dim=-2)
        keys, values = cache.chunk(2, dim=2)
        new, total = queries.shape[-2], keys.shape[-2]
        causal_mask = torch.ones(new, total, dtype=torch.bool, device=mask.device).tril(total - new)
        attended = merge_heads(dot_attention(queries, keys, causal_mask) @ values)
        tokens = tokens + self.dropout(self.word_output(packing.pack(attended)))

        # Attention from the words of all an image's captions to its regions.
        queries = split_heads(packing.pad(self.region_query(self.norms[1](tokens))).flatten(1, 2), self.heads)
        keys, values = memory.chunk(2, dim=1)
        attention = dot_attention(queries, keys, mask[:, None, None])
        tokens = tokens + self.dropout(self.region_output(packing.pack(merge_heads(attention @ values))))
        return tokens + self.dropout(self.feed_forward(self.norms[2](tokens))), attention, cache


class FineFormer(Captioner[FineFormerConfig]):
    """A Transformer captioner that weighs objects by importance, and their relations by appearance and position."""

    presets: ClassVar = {
        "small": Preset(
            FineFormerConfig(signed_offsets=True),
            small_stages(epochs=6, batch_size=16, learning_rate=1.5e-3, warmup_steps=100, self_critical_rate=1e-4),
        ),
        "paper": Preset(
            FineFormerConfig(
                **PAPER_SETTINGS, width=512, heads=8, feed_forward=2048, encoder_layers=6, decoder_layers=6
            ),
            {
                CROSS_ENTROPY: Schedule(
                    epochs=30,
                    batch_size=15,
                    learning_rate=4.4e-4,
                    beta2=0.98,
                    warmup_steps=10_000,
                    decay="inverse-sqrt",
                ),
                SELF_CRITICAL: Schedule(epochs=30, batch_size=10, learning_rate=1e-5, decay="none"),
            },
        ),
    }

    def __init__(self, config: FineFormerConfig, spec: DataSpec) -> None:
        super().__init__(config, spec)
        width = config.width
        self.embed_regions = nn.Linear(spec.feature_width, width)
        self.foreground = SoftForeground(width) if config.asfa else None
        self.encoder = nn.ModuleList(RelationLayer(config) for _ in range(config.encoder_layers))
        self.decoder: Any = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.norm = nn.LayerNorm(width)
        self.embed_image = nn.Linear(spec.feature_width, width) if config.whole_image_input else None
        if self.embed_image is not None:
            self.embed_image.weight.data *= 0.3  # so that it does not outweigh the words at first

    def encode(self, features: Tensor, boxes: Tensor, mask: Tensor) -> DecoderState:
        regions = self.dropout(self.embed_regions(features).relu())
        if self.foreground is not None:
            regions = self.foreground(regions, mask)
        pairs = None if self.config.relations == "plain" else embed_pairs(boxes, self.config.signed_offsets)
        for layer in self.encoder:
            regions = layer(regions, pairs, mask)
        image_vector = torch.zeros_like(regions[:, 0]) if self.embed_image is None else self.embed_image(features[:, 0])
        return DecoderState((mask, image_vector, *(layer.project_memory(regions) for layer in self.decoder)))

    def _decode(self, state: DecoderState, words: Tensor, mask: Tensor) -> tuple[Tensor, list[Tensor], DecoderState]:
        """B x K x T words and their mask give N x W outputs, each layer's attention to the regions, and the state."""
        region_mask, image_vector, *memories = state.shared
        width, offset = self.config.width, state.past[0].shape[-2] if state.past else 0
        positions = sinusoids(torch.arange(offset, offset + words.shape[-1], device=words.device), width // 2, 10_000)
        image, _, position = mask.nonzero().unbind(dim=1)
        tokens = self.dropout(self.embed(words[mask]) + positions[position] + image_vector.index_select(0, image))
        packing, attentions, pasts = Packing(mask), [], []
        for index, layer in enumerate(self.decoder):
            past = state.past[index] if state.past else None
            tokens, attention, past = layer(tokens, packing, memories[index], region_mask, past)
            attentions.append(attention)
            pasts.append(past)
        return self.norm(tokens), attentions, DecoderState(state.shared, tuple(pasts))

    def teacher_force(self, state: DecoderState, words: Tensor, mask: Tensor) -> Tensor:
        return self._decode(state, words, mask)[0]

    def decode_step(self, state: DecoderState, words: Tensor) -> tuple[Tensor, Tensor, DecoderState]:
        """The attention is the mean over every head of every layer."""
        words = words[..., None]
        outputs, attentions, state = self._decode(state, words, torch.ones_like(words, dtype=torch.bool))
        return outputs.unflatten(0, words.shape[:2]), torch.cat(attentions, dim=1).float().mean(dim=1), state
