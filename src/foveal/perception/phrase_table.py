"""The default text encoder's vectors of common words and phrases, which ship with Foveal to spare a pass for each."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from foveal.boxes import Floats
from foveal.disk import ASSETS
from foveal.scenes import unit

TABLE = ASSETS / "phrase_table" / "vectors.safetensors"


class PhraseTable:
    """Each row is a vector's difference from the mean, in int8. A row is read from disk when it is asked for."""

    def __init__(self, path: Path) -> None:
        self._file = safe_open(path, "numpy")
        self.revision: str = self._file.metadata()["revision"]  # of the encoder
        self.rows = {text: row for row, text in enumerate(json.loads(self._file.metadata()["texts"]))}
        self._mean, self._scales = self._file.get_tensor("mean"), self._file.get_tensor("scales")

    def __contains__(self, text: str) -> bool:
        return text in self.rows

    def __getitem__(self, text: str) -> Floats:
        row = self.rows[text]
        [difference] = self._file.get_slice("differences")[row : row + 1]
        return unit(self._mean + self._scales[row] * difference)


def write_table(path: Path, revision: str, texts: Sequence[str], vectors: Floats) -> None:
    mean = vectors.mean(axis=0)
    scales = np.abs(vectors - mean).max(axis=1) / 127
    differences = np.rint((vectors - mean) / scales[:, None]).astype(np.int8)
    metadata = {"revision": revision, "texts": json.dumps(list(texts))}
    save_file({"mean": mean, "scales": scales, "differences": differences}, path, metadata)


@cache
def phrase_table(revision: str) -> PhraseTable | None:
    """The shipped table, if it was made by the encoder of this revision."""
    table = PhraseTable(TABLE)
    return table if table.revision == revision else None
