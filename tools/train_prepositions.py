"""Train the default search's prior over prepositions: python tools/train_prepositions.py DATA

It learns which preposition people put between which words, from COCO's training texts and the sentence bank.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from make_search_bank import sentences
from safetensors.numpy import save_file
from scipy import optimize, sparse, special

from foveal.data.read import read_rows
from foveal.data.rows import CaptionRow, ExpressionRow, QuestionRow
from foveal.tasks.search.prepositions import FEATURES, WEIGHTS, PrepositionPrior, features
from foveal.text.lexicon import CAPTION_PREPOSITIONS
from foveal.text.phrases import preposition_slots

# Of a text in the loss, where a caption has 1. The bank repeats each of its endings, and the others are not captions.
BANK_WEIGHT, OTHER_WEIGHT = 0.25, 0.3
L2 = 0.5


def other_texts(data):
    """Every training text but the captions, with its weight."""
    texts = [row.expression for row in read_rows(data / "coco/expressions.train.jsonl", ExpressionRow)]
    for name in ("questions", "knowledge-questions"):
        texts += [row.question for row in read_rows(data / f"coco/{name}.train.jsonl", QuestionRow)]
    return dict.fromkeys(texts, OTHER_WEIGHT) | dict.fromkeys(sentences(), BANK_WEIGHT)


def fit(weighted_texts):
    """By L-BFGS on the cross-entropy."""
    slots, weights = zip(
        *((slot, weight) for text, weight in weighted_texts.items() for slot in preposition_slots(text)), strict=True
    )
    contexts, weights = [features(slot) for slot in slots], np.array(weights)
    indices = {name: index for index, name in enumerate(sorted({name for context in contexts for name in context}))}
    cells = [(row, indices[name]) for row, context in enumerate(contexts) for name in context]
    bags = sparse.csr_array((np.ones(len(cells)), tuple(zip(*cells, strict=True))))
    targets = np.eye(len(CAPTION_PREPOSITIONS))[[CAPTION_PREPOSITIONS.index(slot.preposition) for slot in slots]]
    counts = weights @ targets + 1
    log_frequencies = np.log(counts / counts.sum())

    def loss(flat):
        table = flat.reshape(len(indices), -1)
        log_probs = special.log_softmax(log_frequencies + bags @ table, axis=1)
        gradient = bags.T @ (weights[:, None] * (np.exp(log_probs) - targets)) + L2 * table
        return -weights @ (targets * log_probs).sum(axis=1) + L2 / 2 * flat @ flat, gradient.ravel()

    start = np.zeros(len(indices) * len(CAPTION_PREPOSITIONS))
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60}).x
    table = best.reshape(len(indices), -1).astype(np.float16)
    return PrepositionPrior(indices, table, log_frequencies.astype(np.float32))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    rows = read_rows(data / "coco/captions-all.train.jsonl", CaptionRow)
    prior = fit(other_texts(data) | {caption: 1 for row in rows for caption in row.captions})
    save_file({"table": prior.table, "log_frequencies": prior.log_frequencies}, WEIGHTS)
    FEATURES.write_text(json.dumps(list(prior.indices), indent=0) + "\n")
    print(f"{len(prior.indices)} features")


if __name__ == "__main__":
    main()
