"""The encoder's and the detector's PyTorch modules, shaped for the runtime. Only conversion and GPUs import this.

B images or texts, P patches, T tokens, R regions, Q detector queries, C classes, D features.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModelForObjectDetection, SiglipTextModel, SiglipVisionModel

from foveal.perception.hub import Checkpoint, load_pretrained
from foveal.perception.runtime import Export
from foveal.perception.samples import CALIBRATION_TEXTS, calibration_pixels
from foveal.perception.text import TextEncoder


class Normalise(nn.Module):
    """B x H x W x 3 bytes to the B x 3 x H x W floats that a checkpoint's preprocessor would give."""

    offset: Tensor
    scale: Tensor

    def __init__(self, preprocessor: dict[str, Any]) -> None:
        super().__init__()
        wanted = preprocessor.get("do_normalize", True)
        mean, std = (preprocessor["image_mean"], preprocessor["image_std"]) if wanted else ([0.0] * 3, [1.0] * 3)
        self.register_buffer("offset", 255 * torch.tensor(mean).view(1, 3, 1, 1))
        self.register_buffer("scale", 1 / (255 * torch.tensor(std).view(1, 3, 1, 1)))

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels.permute(0, 3, 1, 2).float() - self.offset) * self.scale


class PoolingHead(nn.Module):
    """SigLIP's attention pooling, rearranged so that no patch is projected: its one query is the same in all images."""

    def __init__(self, head: Any) -> None:
        super().__init__()
        attention = head.attention
        per_head = (attention.num_heads, attention.head_dim)
        query_weight, key_weight, value_weight = attention.in_proj_weight.chunk(3)
        query_bias, _, value_bias = attention.in_proj_bias.chunk(3)  # softmax ignores the keys' bias
        query = (query_weight @ head.probe.flatten() + query_bias).unflatten(0, per_head) / attention.head_dim**0.5
        self.queries = nn.Buffer(torch.einsum("he,hed->hd", query, key_weight.unflatten(0, per_head)))
        self.value_weight = nn.Buffer(value_weight.unflatten(0, per_head).mT.contiguous())
        self.value_bias = nn.Buffer(value_bias.clone())
        self.out, self.norm, self.mlp = attention.out_proj, head.layernorm, head.mlp

    def forward(self, states: Tensor) -> Tensor:
        """B x P x D to B x D."""
        means = functional.linear(states, self.queries).transpose(1, 2).softmax(-1) @ states  # B x heads x D
        pooled = self.out((means[:, :, None] @ self.value_weight).flatten(1) + self.value_bias)
        return pooled + self.mlp(self.norm(pooled))


class ImageTower(nn.Module):
    def __init__(self, model: Any, preprocessor: dict[str, Any]) -> None:
        super().__init__()
        self.normalise = Normalise(preprocessor)
        self.model = model
        self.head = PoolingHead(model.head)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """B x S x S x 3 bytes to the pooled vector (B x D), and early and last patch states (B x P x D each)."""
        layers = self.model.encoder.layers
        states = early = self.model.embeddings(self.normalise(pixels))
        for depth, layer in enumerate(layers, start=1):
            states = layer(states, None)
            if depth == len(layers) // 3:
                early = states
        last = self.model.post_layernorm(states)
        return self.head(last), early, last


class RegionHead(nn.Module):
    """SigLIP's pooling head with its attention replaced by a given mean of patch states."""

    def __init__(self, head: Any) -> None:
        super().__init__()
        attention = head.attention
        value_weight, value_bias = attention.in_proj_weight.chunk(3)[2], attention.in_proj_bias.chunk(3)[2]
        self.project = nn.Linear(attention.embed_dim, attention.embed_dim)  # the value and output projections as one
        self.project.weight.data = attention.out_proj.weight @ value_weight
        self.project.bias.data = attention.out_proj(value_bias)
        self.norm, self.mlp = head.layernorm, head.mlp

    def forward(self, means: Tensor) -> tuple[Tensor]:
        """R x D to R x D."""
        pooled = self.project(means)
        return (pooled + self.mlp(self.norm(pooled)),)


class TextTower(nn.Module):
    """SigLIP's text model after the token table, which is most of its size and is read row by row from disk."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.positions = model.embeddings.position_embedding.weight
        self.layers, self.norm, self.head = model.encoder.layers, model.final_layer_norm, model.head

    def forward(self, tokens: Tensor) -> tuple[Tensor]:
        """B x T x D token embeddings, padding included, to B x D."""
        states = tokens + self.positions
        for layer in self.layers[:-1]:
            states = layer(states, None)
        # Only the last position is read, so the final feed-forward block runs on it alone.
        final = self.layers[-1]
        last = (states + final.self_attn(final.layer_norm1(states), None)[0])[:, -1]
        return (self.head(self.norm(last + final.mlp(final.layer_norm2(last)))),)


class DetectorNetwork(nn.Module):
    def __init__(self, model: Any, preprocessor: dict[str, Any]) -> None:
        super().__init__()
        self.normalise = Normalise(preprocessor)
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """B x H x W x 3 bytes to class probabilities (B x Q x C) and unit centre-size boxes (B x Q x 4)."""
        output = self.model(pixel_values=self.normalise(pixels))
        logits = output.logits.float()
        has_background = logits.shape[-1] > self.model.config.num_labels
        return logits.softmax(-1)[..., :-1] if has_background else logits.sigmoid(), output.pred_boxes


def image_tower(checkpoint: Checkpoint) -> Export:
    model = load_pretrained(SiglipVisionModel, checkpoint)
    side = model.config.image_size
    module = ImageTower(model, checkpoint.read_json("preprocessor_config.json"))
    return Export(
        module,
        (np.zeros((1, side, side, 3), np.uint8),),
        [(1, side, side, 3)],
        calibration=lambda: ((pixels,) for pixels in calibration_pixels((side, side))),
        keep_float=[r".*\bhead\b"],
    )


def region_head(checkpoint: Checkpoint) -> Export:
    model = load_pretrained(SiglipVisionModel, checkpoint)
    width = model.config.hidden_size
    return Export(RegionHead(model.head), (np.zeros((2, width), np.float32),), [(-1, width)])


def text_tower(checkpoint: Checkpoint) -> Export:
    module = TextTower(load_pretrained(SiglipTextModel, checkpoint))
    shape = module.positions.shape
    return Export(
        module,
        (np.zeros((1, *shape), np.float32),),
        [(1, *shape)],
        calibration=lambda: ((text[None],) for text in TextEncoder(checkpoint, "cpu").embed_tokens(CALIBRATION_TEXTS)),
    )


def detector(checkpoint: Checkpoint, fixed_wh: tuple[int, int] | None) -> Export:
    model = load_pretrained(AutoModelForObjectDetection, checkpoint)
    width, height = fixed_wh or (640, 480)
    return Export(
        DetectorNetwork(model, checkpoint.read_json("preprocessor_config.json")),
        (np.zeros((1, height, width, 3), np.uint8),),
        [(1, height, width, 3) if fixed_wh else (1, -1, -1, 3)],
        calibration=lambda: ((pixels,) for pixels in calibration_pixels(fixed_wh or (448, 320))),
        keep_float=[".*class_labels_classifier", ".*bbox_predictor"],
        backbone="backbone",
    )
