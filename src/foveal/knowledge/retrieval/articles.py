"""Answering from articles with no training: retrieve passages about a subject, and read the answer from them."""

import re
from collections.abc import Iterator, Sequence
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
BIAS, TEMPERATURE = 2.0, 3.0  # from the reader's log odds to a score
_COMPARING = "unlike|than|compared (to|with)|instead of"  # before a name that the sentence is not about


class AnswerSpan(NamedTuple):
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

    def find(self, clause: Clause, name: str) -> AnswerSpan | None:
        """The best answer to a clause about a name. Its own article comes before any other."""
        name = re.sub(r"^(the|an?) ", "", name)
        needed = [word for word in clause.stated_words if not holds(name, singular(word))]
        if clause.is_question or len(needed) > 1:  # the one word of "the motor of _" says more than the answer's kind
            needed = [word for word in needed if word != clause.kind]
        # Reading costs far more than comparing words, so a passage that lacks them is not read.
        passages = [passage for passage in self._retrieve(name, clause.words) if self._has_words(passage.text, needed)]
        question = clause.as_question(name)
        spans = [
            span
            for span in self._read(question, list(dict.fromkeys(passages)))
            if self._has_words(span.sentence, needed) and _is_answer(span.text, clause, question)
        ]
        return max(spans, key=lambda span: (folded(span.passage.title) == folded(name), span.score), default=None)

    def _retrieve(self, name: str, terms: Sequence[str]) -> list[Passage]:
        """Passages of the article with this title, then what other articles say of it."""
        own = self.index.titled(name, terms)
        # An article's opening matters less than its passages that hold the question's words.
        own = sorted(own, key=lambda passage: -_overlap(passage.text, terms))[: PASSAGES - 1]
        others = self.index.search([name], terms, limit=2 * PASSAGES) or self.index.search([name], limit=PASSAGES)
        excerpts = (_excerpt(passage, name) for passage in others if folded(passage.title) != folded(name))
        return [*own, *(passage for passage in excerpts if passage.text)][:PASSAGES]

    def _has_words(self, text: str, needed: Sequence[str]) -> bool:
        """The reader finds some answer in most short texts, so a sentence must also have the question's words."""
        return bool((self.vectors.word_matches(needed, text) >= MIN_MATCH).all())

    def _read(self, question: str, passages: Sequence[Passage]) -> Iterator[AnswerSpan]:
        """The best span of each sentence, where it scores high enough. The reader sees a passage after its title."""
        if not passages:
            return
        titles = [f"{passage.title}. " if passage.title else "" for passage in passages]
        bodies = [" ".join(map(_with_full_stop, passage.sentences)) for passage in passages]
        pairs = [(question, title + body) for title, body in zip(titles, bodies, strict=True)]
        outputs = get_span_reader(self.vectors.device).read(pairs)
        for passage, title, scores in zip(passages, titles, outputs, strict=True):
            start = len(title)
            for sentence in passage.sentences:
                text, log_odds = scores.best(start, start + len(sentence))
                start += len(_with_full_stop(sentence)) + 1
                if (score := float(sigmoid((log_odds - BIAS) / TEMPERATURE))) >= MIN_SCORE:
                    yield AnswerSpan(text.strip(" .,;:"), score, sentence, passage)


def _is_answer(text: str, clause: Clause, question: str) -> bool:
    """Whether a phrase says something new, in the form asked for."""
    terms = content_words(text)
    is_new = _overlap(question, terms) < len(terms) or " or " in question
    return is_new and not clause.misfits(text) and (not clause.asks_count or bool(NUMBER.search(text)))


def _with_full_stop(sentence: str) -> str:
    """A heading, a list's item or a table's row gets one, so that it does not run into the next."""
    return f"{sentence}." if sentence[-1:].isalnum() else sentence


def _overlap(text: str, terms: Sequence[str]) -> int:
    stems = set(map(stem, content_words(text)))
    return sum(stem(term) in stems for term in terms)


def _excerpt(passage: Passage, name: str) -> Passage:
    """Of an article about something else, only the sentences that speak of the subject.

    The next sentence comes along only where one starts with the name. Otherwise its "it" is the article's own subject.
    """
    if holds(passage.title, name):
        return passage
    pattern = rf"(the |an? )?{re.escape(folded(name))}( |$)"
    kept = set()
    for index, sentence in enumerate(passage.sentences):
        if holds(sentence, name) and not re.search(rf"\b({_COMPARING}) {pattern}", folded(sentence)):
            kept.add(index)
            if re.match(pattern, folded(sentence)):
                kept.add(index + 1)
    return passage._replace(text="\n".join(line for index, line in enumerate(passage.sentences) if index in kept))
