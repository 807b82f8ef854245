import numpy as np
import pytest
from PIL import Image

from foveal.perception import dino
from foveal.perception.dino import Dino, View
from foveal.perception.hub import fetch, load_pretrained
from foveal.scenes import l2_normalise
from foveal.store.closer_look import CloserLook
from foveal.store.features import get_feature_store

pytestmark = pytest.mark.weights


def test_patches_are_those_of_transformers_and_are_cached(samples, monkeypatch):
    from transformers import AutoImageProcessor, Dinov2Model

    view = View((0.25, 0.0, 1.0, 0.5), flip=True, grid_hw=(10, 22))
    patches = CloserLook(get_feature_store("cpu"), samples["coffee"]).patches(view)

    checkpoint = fetch(dino.NAME, dino.REVISION)
    shown = Image.open(samples["coffee"]).crop((150, 0, 600, 200)).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    processor = AutoImageProcessor.from_pretrained(checkpoint.folder)
    inputs = processor(shown, size={"height": 140, "width": 308}, do_center_crop=False, return_tensors="pt")
    expected = load_pretrained(Dinov2Model, checkpoint)(**inputs).last_hidden_state[0, 1:].numpy()
    assert (l2_normalise(patches.reshape(expected.shape)) * l2_normalise(expected)).sum(axis=1).mean() > 0.97

    monkeypatch.delattr(Dino, "encode")
    assert np.array_equal(CloserLook(get_feature_store("cpu"), samples["coffee"]).patches(view), patches)
