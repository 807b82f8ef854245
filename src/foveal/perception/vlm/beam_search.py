"""The beam search that the language model's sentences and answers share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from foveal.boxes import Floats
from foveal.perception.vlm import Vlm
from foveal.perception.vlm.context import Context

Penalty = Callable[[str], float]  # from a text, or the start of one, to what it loses in log-probability
_SHORTLIST = 64  # next tokens looked at for each image, of which the rules may refuse some
_REACH = 12.0  # in log-probability below the best; it spares sorting the whole vocabulary


class Hypothesis(NamedTuple):
    tokens: tuple[int, ...]
    text: str
    log_prob: float
    parent: int = 0  # among the previous step's hypotheses
    penalty: float = 0.0

    @property
    def score(self) -> float:
        return self.log_prob - self.penalty


def _no_penalty(text: str) -> float:
    return 0.0


class BeamSearch(ABC):
    """A hypothesis is followed while its score is above the best result's rank, less `margin`."""

    def __init__(self, vlm: Vlm, beam: int, max_tokens: int, margin: float = 0.0) -> None:
        self.vlm, self.beam, self.max_tokens, self.margin = vlm, beam, max_tokens, margin
        self.stops = [*vlm.tokens("."), vlm.end_token]

    @abstractmethod
    def allows(self, text: str) -> bool:
        """Whether a reply may start like this."""

    @abstractmethod
    def finish(self, hypothesis: Hypothesis, log_probs: Floats) -> tuple[float, str]:
        """The rank of a hypothesis if it stops here, which is never above its log-probability, and its text."""

    def run(self, context: Context, penalties: Sequence[Penalty] = ()) -> list[list[tuple[float, str]]]:
        """For each image of a context that has read its prompt, every finished text with its rank."""
        found: list[list[tuple[float, str]]] = [[] for _ in context.mask]
        penalties = penalties or [_no_penalty] * len(found)
        live = {image: self._openings(context.log_probs[image], penalties[image]) for image in range(len(found))}
        for _ in range(self.max_tokens):
            # Rows must be equally wide, so one with too few hypotheses repeats its last.
            width = max(map(len, live.values()))
            padded = [beam + beam[-1:] * (width - len(beam)) for beam in live.values()]
            parents = np.array([[one.parent for one in beam] for beam in padded])
            context = context.branch(parents, np.array([[one.tokens[-1] for one in beam] for beam in padded]))
            rows, longer = [], {}
            for row, (image, beam) in enumerate(live.items()):
                log_probs, penalty = context.log_probs[row, : len(beam)], penalties[image]
                found[image] += [(rank - penalty(text), text) for rank, text in map(self.finish, beam, log_probs)]
                least = max(rank for rank, _ in found[image]) - self.margin
                if viable := [one for one in self._extend(beam, log_probs, penalty) if one.score > least]:
                    rows.append(row)
                    longer[image] = viable
            if not longer:
                break
            context, live = context.rows(rows), longer
        return found

    def _openings(self, log_probs: Floats, penalty: Penalty) -> list[Hypothesis]:
        space = self.vlm.tokens(" ")[0]
        allowed = self._extend([Hypothesis((), "", 0.0)], log_probs, penalty)
        return allowed or [Hypothesis((space,), " ", float(log_probs[0, space]))]

    def _extend(self, beam: list[Hypothesis], log_probs: Floats, penalty: Penalty) -> list[Hypothesis]:
        """The best hypotheses that are one token longer and still allowed."""
        # A parent's penalty seldom falls, so this is as much as each can score.
        bounds = (log_probs + np.array([[one.score] for one in beam], np.float32)).ravel()
        shortlist = np.flatnonzero(bounds > bounds.max() - _REACH)
        longer: list[Hypothesis] = []
        for index in shortlist[np.argsort(-bounds[shortlist])[:_SHORTLIST]].tolist():
            if len(longer) == self.beam and bounds[index] <= longer[-1].score:
                break
            parent, token = divmod(index, log_probs.shape[1])
            tokens = (*beam[parent].tokens, token)
            if self.allows(text := self.vlm.text(tokens)):
                log_prob = beam[parent].log_prob + float(log_probs[parent, token])
                longer.append(Hypothesis(tokens, text, log_prob, parent, penalty(text)))
                longer = sorted(longer, key=lambda one: -one.score)[: self.beam]
        return longer
