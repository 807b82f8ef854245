"""A beam search for one whole, plain sentence."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foveal.boxes import Floats
from foveal.perception.vlm import Vlm
from foveal.perception.vlm.beam_search import BeamSearch, Hypothesis, Penalty
from foveal.perception.vlm.context import Context

_WORD = re.compile(r"\w+(?:'\w+)?")
_UNWANTED = re.compile(
    r"[.!?:;<>*#|\\()\[\]{}\ufffd]"  # a second sentence, markup, or half a character
    r"|\b(?:in|of) (?:this|the) (?:image|picture|photo)\b|\b(?:image|picture|photo) (?:shows|depicts)\b|\bcan see\b"
    r"|^ an? (?:image|picture|photo|photograph) of\b"
    r"|^ (?:this|there|here|it|i|the (?:image|picture|photo))\b"  # these open talk, and not a caption
    r"|(\w{2,})\1\1|(\w)\2{5}|  ",
    re.IGNORECASE,
)
# A sentence cannot stop after these. The last few would be followed by a full stop that ends nothing.
_DANGLING = re.compile(
    r"(?:\b(?:a|an|the|and|or|but|of|with|at|to|for|from|into|onto|near|as|while|that|which|who|is|are|has|have"
    r"|its|his|their|some|several|says|reads|st|mr|mrs|ms|dr|mt|vs)|[^\w\"%])$",
    re.IGNORECASE,
)
_LAST_RESORT = -1e3


@dataclass(frozen=True)
class DecodingOptions:
    """What kind of sentence to look for."""

    beam: int = 4
    # Short sentences are always likelier, so one of n tokens, below `length`, pays this times (length - n)^2.
    length_penalty: float = 0.1
    length: int = 14
    eos_weight: float = 2.0  # how many times the probability of stopping counts
    max_tokens: int = 32


def is_plain(text: str) -> bool:
    """Whether the start of a sentence is free of markup, talk about the image, and loops."""
    words = _WORD.findall(text.lower())
    triples = list(zip(words, words[1:], words[2:], strict=False))
    stutters = any(words[-size:] == words[-2 * size : -size] for size in (1, 2) if words)
    return text.isprintable() and not _UNWANTED.search(text) and not stutters and len(set(triples)) == len(triples)


def write_sentences(
    vlm: Vlm, context: Context, options: DecodingOptions, penalties: Sequence[Penalty] = ()
) -> list[str]:
    """The best sentence for each image of a context that has read its prompt."""
    return [max(found)[1] for found in _SentenceSearch(vlm, options).run(context, penalties)]


class _SentenceSearch(BeamSearch):
    def __init__(self, vlm: Vlm, options: DecodingOptions) -> None:
        super().__init__(vlm, options.beam, options.max_tokens)
        self.options = options
        self.quoted_stops = [vlm.tokens(mark)[0] for mark in ('."', '".')]

    def allows(self, text: str) -> bool:
        return text.lstrip()[:1].isupper() and is_plain(text)

    def finish(self, hypothesis: Hypothesis, log_probs: Floats) -> tuple[float, str]:
        options, text, count = self.options, hypothesis.text.strip(), len(hypothesis.tokens)
        quoting = text.count('"') % 2 == 1
        stop = float(np.logaddexp.reduce(log_probs[self.quoted_stops if quoting else self.stops]))
        shortfall = max(options.length - count, 0)
        rank = hypothesis.log_prob + options.eos_weight * stop - options.length_penalty * shortfall**2
        if count == 1 or _DANGLING.search(text):
            rank += _LAST_RESORT
        return rank, text + '"' * quoting + "."
