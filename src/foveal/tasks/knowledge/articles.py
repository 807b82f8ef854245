"""Answering from articles with no training: retrieve passages about a subject, and read the answer from them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foveal.data.words import content_words, folded, holds, stem
from foveal.models.questions import Evidence
from foveal.perception.reading import get_span_reader
from foveal.store.knowledge.articles import ArticleIndex, Passage
from foveal.tasks.knowledge.likeness import Likeness

PASSAGES = 3  # read for one question
MIN_SCORE = 0.5
EVEN_ODDS, ODDS_SCALE = 2.0, 3.0  # the reader's odds that give a score of one half, and how fast it changes
_COMPARING = "unlike|than|compared (to|with)|instead of"  # before a name that the sentence is not about


class Finding(NamedTuple):
    text: str
    score: float
    sentence: str
    passage: Passage

    @property
    def evidence(self) -> Evidence:
        return Evidence("sentence", self.sentence, score=round(self.score, 3), source=self.passage.citation)


class ArticleReader:
    def __init__(self, index: ArticleIndex, device: str) -> None:
        self.index, self.device, self.likeness = index, device, Likeness(device)

    def about(self, name: str, terms: Sequence[str]) -> list[Passage]:
        """Passages of the article with this title, then what other articles say of it."""
        own = self.index.titled(name, terms)
        # An article's opening matters less than its passages that hold the question's words.
        own = sorted(own, key=lambda passage: -_overlap(passage.text, terms))[: PASSAGES - 1]
        others = self.index.search([name], terms, limit=2 * PASSAGES) or self.index.search([name], limit=PASSAGES)
        cut = (_around(passage, name) for passage in others if folded(passage.title) != folded(name))
        return [*own, *(passage for passage in cut if passage.text)][:PASSAGES]

    def support(self, finding: Finding, terms: Sequence[str]) -> float:
        """How well a finding's sentence accounts for the question's word that it accounts for least."""
        return float(self.likeness.explained(terms, finding.sentence).min()) if terms else 0.0

    def read(self, asked: Sequence[tuple[str, Passage]]) -> list[Finding]:
        """The answers that passages give to their questions, best first. An answer must say something new."""
        heads = [f"{passage.title}. " if passage.title else "" for _, passage in asked]
        pairs = [
            (question, head + " ".join(map(_closed, p.sentences)))
            for (question, p), head in zip(asked, heads, strict=True)
        ]
        readings = get_span_reader(self.device).read(pairs) if pairs else []
        found = []
        for (question, passage), head, reading in zip(asked, heads, readings, strict=True):
            start = len(head)
            for sentence in passage.sentences:
                text, odds = reading.best(start, start + len(sentence))
                start += len(_closed(sentence)) + 1
                score = float(1 + np.tanh((odds - EVEN_ODDS) / ODDS_SCALE / 2)) / 2
                if score >= MIN_SCORE and (
                    _overlap(question, said := content_words(text)) < len(said) or " or " in question
                ):
                    found.append(Finding(text.strip(" .,;:"), score, sentence, passage))
        return sorted(found, key=lambda finding: -finding.score)


def _closed(sentence: str) -> str:
    """A heading, a list's item or a table's row gets a full stop, so that it does not run into the next."""
    return sentence + "." * sentence[-1:].isalnum()


def _overlap(text: str, terms: Sequence[str]) -> int:
    stems = set(map(stem, content_words(text)))
    return sum(stem(term) in stems for term in terms)


def _around(passage: Passage, name: str) -> Passage:
    """Of an article about something else, only the sentences that speak of the subject.

    The next sentence comes along only where one starts with the name. Otherwise its "it" is the article's own subject.
    """
    if holds(passage.title, name):
        return passage
    lines, key = passage.sentences, rf"(the |an? )?{re.escape(folded(name))}( |$)"
    naming = set()
    for at, line in enumerate(lines):
        if holds(line, name) and not re.search(rf"\b({_COMPARING}) {key}", folded(line)):
            naming |= {at, at + 1} if re.match(key, folded(line)) else {at}
    return passage._replace(text="\n".join(line for at, line in enumerate(lines) if at in naming))
