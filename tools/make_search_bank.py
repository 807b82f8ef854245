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
from foveal.models.sentence_parts import noun_phrases
from foveal.store.looker import get_looker
from foveal.store.records import to_int8
from foveal.tasks.rerank_bank import IMAGES, PHRASES, VECTORS
from foveal.tasks.search import common_direction


def sentences():
    lines = Path(__file__).with_name("sentence_bank.txt").read_text().splitlines()
    templates = [[part.split(" | ") for part in line.split(" : ")] for line in lines if not line.startswith("#")]
    return [f"{subject} {ending}" for subjects, endings in templates for subject in subjects for ending in endings]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    rows = [row for path in parser.parse_args().data for row in read_rows(path, ImageRow, labelled=False)]
    images = dict(sorted((row.image.name, row.image) for row in rows))
    looker = get_looker("cpu")
    vectors = {
        "sentences": looker.phrases(sentences()),
        "nouns": looker.class_vectors - common_direction(looker),
        "images": np.array([scene.vector for scene in looker.scenes(list(images.values()))]),
    }
    phrases = sorted({phrase for sentence in sentences() for phrase in noun_phrases(sentence)})
    arrays = {name: to_int8(array) for name, array in vectors.items()}
    VECTORS.write_bytes(save(arrays | {"phrases": looker.phrases(phrases).astype(np.float16)}))
    PHRASES.write_text(json.dumps(phrases, indent=0) + "\n")
    IMAGES.write_text(json.dumps(list(images), indent=0) + "\n")


if __name__ == "__main__":
    main()
