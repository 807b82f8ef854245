"""The shipped vectors of common words and phrases."""

import numpy as np
import pytest

from foveal.perception.extractor import RegionExtractor
from foveal.perception.phrase_table import PhraseTable, phrase_table, write_table
from foveal.perception.pipeline import Pipeline
from foveal.scenes import l2_normalise


def test_a_table_keeps_its_vectors_and_composes_phrases_of_known_words(tmp_path):
    red, blue, car, van = l2_normalise(np.random.default_rng(0).normal(size=(4, 256)).astype(np.float32))
    vectors = {"red": red, "blue": blue, "car": car, "van": van, "red car": red + car, "blue van": blue + van}
    write_table(tmp_path / "table", "revision", list(vectors), l2_normalise(np.array(list(vectors.values()))))
    table = PhraseTable(tmp_path / "table")
    assert table["van"] @ van > 0.9999 and np.array_equal(table.composed("red car"), table["red car"])
    assert table.composed("red van") @ l2_normalise(red + van) > 0.9
    assert table.composed("green van") is table.composed("bus") is None


def test_only_the_encoder_that_made_the_table_uses_it():
    assert "dog" in phrase_table(Pipeline.encoder_revision) and phrase_table("another") is None


@pytest.mark.weights
def test_the_table_agrees_with_the_encoder_and_spares_its_pass():
    encoder, texts = RegionExtractor(Pipeline(), "cpu").text, ["Dog", "fire  hydrant", "window"]
    expected = l2_normalise(encoder.tower(encoder.embed_tokens(texts))[0])
    encoder.tower = None
    assert np.vecdot(encoder.encode(texts), expected).min() > 0.998
