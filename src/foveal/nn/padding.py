"""Arrays of different sizes as one. This does not import torch."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

# The fields of a batch are tensors, and those of one example are NumPy arrays: `Batch` and `Batch[np.ndarray]`.
if TYPE_CHECKING:
    from torch import Tensor
    from typing_extensions import TypeVar

    Array = TypeVar("Array", default=Tensor)
else:
    from typing import TypeVar

    Array = TypeVar("Array")


def stack_padded(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Stack one or more arrays, each padded with zeros along every axis to the largest size there."""
    sizes = map(max, zip(*(array.shape for array in arrays), strict=True))
    stacked = np.zeros((len(arrays), *sizes), arrays[0].dtype)
    for index, array in enumerate(arrays):
        stacked[index, ...][tuple(slice(length) for length in array.shape)] = array
    return stacked


def pad_ids(sequences: Iterable[Sequence[int]]) -> np.ndarray:
    """N lists of ids as N x T, padded with 0. T is at least 1, also when there is no id at all."""
    return stack_padded([np.zeros(1, np.int64), *(np.array(ids, np.int64) for ids in sequences)])[1:]
