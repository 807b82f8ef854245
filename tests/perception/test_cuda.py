"""The GPU path, with the real architectures and random weights."""

import numpy as np
import pytest
import torch

import foveal
from foveal.boxes import iou
from foveal.perception.extractor import RegionExtractor
from foveal.perception.image import read_image
from foveal.perception.pipeline import Pipeline
from foveal.scenes import l2_normalise

from support.synthetic import save_public_architectures

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return save_public_architectures(tmp_path_factory.mktemp("models"))


def test_half_precision_agrees_with_fp32_on_the_cpu(models, samples):
    extractor = RegionExtractor(Pipeline().changed(**models), "cuda")
    image = read_image(samples["coffee"]).image
    inputs = {
        extractor.encoder.tower: extractor.encoder.pixels(image)[None],
        extractor.encoder.head: np.random.default_rng(0).normal(size=(5, 768)).astype(np.float32),
        extractor.text.tower: np.random.default_rng(0).normal(size=(2, 64, 768)).astype(np.float32),
        extractor.detector.network: extractor.detector.pixels(image)[None],
    }
    for network, array in inputs.items():
        for _ in range(3):  # later calls may take another path than the first
            array = np.ascontiguousarray(array[:, ::-1])
            for got, expected in zip(network(array), network.graph.build().module(torch.tensor(array)), strict=True):
                assert got.dtype == np.float32
                assert (l2_normalise(got) * l2_normalise(expected.detach().numpy())).sum(axis=-1).min() > 0.995


def test_a_batch_of_mixed_shapes_equals_single_images(models, samples):
    extractor = RegionExtractor(Pipeline().changed(**models), "cuda")
    pictures = [read_image(path) for path in samples.values()]
    for picture, (batched, _) in zip(pictures, extractor.extract(pictures), strict=True):
        [(single, _)] = extractor.extract([picture])
        assert batched.size_wh == picture.size_wh and batched.vector @ single.vector > 0.9999
        assert iou(batched.boxes[0], single.boxes).max() > 0.9


@pytest.mark.parametrize("detail", [False, True])
def test_a_folder_is_indexed_and_searched(models, photo_folder, home, detail):
    library = foveal.Library(photo_folder, **models, detail=detail)
    assert library.update().added == 5 and torch.cuda.memory_allocated() > 0
    assert len(library.search("a dog", min_score=0)) == 5
    assert library.search(like=photo_folder / "coffee.png")[0].path.stem == "coffee"
