"""ViLBERT's two streams, and the co-attention that joins them.

Axes: B pairs of a text and an image, T tokens, R regions with the image token first, N packed rows.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.models.vilbert.config import NO_BERT, Config
from foveal.nn.attention import dot_attention, join_heads, split_heads
from foveal.nn.masking import Packing, masked_mean
from foveal.perception.hub import fetch, load_pretrained

EPSILON = 1e-12  # of BERT's layer norms
ROW_STEP = 64  # a CPU compiles a kernel for each new number of rows, so few different numbers are used
_BERT_PARTS = {
    "output": "attention.output.dense",
    "attended": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "fed": "output.LayerNorm",
}


class Layer(nn.Module):
    """A post-norm Transformer layer in two halves, so that two streams can swap keys and values between them."""

    def __init__(self, width: int, attention_width: int, heads: int, feed_forward: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.projections = nn.Linear(width, 3 * attention_width)
        self.output = nn.Linear(attention_width, width)
        self.attended = nn.LayerNorm(width, EPSILON)
        self.expand = nn.Linear(width, feed_forward)
        self.contract = nn.Linear(feed_forward, width)
        self.fed = nn.LayerNorm(width, EPSILON)
        self.drop = nn.Dropout(dropout)

    def project(self, rows: Tensor, packing: Packing) -> tuple[Tensor, ...]:
        """The queries, keys and values, each B x heads x T x d."""
        parts = split_heads(packing.pad(self.projections(rows)), 3 * self.heads).chunk(3, dim=1)
        return tuple(part.to(torch.float32, memory_format=torch.contiguous_format) for part in parts)

    def absorb(
        self, rows: Tensor, packing: Packing, queries: Tensor, keys: Tensor, values: Tensor, key_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The new rows, and the attention: B x heads x queries x keys."""
        # On a CPU, at these sizes, plain fp32 products are several times as fast as bf16 or fused attention.
        with torch.autocast(rows.device.type, enabled=False):
            weights = dot_attention(queries, keys, key_mask[:, None, None])
            context = self.drop(weights) @ values
        rows = self.attended(rows + self.drop(self.output(packing.pack(join_heads(context)))))
        return self.fed(rows + self.drop(self.contract(F.gelu(self.expand(rows))))), weights

    def forward(self, rows: Tensor, packing: Packing) -> Tensor:
        """Self-attention: N x width -> N x width."""
        queries, keys, values = self.project(rows, packing)
        return self.absorb(rows, packing, queries, keys, values, packing.mask)[0]


class Maps(NamedTuple):
    """One co-attention layer's weights, as means over its heads."""

    regions_to_words: Tensor  # B x R x T
    words_to_regions: Tensor  # B x T x R


class CoAttention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        shared, heads = config.visual_width, config.visual_heads
        self.text = Layer(config.text_width, shared, heads, config.exchange_feed_forward, config.dropout)
        self.visual = Layer(shared, shared, heads, shared, config.dropout)

    def forward(
        self, words: Tensor, text: Packing, regions: Tensor, visual: Packing, maps: list[Maps] | None
    ) -> tuple[Tensor, Tensor]:
        """N x text width and N x visual width give the same. Both directions read the layer's input states."""
        word_queries, word_keys, word_values = self.text.project(words, text)
        region_queries, region_keys, region_values = self.visual.project(regions, visual)
        words, to_regions = self.text.absorb(words, text, word_queries, region_keys, region_values, visual.mask)
        regions, to_words = self.visual.absorb(regions, visual, region_queries, word_keys, word_values, text.mask)
        if maps is not None:
            maps.append(Maps(to_words.mean(1), to_regions.mean(1)))
        return words, regions


class Side(NamedTuple):
    """One stream's states before the first exchange, which can be paired with any of the other's."""

    states: Tensor  # B x T x D
    mask: Tensor

    def take(self, indices: Tensor) -> "Side":
        return Side(self.states.index_select(0, indices), self.mask[indices])


class Fused(NamedTuple):
    words: Tensor  # B x T x text width
    regions: Tensor  # B x R x visual width
    joint: Tensor  # B x visual width


class Bert(nn.Module):
    """The part of the text stream that starts from a checkpoint."""

    def __init__(self, config: Config, pieces: int) -> None:
        super().__init__()
        width = config.text_width
        self.pieces, self.positions, self.segments = (nn.Embedding(n, width) for n in (pieces, config.max_tokens, 2))
        self.embedded = nn.LayerNorm(width, EPSILON)
        sizes = width, width, config.text_heads, config.text_feed_forward, config.dropout
        self.layers = nn.ModuleList(Layer(*sizes) for _ in range(config.text_layers))
        if config.frozen_layers:
            self.requires_grad_(False)
            self.layers[config.frozen_layers :].requires_grad_(True)

    def load(self, name: str) -> None:
        from transformers import BertModel

        checkpoint = fetch(name)
        bert = load_pretrained(BertModel, checkpoint, add_pooling_layer=False, num_hidden_layers=len(self.layers))
        tables = bert.embeddings
        self.embedded.load_state_dict(tables.LayerNorm.state_dict())
        theirs = tables.word_embeddings, tables.position_embeddings, tables.token_type_embeddings
        with checkpoint.reading():
            for ours, table in zip((self.pieces, self.positions, self.segments), theirs, strict=True):
                ours.load_state_dict({"weight": table.weight[: ours.num_embeddings]})
        for layer, source in zip(self.layers, bert.encoder.layer, strict=True):
            weights = source.state_dict()
            renamed = {}
            for kind in ("weight", "bias"):
                parts = [weights[f"attention.self.{part}.{kind}"] for part in ("query", "key", "value")]
                renamed[f"projections.{kind}"] = torch.cat(parts)
                renamed |= {f"{ours}.{kind}": weights[f"{part}.{kind}"] for ours, part in _BERT_PARTS.items()}
            layer.load_state_dict(renamed)


