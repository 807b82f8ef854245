"""Scores for rankings. Ties count against the model, so that constant scores never look good."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from foveal.errors import InputError
from foveal.metrics.bootstrap import Statistic, Weights, mean_of, observed

KS = (1, 5, 10)


def _floats(scores: ArrayLike) -> NDArray[np.floating]:
    array = np.asarray(scores)
    return array if array.dtype.kind == "f" else array.astype(np.float64)


def _scores(scores: ArrayLike) -> NDArray[np.floating]:
    """Scores as floats, with NaN as the worst one."""
    return np.fmax(_floats(scores), -np.inf)


def recall_at_k(scores: ArrayLike, owners: ArrayLike, ks: Sequence[int] = KS) -> dict[str, float]:
    """Recall in both directions, in percent: `text_to_image_r@K`, `image_to_text_r@K` and their total, `rsum`.

    `scores` is captions x images, and `owners[c]` is the index of caption c's image. An image may have any number
    of captions, and is a hit if one of them is in its top K. An image with none is only a distractor.
    """
    report = {
        f"{direction}_r@{k}": 100 * float(np.mean(rank <= k))
        for direction, rank in ranks(scores, owners).items()
        for k in ks
    }
    return report | {"rsum": sum(report.values())}


def ranks(scores: ArrayLike, owners: ArrayLike) -> dict[str, NDArray[np.floating]]:
    """From 1: each caption's image among the images, and each image's best caption among the captions."""
    matrix, owner = _floats(scores), np.asarray(owners, dtype=np.intp)
    if matrix.ndim != 2 or not matrix.size or owner.shape != matrix.shape[:1]:
        raise InputError(
            f"expected captions x images scores and an owner per caption; got {matrix.shape}, {owner.shape}"
        )
    images = matrix.shape[1]
    if owner.min() < 0 or owner.max() >= images:
        raise InputError(f"owners must lie from 0 to {images - 1}; got {owner.min()} to {owner.max()}")
    # The matrix may take gigabytes, so it is not copied: its NaNs lose every comparison as they are.
    true = _scores(matrix[np.arange(len(owner)), owner])
    best = np.full(images, -np.inf, dtype=matrix.dtype)
    np.maximum.at(best, owner, true)
    by_text = (matrix >= true[:, None]).sum(axis=1)
    # An image's own captions do not push each other down.
    by_image = 1 + (matrix >= best).sum(axis=0) - np.bincount(owner[true == best[owner]], minlength=images)
    return {  # what has the worst score was not found at all
        "text_to_image": np.where(true == -np.inf, np.inf, by_text),
        "image_to_text": np.where(best == -np.inf, np.inf, by_image)[np.unique(owner)],
    }


def recall_statistics(by_text: ArrayLike, by_image: ArrayLike, owners: NDArray[np.intp]) -> dict[str, Statistic]:
    """R@1 both ways and `rsum`, for resampling the queries by image. Each query still searches the whole gallery."""
    text_ranks = ranks(by_text, owners)["text_to_image"]
    image_ranks = ranks(by_image, owners)["image_to_text"]

    def recall(rank: NDArray[np.floating], images: NDArray[np.intp], ks: Sequence[int]) -> Statistic:
        mean = mean_of(100 * np.less_equal.outer(rank, ks).sum(axis=1))
        return lambda weights: mean(weights[images])

    text_sum, image_sum = recall(text_ranks, owners, KS), recall(image_ranks, np.unique(owners), KS)
    return {
        "text_to_image_r@1": recall(text_ranks, owners, [1]),
        "image_to_text_r@1": recall(image_ranks, np.unique(owners), [1]),
        "rsum": lambda weights: text_sum(weights) + image_sum(weights),
    }


def recall_both_ways(by_text: ArrayLike, by_image: ArrayLike, owners: ArrayLike) -> dict[str, float]:
    """`recall_at_k` for a search that ranks images by one matrix of scores and captions by another."""
    report: dict[str, float] = {}
    for direction, scores in (("text_to_image", by_text), ("image_to_text", by_image)):
        report |= {name: value for name, value in recall_at_k(scores, owners).items() if name.startswith(direction)}
    return report | {"rsum": sum(report.values())}


def recall_in_folds(
    score: Callable[[slice, slice], tuple[ArrayLike, ...]], owners: NDArray[np.intp], size: int
) -> dict[str, float]:
    """Mean recall over consecutive folds of `size` images, as in COCO 1K; nothing unless they make several whole ones.

    `owners` ascend. `score` takes a fold's captions and images, and gives the matrices of `recall_both_ways`.
    """
    count = owners[-1] + 1
    if not 0 < size < count or count % size:
        return {}
    folds = []
    for start in range(0, count, size):
        texts = slice(*np.searchsorted(owners, [start, start + size]))
        by_text, by_image = score(texts, slice(start, start + size))
        folds.append(recall_both_ways(by_text, by_image, owners[texts] - start))
    return {f"{name}_folds": float(np.mean([fold[name] for fold in folds])) for name in folds[0]}


def pair_accuracy(scores: ArrayLike, kinds: Sequence[str | None]) -> dict[str, float]:
    """How often the first of each two scores is the higher, in percent: `accuracy`, and `accuracy_KIND`."""
    won = pairs_won(scores)
    groups = {"accuracy": np.ones(len(won), bool)}
    groups |= {f"accuracy_{kind}": np.array(kinds) == kind for kind in sorted(set(filter(None, kinds)))}
    return {name: 100 * float(np.mean(won[rows])) for name, rows in groups.items()}


def pairs_won(scores: ArrayLike) -> NDArray[np.bool_]:
    true, altered = _scores(scores).T
    return np.greater(true, altered)


def average_precision(scores: ArrayLike, relevant: ArrayLike) -> float:
    """The mean of the precision at each relevant item, in percent; NaN if no item is relevant."""
    return observed(ap_statistic(scores, relevant), np.size(scores))


def ap_statistic(scores: ArrayLike, relevant: ArrayLike) -> Statistic:
    values, is_relevant = _scores(scores), np.asarray(relevant, dtype=bool)
    if values.ndim != 1 or values.shape != is_relevant.shape:
        raise InputError(f"expected one score and one relevance per item; got {values.shape} and {is_relevant.shape}")
    order = np.lexsort((is_relevant, -values))
    order = order[: 1 + np.flatnonzero(is_relevant[order]).max(initial=0)]  # what follows the last hit changes nothing
    hits = is_relevant[order]

    def statistic(weights: Weights) -> NDArray[np.float64]:
        repeats = weights[order]
        precision = repeats[hits].cumsum(axis=0) / np.maximum(repeats.cumsum(axis=0)[hits], 1)
        total = repeats[hits].sum(axis=0)
        return np.where(total > 0, 100 * (precision * repeats[hits]).sum(axis=0) / np.maximum(total, 1), np.nan)

    return statistic
