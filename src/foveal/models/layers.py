"""Layers that several architectures use. A mask is boolean, and true means real."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Cell = Literal["gru", "lstm"]


def masked_softmax(logits: Tensor, mask: Tensor, dim: int = -1) -> Tensor:
    """Weights that are exactly 0 on padding. With nothing real, all are 0. `mask` broadcasts to `logits`."""
    return logits.masked_fill(~mask, torch.finfo(logits.dtype).min).softmax(dim) * mask


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of the real rows: ... x N x D and ... x N give ... x D. With nothing real, it is 0."""
    real = mask.unsqueeze(-1)
    return values.masked_fill(~real, 0).sum(-2) / real.sum(-2).clamp(min=1)


def masked_max(values: Tensor, mask: Tensor, dim: int = -1) -> tuple[Tensor, Tensor]:
    """The largest real value, or 0 with nothing real, and where it is."""
    best, where = values.masked_fill(~mask, torch.finfo(values.dtype).min).max(dim)
    return best.masked_fill(~mask.any(dim), 0), where


class AdditiveAttention(nn.Module):
    """softmax_i(w . tanh(W_k key_i + W_q query)), for K queries that share R keys."""

    def __init__(self, key_width: int, query_width: int, hidden_width: int) -> None:
        super().__init__()
        self.key = nn.Linear(key_width, hidden_width)
        self.query = nn.Linear(query_width, hidden_width, bias=False)
        self.score = nn.Linear(hidden_width, 1, bias=False)

    def logits(self, projected_keys: Tensor, queries: Tensor) -> Tensor:
        """`self.key(keys)`, B x R x H, and queries B x K x Q give B x K x R."""
        return self.score(torch.tanh(projected_keys[:, None] + self.query(queries)[:, :, None])).squeeze(-1)

    def forward(self, projected_keys: Tensor, queries: Tensor, mask: Tensor) -> Tensor:
        """The weights, B x K x R, for a mask of B x R."""
        return masked_softmax(self.logits(projected_keys, queries), mask[:, None])


class NormedLinear(nn.Module):
    """A linear layer on vectors scaled to length 1 and then by a learned factor for each channel.

    The factors are folded into the weights, so that frozen features need no gradient. A zero vector stays zero.
    """

    def __init__(self, input_width: int, output_width: int, scale: float = 20.0) -> None:
        super().__init__()
        self.linear = nn.Linear(input_width, output_width)
        self.scale = nn.Parameter(torch.full((input_width,), scale))

    def forward(self, values: Tensor) -> Tensor:
        lengths = values.norm(dim=-1, keepdim=True).clamp(min=1e-3)
        return F.linear(values, self.linear.weight * self.scale) / lengths + self.linear.bias


class MaskedBatchNorm(nn.Module):
    """Batch norm over the real rows of ... x D. Padding never enters the statistics."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.mean: Tensor = nn.Buffer(torch.zeros(width))
        self.variance: Tensor = nn.Buffer(torch.ones(width))

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        mean, variance = self.mean, self.variance
        if self.training and len(real := values[mask].float()) > 1:
            mean = real.mean(0)
            variance = (real - mean).square().mean(0)
            self.mean.lerp_(mean.detach(), 0.1)
            self.variance.lerp_(variance.detach(), 0.1)
        factor = self.weight * (variance + 1e-5).rsqrt()
        return values * factor + (self.bias - mean * factor)


class Recurrent(nn.Module):
    """A GRU or LSTM over right-padded sequences. It needs no packing, so it converts to a static graph."""

    def __init__(self, input_width: int, hidden_width: int, cell: Cell = "gru", both_ways: bool = False) -> None:
        super().__init__()
        kind = {"gru": nn.GRU, "lstm": nn.LSTM}[cell]
        self.forwards = kind(input_width, hidden_width, batch_first=True)
        self.backwards = kind(input_width, hidden_width, batch_first=True) if both_ways else None

    def forward(self, inputs: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """B x T x D and B x T give the states, B x T x H, and the last real one, B x H. Both ways, H is doubled.

        States at padding mean nothing, nor does the last state of a sequence that is all padding.
        """
        steps = torch.arange(mask.shape[1], device=mask.device)
        mirrored = (mask.sum(1, keepdim=True) - 1 - steps).clamp(min=0)[..., None]

        def mirror(values: Tensor) -> Tensor:
            return values.gather(1, mirrored.expand(-1, -1, values.shape[-1]))

        with torch.autocast(inputs.device.type, enabled=False):
            inputs = inputs.float()
            ahead = self.forwards(inputs)[0]
            if self.backwards is None:
                return ahead, mirror(ahead)[:, 0]
            back = mirror(self.backwards(mirror(inputs))[0])
        return torch.cat([ahead, back], -1), torch.cat([mirror(ahead)[:, 0], back[:, 0]], -1)


class BiLSTM(Recurrent):
    def __init__(self, input_width: int, hidden_width: int) -> None:
        super().__init__(input_width, hidden_width, "lstm", both_ways=True)
