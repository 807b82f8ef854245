"""Ranks statements about an advertisement, by what it shows, what that stands for, and what is printed on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from foveal.boxes import Box, Floats, to_box
from foveal.calibration import read_calibration
from foveal.perception.ocr import TextLine
from foveal.perception.text import TextEncoder
from foveal.probs import softmax
from foveal.scenes import Scene
from foveal.store.features import FeatureStore
from foveal.text.lexicon import FUNCTION_WORDS, word_set
from foveal.text.words import folded, stem, words

SYMBOLS = word_set(
    "adventure beauty childhood cleanliness comfort cruelty danger death energy family fashion flavor freedom "
    "freshness friendship fun happiness health home humor hunger illness injury justice love luxury money music "
    "nature patriotism pollution poverty power protection romance sadness safety sex speed sports strength success "
    "technology tradition travel violence war youth"
)
MIN_HEADLINE_WORDS, MAX_HEADLINE_WORDS = 5, 40  # a shorter headline counts for less
MIN_SYMBOL_PROB = 0.006  # for a symbol to be shown: some fourteen times what one gets by chance
MIN_REGION_COSINE = 0.07  # for a region to be shown as a reason
_STOP_WORDS = FUNCTION_WORDS | word_set("because not t shouldn buy use make makes")


@dataclass(frozen=True)
class InterpretCalibration:
    """The weight of each kind of evidence, in log odds. docs/interpret.md says where they come from."""

    picture: float  # on the cosine with the image
    best_region: float  # the part of that cosine that comes from the best region
    symbols: float
    shared_words: float
    headline: float
    printed: float  # on the sum of those last two


@cache
def calibration() -> InterpretCalibration:
    return read_calibration("interpret", InterpretCalibration)


@dataclass(frozen=True)
class Ranked:
    """A statement with its probability among those given, and what supports it."""

    text: str
    score: float
    box: Box | None = None  # the region that fits it best; None if only the whole picture does
    symbols: tuple[str, ...] = ()  # that both the picture and the statement suggest
    printed: str | None = None  # the line of the ad's text that shares most with it


@dataclass(frozen=True, eq=False)
class StatementScores:
    """For each of S statements."""

    log_odds: Floats
    regions: Sequence[int | None]
    symbols: Sequence[tuple[str, ...]]
    printed: Sequence[str | None] = ()

    def ranked(self, scene: Scene, statements: Sequence[str]) -> list[Ranked]:
        probs = softmax(self.log_odds)
        return [
            Ranked(
                statements[index],
                round(float(probs[index]), 4),
                None if (region := self.regions[index]) is None else to_box(scene.boxes[region]),
                self.symbols[index],
                self.printed[index] if self.printed else None,
            )
            for index in np.argsort(-self.log_odds, kind="stable")
        ]


def score_statements(
    feature_store: FeatureStore, scene: Scene, statements: Sequence[str], vectors: Floats, lines: Sequence[TextLine]
) -> StatementScores:
    """`vectors` are the statements', and `lines` the ad's printed text."""
    weights = calibration()
    whole = vectors @ scene.vector
    by_region = vectors @ scene.features.T if len(scene) else whole[:, None]
    best = by_region.max(axis=1)
    log_odds = weights.picture * (whole + weights.best_region * (best - whole))
    stands_out = (best >= MIN_REGION_COSINE) & bool(len(scene))
    regions = [int(index) if shown else None for index, shown in zip(by_region.argmax(axis=1), stands_out, strict=True)]

    names = sorted(SYMBOLS)
    concepts = feature_store.phrases(names)
    concepts -= concepts.mean(axis=0)
    image_cosines = (np.vstack([scene.vector, scene.features]) @ concepts.T).max(axis=0)
    joint_probs = softmax(image_cosines / 0.01) * softmax(vectors @ concepts.T / 0.02)
    log_odds += weights.symbols * joint_probs.sum(axis=1)
    symbols = [
        tuple(names[index] for index in np.argsort(-row)[:3] if row[index] >= MIN_SYMBOL_PROB) for row in joint_probs
    ]
    if not lines:
        return StatementScores(log_odds, regions, symbols)

    shared_words, headline = printed_features(feature_store.extractor.text, statements, vectors, lines)
    log_odds += weights.printed * (weights.shared_words * shared_words + weights.headline * headline)
    printed = [_PrintedText(line.text) for line in lines]
    counts = np.array([[line.count(stems) for line in printed] for stems in map(_stems, statements)])
    return StatementScores(
        log_odds, regions, symbols, [lines[row.argmax()].text if row.any() else None for row in counts]
    )


def printed_features(
    encoder: TextEncoder, statements: Sequence[str], vectors: Floats, lines: Sequence[TextLine]
) -> tuple[Floats, Floats]:
    """For each statement, how many of its words are printed, and its cosine with the largest print."""
    printed = _PrintedText(" ".join(line.text for line in lines))
    shared_words = np.array([printed.count(stems) / max(len(stems), 1) ** 0.5 for stems in map(_stems, statements)])
    if not (headline := _headline(encoder, lines)):
        return shared_words, np.zeros_like(shared_words)
    return shared_words, min(1.0, len(headline.split()) / MIN_HEADLINE_WORDS) * vectors @ encoder.encode([headline])[0]


def _stems(text: str) -> set[str]:
    return {stem(word) for word in words(folded(text)) if word not in _STOP_WORDS}


class _PrintedText:
    def __init__(self, text: str) -> None:
        self.stems, self.letters = _stems(text), "".join(words(folded(text)))

    def count(self, stems: set[str]) -> int:
        """How many of these are printed. A long one may be part of a word, as in a web address or with a lost space."""
        return sum(word in self.stems or (len(word) >= 5 and word in self.letters) for word in stems)


def _headline(encoder: TextEncoder, lines: Sequence[TextLine]) -> str:
    """The largest print, in reading order, as far as it fits in the text encoder."""
    chosen: list[TextLine] = []
    text = ""
    for line in sorted(lines, key=lambda line: line.box[1] - line.box[3]):
        longer = " ".join(other.text for other in lines if other is line or other in chosen)
        if len(longer.split()) > MAX_HEADLINE_WORDS or len(encoder.pieces(longer)) >= encoder.length:
            break
        chosen, text = [*chosen, line], longer
    return text
