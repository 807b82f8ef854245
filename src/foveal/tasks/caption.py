"""Captions: the result type, and the general captioner."""

from dataclasses import dataclass
from pathlib import Path

from foveal.boxes import Box


@dataclass(frozen=True)
class AttendedWord:
    """A word of a caption, with the region that the model attended to most as it chose that word."""

    word: str
    box: Box
    weight: float


@dataclass(frozen=True)
class Caption:
    """One sentence about an image. `score` is the geometric mean of its tokens' probabilities; a person's is 1."""

    text: str
    score: float
    path: Path | None = None
    edited: bool = False
    words: tuple[AttendedWord, ...] = ()
