"""Short answers from the language model: the likeliest that it can find, or the chances of given ones."""

import math
import re
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from foveal.boxes import Floats
from foveal.perception.vlm import Vlm
from foveal.perception.vlm.beam_search import Draft, Search
from foveal.perception.vlm.context import Context

BEAM = 6
MAX_TOKENS = 16
MARGIN = 1.0  # so that close rivals of the best answer are found too
TOKENS_AT_ONCE = 128  # of given answers; each has a score for the whole vocabulary
# After these a full stop may be part of the answer, as in 3.5, U.S. and St. Louis.
_SHORTENED = re.compile(r"(?:\d|\b(?:[a-z]|st|mr|mrs|dr|mt|www))$", re.IGNORECASE)
_UNWANTED = re.compile(r"[<>\n\r\t]|  |\.\.|^\s*\.")


class _AnswerSearch(Search[str]):
    def openings(self, log_probs: Floats) -> list[Draft]:
        space = self.vlm.tokens(" ")[0]
        return self.extend([Draft((), "", 0.0)], log_probs[None]) or [Draft((space,), " ", float(log_probs[space]))]

    def allows(self, text: str) -> bool:
        return not _UNWANTED.search(text) and (not text.endswith(".") or bool(_SHORTENED.search(text[:-1])))

    def finish(self, draft: Draft, log_probs: Floats) -> tuple[float, str]:
        text = draft.text.strip()
        if not text or "\ufffd" in text:  # half a character
            return -math.inf, ""
        stops = [self.vlm.end_token] if _SHORTENED.search(text) or text.endswith(".") else self.stops
        return draft.log_prob + float(np.logaddexp.reduce(log_probs[stops])), text.removesuffix(".")


def find_answers(vlm: Vlm, context: Context, margin: float = MARGIN) -> list[list[tuple[str, float]]]:
    """For each image of a context that has read its question: answers as the model writes them, with their chances."""
    found = _AnswerSearch(vlm, BEAM, MAX_TOKENS, margin).run(context)
    return [[(text, math.exp(rank)) for rank, text in sorted(row, reverse=True) if text] for row in found]


def answer_log_probs(vlm: Vlm, context: Context, answers: Sequence[str]) -> Floats:
    """B x A: the log-probability that the reply to each image's question is each answer, and stops there."""
    spelt = [tuple(vlm.tokens(f" {answer}")) for answer in answers]
    groups = np.cumsum([len(tokens) for tokens in spelt]) // TOKENS_AT_ONCE
    stops = [*vlm.tokens("."), vlm.end_token]
    totals = np.zeros((len(context.seen), len(answers)), np.float32)
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group).tolist()
        beginnings = {place: list(accumulate((token,) for token in spelt[place])) for place in members}
        paths: list[tuple[int, ...]] = list(dict.fromkeys(path for own in beginnings.values() for path in own))
        after = dict(zip(paths, context.tree(paths).log_probs.swapaxes(0, 1), strict=True))
        after[()] = context.log_probs[:, 0]
        for place, own in beginnings.items():
            ending = np.logaddexp.reduce(after[own[-1]][:, stops], axis=1)
            totals[:, place] = ending + sum(after[path[:-1]][:, path[-1]] for path in own)
    return totals
