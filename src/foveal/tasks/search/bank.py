"""Reference vectors that show how well an image, a region or a sentence matches things in general.

Some match nearly everything, and crowd the top of every ranking. Each loses a share of its similarity to its nearest
references (nearest neighbour normalisation, Chowdhury et al. 2024). The references are fixed, so a score depends on no
other query or image.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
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


@dataclass(frozen=True)
class References:
    vectors: Floats
    nearest: int
    usual: float  # the mean of what `hubness` measures, so that a correction leaves the usual score as it was

    def hubness(self, vectors: Floats) -> Floats:
        """... x D gives ...: how far the similarity to the nearest references is above the usual."""
        if len(self.vectors) < self.nearest:
            return np.zeros(vectors.shape[:-1], np.float32)
        products = vectors.reshape(-1, vectors.shape[-1]) @ self.vectors.T
        best = np.partition(products, -self.nearest)[:, -self.nearest :]
        return best.mean(axis=1).reshape(vectors.shape[:-1]) - np.float32(self.usual)


@dataclass(frozen=True)
class Bank:
    for_images: References
    for_regions: References
    for_sentences: References
    image_names: list[str]  # of the references for sentences

    def without(self, images: Iterable[Path]) -> "Bank":
        """Leave out those of the reference images that are about to be scored, known by their COCO file names."""
        scored = {COCO_PREFIX.sub("", image.stem) for image in images}
        kept = [index for index, name in enumerate(self.image_names) if name.partition(".")[0] not in scored]
        references = replace(self.for_sentences, vectors=self.for_sentences.vectors[kept])
        return replace(self, for_sentences=references, image_names=[self.image_names[index] for index in kept])


def bank_for(pipeline: Pipeline) -> Bank | None:
    return _shipped() if pipeline.has_default_encoder else None


@cache
def _shipped() -> Bank:
    saved = {name: l2_normalise(vectors.astype(np.float32)) for name, vectors in load_file(VECTORS).items()}
    return Bank(
        References(saved["sentences"], 20, 0.069),
        References(saved["nouns"], 1, 0.14),
        References(saved["images"], 10, 0.104),
        json.loads(IMAGES.read_bytes()),
    )
