"""Reference vectors that show how well an image or a sentence matches things in general.

Some match nearly everything, and crowd the top of every ranking. Each loses a share of its similarity to its nearest
references (nearest neighbour normalisation, Chowdhury et al. 2024). The references are fixed, so a score depends on no
other query or image.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from foveal.boxes import Floats
from foveal.data.names import COCO_PREFIX
from foveal.disk import ASSETS
from foveal.perception.pipeline import Pipeline
from foveal.scenes import l2_normalise

BANK = ASSETS / "search_bank"
VECTORS, IMAGES = BANK / "bank.safetensors", BANK / "images.json"
NEAREST = 10


@dataclass(frozen=True)
class References:
    """Unit vectors in int8, which are widened only when they are first needed."""

    packed: np.ndarray

    @cached_property
    def vectors(self) -> Floats:
        return l2_normalise(self.packed.astype(np.float32))

    def hubness(self, vectors: Floats) -> Floats:
        """N x D gives N: the mean cosine with the nearest references."""
        products = vectors @ self.vectors.T
        return np.partition(products, -NEAREST)[:, -NEAREST:].mean(axis=1)

    def mean_similarity(self, vectors: Floats) -> Floats:
        return vectors @ self.vectors.mean(axis=0)


@dataclass(frozen=True)
class Bank:
    sentences: References
    images: References
    image_names: list[str]

    def without(self, images: Iterable[Path]) -> "Bank":
        """Leave out those of the reference images that are about to be scored, known by their COCO file names."""
        scored = {COCO_PREFIX.sub("", image.stem) for image in images}
        kept = [index for index, name in enumerate(self.image_names) if name.partition(".")[0] not in scored]
        return Bank(self.sentences, References(self.images.packed[kept]), [self.image_names[index] for index in kept])


def bank_for(pipeline: Pipeline) -> Bank | None:
    return _shipped() if pipeline.has_default_encoder else None


@cache
def _shipped() -> Bank:
    saved = load_file(VECTORS)
    return Bank(References(saved["sentences"]), References(saved["images"]), json.loads(IMAGES.read_bytes()))
