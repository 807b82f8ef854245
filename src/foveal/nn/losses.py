"""The triplet ranking loss."""

import torch
from torch import Tensor


def hinge(match: Tensor, negative: Tensor, margin: float) -> Tensor:
    """How far a match's score falls short of beating a negative's by the margin. The two broadcast."""
    return (margin - match + negative).relu()


def violations(
    scores: Tensor, positive: Tensor, margin: float, hardest: int = 0, negative: Tensor | None = None
) -> Tensor:
    """The `hinge` of each anchor's matches against its other candidates, as matching pairs x others.

    `scores`, `positive` and `negative` are A anchors x C candidates; transpose them for the other direction. An
    anchor may have any number of matches, none of which is ever a negative. `negative` marks the candidates that may
    be, by default all the rest. Only each anchor's `hardest` negatives count; 0 counts them all.
    """
    allowed = ~positive if negative is None else negative & ~positive
    negatives = scores.float().masked_fill(~allowed, -torch.inf)
    if hardest:
        negatives = negatives.topk(min(hardest, negatives.shape[1])).values
    anchors, matches = positive.nonzero(as_tuple=True)
    return hinge(scores[anchors, matches, None].float(), negatives[anchors], margin)


def ranking_loss(
    scores: Tensor, positive: Tensor, margin: float, hardest: int = 0, negative: Tensor | None = None
) -> Tensor:
    """The `violations`, summed over the negatives and averaged over the matching pairs."""
    hinges = violations(scores, positive, margin, hardest, negative)
    return hinges.sum() / max(len(hinges), 1)
