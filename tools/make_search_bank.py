"""Make the reference vectors of the default search: python tools/make_search_bank.py DATA_FILE...

The data files name the reference images. None of their labels is read.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from foveal.data.read import read_rows
from foveal.data.rows import ImageRow
from foveal.store.features import get_feature_store
from foveal.store.records import to_int8
from foveal.tasks.search.bank import IMAGES, VECTORS


def sentences():
    lines = Path(__file__).with_name("sentence_bank.txt").read_text().splitlines()
    templates = [[part.split(" | ") for part in line.split(" : ")] for line in lines if not line.startswith("#")]
    return [f"{subject} {ending}" for subjects, endings in templates for subject in subjects for ending in endings]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    rows = [row for path in parser.parse_args().data for row in read_rows(path, ImageRow, labelled=False)]
    images = dict(sorted((row.image.name, row.image) for row in rows))
    feature_store = get_feature_store("cpu")
    vectors = {
        "sentences": feature_store.phrases(sentences()),
        "images": np.array([scene.vector for scene in feature_store.scenes(list(images.values()))]),
    }
    VECTORS.write_bytes(save({name: to_int8(array) for name, array in vectors.items()}))
    IMAGES.write_text(json.dumps(list(images), indent=0) + "\n")


if __name__ == "__main__":
    main()
