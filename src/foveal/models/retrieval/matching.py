"""What `search --model` and `eval search --model` ask of a run. Importing this does not import torch.

S sentences, N scenes, P pairs. The methods are called in eval mode, and work in bounded chunks without gradients.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from foveal.boxes import Floats
from foveal.scenes import Scene

# Gives the text encoder's unit vector for each text. The caller decides whether they may be cached on disk.
Encode = Callable[[Sequence[str]], Floats]
Pairs = NDArray[np.intp]  # P x 2: an index among the sentences, and one among the scenes
UNRANKED_GAP = 100  # how far what was not re-ranked stays under what was, in log odds
WHOLE_IMAGE = -1  # in place of a region's index


class Matcher(Protocol):
    def match(self, texts: Sequence[str], scenes: Sequence[Scene], pairs: Pairs, encode: Encode) -> Floats:
        """The log odds that the sentence describes the scene, for each pair. A scene may have no regions."""


@runtime_checkable
class Shortlister(Protocol):
    """A matcher that can also choose which pairs are worth matching. For any other, the default search does."""

    @property
    def shortlists(self) -> bool: ...

    def text_vectors(self, texts: Sequence[str], encode: Encode) -> Floats:
        """S x D, to be multiplied with the scenes' vectors."""

    def scene_vectors(self, scenes: Sequence[Scene]) -> Floats:
        """N x D."""


@runtime_checkable
class Residual(Protocol):
    """A matcher that can correct the first stage's log odds. Any other replaces them."""

    @property
    def residual_weight(self) -> float | None:
        """The weight of `match` in the sum. With None, there is no sum, and `match` stands alone."""


@runtime_checkable
class Explainer(Protocol):
    """A matcher that can say where it attended. For any other, the default search's phrases are shown."""

    def attended(self, text: str, scene: Scene, encode: Encode) -> list[tuple[str, int, float]]:
        """Each word, the region that adds most to its match (or WHOLE_IMAGE), and their cosine."""


def rerank_both_ways(first: Floats, depth: int, match: Callable[[Pairs], np.ndarray]) -> tuple[Floats, Floats]:
    """Scores for ranking each sentence's scenes, and for ranking each scene's sentences: S x N each.

    The `depth` best by the scores `first` (with 0, all) are ordered by `match`. The others follow as they were.
    """
    shortlists = [_best(first, depth), _best(first.T, depth).T]
    either = shortlists[0] | shortlists[1]
    second = np.zeros_like(first)
    second[either] = match(np.argwhere(either))
    rest = first - first.max() + second[either].min() - UNRANKED_GAP
    return np.where(shortlists[0], second, rest), np.where(shortlists[1], second, rest)


def _best(scores: Floats, depth: int) -> NDArray[np.bool_]:
    if not 0 < depth < scores.shape[1]:
        return np.ones(scores.shape, bool)
    return scores >= np.partition(scores, -depth)[:, -depth, None]
