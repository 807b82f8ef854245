"""Encode the default describer's words: python tools/build_phrasebook.py"""

import numpy as np
from safetensors.numpy import save_file

from foveal.store.features import get_feature_store
from foveal.tasks.describe.phrasebook import VECTORS, modified, read_words

TEMPLATE = "a photo of {}."


def main():
    feature_store = get_feature_store("cpu")

    def encode(phrases):
        return feature_store.phrases([TEMPLATE.format(phrase) for phrase in phrases])

    nouns, slots = read_words()
    vectors = {"nouns": encode(noun.text for noun in nouns)}
    for name, slot in slots.items():
        changed = encode(modified(sample, option) for option in slot.options for sample in slot.samples)
        vectors[name] = (changed.reshape(len(slot.options), len(slot.samples), -1) - encode(slot.samples)).mean(axis=1)
    save_file({name: array.astype(np.float16) for name, array in vectors.items()}, VECTORS)


if __name__ == "__main__":
    main()
