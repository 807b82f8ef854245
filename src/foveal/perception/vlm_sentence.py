"""A beam search for one whole, plain sentence."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from foveal.boxes import Floats
from foveal.perception.vlm import Vlm
from foveal.perception.vlm_context import Context

_WORD = re.compile(r"\w+(?:'\w+)?")
_UNWANTED = re.compile(
    r"[.!?:;<>*#|\\()\[\]{}\ufffd]"  # a second sentence, markup, or half a character
    r"|\b(?:in|of) (?:this|the) (?:image|picture|photo)\b|\b(?:image|picture|photo) (?:shows|depicts)\b|\bcan see\b"
    r"|^ an? (?:image|picture|photo|photograph) of\b"
    r"|(\w{2,})\1\1|(\w)\2{5}|  ",
    re.IGNORECASE,
)
# A sentence cannot stop after these. The last few would be followed by a full stop that ends nothing.
_DANGLING = re.compile(
    r"(?:\b(?:a|an|the|and|or|but|of|with|at|to|for|from|into|onto|near|as|while|that|which|who|is|are|has|have"
    r"|its|his|their|some|several|says|reads|st|mr|mrs|ms|dr|mt|vs)|[^\w\"%])$",
    re.IGNORECASE,
)
_SHORTLIST = 64  # next tokens looked at for each image, of which the rules may refuse some
_REACH = 12.0  # in log-probability below the best; it spares sorting the whole vocabulary
_LAST_RESORT = -1e3


@dataclass(frozen=True)
class Style:
    """What kind of sentence to look for."""

    openings: tuple[str, ...] = (" A", " An", " Two", " Three", " Several")  # one token each
    beam: int = 4
    # Short sentences are always likelier, so one of n tokens, below `length`, pays `pull` (length - n)^2.
    length: int = 14
    pull: float = 0.1
    ending: float = 2.0  # how many times the probability of stopping counts
    max_tokens: int = 32


class Sentence(NamedTuple):
    text: str
    score: float  # the geometric mean of the probabilities of the tokens that follow the opening


class _Draft(NamedTuple):
    tokens: tuple[int, ...]
    text: str
    log_prob: float
    parent: int = 0  # among the previous step's drafts
    opening: float = 0.0  # the first token's part of `log_prob`


def is_plain(text: str) -> bool:
    """Whether the start of a sentence is free of markup, talk about the image, and loops."""
    words = _WORD.findall(text.lower())
    triples = list(zip(words, words[1:], words[2:], strict=False))
    stutters = any(words[-size:] == words[-2 * size : -size] for size in (1, 2) if words)
    return text.isprintable() and not _UNWANTED.search(text) and not stutters and len(set(triples)) == len(triples)


def write_sentences(vlm: Vlm, context: Context, style: Style) -> list[Sentence]:
    """The best sentence for each image of a context that has read its prompt."""
    search = _Search(vlm, style)
    count = len(context.seen)
    best = [(-math.inf, Sentence("", 0.0))] * count
    live = {image: search.openings(context.log_probs[image, 0]) for image in range(count)}
    for _ in range(style.max_tokens):
        # Rows must be equally wide, so one with too few drafts repeats its last.
        width = max(map(len, live.values()))
        padded = [drafts + drafts[-1:] * (width - len(drafts)) for drafts in live.values()]
        parents = np.array([[draft.parent for draft in drafts] for drafts in padded])
        context = context.branch(parents, np.array([[draft.tokens[-1] for draft in drafts] for drafts in padded]))
        rows, longer = [], {}
        for row, (image, drafts) in enumerate(live.items()):
            log_probs = context.log_probs[row, : len(drafts)]
            best[image] = max(best[image], *map(search.finish, drafts, log_probs))
            # No sentence ranks above its own log-probability, so these are all that can still win.
            if hopeful := [draft for draft in search.extend(drafts, log_probs) if draft.log_prob > best[image][0]]:
                rows.append(row)
                longer[image] = hopeful
        if not longer:
            break
        context, live = context if len(longer) == len(live) else context.rows(rows), longer
    return [sentence for _, sentence in best]


class _Search:
    def __init__(self, vlm: Vlm, style: Style) -> None:
        self.vlm, self.style = vlm, style
        self.stops = [*vlm.tokens("."), vlm.end_token]
        self.quoted_stops = [vlm.tokens(mark)[0] for mark in ('."', '".')]

    def openings(self, log_probs: Floats) -> list[_Draft]:
        tokens = [self.vlm.tokens(opening)[0] for opening in self.style.openings]
        drafts = [_Draft((t,), self.vlm.text([t]), float(log_probs[t]), 0, float(log_probs[t])) for t in tokens]
        return sorted(drafts, key=lambda draft: -draft.log_prob)[: self.style.beam]

    def extend(self, drafts: list[_Draft], log_probs: Floats) -> list[_Draft]:
        """The likeliest drafts that are one token longer and still plain."""
        totals = (log_probs + np.array([[draft.log_prob] for draft in drafts], np.float32)).ravel()
        shortlist = np.flatnonzero(totals > totals.max() - _REACH)
        longer: list[_Draft] = []
        for index in shortlist[np.argsort(-totals[shortlist])[:_SHORTLIST]].tolist():
            parent, token = divmod(index, log_probs.shape[1])
            tokens = (*drafts[parent].tokens, token)
            text = self.vlm.text(tokens)
            if is_plain(text):
                longer.append(_Draft(tokens, text, float(totals[index]), parent, drafts[parent].opening))
                if len(longer) == self.style.beam:
                    break
        return longer

    def finish(self, draft: _Draft, log_probs: Floats) -> tuple[float, Sentence]:
        """The sentence that a draft makes if it stops here, and its rank."""
        style, text, count = self.style, draft.text.strip(), len(draft.tokens)
        quoting = text.count('"') % 2 == 1
        stop = float(np.logaddexp.reduce(log_probs[self.quoted_stops if quoting else self.stops]))
        rank = draft.log_prob + style.ending * stop - style.pull * max(style.length - count, 0) ** 2
        if count == 1 or _DANGLING.search(text):
            rank += _LAST_RESORT
        score = math.exp((draft.log_prob - draft.opening + stop) / count)
        return rank, Sentence(text + '"' * quoting + ".", round(min(score, 1.0), 4))
