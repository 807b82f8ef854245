"""The trunk of Faster R-CNN and DenseCap: an image in, one feature map out.

B images, S the input's side, C channels, H = W = S / STRIDE cells.
"""

from typing import Literal

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import resnet18, resnet50

from foveal.models.registry import RESNET18
from foveal.perception import dino
from foveal.perception.hub import fetch
from foveal.perception.pipeline import Pipeline

BackboneName = Literal["detr-resnet50", "dinov2-small", "resnet18", "tiny"]
STAGES = 5
# The checkpoint, its revision, and what precedes the ResNet's own names in it.
PRETRAINED = {
    "resnet18": (*RESNET18, ""),
    "detr-resnet50": (Pipeline.detector, Pipeline.detector_revision, "model.backbone.conv_encoder.model."),
}
_CHANNELS = {"detr-resnet50": (1024, 2048), "resnet18": (256, 512), "tiny": (32, 32)}  # of the last two stages
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's, which both ResNets expect


class Backbone(nn.Module):
    """Five stages that each halve the image. The last two are joined at stride 16, as one level of a pyramid."""

    def __init__(self, name: BackboneName, width: int, frozen_stages: int) -> None:
        super().__init__()
        self.name = name
        self.stages = _tiny() if name == "tiny" else _resnet(name)
        if name != "tiny":
            self.stages[:frozen_stages].requires_grad_(False)
        self.fine, self.coarse = (
            nn.Sequential(nn.Conv2d(channels, width, 1), nn.GroupNorm(1, width)) for channels in _CHANNELS[name]
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> Tensor:
        """B x 3 x S x S from `normalised` to B x C x H x W."""
        fine = self.stages[:-1](pixels)
        return self.fine(fine) + F.interpolate(self.coarse(self.stages[-1](fine)), scale_factor=2)

    def encode(self, pixels: Tensor) -> Tensor:
        """B x S x S x 3 bytes to B x C x H x W."""
        return self.forward(normalised(pixels))

    def load_pretrained(self) -> None:
        """Take the public weights. Each batch norm is frozen, so it is folded into its convolution."""
        if self.name == "tiny":
            return
        name, revision, prefix = PRETRAINED[self.name]
        checkpoint = fetch(name, revision)
        with checkpoint.reading():
            weights = load_file(checkpoint.folder / "model.safetensors")
            for path, layer in self.stages.named_modules():
                if isinstance(layer, nn.Conv2d):
                    conv = "conv1" if path == "0.0" else f"layer{path}"
                    norm = prefix + conv.replace("conv", "bn").replace("downsample.0", "downsample.1")
                    mean, variance, scale, shift = (
                        weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
                    )
                    weight, bias = nn.utils.fuse_conv_bn_weights(
                        weights[f"{prefix}{conv}.weight"], None, mean, variance, 1e-5, scale, shift
                    )
                    layer.load_state_dict({"weight": weight, "bias": bias})


class PatchBackbone(nn.Module):
    """A projection of frozen DINOv2 patches, which are computed once for each image and are no part of the run."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Conv2d(dino.WIDTH, width, 1), nn.GroupNorm(1, width))

    def encode(self, patches: Tensor) -> Tensor:
        """B x H x W x D to B x C x H x W."""
        return self.project(patches.permute(0, 3, 1, 2))

    def load_pretrained(self) -> None:
        """It has no weights but its own."""


def normalised(pixels: Tensor) -> Tensor:
    """B x S x S x 3 bytes to B x 3 x S x S floats."""
    mean, std = (255 * torch.tensor(values, device=pixels.device) for values in (_MEAN, _STD))
    return ((pixels.float() - mean) / std).permute(0, 3, 1, 2)


def _resnet(name: BackboneName) -> nn.Sequential:
    """torchvision's ResNet, with a bias in each convolution and no norms."""
    with torch.device("meta"):  # drawing weights that are about to be replaced would take most of a second
        net = (resnet18 if name == "resnet18" else resnet50)(norm_layer=nn.Identity)
    stem = nn.Sequential(net.conv1, net.relu, net.maxpool)
    stages = nn.Sequential(stem, net.layer1, net.layer2, net.layer3, net.layer4)
    for layer in stages.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight = nn.Parameter(torch.zeros(layer.weight.shape))
            layer.bias = nn.Parameter(torch.zeros(layer.out_channels))
    return stages


def _tiny() -> nn.Sequential:
    """For plain shapes, and for trying a data set's plumbing without a download."""
    widths = (3, 16, 16, 32, *_CHANNELS["tiny"])
    return nn.Sequential(
        *(
            nn.Sequential(nn.Conv2d(widths[stage], width, 3, 2, 1), nn.GroupNorm(1, width), nn.ReLU())
            for stage, width in enumerate(widths[1:])
        )
    )
