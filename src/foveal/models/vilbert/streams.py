"""ViLBERT's two streams, and the co-attention that joins them.

Axes: B pairs of a text and an image, T tokens, R regions with the image token first, N packed rows.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.models.vilbert.config import NO_BERT, VilbertConfig
from foveal.nn.attention import dot_attention, merge_heads, split_heads
from foveal.nn.masking import Packing, masked_mean
from foveal.perception.hub import fetch, load_pretrained

LAYER_NORM_EPS = 1e-12  # of BERT's layer norms
ROW_STEP = 64  # a CPU compiles a kernel for each new number of rows, so few different numbers are used
_BERT_PARTS = {
    "output": "attention.output.dense",
    "attn_norm": "attention.output.LayerNorm",
    "fc1": "intermediate.dense",
    "fc2": "output.dense",
    "mlp_norm": "output.LayerNorm",
}


class TransformerLayer(nn.Module):
    """A post-norm Transformer layer in two halves, so that two streams can swap keys and values between them."""

    def __init__(self, width: int, attention_width: int, heads: int, feed_forward: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * attention_width)
        self.output = nn.Linear(attention_width, width)
        self.attn_norm = nn.LayerNorm(width, LAYER_NORM_EPS)
        self.fc1 = nn.Linear(width, feed_forward)
        self.fc2 = nn.Linear(feed_forward, width)
        self.mlp_norm = nn.LayerNorm(width, LAYER_NORM_EPS)
        self.dropout = nn.Dropout(dropout)

    def project(self, rows: Tensor, packing: Packing) -> tuple[Tensor, ...]:
        """The queries, keys and values, each B x heads x T x d."""
        parts = split_heads(packing.pad(self.qkv(rows)), 3 * self.heads).chunk(3, dim=1)
        return tuple(part.to(torch.float32, memory_format=torch.contiguous_format) for part in parts)

    def attend(
        self, rows: Tensor, packing: Packing, queries: Tensor, keys: Tensor, values: Tensor, key_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The new rows, and the attention: B x heads x queries x keys."""
        # On a CPU, at these sizes, plain fp32 products are several times as fast as bf16 or fused attention.
        with torch.autocast(rows.device.type, enabled=False):
            weights = dot_attention(queries, keys, key_mask[:, None, None])
            context = self.dropout(weights) @ values
        rows = self.attn_norm(rows + self.dropout(self.output(packing.pack(merge_heads(context)))))
        return self.mlp_norm(rows + self.dropout(self.fc2(F.gelu(self.fc1(rows))))), weights

    def forward(self, rows: Tensor, packing: Packing) -> Tensor:
        """Self-attention: N x width -> N x width."""
        queries, keys, values = self.project(rows, packing)
        return self.attend(rows, packing, queries, keys, values, packing.mask)[0]


class CoAttentionMaps(NamedTuple):
    """One co-attention layer's weights, as means over its heads."""

    regions_to_words: Tensor  # B x R x T
    words_to_regions: Tensor  # B x T x R


class CoAttention(nn.Module):
    def __init__(self, config: VilbertConfig) -> None:
        super().__init__()
        shared, heads = config.visual_width, config.visual_heads
        self.text = TransformerLayer(config.text_width, shared, heads, config.exchange_feed_forward, config.dropout)
        self.visual = TransformerLayer(shared, shared, heads, shared, config.dropout)

    def forward(
        self, words: Tensor, text: Packing, regions: Tensor, visual: Packing, maps: list[CoAttentionMaps] | None
    ) -> tuple[Tensor, Tensor]:
        """N x text width and N x visual width give the same. Both directions read the layer's input states."""
        word_queries, word_keys, word_values = self.text.project(words, text)
        region_queries, region_keys, region_values = self.visual.project(regions, visual)
        words, to_regions = self.text.attend(words, text, word_queries, region_keys, region_values, visual.mask)
        regions, to_words = self.visual.attend(regions, visual, region_queries, word_keys, word_values, text.mask)
        if maps is not None:
            maps.append(CoAttentionMaps(to_words.mean(1), to_regions.mean(1)))
        return words, regions


class StreamStates(NamedTuple):
    """One stream's states before the first co-attention, which can be paired with any of the other's."""

    states: Tensor  # B x T x D
    mask: Tensor

    def take(self, indices: Tensor) -> "StreamStates":
        return StreamStates(self.states.index_select(0, indices), self.mask[indices])


class FusedStates(NamedTuple):
    words: Tensor  # B x T x text width
    regions: Tensor  # B x R x visual width
    joint: Tensor  # B x visual width


