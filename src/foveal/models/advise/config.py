"""ADVISE's settings."""

from dataclasses import dataclass
from typing import Literal

from foveal.models.settings import PositiveInt, Probability, Settings


@dataclass(frozen=True)
class AdviseConfig(Settings):
    width: PositiveInt = 200
    regions: PositiveInt = 10  # the whole image among them
    min_count: PositiveInt = 2
    word_start: Literal["encoder", "random"] = "encoder"
    dropout: Probability = 0.3
    score_dropout: Probability = 0.5  # on the products of two vectors, before they are summed
    margin: float = 0.2
    hardest: int = 32
    symbol_weight: float = 0.1
    caption_weight: float = 0.1
    knowledge: Literal["classifier", "words", "none"] = "classifier"
    symbols: PositiveInt = 53
    classifier_width: PositiveInt = 100
    related_words: PositiveInt = 5
    describe: bool = False  # make dense captions for the ads that have none
