"""Layers that several architectures use. A mask is boolean, and false marks padding."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

Cell = Literal["gru", "lstm"]
BATCH_NORM_MOMENTUM = 0.1
INITIAL_NORM_SCALE = 20.0  # of a `NormedLinear`'s unit vectors


def dot_products(first: Tensor, second: Tensor) -> Tensor:
    """M x D and N x D give M x N, in full precision: bf16 would tie the small differences that decide a ranking."""
    with torch.autocast(first.device.type, enabled=False):
        return first.float() @ second.float().T


def principal_axes(centred: Tensor, count: int) -> Tensor:
    """The directions along which N x D centred vectors vary most, as the columns of D x `count`, or of D x D."""
    return torch.linalg.eigh(centred.T @ centred).eigenvectors.flip(1)[:, :count]


class FeatureScaler(nn.Module):
    """Centres and scales features. An encoder's vectors share a large component that says nothing of the image."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(2, width))  # of whole images, then of regions
        self.scale = nn.Buffer(torch.full((2, 1), width**0.5))

    def fit(self, images: Sequence[np.ndarray]) -> None:
        """From each image's R x D features."""
        for kind, part in enumerate((slice(0, 1), slice(1, None))):
            vectors = torch.from_numpy(np.concatenate([features[part] for features in images])).float()
            if len(vectors) > 1 and (std := vectors.var(dim=0).mean().sqrt()) > 1e-4:
                self.mean[kind], self.scale[kind] = vectors.mean(dim=0), 1 / std

    def forward(self, features: Tensor) -> Tensor:
        """B x R x D -> B x R x D."""
        kind = torch.arange(features.shape[1], device=features.device).clamp(max=1)
        return (features.float() - self.mean[kind]) * self.scale[kind]


class NormedLinear(nn.Module):
    """A linear layer on vectors scaled to length 1 and then by a learned factor for each channel.

    The factors are folded into the weights, so that frozen features need no gradient. A zero vector stays zero.
    """

    def __init__(self, input_width: int, output_width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(input_width, output_width)
        self.scale = nn.Parameter(torch.full((input_width,), INITIAL_NORM_SCALE))

    def forward(self, values: Tensor) -> Tensor:
        """... x input_width -> ... x output_width."""
        lengths = values.norm(dim=-1, keepdim=True).clamp(min=1e-3)
        return F.linear(values, self.linear.weight * self.scale) / lengths + self.linear.bias


class MaskedBatchNorm(nn.Module):
    """Batch norm over the unpadded rows of ... x D. Padding never enters the statistics."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.mean: Tensor = nn.Buffer(torch.zeros(width))
        self.variance: Tensor = nn.Buffer(torch.ones(width))

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        """... x D and a mask of ... give ... x D."""
        mean, variance = self.mean, self.variance
        if self.training and len(rows := values[mask].float()) > 1:
            mean = rows.mean(0)
            variance = (rows - mean).square().mean(0)
            self.mean.lerp_(mean.detach(), BATCH_NORM_MOMENTUM)
            self.variance.lerp_(variance.detach(), BATCH_NORM_MOMENTUM)
        factor = self.weight * (variance + 1e-5).rsqrt()
        return values * factor + (self.bias - mean * factor)


class Recurrent(nn.Module):
    """A GRU or LSTM over right-padded sequences. It needs no packing, so it converts to a static graph."""

    def __init__(self, input_width: int, hidden_width: int, cell: Cell = "gru", bidirectional: bool = False) -> None:
        super().__init__()
        rnn = {"gru": nn.GRU, "lstm": nn.LSTM}[cell]
        self.forwards = rnn(input_width, hidden_width, batch_first=True)
        self.backwards = rnn(input_width, hidden_width, batch_first=True) if bidirectional else None

    def forward(self, inputs: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """B x T x D and B x T give the states, B x T x H, and the last one before padding, B x H.

        If bidirectional, H is doubled. States at padding mean nothing, nor does the last of an empty sequence.
        """
        steps = torch.arange(mask.shape[1], device=mask.device)
        reversed_steps = (mask.sum(1, keepdim=True) - 1 - steps).clamp(min=0)[..., None]

        def reverse(values: Tensor) -> Tensor:
            return values.gather(1, reversed_steps.expand(-1, -1, values.shape[-1]))

        with torch.autocast(inputs.device.type, enabled=False):
            inputs = inputs.float()
            forward_states = self.forwards(inputs)[0]
            if self.backwards is None:
                return forward_states, reverse(forward_states)[:, 0]
            backward_states = reverse(self.backwards(reverse(inputs))[0])
        last = torch.cat([reverse(forward_states)[:, 0], backward_states[:, 0]], -1)
        return torch.cat([forward_states, backward_states], -1), last
