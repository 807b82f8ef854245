"""An extractor whose networks cost nothing, so that what runs between them can be checked and timed."""

from functools import cache

import numpy as np
from PIL import Image

from foveal.perception.batched import to_numpy
from foveal.perception.detector import ObjectDetector
from foveal.perception.encoder import ImageEncoder
from foveal.perception.extractor import RegionExtractor
from foveal.perception.pipeline import Pipeline

SIDE, WIDTH, QUERIES, CLASSES = 14, 768, 100, 80


class StandIn:
    def __init__(self, outputs):
        self.on_device = lambda inputs, streams: outputs(inputs)

    def __call__(self, inputs, streams):
        return tuple(map(to_numpy, self.on_device(inputs, streams)))

    def preload(self, streams):
        pass


def encoder_outputs(seed):
    """Patch states that change smoothly over the image, as real ones do."""
    random = np.random.default_rng(seed)
    coarse = random.normal(size=(4, 4, WIDTH)).repeat(4, axis=0).repeat(4, axis=1)[:SIDE, :SIDE]
    patches = coarse.reshape(-1, WIDTH) + random.normal(size=(SIDE**2, WIDTH))
    return patches.mean(axis=0), patches, patches


def detector_outputs(seed):
    random = np.random.default_rng(seed)
    probs = random.dirichlet(np.full(CLASSES, 0.02), QUERIES) * random.random((QUERIES, 1)) ** 4
    probs[:2, 0] = 0.95, 0.9
    return probs, random.uniform(0.25, 0.75, (QUERIES, 4))


def extractor_with_outputs(convert):
    """An image's first byte seeds its outputs, and `convert` makes them arrays or tensors."""

    def network(outputs):
        @cache
        def batch(seeds):
            return tuple(convert(np.array(part, np.float32)) for part in zip(*map(outputs, seeds), strict=True))

        return StandIn(lambda pixels: batch(tuple(pixels[:, 0, 0, 0].tolist())))

    extractor = RegionExtractor(Pipeline(), "cpu")
    extractor.encoder, extractor.detector = object.__new__(ImageEncoder), object.__new__(ObjectDetector)
    extractor.encoder.side, extractor.encoder.resample = 224, Image.Resampling.BILINEAR
    extractor.encoder.tower, extractor.encoder.head = network(encoder_outputs), StandIn(lambda means: (means,))
    extractor.detector.names = {0: "person"} | {index: f"class {index}" for index in range(1, CLASSES)}
    extractor.detector.fixed_wh, extractor.detector.network = None, network(detector_outputs)
    return extractor
