"""How boxes lie relative to one another, as in the Object Relation Transformer (Herdade et al., NeurIPS 2019).

B images, R regions, H heads. Everything here runs in float32: the sinusoids turn a hundred times per unit of offset,
so half precision would leave only noise.
"""

import torch
from torch import Tensor, nn

FREQUENCIES = 8
PAIR_WIDTH = 4 * FREQUENCIES * 2
SIGNED_WIDTH = 4
SIGNED_GAIN = 4.0  # a few signed features must count beside the many sinusoids
MIN_SIDE = 1e-4
MIN_OFFSET = 1e-3
MIN_AFFINITY = 1e-6


def sinusoids(values: Tensor, frequencies: int, base: float) -> Tensor:
    """The sines, then the cosines, of value / base^(k / F) for each k below F `frequencies`: ... -> ... x 2F."""
    rates = base ** (-torch.arange(frequencies, device=values.device) / frequencies)
    angles = values.float()[..., None] * rates
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


def _centres_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Sizes are the true ones with a small floor. The authors' release adds 1 to each, which swamps unit boxes."""
    low, high = boxes.float().chunk(2, dim=-1)
    return (low + high) / 2, (high - low).clamp(min=MIN_SIDE)


def relative_offsets(boxes: Tensor) -> Tensor:
    """The log distance and log size ratio of box j as seen from box i: B x R x 4 -> B x R x R x 4."""
    centre, size = _centres_and_sizes(boxes)
    distance = (centre[:, :, None] - centre[:, None]).abs() / size[:, :, None]
    return torch.cat([distance.clamp(min=MIN_OFFSET), size[:, :, None] / size[:, None]], dim=-1).log()


def signed_offsets(boxes: Tensor) -> Tensor:
    """On which side of box i box j lies, and how far, each from -1 to 1: B x R x 4 -> B x R x R x SIGNED_WIDTH.

    These are not in the paper, whose distances are the same to the left as to the right, and above as below.
    """
    centre, size = _centres_and_sizes(boxes)
    offset = centre[:, None] - centre[:, :, None]
    return torch.cat([2 * offset / (size[:, None] + size[:, :, None]), 2 * offset], dim=-1).tanh()


def embed_pairs(boxes: Tensor, signed: bool = False) -> Tensor:
    """Every pair's distances as sinusoids, and then any `signed_offsets`: B x R x 4 -> B x R x R x features."""
    unsigned = sinusoids(100 * relative_offsets(boxes), FREQUENCIES, base=1000).flatten(-2)
    return torch.cat([unsigned, SIGNED_GAIN * signed_offsets(boxes)], dim=-1) if signed else unsigned


class GeometryScores(nn.Module):
    """Each head's attention logit for a pair of regions, from their boxes alone."""

    def __init__(self, heads: int, signed: bool = False) -> None:
        super().__init__()
        self.affinity = nn.Linear(PAIR_WIDTH + (SIGNED_WIDTH if signed else 0), heads)
        # A pair whose affinity starts below zero is shut out and gets no gradient, so start them all open.
        nn.init.normal_(self.affinity.weight, std=0.02)
        nn.init.ones_(self.affinity.bias)

    def forward(self, pairs: Tensor) -> Tensor:
        """B x R x R x features, from `embed_pairs` -> B x H x R x R."""
        with torch.autocast(pairs.device.type, enabled=False):
            return self.affinity(pairs).clamp(min=MIN_AFFINITY).log().permute(0, 3, 1, 2)
