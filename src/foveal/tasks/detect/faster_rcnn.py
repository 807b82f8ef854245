"""A trained Faster R-CNN, shaped for the runtime. Only conversion and GPUs import this."""

import numpy as np
from torch import Tensor, nn

from foveal.boxes import grid_boxes
from foveal.errors import ModelError
from foveal.models.detection.faster_rcnn import FasterRcnn
from foveal.perception import dino
from foveal.perception.hub import Checkpoint
from foveal.perception.runtime import Arrays, Export
from foveal.perception.trained import DINO_BACKBONE, STRIDE, run_digest
from foveal.training.run import read_run


class OneImage(nn.Module):
    def __init__(self, model: FasterRcnn) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor, unit_proposals: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """One image's `backbone_input` to class probabilities (R x K) and unit boxes (R x K x 4)."""
        proposals = None if unit_proposals is None else unit_proposals * self.model.config.side
        return self.model.detect(self.model.backbone.encode(inputs)[0], proposals)


def export(weights: Checkpoint, svd_rank: int) -> Export:
    model = read_run(weights.folder, "detect").load()
    assert isinstance(model, FasterRcnn)
    if run_digest(weights.folder) != weights.revision:
        raise ModelError(f"{weights.folder}: has changed since it was named; name the run again")
    if svd_rank:
        model.truncate(svd_rank)
    side = model.config.side
    inputs = np.zeros((1, side, side, 3), np.uint8)
    if model.config.backbone == DINO_BACKBONE:
        inputs = np.zeros((1, side // STRIDE, side // STRIDE, dino.WIDTH), np.float32)
    example: Arrays = (inputs,) if model.proposer else (inputs, grid_boxes(3))
    return Export(OneImage(model), example, [inputs.shape, (-1, 4)][: len(example)])