class Streams(nn.Module):
    """Everything below the heads: what pretraining hands on."""

    def __init__(self, config: Config, pieces: int, feature_width: int) -> None:
        super().__init__()
        self.config = config
        width = config.visual_width
        self.bert = Bert(config, pieces)
        self.centres: Tensor = nn.Buffer(torch.zeros(2, feature_width))  # of whole images, and of regions
        self.spread: Tensor = nn.Buffer(torch.ones(()))
        self.features, self.places = nn.Linear(feature_width, width), nn.Linear(5, width)
        self.seen = nn.LayerNorm(width, EPSILON)
        self.exchanges = nn.ModuleList(CoAttention(config) for _ in range(config.exchanges))
        sizes = width, width, config.visual_heads, width, config.dropout
        self.visual_layers = nn.ModuleList(Layer(*sizes) for _ in range(config.exchanges))
        self.pool_words, self.pool_regions = nn.Linear(config.text_width, width), nn.Linear(width, width)
        self.drop = nn.Dropout(config.dropout)
        self.alone = config.text_layers - config.exchanges

    def start(self, features: Tensor, mask: Tensor) -> None:
        """Load BERT, and standardise features like these, B x R x D."""
        if self.config.bert != NO_BERT:
            self.bert.load(self.config.bert)
        kinds = features[:, 0], features[:, 1:][mask[:, 1:]]
        self.centres.copy_(torch.stack([rows.sum(0) / max(len(rows), 1) for rows in kinds]))
        spread = torch.cat([rows - centre for rows, centre in zip(kinds, self.centres, strict=True)]).std(correction=0)
        self.spread.fill_(float(spread) or 1.0)

    def read(self, tokens: Tensor, segments: Tensor, mask: Tensor) -> Side:
        """The text, B x T, through the layers that run alone."""
        bert, text = self.bert, Packing(mask, ROW_STEP)
        embedded = bert.pieces(tokens) + bert.segments(segments) + bert.positions.weight[: tokens.shape[1]]
        words = self.drop(bert.embedded(text.pack(embedded)))
        for layer in bert.layers[: self.alone]:
            words = layer(words, text)
        return Side(text.pad(words), mask)

    def see(self, features: Tensor, places: Tensor, mask: Tensor, hidden: Tensor | None = None) -> Side:
        """Features B x R x D and places B x R x 5. The `hidden` regions, B x R, keep only their places."""
        regions = features[:, 1:] - self.centres[1]
        if hidden is not None:
            regions = regions.masked_fill_(hidden[:, 1:, None], 0)
        whole = self.config.image_token == "whole"
        first = features[:, 0] - self.centres[0] if whole else masked_mean(regions, mask[:, 1:])
        visual = Packing(mask, ROW_STEP)
        standard = visual.pack(torch.cat([first[:, None], regions], 1)) / self.spread
        embedded = self.features(standard).float() + self.places(visual.pack(places))
        return Side(visual.pad(self.drop(self.seen(embedded))), mask)

    def forward(self, texts: Side, images: Side, maps: list[Maps] | None = None) -> Fused:
        """Join each of B texts with its image. Each co-attention layer adds its weights to `maps`."""
        text, visual = Packing(texts.mask, ROW_STEP), Packing(images.mask, ROW_STEP)
        words, regions = text.pack(texts.states), visual.pack(images.states)
        for exchange, text_layer, visual_layer in zip(
            self.exchanges, self.bert.layers[self.alone :], self.visual_layers, strict=True
        ):
            words, regions = exchange(words, text, regions, visual, maps)
            words, regions = text_layer(words, text), visual_layer(regions, visual)
        words, regions = text.pad(words), visual.pad(regions)
        return Fused(words, regions, torch.mul(*self.pool(Side(words, texts.mask), regions[:, 0])))

    def pool(self, texts: Side, regions: Tensor) -> tuple[Tensor, Tensor]:
        """The two factors of a joint vector: one for each text, and one for each of the regions' states."""
        summary = texts.states[:, 0] if self.config.text_pooling == "first" else masked_mean(*texts)
        return self.pool_words(summary).relu(), self.pool_regions(regions).relu()
