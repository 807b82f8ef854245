"""The two regressions that the fits share."""

import numpy as np
from scipy.special import expit


def logistic(features, labels, l2=1e-6):
    """N x F features and N labels give F weights and a bias, by Newton's method."""
    x = np.column_stack([features, np.ones(len(labels))]).astype(np.float64)
    weights = np.zeros(x.shape[1])
    for _ in range(30):
        probs = expit(x @ weights)
        hessian = (x.T * (probs * (1 - probs))) @ x + l2 * np.eye(len(weights))
        weights -= np.linalg.solve(hessian, x.T @ (probs - labels) + l2 * weights)
    return weights[:-1], weights[-1]


def ridge(features, targets, l2):
    """N x F features and N targets give F weights and a bias, which is not penalised."""
    x, mean = features - features.mean(axis=0), targets.mean()
    weights = np.linalg.solve(x.T @ x + l2 * np.eye(x.shape[1]), x.T @ (targets - mean))
    return weights, mean - features.mean(axis=0) @ weights
