"""The default text encoder's vectors of common words and phrases, which ship with Foveal to spare a pass for each."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from foveal.boxes import Floats
from foveal.disk import ASSETS
from foveal.scenes import l2_normalise

TABLE = ASSETS / "phrase_table" / "vectors.safetensors"


class PhraseTable:
    """Each row is a vector's difference from the mean, in int8. A row is read from disk when it is asked for."""

    def __init__(self, path: Path) -> None:
        self._file = safe_open(path, "numpy")
        self.revision: str = self._file.metadata()["revision"]  # of the encoder
        self.rows = {text: row for row, text in enumerate(json.loads(self._file.metadata()["texts"]))}
        self._mean, self._scales = self._file.get_tensor("mean"), self._file.get_tensor("scales")
        self._mixture = self._file.get_tensor("mixture")  # the weights of a phrase's modifiers and of its head

    def __contains__(self, text: str) -> bool:
        return text in self.rows

    def __getitem__(self, text: str) -> Floats:
        row = self.rows[text]
        [difference] = self._file.get_slice("differences")[row : row + 1]
        return l2_normalise(self._mean + self._scales[row] * difference)

    def composed(self, phrase: str) -> Floats | None:
        """A phrase's vector, estimated from those of its words; None if one is unknown.

        It is good enough to find a phrase among an image's regions, but not to stand for a whole query.
        """
        if phrase in self:
            return self[phrase]
        words = phrase.split()
        if " ".join(words[-2:]) in self:  # such as "fire hydrant"
            words[-2:] = [" ".join(words[-2:])]
        if not words or not all(word in self for word in words):
            return None
        *modifiers, head = (self[word] - self._mean for word in words)
        modifier = np.sum(modifiers, axis=0) / len(modifiers) ** 0.5
        return l2_normalise(self._mean + self._mixture @ np.stack([modifier, head]))


def write_table(path: Path, revision: str, texts: Sequence[str], vectors: Floats) -> None:
    mean = vectors.mean(axis=0)
    scales = np.abs(vectors - mean).max(axis=1) / 127
    differences = np.rint((vectors - mean) / scales[:, None]).astype(np.int8)
    metadata = {"revision": revision, "texts": json.dumps(list(texts))}
    mixture = _fit_mixture(dict(zip(texts, vectors - mean, strict=True)))
    path.write_bytes(save({"mean": mean, "scales": scales, "differences": differences, "mixture": mixture}, metadata))


def _fit_mixture(differences: dict[str, Floats]) -> Floats:
    """Least squares, from the two words of each phrase that has two to the phrase itself."""
    phrases = [text for text in differences if text.count(" ") == 1 and differences.keys() >= set(text.split())]
    words = np.concatenate([np.stack([differences[word] for word in text.split()], axis=1) for text in phrases])
    return np.linalg.lstsq(words, np.concatenate([differences[text] for text in phrases]))[0]


@cache
def phrase_table(revision: str) -> PhraseTable | None:
    """The shipped table, if it was made by the encoder of this revision."""
    table = PhraseTable(TABLE)
    return table if table.revision == revision else None