class Bert(nn.Module):
    """The part of the text stream that starts from a checkpoint."""

    def __init__(self, config: VilbertConfig, pieces: int) -> None:
        super().__init__()
        width = config.text_width
        self.word_embeddings = nn.Embedding(pieces, width)
        self.position_embeddings = nn.Embedding(config.max_tokens, width)
        self.token_type_embeddings = nn.Embedding(2, width)
        self.embed_norm = nn.LayerNorm(width, LAYER_NORM_EPS)
        sizes = width, width, config.text_heads, config.text_feed_forward, config.dropout
        self.layers = nn.ModuleList(TransformerLayer(*sizes) for _ in range(config.text_layers))
        if config.frozen_layers:
            self.requires_grad_(False)
            self.layers[config.frozen_layers :].requires_grad_(True)

    def load(self, name: str) -> None:
        from transformers import BertModel

        checkpoint = fetch(name)
        bert = load_pretrained(BertModel, checkpoint, add_pooling_layer=False, num_hidden_layers=len(self.layers))
        tables = bert.embeddings
        self.embed_norm.load_state_dict(tables.LayerNorm.state_dict())
        theirs = tables.word_embeddings, tables.position_embeddings, tables.token_type_embeddings
        with checkpoint.reading():
            for ours, table in zip(
                (self.word_embeddings, self.position_embeddings, self.token_type_embeddings), theirs, strict=True
            ):
                ours.load_state_dict({"weight": table.weight[: ours.num_embeddings]})
        for layer, source in zip(self.layers, bert.encoder.layer, strict=True):
            weights = source.state_dict()
            renamed = {}
            for kind in ("weight", "bias"):
                parts = [weights[f"attention.self.{part}.{kind}"] for part in ("query", "key", "value")]
                renamed[f"qkv.{kind}"] = torch.cat(parts)
                renamed |= {f"{ours}.{kind}": weights[f"{part}.{kind}"] for ours, part in _BERT_PARTS.items()}
            layer.load_state_dict(renamed)


class Streams(nn.Module):
    """Everything below the heads: what pretraining hands on."""

    def __init__(self, config: VilbertConfig, pieces: int, feature_width: int) -> None:
        super().__init__()
        self.config = config
        width = config.visual_width
        self.bert = Bert(config, pieces)
        self.feature_mean: Tensor = nn.Buffer(torch.zeros(2, feature_width))  # of whole images, and of regions
        self.feature_std: Tensor = nn.Buffer(torch.ones(()))
        self.embed_features, self.embed_locations = nn.Linear(feature_width, width), nn.Linear(5, width)
        self.visual_norm = nn.LayerNorm(width, LAYER_NORM_EPS)
        self.co_attention = nn.ModuleList(CoAttention(config) for _ in range(config.exchanges))
        sizes = width, width, config.visual_heads, width, config.dropout
        self.visual_layers = nn.ModuleList(TransformerLayer(*sizes) for _ in range(config.exchanges))
        self.pool_words, self.pool_regions = nn.Linear(config.text_width, width), nn.Linear(width, width)
        self.dropout = nn.Dropout(config.dropout)
        self.text_only_layers = config.text_layers - config.exchanges

    def init_from_data(self, features: Tensor, mask: Tensor) -> None:
        """Load BERT, and standardise features like these, B x R x D."""
        if self.config.bert != NO_BERT:
            self.bert.load(self.config.bert)
        kinds = features[:, 0], features[:, 1:][mask[:, 1:]]
        self.feature_mean.copy_(torch.stack([rows.sum(0) / max(len(rows), 1) for rows in kinds]))
        std = torch.cat([rows - mean for rows, mean in zip(kinds, self.feature_mean, strict=True)]).std(correction=0)
        self.feature_std.fill_(float(std) or 1.0)

    def encode_text(self, tokens: Tensor, segments: Tensor, mask: Tensor) -> StreamStates:
        """The text, B x T, through the layers before the first co-attention."""
        bert, text = self.bert, Packing(mask, ROW_STEP)
        embedded = (
            bert.word_embeddings(tokens)
            + bert.token_type_embeddings(segments)
            + bert.position_embeddings.weight[: tokens.shape[1]]
        )
        words = self.dropout(bert.embed_norm(text.pack(embedded)))
        for layer in bert.layers[: self.text_only_layers]:
            words = layer(words, text)
        return StreamStates(text.pad(words), mask)

    def embed_image(
        self, features: Tensor, locations: Tensor, mask: Tensor, masked: Tensor | None = None
    ) -> StreamStates:
        """Features B x R x D and locations B x R x 5. The `masked` regions, B x R, keep only their locations."""
        regions = features[:, 1:] - self.feature_mean[1]
        if masked is not None:
            regions = regions.masked_fill_(masked[:, 1:, None], 0)
        whole = self.config.image_token == "whole"
        first = features[:, 0] - self.feature_mean[0] if whole else masked_mean(regions, mask[:, 1:])
        visual = Packing(mask, ROW_STEP)
        standardised = visual.pack(torch.cat([first[:, None], regions], 1)) / self.feature_std
        embedded = self.embed_features(standardised).float() + self.embed_locations(visual.pack(locations))
        return StreamStates(visual.pad(self.dropout(self.visual_norm(embedded))), mask)

    def forward(
        self, texts: StreamStates, images: StreamStates, maps: list[CoAttentionMaps] | None = None
    ) -> FusedStates:
        """Join each of B texts with its image. Each co-attention layer adds its weights to `maps`."""
        text, visual = Packing(texts.mask, ROW_STEP), Packing(images.mask, ROW_STEP)
        words, regions = text.pack(texts.states), visual.pack(images.states)
        for co_attention, text_layer, visual_layer in zip(
            self.co_attention, self.bert.layers[self.text_only_layers :], self.visual_layers, strict=True
        ):
            words, regions = co_attention(words, text, regions, visual, maps)
            words, regions = text_layer(words, text), visual_layer(regions, visual)
        words, regions = text.pad(words), visual.pad(regions)
        return FusedStates(words, regions, torch.mul(*self.pool(StreamStates(words, texts.mask), regions[:, 0])))

    def pool(self, texts: StreamStates, regions: Tensor) -> tuple[Tensor, Tensor]:
        """The two factors of a joint vector: one for each text, and one for each of the regions' states."""
        summary = texts.states[:, 0] if self.config.text_pooling == "first" else masked_mean(*texts)
        return self.pool_words(summary).relu(), self.pool_regions(regions).relu()
