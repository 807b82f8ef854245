"""Short answers from the language model: the likeliest that it can find, or the probabilities of given ones."""

import math
import re
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from foveal.boxes import Floats
from foveal.perception.vlm import Vlm
from foveal.perception.vlm.beam_search import BeamSearch, Hypothesis
from foveal.perception.vlm.context import Context

BEAM = 6
MAX_TOKENS = 16
MARGIN = 1.0  # so that close rivals of the best answer are found too
UNFINISHED = 2.0  # in log-probability: a word that is this much likelier to go on than to stop is a fragment
TOKENS_AT_ONCE = 128  # of given answers; each has a score for the whole vocabulary
# After these a full stop may be part of the answer, as in 3.5, U.S. and St. Louis.
_SHORTENED = re.compile(r"(?:\d|\b(?:[a-z]|st|mr|mrs|dr|mt|www))$", re.IGNORECASE)
_UNWANTED = re.compile(r"[<>\n\r\t]|  |\.\.|^\s*\.")


class _AnswerSearch(BeamSearch):
    def allows(self, text: str) -> bool:
        return not _UNWANTED.search(text) and (not text.endswith(".") or bool(_SHORTENED.search(text[:-1])))

    def finish(self, hypothesis: Hypothesis, log_probs: Floats) -> tuple[float, str]:
        text = hypothesis.text.strip()
        if not text or "\ufffd" in text:  # half a character
            return -math.inf, ""
        stops = [self.vlm.end_token] if _SHORTENED.search(text) or text.endswith(".") else self.stops
        stop = float(np.logaddexp.reduce(log_probs[stops]))
        if log_probs[self.vlm.word_pieces].max() - stop > UNFINISHED:  # "ele" would go on to "elephant"
            return -math.inf, ""
        return hypothesis.log_prob + stop, text.removesuffix(".")


def find_answers(vlm: Vlm, context: Context, margin: float = MARGIN) -> list[list[tuple[str, float]]]:
    """For each image of a context that has read its question: the model's answers, with their probabilities."""
    found = _AnswerSearch(vlm, BEAM, MAX_TOKENS, margin).run(context)
    return [[(text, math.exp(rank)) for rank, text in sorted(row, reverse=True) if text] for row in found]


def answer_log_probs(vlm: Vlm, context: Context, answers: Sequence[str]) -> Floats:
    """B x A: the log-probability that the reply to each image's question is each answer, and stops there."""
    spelt = [tuple(vlm.tokens(f" {answer}")) for answer in answers]
    groups = np.cumsum([len(tokens) for tokens in spelt]) // TOKENS_AT_ONCE
    stops = [*vlm.tokens("."), vlm.end_token]
    totals = np.zeros((len(context.mask), len(answers)), np.float32)
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group).tolist()
        beginnings = {index: list(accumulate((token,) for token in spelt[index])) for index in members}
        paths: list[tuple[int, ...]] = list(dict.fromkeys(path for own in beginnings.values() for path in own))
        after = dict(zip(paths, context.tree(paths).log_probs.swapaxes(0, 1), strict=True))
        after[()] = context.log_probs[:, 0]
        for index, own in beginnings.items():
            ending = np.logaddexp.reduce(after[own[-1]][:, stops], axis=1)
            totals[:, index] = ending + sum(after[path[:-1]][:, path[-1]] for path in own)
    return totals
