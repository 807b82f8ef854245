"""A stand-in for the networks, which makes a scene from an image's pixels alone."""

import zlib

import numpy as np
import pytest

from foveal.perception.extractor import RegionExtractor
from foveal.scenes import Scene

from support.synthetic import random_scene


def scene_of(image, regions=24):
    return random_scene(np.random.default_rng(zlib.crc32(image.tobytes())), regions, size_wh=image.size)


def no_text(pipeline, vectors):
    """The probe for printed text would pass most random vectors, and OCR would then run on the tests' pictures."""
    return np.zeros(len(vectors), bool)


@pytest.fixture(autouse=True)
def no_text_without_weights(request, monkeypatch):
    if "seen" in request.fixturenames or not request.node.get_closest_marker("weights"):
        monkeypatch.setattr("foveal.perception.ocr.may_have_text", no_text)


@pytest.fixture
def seen(monkeypatch):
    looked_at = []

    def extract(self, pictures, regions=True, streams=1):
        looked_at.extend(pictures)
        scenes = [scene_of(picture.image) for picture in pictures]
        return [(s if regions else Scene.without_regions(s.size_wh, s.vector), None) for s in scenes]

    monkeypatch.setattr(RegionExtractor, "extract", extract)
    monkeypatch.setattr(RegionExtractor, "prepare", lambda self, regions=True: None)
    return looked_at
