"""From ArticleNet's scores for one question to an answer that cites its sentence.

S lines, T words in a line, L lengths of a span.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from foveal.answers import RANKED, Answer, Evidence
from foveal.boxes import Floats
from foveal.metrics.vqa import normalise
from foveal.models.vqa.answering import choose
from foveal.models.vqa.article_lines import Line
from foveal.models.vqa.article_spans import Spans
from foveal.text.words import stem, words

UNSUPPORTED = "nothing supports an answer"


class _Occurrence(NamedTuple):
    score: float = 0.0
    line: int = 0


def best_span(
    probs: Floats, lines: Sequence[Line], spans: Spans, label_probs: Mapping[str, float], choices: Sequence[str] = ()
) -> Answer:
    """From S x T x L probabilities. Equal spans add up, and MUTAN's labels share what the best of them lacks."""
    span_totals = Counter[str]()
    sources: dict[str, Line] = {}
    for index in sorted(spans, key=lambda index: -probs[index]):
        text = normalise(spans[index])
        span_totals[text] += probs[index]
        sources.setdefault(text, lines[index[0]])
    remainder = 1 - max(span_totals.values(), default=0)
    totals = span_totals.copy()
    totals.update({label: float(remainder * prob) for label, prob in label_probs.items()})

    scores = [(choice, totals[normalise(choice)]) for choice in choices] or totals.items()
    if not any(score for _, score in scores):
        return Answer.none(UNSUPPORTED)
    answer = Answer.best_of(scores, keep=None if choices else RANKED)
    text = normalise(answer.text)
    if text not in sources:
        return replace(answer, note="no article supports an answer; this one is from the picture alone")
    return replace(answer, evidence=(_cite(sources[text], span_totals[text]),))


def best_word(scores: Floats, lines: Sequence[Line], choices: Sequence[str] = ()) -> Answer:
    """From S x T scores. A word scores as its best occurrence, and a choice as its weakest word."""
    best: dict[str, _Occurrence] = {}
    for row, line in enumerate(lines):
        for word, score in zip(line.words, scores[row].tolist(), strict=False):
            best[word] = max(best.get(word, _Occurrence()), _Occurrence(score, row))
    if choices:
        # In ascending order, so that a stem keeps its best word.
        by_stem = {stem(word): best[word] for word in sorted(best, key=best.__getitem__)}
        best = {
            choice: min((by_stem.get(stem(word), _Occurrence()) for word in words(choice)), default=_Occurrence())
            for choice in choices
        }
    if not any(occurrence.score for occurrence in best.values()):
        return Answer.none(UNSUPPORTED)
    answer = Answer.best_of([(text, best[text].score) for text in best], keep=None if choices else RANKED)
    row = best[answer.text].line
    return replace(answer, evidence=(_cite(lines[row], scores[row].max()),))


def best_label(
    label_probs: Mapping[str, float], line_weights: Floats, lines: Sequence[Line], choices: Sequence[str] = ()
) -> Answer:
    """MUTAN's answer, which cites the sentence that its memory attended to most, by the S `line_weights`."""
    answer = choose(list(label_probs), list(label_probs.values()), choices)
    if not (answer.text and line_weights.any()):
        return answer
    return replace(answer, evidence=(_cite(lines[int(line_weights.argmax())], line_weights.max()),))


def _cite(line: Line, weight: float) -> Evidence:
    return Evidence("sentence", line.text, score=round(float(weight), 3), source=line.citation)
