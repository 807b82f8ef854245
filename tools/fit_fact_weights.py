"""Fit the WEIGHTS of foveal.knowledge.retrieval.facts: python tools/fit_fact_weights.py FOLDER

FOLDER is the output of fact_questions.py, and only its `tuning` files are read. The present weights choose the chains
that are compared, so run it again after you change them.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit, logsumexp

from foveal.data.read import read_rows
from foveal.data.rows import QuestionRow
from foveal.knowledge.retrieval.facts import CHECKED, WEIGHTS, Signs
from foveal.knowledge.retrieval.question import MAX_HOPS, mentions, tokenize
from foveal.tasks.ask.knowledge import Knowledge

REFUSAL = 0.3  # the score of giving no answer, which competes with the chains
SHARPNESS = 3
DECAY = 0.15
CATALOGUE_COUNTS, UNANSWERABLE_COUNTS = 2, 1.5  # how many times such a question counts


def questions(folder):
    """For each one, its likeliest chains, its answer, and how many times it counts."""
    generated, catalogue = (Knowledge(folder / name).facts for name in ("facts.tsv", "tuning-catalogue.tsv"))
    for path in sorted(folder.glob("tuning*.jsonl")):
        facts, counts = (catalogue, CATALOGUE_COUNTS) if "catalogue" in path.name else (generated, 1)
        counts *= UNANSWERABLE_COUNTS if "unanswerable" in path.name else 1
        for row in read_rows(path, QuestionRow, need_images=False):
            yield facts.chains(mentions(tokenize(row.question), row.entities)), row.answers[0], counts


def fit(asked):
    """The weights under which a right chain, or else the refusal, is likeliest. Axes: Q, chains, hops, signs."""
    signs = np.zeros((len(asked), CHECKED, MAX_HOPS, len(WEIGHTS)))
    right = np.zeros((len(asked), CHECKED + 1), bool)  # the refusal comes last
    for at, (chains, answer, _) in enumerate(asked):
        for place, chain in enumerate(chains):
            scored = [hop.signs for hop in chain.hops if hop.signs]
            signs[at, place, : len(scored)] = scored
            right[at, place] = chain.hops[-1].step.reached == answer
    right[:, -1] = ~right.any(axis=1)
    is_hop, counts = signs.any(axis=3), np.array([counts for *_, counts in asked])

    def loss(weights):
        chains = np.where(is_hop.any(axis=2), (log_expit(signs @ weights) * is_hop).sum(axis=2), -np.inf)
        logits = SHARPNESS * np.column_stack([chains, np.full(len(asked), np.log(REFUSAL))])
        surprise = logsumexp(logits, axis=1) - logsumexp(np.where(right, logits, -np.inf), axis=1)
        return counts @ surprise + DECAY * np.square(weights[1:]).sum()

    return Signs(*minimize(loss, np.zeros(len(WEIGHTS)), method="L-BFGS-B").x.round(1).tolist())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    print(fit(list(questions(parser.parse_args().folder))))


if __name__ == "__main__":
    main()
