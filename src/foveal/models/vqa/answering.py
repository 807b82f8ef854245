"""How a trained run answers questions, and the targets and scores that every such model shares."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from foveal.answers import Answer, Evidence, Question
from foveal.boxes import to_box
from foveal.data.rows import QuestionRow
from foveal.errors import InputError
from foveal.metrics.vqa import accuracy, credit, normalise, votes
from foveal.models.regions import pixel_boxes
from foveal.scenes import Scene
from foveal.store.features import FeatureStore
from foveal.text.vocabulary import commonest

METRIC = "accuracy"
ANNOTATORS = 10  # of a question in VQA
COVERAGE = 0.9  # the share of the questions whose commonest answer should be among the labels


class Answerer(Protocol):
    """A model that `foveal ask --model` and `foveal eval ask --model` can serve."""

    def answer(self, questions: Sequence[Question], feature_store: FeatureStore, sources: Any = None) -> list[Answer]:
        """One answer for each question. It is called in eval mode and without gradients, on a few dozen at most.

        `sources` holds the user's facts and articles. It is None unless the model has `uses_knowledge = True`.
        No word of a question may be written to disk, as `feature_store.phrases` would.
        """


def answer_labels(rows: Sequence[QuestionRow], min_votes: int, limit: int | None = None) -> tuple[str, ...]:
    """The normalised answers with at least `min_votes` votes, commonest first.

    Votes are counted as if every question had ten annotators, so that a sole answer is worth ten.
    """
    if not (labels := commonest(_all_votes(rows), min_votes, limit)):
        raise InputError(f"no answer has min_votes={min_votes} votes, so there is nothing to learn; lower it")
    return labels


def covering_votes(rows: Sequence[Any]) -> int:
    """The largest `min_votes` that keeps the commonest answers of `COVERAGE` of the questions."""
    answered = [row for row in rows if isinstance(row, QuestionRow) and row.answers]
    counts = Counter(_all_votes(answered))
    best_answers = [votes(row.answers).most_common(1)[0][0] for row in answered]
    return int(np.quantile([counts[answer] for answer in best_answers] or [0], 1 - COVERAGE, method="lower"))


def _all_votes(rows: Sequence[QuestionRow]) -> Iterator[str]:
    for row in rows:
        repeats = max(1, ANNOTATORS // max(1, len(row.answers)))
        yield from filter(None, map(normalise, row.answers * repeats))


def targets(answers: Sequence[str], label_ids: dict[str, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of a question's answers that are among the labels: their ids, shares of its votes, and VQA accuracies."""
    known = {label_ids[answer]: count for answer, count in votes(answers).items() if answer in label_ids}
    accuracies = [credit(count, len(answers)) for count in known.values()]
    vote_shares = [count / sum(known.values()) for count in known.values()]
    return np.array([*known], np.int64), np.array(vote_shares, np.float32), np.array(accuracies, np.float32)


def score(predictions: Iterable[str], answers: Iterable[Sequence[str]]) -> dict[str, float]:
    """What `validate` returns. A question whose answers are not among the labels still counts."""
    return {METRIC: 100 * float(np.mean([accuracy(*pair) for pair in zip(predictions, answers, strict=True)]))}


def choose(
    labels: Sequence[str], scores: Sequence[float], choices: Sequence[str] = (), evidence: Iterable[Evidence] = ()
) -> Answer:
    """The answer of a model that scores fixed labels from 0 to 1. A choice that is not among them scores 0."""
    if not choices:
        return Answer.best_of(zip(labels, scores, strict=True), evidence)
    known = dict(zip(labels, scores, strict=True))
    if not any(normalise(choice) in known for choice in choices):
        return Answer.none("none of the choices is among the answers that this run was trained on")
    return Answer.best_of(((choice, known.get(normalise(choice), 0.0)) for choice in choices), evidence, keep=None)


def attended(scene: Scene, weights: Sequence[float], limit: int, min_weight: float = 0.0) -> list[Evidence]:
    """The regions that drew most attention, and at least one. `weights` starts with the whole image's."""
    boxes, labels = pixel_boxes(scene), ["the whole picture", *scene.labels]
    order = np.argsort(np.negative(weights[: len(boxes)]), kind="stable")[:limit].tolist()
    kept = order[:1] + [index for index in order[1:] if weights[index] >= min_weight]
    evidence = []
    for index in kept:
        label, box = labels[index] or "a region", to_box(boxes[index])
        evidence.append(Evidence("region" if index else "image", label, box, round(weights[index], 3)))
    return evidence
