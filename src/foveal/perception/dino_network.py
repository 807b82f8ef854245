"""DINOv2 as a PyTorch module, shaped for the runtime. Only conversion and GPUs import this.

P patches, D features.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import Dinov2Model

from foveal.perception.dino import PATCH
from foveal.perception.hub import Checkpoint, load_pretrained
from foveal.perception.networks import Normalise
from foveal.perception.runtime import Export
from foveal.perception.samples import calibration_pixels


class PatchTower(nn.Module):
    def __init__(self, model: Any, preprocessor: dict[str, Any]) -> None:
        super().__init__()
        self.normalise = Normalise(preprocessor)
        self.model = model
        positions, side = model.embeddings.position_embeddings, model.config.image_size // PATCH
        self.class_token = nn.Parameter(model.embeddings.cls_token + positions[:, :1])
        self.positions = nn.Parameter(positions[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2).contiguous())

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        """1 x H x W x 3 bytes to 1 x P x D."""
        patches = self.model.embeddings.patch_embeddings.projection(self.normalise(pixels))
        patches = patches + functional.interpolate(self.positions, patches.shape[2:], mode="bicubic")
        states = torch.cat([self.class_token, patches.flatten(2).transpose(1, 2)], dim=1)
        for layer in self.model.encoder.layer:
            states = layer(states)
        return (self.model.layernorm(states)[:, 1:],)


def build(checkpoint: Checkpoint) -> Export:
    module = PatchTower(load_pretrained(Dinov2Model, checkpoint), checkpoint.read_json("preprocessor_config.json"))
    return Export(
        module,
        (np.zeros((1, 8 * PATCH, 12 * PATCH, 3), np.uint8),),
        [(1, -1, -1, 3)],
        calibration=lambda: ((pixels,) for pixels in calibration_pixels((20 * PATCH, 16 * PATCH))),
    )
