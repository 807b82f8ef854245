"""Ranks statements about an advertisement, by what it shows, what that stands for, and what is printed on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foveal.boxes import Box, Floats, to_box
from foveal.perception.ocr import Line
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
# Each kind of evidence is weighed in log odds. docs/interpret.md says where the numbers come from.
PICTURE, REGION_SHARE = 114, 0.3
SYMBOL = 2.0
SHARED_WORDS, MEANING, PRINT = 4.4, 45, 0.6
ENOUGH_WORDS, MOST_WORDS = 5, 40  # of print, for its meaning
SHOWN_SYMBOL = 0.006  # some fourteen times what a symbol gets by chance
STANDS_OUT = 0.07  # the cosine from which a region is shown as a reason
_EMPTY = FUNCTION_WORDS | word_set("because not t shouldn buy use make makes")


@dataclass(frozen=True)
class Ranked:
    """A statement with its probability among those given, and what supports it."""

    text: str
    score: float
    box: Box | None = None  # the region that fits it best; None if only the whole picture does
    symbols: tuple[str, ...] = ()  # that both the picture and the statement suggest
    printed: str | None = None  # the line of the ad's text that shares most with it


@dataclass(frozen=True, eq=False)
class Weighed:
    """For each of S statements."""

    log_odds: Floats
    regions: Sequence[int | None]
    symbols: Sequence[tuple[str, ...]]
    printed: Sequence[str | None] = ()

    def ranked(self, scene: Scene, statements: Sequence[str]) -> list[Ranked]:
        chances = softmax(self.log_odds)
        return [
            Ranked(
                statements[at],
                round(float(chances[at]), 4),
                None if (region := self.regions[at]) is None else to_box(scene.boxes[region]),
                self.symbols[at],
                self.printed[at] if self.printed else None,
            )
            for at in np.argsort(-self.log_odds, kind="stable")
        ]


def weigh(
    feature_store: FeatureStore, scene: Scene, statements: Sequence[str], vectors: Floats, lines: Sequence[Line]
) -> Weighed:
    """`vectors` are the statements', and `lines` the ad's printed text."""
    whole = vectors @ scene.vector
    by_region = vectors @ scene.features.T if len(scene) else whole[:, None]
    best = by_region.max(axis=1)
    log_odds = PICTURE * (whole + REGION_SHARE * (best - whole))
    stands_out = (best >= STANDS_OUT) & bool(len(scene))
    regions = [int(at) if shown else None for at, shown in zip(by_region.argmax(axis=1), stands_out, strict=True)]

    names = sorted(SYMBOLS)
    concepts = feature_store.phrases(names)
    concepts -= concepts.mean(axis=0)
    seen = (np.vstack([scene.vector, scene.features]) @ concepts.T).max(axis=0)
    both = softmax(seen / 0.01) * softmax(vectors @ concepts.T / 0.02)
    log_odds += SYMBOL * both.sum(axis=1)
    symbols = [tuple(names[at] for at in np.argsort(-row)[:3] if row[at] >= SHOWN_SYMBOL) for row in both]
    if not lines:
        return Weighed(log_odds, regions, symbols)

    printed = _Print(" ".join(line.text for line in lines))
    each = [_Print(line.text) for line in lines]
    quoted = []
    for at, statement in enumerate(statements):
        wanted = _stems(statement)
        log_odds[at] += PRINT * SHARED_WORDS * printed.count(wanted) / max(len(wanted), 1) ** 0.5
        counts = [line.count(wanted) for line in each]
        quoted.append(lines[int(np.argmax(counts))].text if any(counts) else None)
    if headline := _headline(feature_store, lines):
        trust = min(1.0, len(headline.split()) / ENOUGH_WORDS)
        log_odds += PRINT * MEANING * trust * (vectors @ feature_store.extractor.text.encode([headline])[0])
    return Weighed(log_odds, regions, symbols, quoted)


def _stems(text: str) -> set[str]:
    return {stem(word) for word in words(folded(text)) if word not in _EMPTY}


class _Print:
    def __init__(self, text: str) -> None:
        self.stems, self.letters = _stems(text), "".join(words(folded(text)))

    def count(self, stems: set[str]) -> int:
        """How many of these are printed. A long one may be part of a word, as in a web address or with a lost space."""
        return sum(one in self.stems or (len(one) >= 5 and one in self.letters) for one in stems)


def _headline(feature_store: FeatureStore, lines: Sequence[Line]) -> str:
    """The largest print, in reading order, as far as it fits in the text encoder."""
    encoder = feature_store.extractor.text
    chosen: list[Line] = []
    text = ""
    for line in sorted(lines, key=lambda line: line.box[1] - line.box[3]):
        longer = " ".join(other.text for other in lines if other is line or other in chosen)
        if len(longer.split()) > MOST_WORDS or len(encoder.pieces(longer)) >= encoder.length:
            break
        chosen, text = [*chosen, line], longer
    return text
