"""Attention by dot products, and additive attention.

B examples, Q queries, R keys, H heads, W a width, C = W / H. A mask is boolean, and false marks padding.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from foveal.nn.masking import masked_softmax


def split_heads(values: Tensor, heads: int) -> Tensor:
    """... x R x W -> ... x H x R x C."""
    return values.unflatten(-1, (heads, -1)).transpose(-2, -3)


def merge_heads(values: Tensor) -> Tensor:
    """... x H x R x C -> ... x R x W."""
    return values.transpose(-2, -3).flatten(-2)


def scaled_dots(queries: Tensor, keys: Tensor) -> Tensor:
    """... x Q x C and ... x R x C give logits, ... x Q x R."""
    return queries @ keys.mT * queries.shape[-1] ** -0.5


def dot_attention(queries: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
    """The weights from `scaled_dots`, to which `mask` broadcasts. Torch's fused attention does not return them."""
    return masked_softmax(scaled_dots(queries, keys), mask)


def pool(weights: Tensor, values: Tensor) -> Tensor:
    """Weights B x R and values B x R x W give B x W. Several maps, B x Q x R, give their results joined: B x QW."""
    return (weights.reshape(len(values), -1, values.shape[1]).to(values.dtype) @ values).flatten(1)


def attend(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """One unscaled query, B x W, reads B x R x W keys and values: what it finds, B x W, and the weights, B x R."""
    weights = masked_softmax((keys @ query[..., None].to(keys.dtype))[..., 0], mask)
    return pool(weights, values), weights


def additive_logits(
    score: nn.Module, keys: Tensor, queries: Tensor, activation: Callable[[Tensor], Tensor] = torch.tanh
) -> Tensor:
    """score(activation(key + query)): projected keys B x R x W and queries B x Q x W give B x Q x R x outputs."""
    return score(activation(keys[:, None] + queries[:, :, None]))


class AdditiveAttention(nn.Module):
    """`additive_logits` with linear projections. The caller applies `key`, once for any number of steps."""

    def __init__(self, key_width: int, query_width: int, hidden_width: int) -> None:
        super().__init__()
        self.key = nn.Linear(key_width, hidden_width)
        self.query = nn.Linear(query_width, hidden_width, bias=False)
        self.score = nn.Linear(hidden_width, 1, bias=False)

    def forward(self, projected_keys: Tensor, queries: Tensor, mask: Tensor) -> Tensor:
        """Keys B x R x hidden, queries B x Q x their width and a mask B x R give the weights, B x Q x R."""
        logits = additive_logits(self.score, projected_keys, self.query(queries))
        return masked_softmax(logits.squeeze(-1), mask[:, None])
