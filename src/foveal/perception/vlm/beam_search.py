"""The beam search that the language model's sentences and answers share."""

from abc import ABC, abstractmethod
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from foveal.boxes import Floats
from foveal.perception.vlm import Vlm
from foveal.perception.vlm.context import Context

Result = TypeVar("Result")
_SHORTLIST = 64  # next tokens looked at for each image, of which the rules may refuse some
_REACH = 12.0  # in log-probability below the best; it spares sorting the whole vocabulary


class Draft(NamedTuple):
    tokens: tuple[int, ...]
    text: str
    log_prob: float
    parent: int = 0  # among the previous step's drafts
    opening: float = 0.0  # the first token's part of `log_prob`


class Search(ABC, Generic[Result]):
    """A draft is followed while its log-probability is above the best result's rank, less `margin`."""

    def __init__(self, vlm: Vlm, beam: int, max_tokens: int, margin: float = 0.0) -> None:
        self.vlm, self.beam, self.max_tokens, self.margin = vlm, beam, max_tokens, margin
        self.stops = [*vlm.tokens("."), vlm.end_token]

    @abstractmethod
    def openings(self, log_probs: Floats) -> list[Draft]:
        """At least one draft of one token."""

    @abstractmethod
    def allows(self, text: str) -> bool:
        """Whether a reply may start like this."""

    @abstractmethod
    def finish(self, draft: Draft, log_probs: Floats) -> tuple[float, Result]:
        """The rank of a draft if it stops here, which is never above its log-probability, and what it makes."""

    def run(self, context: Context) -> list[list[tuple[float, Result]]]:
        """For each image of a context that has read its prompt, every finished draft with its rank."""
        found: list[list[tuple[float, Result]]] = [[] for _ in context.seen]
        live = {image: self.openings(context.log_probs[image, 0]) for image in range(len(found))}
        for _ in range(self.max_tokens):
            # Rows must be equally wide, so one with too few drafts repeats its last.
            width = max(map(len, live.values()))
            padded = [drafts + drafts[-1:] * (width - len(drafts)) for drafts in live.values()]
            parents = np.array([[draft.parent for draft in drafts] for drafts in padded])
            context = context.branch(parents, np.array([[draft.tokens[-1] for draft in drafts] for drafts in padded]))
            rows, longer = [], {}
            for row, (image, drafts) in enumerate(live.items()):
                log_probs = context.log_probs[row, : len(drafts)]
                found[image] += map(self.finish, drafts, log_probs)
                least = max(rank for rank, _ in found[image]) - self.margin
                if hopeful := [draft for draft in self.extend(drafts, log_probs) if draft.log_prob > least]:
                    rows.append(row)
                    longer[image] = hopeful
            if not longer:
                break
            context, live = context if len(longer) == len(live) else context.rows(rows), longer
        return found

    def extend(self, drafts: list[Draft], log_probs: Floats) -> list[Draft]:
        """The likeliest drafts that are one token longer and still allowed."""
        totals = (log_probs + np.array([[draft.log_prob] for draft in drafts], np.float32)).ravel()
        shortlist = np.flatnonzero(totals > totals.max() - _REACH)
        longer: list[Draft] = []
        for index in shortlist[np.argsort(-totals[shortlist])[:_SHORTLIST]].tolist():
            parent, token = divmod(index, log_probs.shape[1])
            tokens = (*drafts[parent].tokens, token)
            text = self.vlm.text(tokens)
            if self.allows(text):
                longer.append(Draft(tokens, text, float(totals[index]), parent, drafts[parent].opening))
                if len(longer) == self.beam:
                    break
        return longer
