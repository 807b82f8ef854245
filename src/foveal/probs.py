"""From log odds to probabilities. SciPy has these too, but importing it takes longer than a search."""

import numpy as np
from numpy.typing import ArrayLike


def log_sigmoid(log_odds: ArrayLike) -> np.ndarray:
    return -np.logaddexp(0, np.negative(log_odds))


def sigmoid(log_odds: ArrayLike) -> np.ndarray:
    return np.exp(log_sigmoid(log_odds))


def softmax(logits: np.ndarray, mask: np.ndarray | bool = True) -> np.ndarray:
    """Over the last axis. Where `mask` is false the result is 0, and each row needs one entry that is true."""
    logits = np.where(mask, logits, -np.inf)
    exps = np.exp(logits - logits.max(-1, keepdims=True))
    return exps / exps.sum(-1, keepdims=True)
