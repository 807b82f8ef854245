"""Confidence intervals by a bootstrap over images, for one model's score or for the difference between two."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Weights = NDArray[np.float64]  # items x resamples: how many times each item was drawn
Statistic = Callable[[Weights], NDArray[np.float64]]  # a score for each resample; NaN where it is undefined

RESAMPLES = 1000
CHUNK = 100  # resamples at a time, which bounds the memory


def mean_of(values: ArrayLike) -> Statistic:
    array = np.asarray(values, dtype=np.float64)
    return lambda weights: array @ weights / weights.sum(axis=0)


def mean_where_defined(scores: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
    """Over classes or queries. One that a resample has no true item of is left out of that resample's mean."""
    return np.nansum(scores, axis=0) / np.isfinite(scores).sum(axis=0)


def observed(statistic: Statistic, items: int) -> float:
    """The score on the data as it is."""
    return float(statistic(np.ones((items, 1)))[0])


@dataclass(frozen=True)
class Estimate:
    """A score that can be resampled. `images` has each item's image, and an image's items are drawn together."""

    images: Sequence[Hashable]
    statistic: Statistic

    @classmethod
    def percent(cls, images: Sequence[Hashable], values: ArrayLike) -> "Estimate":
        """Of the mean of a number from 0 to 1 for each item."""
        return cls(images, mean_of(100 * np.asarray(values, dtype=np.float64)))

    @property
    def value(self) -> float:
        return observed(self.statistic, len(self.images))

    def on(self, images: Sequence[Hashable]) -> "Estimate":
        """The same score with these distinct images as its items. The items of other images are left out."""
        image_rows = {image: row for row, image in enumerate(images)}
        item_rows = np.array([image_rows.get(image, len(images)) for image in self.images])

        def statistic(weights: Weights) -> NDArray[np.float64]:
            padded = np.pad(weights, ((0, 1), (0, 0)))  # the further row gives other images a weight of 0
            return self.statistic(padded[item_rows])

        return Estimate(images, statistic)

    def interval(self) -> tuple[float, float] | None:
        """The middle 95% of the resamples' scores; None for one image. The draws are the same at every call."""
        images = sorted(set(self.images), key=str)
        if len(images) < 2:
            return None
        statistic, random = self.on(images).statistic, np.random.default_rng(0)
        scores = []
        for _ in range(RESAMPLES // CHUNK):
            drawn = random.integers(len(images), size=(CHUNK, len(images)))
            weights = np.stack([np.bincount(draw, minlength=len(images)) for draw in drawn], axis=1)
            with np.errstate(invalid="ignore", divide="ignore"):
                scores.append(statistic(weights.astype(np.float64)))
        low, median, high = np.nanpercentile(scores, [2.5, 50, 97.5]).tolist()
        # A resample has fewer distinct images, which flatters mAP, so the interval is centred on the true figure.
        bias = median - self.value
        return low - bias, high - bias


def paired(first: Estimate, second: Estimate) -> tuple[Estimate, Estimate]:
    """The second score, and the first less the second, on the images that both have. One draw serves both."""
    shared = sorted(set(first.images) & set(second.images), key=str)
    first, second = first.on(shared), second.on(shared)
    return second, Estimate(shared, lambda weights: first.statistic(weights) - second.statistic(weights))
