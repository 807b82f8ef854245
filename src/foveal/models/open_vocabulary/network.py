"""The box head: a small convolutional network that scores a box and moves its sides. Only training, conversion and
GPUs import this. R boxes, C channels, S x S samples, F numbers about a box.
"""

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from foveal.models.open_vocabulary.assets import WEIGHTS
from foveal.models.open_vocabulary.box_features import CHANNELS, SAMPLES, BoxStatistics
from foveal.perception.runtime import Export

FIELDS = len(BoxStatistics._fields)
MEMBERS = 2


class BoxHead(nn.Module):
    def __init__(self, channels: int = 24, width: int = 128) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(CHANNELS, channels, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(channels, channels, 3),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(channels * (SAMPLES // 2 - 2) ** 2, width),
            nn.ReLU(),
        )
        self.norm = nn.BatchNorm1d(FIELDS, affine=False)
        self.top = nn.Sequential(nn.Linear(width + FIELDS, width), nn.ReLU(), nn.Linear(width, 5))

    def forward(self, crops: Tensor, statistics: Tensor) -> tuple[Tensor, Tensor]:
        """R x C x S x S and R x F give R logits, and R x 4 offsets of x1, y1, x2, y2 in sides of the box."""
        output = self.top(torch.cat([self.body(crops), self.norm(statistics)], dim=1))
        return output[:, 0], 0.3 * output[:, 1:]


class Ensemble(nn.ModuleList):
    def __init__(self) -> None:
        super().__init__(BoxHead() for _ in range(MEMBERS))

    def forward(self, crops: Tensor, statistics: Tensor) -> tuple[Tensor, Tensor]:
        logits, offsets = zip(*(member(crops, statistics) for member in self), strict=True)
        return torch.stack(logits).mean(dim=0), torch.stack(offsets).mean(dim=0)


def build(_weights_digest: str) -> Export:
    """The digest is an argument so that new weights are converted anew."""
    model = Ensemble()
    model.load_state_dict(load_file(WEIGHTS))
    example = np.zeros((2, CHANNELS, SAMPLES, SAMPLES), np.float32), np.zeros((2, FIELDS), np.float32)
    return Export(model, example, [(-1, *array.shape[1:]) for array in example], on_gpu={"half": None})
