"""ADVISE's protocol (Ye and Kovashka 2018): rank an advertisement's true statements among others."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

MAX_TRUE = 3  # statements among the candidates, where an advertisement has that many


def plain(statement: str) -> str:
    """A statement without the differences that do not make it another."""
    return " ".join(statement.casefold().split()).rstrip(". ")


def draw_candidates(statements: Sequence[Sequence[str]], size: int, seed: int = 0) -> list[list[str]]:
    """For each advertisement, up to three of its statements, then others' statements up to `size` in all.

    A distractor never equals one of the advertisement's own. Small data may not have enough of them.
    """
    random = np.random.default_rng([seed, size])
    pool = list({plain(text): text for ad_statements in statements for text in ad_statements}.items())
    drawn = []
    for ad_statements in statements:
        distinct = {plain(text): text for text in ad_statements}
        true = [list(distinct.values())[index] for index in random.permutation(len(distinct))[:MAX_TRUE]]
        indices = random.choice(len(pool), min(len(pool), size + len(distinct)), replace=False)
        distractors = [text for key, text in (pool[index] for index in indices) if key not in distinct]
        drawn.append([*true, *distractors][:size])
    return drawn


def ranking_scores(
    candidates: Sequence[Sequence[str]], scores: Sequence[ArrayLike], statements: Sequence[Sequence[str]]
) -> dict[str, float]:
    """`Rank` of the best true statement, `Recall@3` from 0 to 3, and `accuracy` in percent. Ties count as wrong."""
    return {name: float(each.mean()) for name, each in scores_by_ad(candidates, scores, statements).items()}


def scores_by_ad(
    candidates: Sequence[Sequence[str]], scores: Sequence[ArrayLike], statements: Sequence[Sequence[str]]
) -> dict[str, np.ndarray]:
    """The figures of `ranking_scores`, for each advertisement."""
    figures = []
    for texts, values, ad_statements in zip(candidates, scores, statements, strict=True):
        known = set(map(plain, ad_statements))
        true = np.array([plain(text) in known for text in texts])
        order = np.lexsort((true, -np.nan_to_num(np.asarray(values, float), nan=-np.inf)))
        hits = true[order]
        rank = 1 + (hits.argmax() if hits.any() else len(texts))
        figures.append((rank, hits[:3].sum(), 100.0 * hits[0]))
    return dict(zip(("Rank", "Recall@3", "accuracy"), np.array(figures, dtype=float).T, strict=True))
