"""Fit the whitening with which `foveal duplicates` finds candidates. Then refit its thresholds with calibrate.py."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from altered_copies import training_pairs
from safetensors.numpy import save_file
from scipy.linalg import eigh

from foveal.tasks.duplicates.candidates import WHITENING

WIDTH = 256
SHRINKAGE = 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds coco/images.train.jsonl")
    with tempfile.TemporaryDirectory() as scratch:
        photos, pairs, _, vectors = training_pairs(parser.parse_args().data, Path(scratch))
    originals = np.array([vectors[photo] for photo in photos])
    changes = np.array([vectors[copy] - vectors[photo] for photo, copy in pairs])
    within = changes.T @ changes / len(changes)
    within += SHRINKAGE * np.trace(within) / len(within) * np.eye(len(within))
    # The directions in which photos differ most from one another, for how much they differ from their copies.
    variances, directions = eigh(np.cov(originals.T), within)
    projection = directions[:, -WIDTH:] / np.sqrt(variances[-WIDTH:])
    arrays = {"mean": originals.mean(axis=0), "projection": projection}
    save_file({name: np.ascontiguousarray(array, np.float16) for name, array in arrays.items()}, WHITENING)
    WHITENING.with_name("images.json").write_text(json.dumps([photo.name for photo in photos], indent=0) + "\n")


if __name__ == "__main__":
    main()
