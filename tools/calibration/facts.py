"""The weights that choose a fact where no entity is named, from FVQA's training questions (Wang et al. 2018).

A question should get no answer without the facts that give one, nor about a picture that lacks the thing it asks for.
"""

from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from foveal.data.read import read_rows
from foveal.data.rows import QuestionRow
from foveal.knowledge.index.facts import FactIndex
from foveal.knowledge.retrieval.facts import FactCalibration, FactFeatures, FactQuery, candidates
from foveal.knowledge.retrieval.picture import ImageMatcher, plain_name
from foveal.knowledge.retrieval.vectors import TextVectors
from foveal.nn.padding import stack_padded
from foveal.store.features import get_feature_store

UNANSWERABLE = 0.25  # the weight of each such case
DECAY = 0.1
MIN_SCORE = 0.2


def cases(data):
    """For each, its candidates' features, which of them are right, and its weight."""
    index, vectors, store = FactIndex(data / "knowledge/fvqa-facts.tsv"), TextVectors("cpu"), get_feature_store("cpu")
    rows = read_rows(data / "coco/fact-questions.train.jsonl", QuestionRow)
    images = [ImageMatcher(store, store.scene(row.image)) for row in rows]
    covered = FactFeatures._fields.index("covered")
    for at, row in enumerate(rows):
        answer, other = plain_name(row.answers[0]), images[at - len(rows) // 2]
        edges, features = candidates(index, vectors, images[at], row.question)
        right = np.array([plain_name(edge.end_name) == answer for edge in edges], bool)
        if not right.any():
            continue
        yield features, right, 1.0
        wrong = ~right
        if FactQuery.of(row.question).points:  # "What is this used for?" has other true answers
            wrong &= features[:, covered] < features[right, covered].max()
        elif answer not in other.seen:
            edges, elsewhere = candidates(index, vectors, other, row.question)
            unseen = np.array([plain_name(edge.end_name) not in other.seen for edge in edges], bool)
            yield elsewhere[unseen], np.zeros(unseen.sum(), bool), UNANSWERABLE
        yield features[wrong], right[wrong], UNANSWERABLE


def weights_for(asked):
    features, right, counts = (stack_padded([*map(np.asarray, column)]) for column in zip(*asked, strict=True))
    # Giving no answer is a last candidate with no features.
    offered = np.pad(features.any(axis=2), [(0, 0), (0, 1)], constant_values=True)
    features, right = np.pad(features, [(0, 0), (0, 1), (0, 0)]), np.column_stack([right, ~right.any(axis=1)])

    def loss(weights):
        total, gradient = DECAY * weights @ weights, 2 * DECAY * weights
        for chosen, sign in ((offered, 1), (right, -1)):
            logits = np.where(chosen, features @ weights, -np.inf)
            sums = logsumexp(logits, axis=1)
            total += sign * counts @ sums
            gradient += sign * np.einsum("q,qc,qcf->f", counts, np.exp(logits - sums[:, None]), features)
        return total, gradient

    return minimize(loss, np.zeros(features.shape[2]), jac=True, method="L-BFGS-B").x


def fit(data: Path) -> FactCalibration:
    halves = weights_for(list(cases(data))).reshape(2, -1)
    return FactCalibration(*(dict(zip(FactFeatures._fields, half, strict=True)) for half in halves), MIN_SCORE)
