"""The triplet ranking loss."""

import torch
from torch import Tensor


def ranking_loss(
    scores: Tensor, positive: Tensor, margin: float, hardest: int = 0, negative: Tensor | None = None
) -> Tensor:
    """[margin - S(anchor, match) + S(anchor, other)]+, summed over others and averaged over the matching pairs.

    `scores`, `positive` and `negative` are A anchors x C candidates; transpose them for the other direction. An
    anchor may have any number of matches, none of which is ever a negative. `negative` marks the candidates that may
    be, by default all the rest. Only each anchor's `hardest` negatives count; 0 counts them all.
    """
    allowed = ~positive if negative is None else negative & ~positive
    rivals = scores.float().masked_fill(~allowed, -torch.inf)
    if hardest:
        rivals = rivals.topk(min(hardest, rivals.shape[1])).values
    anchors, matches = positive.nonzero(as_tuple=True)
    violations = (margin - scores[anchors, matches, None].float() + rivals[anchors]).relu()
    return violations.sum() / max(len(anchors), 1)
