"""SmolVLM as two PyTorch modules: the vision tower, and a language model that reads its key-value cache as an input.

Axes: B images, N image tokens, T new tokens, P cached tokens, D features, L layers, G key-value heads, E head width.
Only conversion and GPUs import this.
"""

from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModelForImageTextToText

from foveal.perception.hub import Checkpoint, load_pretrained
from foveal.perception.networks import Normalise
from foveal.perception.runtime import Export
from foveal.perception.samples import calibration_pixels
from foveal.perception.vlm.rotation import rotate_weights

HALF = torch.bfloat16  # The model was trained in it, and float16 lacks its range.
MASKED = -1e4  # An attention score that softmax turns into zero, and that half precision can hold.


class Vision(nn.Module):
    """The vision tower and its connector, for one untiled square image."""

    def __init__(self, model: Any, preprocessor: dict[str, Any]) -> None:
        super().__init__()
        tower = model.model.vision_model
        self.normalise = Normalise(preprocessor)
        self.patches, self.positions = tower.embeddings.patch_embedding, tower.embeddings.position_embedding
        self.layers, self.norm = tower.encoder.layers, tower.post_layernorm
        self.connector = model.model.connector

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        """B x S x S x 3 bytes to B x N x D image tokens."""
        states = self.patches(self.normalise(pixels)).flatten(2).transpose(1, 2) + self.positions.weight
        for layer in self.layers:
            states = layer(states, None)
        return (self.connector(self.norm(states)),)


class Language(nn.Module):
    """The language model. The caller says which tokens see which, so one row can hold a tree of continuations.

    It changes the checkpoint's weights to those of an equal model whose activations suit int8: see `rotate_weights`.
    """

    cos: Tensor
    sin: Tensor
    rotation: Tensor
    hadamard: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__()
        text, config = model.model.text_model, model.config.text_config
        self.table, self.layers, self.norm, self.head = text.embed_tokens, text.layers, text.norm, model.lm_head
        self.image_token = model.config.image_token_id
        self.groups, self.width = config.num_key_value_heads, text.layers[0].self_attn.head_dim
        self.sharing = config.num_attention_heads // self.groups
        # Tables, because angles worked out in half precision are wrong after a few hundred positions.
        angles = torch.arange(config.max_position_embeddings)[:, None] * text.rotary_emb.inv_freq.float().cpu()
        self.cos = nn.Buffer(torch.cat([angles.cos(), angles.cos()], dim=1))
        self.sin = nn.Buffer(torch.cat([-angles.sin(), angles.sin()], dim=1))
        self.rotation, self.hadamard = map(nn.Buffer, rotate_weights(self.layers, self.norm, self.head))
        self.block = len(self.hadamard)

    def forward(
        self, tokens: Tensor, vectors: Tensor, positions: Tensor, visible: Tensor, wanted: Tensor, *cache: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Read T more tokens.

        tokens, positions: B x T. vectors: B x T x D, read where the token is the image token.
        visible: B x T x (P + T), true where a new token may attend. wanted: W indices into T.
        cache: each layer's keys, then its values, B x G x P x E.
        Returns B x W x vocabulary log-probabilities, and the new tokens' keys and values, 2L x B x G x T x E.
        """
        batch, length = tokens.shape
        states = torch.where((tokens == self.image_token)[..., None], vectors, self.table(tokens)) @ self.rotation
        cos, sin = (table[positions][:, None].to(states.dtype) for table in (self.cos, self.sin))
        bias = torch.where(visible, 0.0, MASKED).to(states.dtype).repeat(1, self.sharing, 1)[:, None]
        new = []
        for layer, old_keys, old_values in zip(self.layers, cache[::2], cache[1::2], strict=True):
            attention, mlp, normed = layer.self_attn, layer.mlp, layer.input_layernorm(states)
            queries, keys, values = (
                linear(normed).view(batch, length, -1, self.width).transpose(1, 2)
                for linear in (attention.q_proj, attention.k_proj, attention.v_proj)
            )
            queries, keys = self._rotary(queries, cos, sin), self._rotary(keys, cos, sin)
            new += [keys, values]
            # Heads that share keys become extra queries, so the cache is never repeated: B x G x (sharing T) x E.
            mixed = functional.scaled_dot_product_attention(
                queries.reshape(batch, self.groups, -1, self.width),
                torch.cat([old_keys.to(keys.dtype), keys], dim=2),
                torch.cat([old_values.to(values.dtype), values], dim=2),
                bias,
            )
            mixed = mixed.reshape(batch, -1, length, self.width).transpose(1, 2).reshape(batch, length, -1)
            states = states + attention.o_proj(mixed)

            normed = layer.post_attention_layernorm(states)
            hidden = mlp.act_fn(mlp.gate_proj(normed)) * mlp.up_proj(normed)
            hidden = hidden.view(-1, self.block) @ self.hadamard
            states = states + mlp.down_proj(hidden.view(batch, length, mlp.down_proj.in_features))
        return self.head(self.norm(states[:, wanted])).float().log_softmax(dim=-1), torch.stack(new).half()

    def _rotary(self, heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """Rotary positions on B x heads x T x E."""
        half = self.width // 2
        return heads * cos + torch.cat([heads[..., half:], heads[..., :half]], dim=-1) * sin


def vision(checkpoint: Checkpoint) -> Export:
    model = load_pretrained(AutoModelForImageTextToText, checkpoint)
    side = model.config.vision_config.image_size
    return Export(
        Vision(model, checkpoint.read_json("preprocessor_config.json")),
        (np.zeros((1, side, side, 3), np.uint8),),
        [(1, side, side, 3)],
        # Each sample takes seconds at this size, so a third of them serve.
        calibration=lambda: ((pixels,) for pixels in islice(calibration_pixels((side, side)), 0, None, 3)),
        keep_float=[".*connector"],
        on_gpu={"half": HALF},
    )


def language(checkpoint: Checkpoint) -> Export:
    module = Language(load_pretrained(AutoModelForImageTextToText, checkpoint))
    batch, new, cached, width, caches = 2, 5, 7, module.table.embedding_dim, 2 * len(module.layers)
    tokens = np.ones((batch, new), np.int64)
    vectors, visible = np.zeros((batch, new, width), np.float32), np.ones((batch, new, cached + new), bool)
    cache = np.zeros((batch, module.groups, cached, module.width), np.float16)
    return Export(
        module,
        (tokens, vectors, tokens, visible, np.arange(3), *[cache] * caches),
        [(-1, -1), (-1, -1, width), (-1, -1), (-1, -1, -1), (-1,), *[(-1, module.groups, -1, module.width)] * caches],
        keep_float=[".*aten::(index|matmul).*"],  # the rotary tables, and the rotations
        normalised=[r".*\.([qkv]_proj|gate_proj|up_proj|head)/"],
        on_gpu={"half": HALF, "resident": True},  # so that the cache is never copied
    )
