"""The rule by which attention is masked. It takes arrays or tensors, so that the default search needs no torch."""

from typing import Any

RELATION_SHARPNESS = 9.0  # multiplies the cosines among the context, before their softmax


def focus(weights: Any, relations: Any, mask: Any, support: float, rule: str = "prob") -> Any:
    """Which of C fragments each of Q queries keeps, after BFAN (Liu et al., ACM MM 2019).

    `weights` is ... x Q x C attention, `relations` is ... x C x C with rows that sum to 1, and `mask` is ... x 1 x C.
    A fragment's relevance is its own weight, mixed by `support` with that of the fragments related to it. It stays if
    that reaches the row's mean: the plain one for the rule "equal", or one weighted by its root for "prob".
    """
    relevance = (weights + support * (weights @ relations.mT - weights)) * mask
    votes = relevance**0.5 if rule == "prob" else mask
    mean = (relevance * votes).sum(-1) / votes.sum(-1)
    # The slack keeps a row's maxima when rounding lifts the mean of equal values above them.
    return relevance >= 0.9999 * mean[..., None]
