"""Answering from articles with no training: retrieve passages about a subject, and read the answer from them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from foveal.answers import Evidence
from foveal.knowledge.index.articles import ArticleIndex, Passage
from foveal.knowledge.retrieval.question import NUMBER, Clause
from foveal.knowledge.retrieval.vectors import TextVectors
from foveal.perception.reading import get_span_reader
from foveal.probs import sigmoid
from foveal.text.words import content_words, folded, holds, singular, stem

PASSAGES = 3  # read for one question
MIN_SCORE = 0.5
MIN_MATCH = 0.47  # of each word of a question with a word of the sentence that answers it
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
    def __init__(self, index: ArticleIndex, vectors: TextVectors) -> None:
        self.index, self.vectors = index, vectors

    def find(self, clause: Clause, name: str) -> Finding | None:
        """The best answer to a clause about a name. Its own article comes before any other."""
        name = re.sub(r"^(the|an?) ", "", name)
        needed = [word for word in clause.stated_words if not holds(name, singular(word))]
        if clause.is_question or needed[1:]:  # the one word of "the motor of _" says more than the answer's kind
            needed = [word for word in needed if word != clause.kind]
        findings = self._read(clause, clause.asked(name), self._about(name, clause.words), needed)
        return min(findings, key=lambda finding: folded(finding.passage.title) != folded(name), default=None)

    def _about(self, name: str, terms: Sequence[str]) -> list[Passage]:
        """Passages of the article with this title, then what other articles say of it."""
        own = self.index.titled(name, terms)
        # An article's opening matters less than its passages that hold the question's words.
        own = sorted(own, key=lambda passage: -_overlap(passage.text, terms))[: PASSAGES - 1]
        others = self.index.search([name], terms, limit=2 * PASSAGES) or self.index.search([name], limit=PASSAGES)
        cut = (_around(passage, name) for passage in others if folded(passage.title) != folded(name))
        return [*own, *(passage for passage in cut if passage.text)][:PASSAGES]

    def _speaks_of(self, text: str, needed: Sequence[str]) -> bool:
        """The reader finds some answer in most short texts, so a sentence must also have the question's words."""
        return bool((self.vectors.word_matches(needed, text) >= MIN_MATCH).all())

    def _read(self, clause: Clause, question: str, passages: Sequence[Passage], needed: Sequence[str]) -> list[Finding]:
        """The answers that passages give to a clause, put as `question`, best first."""
        # Reading costs far more than comparing words, so a passage that lacks them is not read.
        heads = {p: f"{p.title}. " if p.title else "" for p in passages if self._speaks_of(p.text, needed)}
        pairs = [(question, head + " ".join(map(_closed, passage.sentences))) for passage, head in heads.items()]
        readings = get_span_reader(self.vectors.device).read(pairs) if pairs else []
        found = []
        for (passage, head), reading in zip(heads.items(), readings, strict=True):
            start = len(head)
            for sentence in passage.sentences:
                text, odds = reading.best(start, start + len(sentence))
                start += len(_closed(sentence)) + 1
                score = float(sigmoid((odds - EVEN_ODDS) / ODDS_SCALE))
                if score >= MIN_SCORE and self._speaks_of(sentence, needed) and _answers(text, clause, question):
                    found.append(Finding(text.strip(" .,;:"), score, sentence, passage))
        return sorted(found, key=lambda finding: -finding.score)


def _answers(text: str, clause: Clause, question: str) -> bool:
    """Whether a phrase says something new, in the form asked for."""
    said = content_words(text)
    is_new = _overlap(question, said) < len(said) or " or " in question
    return is_new and not clause.misfits(text) and (not clause.counts or bool(NUMBER.search(text)))


def _closed(sentence: str) -> str:
    """A heading, a list's item or a table's row gets a full stop, so that it does not run into the next."""
    return f"{sentence}." if sentence[-1:].isalnum() else sentence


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
