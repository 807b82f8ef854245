"""What the language model has read so far, for a batch of images.

Each image has one key-value cache. Its K continuations are all appended to that cache, and each sees only its own
ancestors, so they share the image and the prompt and nothing is copied when a search drops or splits one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foveal.boxes import Floats
from foveal.perception.batched import Array, namespace

Ints = NDArray[np.int64]
Forward = Callable[..., Sequence[Any]]


@dataclass(frozen=True, eq=False)
class Context:
    """B images with K continuations each. It never changes, so one can be continued in several ways."""

    forward: Forward  # runs `modules.Language`
    width: int  # D
    cache: Array  # 2L x B x G x P x E in half precision, wherever `forward` keeps it
    mask: NDArray[np.bool_]  # B x K x P: the cached tokens that each continuation consists of
    log_probs: Floats  # B x K x vocabulary: of each continuation's next token

    @classmethod
    def empty(cls, forward: Forward, count: int, width: int, layers: int, head_shape: tuple[int, int]) -> "Context":
        """Nothing read yet, for `count` images. `head_shape` is G and E."""
        cache = np.zeros((2 * layers, count, head_shape[0], 0, head_shape[1]), np.float16)
        return cls(forward, width, cache, np.zeros((count, 1, 0), bool), np.zeros((count, 1, 0), np.float32))

    def read(self, texts: Sequence[Sequence[int]], vectors: Floats | None = None) -> "Context":
        """Append one text to each image's first continuation. `vectors`, B x T x D, stand in for image tokens."""
        count, length = len(texts), max(map(len, texts))
        valid = np.arange(length) >= np.array([[length - len(text)] for text in texts])  # padded on the left
        tokens = np.zeros((count, length), np.int64)
        tokens[valid] = np.concatenate(texts)
        earlier = np.broadcast_to(self.mask[:, :1], (count, length, self.mask.shape[2]))
        visible = np.concatenate([earlier, np.tri(length, dtype=bool) & valid[:, None]], axis=2)
        return self._run(tokens, vectors, visible, np.array([length - 1]))

    def branch(self, parents: Ints, tokens: Ints) -> "Context":
        """The continuations that `tokens` make of those numbered `parents`. Both are B x K', for any K'."""
        count, branches = tokens.shape
        earlier = np.take_along_axis(self.mask, parents[..., None], axis=1)
        itself = np.broadcast_to(np.eye(branches, dtype=bool), (count, branches, branches))
        return self._run(tokens, None, np.concatenate([earlier, itself], axis=2), np.arange(branches))

    def tree(self, paths: Sequence[tuple[int, ...]]) -> "Context":
        """One continuation of every image's first for each path of tokens, in one pass.

        The paths are distinct, and a path's shorter beginnings are among them.
        """
        count = len(self.mask)
        ancestors = np.array([[path[: len(other)] == other for other in paths] for path in paths])
        earlier = np.broadcast_to(self.mask[:, :1], (count, len(paths), self.mask.shape[2]))
        visible = np.concatenate([earlier, np.broadcast_to(ancestors, (count, *ancestors.shape))], axis=2)
        return self._run(np.array([[path[-1] for path in paths]] * count), None, visible, np.arange(len(paths)))

    def rows(self, rows: Sequence[int]) -> "Context":
        """The same for some of the images, which may repeat."""
        rows = list(rows)
        if rows == list(range(len(self.mask))):
            return self
        # With both axes indexed the copy is contiguous, which lets `forward` read each layer's part in place.
        cache = self.cache[np.arange(len(self.cache))[:, None], rows]
        return Context(self.forward, self.width, cache, self.mask[rows], self.log_probs[rows])

    def _run(self, tokens: Ints, vectors: Floats | None, visible: NDArray[np.bool_], wanted: Ints) -> "Context":
        if vectors is None:
            vectors = np.zeros((*tokens.shape, self.width), np.float32)
        positions = np.maximum(visible.sum(axis=2) - 1, 0)
        log_probs, new = self.forward(tokens, vectors, positions, visible, wanted, *self.cache)
        cache = namespace(new).concatenate([self.cache, new], axis=3) if self.mask.size else new
        return Context(self.forward, self.width, cache, visible[:, wanted], log_probs)
