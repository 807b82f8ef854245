"""Arithmetic that ignores padding. A mask is boolean, and false marks padding."""

import math

import torch
from torch import Tensor


def masked_softmax(logits: Tensor, mask: Tensor, dim: int = -1) -> Tensor:
    """Weights that are exactly 0 on padding. If all is padding, all are 0. `mask` broadcasts to `logits`."""
    return logits.masked_fill(~mask, torch.finfo(logits.dtype).min).softmax(dim) * mask


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of the unpadded rows, or 0 if there are none: ... x N x D and ... x N give ... x D."""
    mask = mask.unsqueeze(-1)
    return values.masked_fill(~mask, 0).sum(-2) / mask.sum(-2).clamp(min=1)


def mean_where(values: Tensor, mask: Tensor) -> Tensor:
    """One number: the mean of the values at which a mask of the same shape is true."""
    return masked_mean(values.reshape(-1, 1), mask.flatten())[0]


def masked_max(values: Tensor, mask: Tensor, dim: int = -1) -> tuple[Tensor, Tensor]:
    """The largest unpadded value, or 0 if there is none, and its index."""
    best, indices = values.masked_fill(~mask, torch.finfo(values.dtype).min).max(dim)
    return best.masked_fill(~mask.any(dim), 0), indices


class Packing:
    """Moves values between a padded layout and N rows, so that wide layers spend nothing on padding.

    The rows are the unpadded positions in row-major order. Padding follows, as far as it lasts, up to a multiple of
    `step`. Unlike `padded[mask]`, both ways have a fast gradient.
    """

    def __init__(self, mask: Tensor, step: int = 1) -> None:
        self.mask = mask
        rows = math.ceil(int(mask.sum()) / step) * step
        self.indices = (~mask).flatten().to(torch.uint8).argsort(stable=True)[:rows]

    def pack(self, padded: Tensor) -> Tensor:
        """... x D, with as many positions as the mask, gives N x D."""
        return padded.flatten(0, -2).index_select(0, self.indices)

    def pad(self, rows: Tensor) -> Tensor:
        """N x ... gives the mask's shape x ..., with zeros at the other positions."""
        padded = rows.new_zeros(self.mask.numel(), *rows.shape[1:])
        return padded.index_copy_(0, self.indices, rows).unflatten(0, self.mask.shape)
