"""Between log odds and probabilities. SciPy has these, but importing them would add a quarter second to a command."""

import numpy as np
from numpy.typing import ArrayLike


def softmax(log_odds: np.ndarray) -> np.ndarray:
    """Shares that sum to 1 along the last axis."""
    weights = np.exp(log_odds - log_odds.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def log_sigmoid(log_odds: ArrayLike) -> np.ndarray:
    return -np.logaddexp(0, np.negative(log_odds))


def sigmoid(log_odds: ArrayLike) -> np.ndarray:
    return np.exp(log_sigmoid(log_odds))
