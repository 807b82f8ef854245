"""Train the default search's relation model: python tools/train_relations.py DATA

It learns from sentences that are made from COCO's training boxes, and from people's captions, referring expressions
and statements. Each true triple meets as many false ones with the same words, so the model can learn how boxes lie but
not which words are common.
"""

import argparse
import json
import random
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from scipy import optimize, sparse

from foveal.data.headers import upright_size
from foveal.data.read import read_rows
from foveal.data.rows import BoxRow, CaptionRow, ExpressionRow, PairRow
from foveal.models.retrieval.relation_sentences import placements, sentence_pairs
from foveal.store.features import get_feature_store
from foveal.tasks.search.attention import Batcher, attend
from foveal.tasks.search.relations import NGRAMS, TRAINING_IMAGES, WEIGHTS, BoxPairs, box_pairs, ngrams, pair_probs
from foveal.text.phrases import scene_graph

MIN_COUNT = 12  # of an n-gram
MADE_WEIGHT = 10  # of a sentence that is made from boxes, whose label is surer than a person's wording is
SWAPPED_SHARE = 0.4  # of the negatives of a written triple; the others have the boxes of another triple


def examples(data, feature_store):
    """Triples, labels, weights in the loss, and box pairs."""
    rng, made = random.Random(0), {True: defaultdict(list), False: defaultdict(list)}
    for row in read_rows(data / "coco/boxes-all.train.jsonl", BoxRow):
        for both in sentence_pairs(placements(row.objects, upright_size(row.image)), rng, 8):
            for label, sentence in zip((True, False), both, strict=True):
                made[label][row.image] += scene_graph(sentence)[1]

    captions = read_rows(data / "coco/captions-all.train.jsonl", CaptionRow)
    texts = [(row.image, caption) for row in captions for caption in row.captions]
    texts += [(row.image, row.expression) for row in read_rows(data / "coco/expressions.train.jsonl", ExpressionRow)]
    texts += [(row.image, row.caption) for row in read_rows(data / "coco/relations.train.jsonl", PairRow)]
    written, swapped = defaultdict(list), defaultdict(list)
    for image, text in texts:
        for triple in scene_graph(text)[1]:
            written[image].append(triple)
            swapped[image].append(triple._replace(subject=triple.object, object=triple.subject))

    own = pairs_of(written, feature_store)
    parts = [(made[label], label, MADE_WEIGHT, pairs_of(made[label], feature_store)) for label in made]
    parts += [(written, True, 1, own), (written, False, SWAPPED_SHARE, pairs_of(swapped, feature_store))]
    parts += [(written, False, (1 - SWAPPED_SHARE) / 2, shuffled(own, seed)) for seed in range(2)]
    rows = [(triple, label, weight) for found, label, weight, _ in parts for each in found.values() for triple in each]
    triples, labels, weights = zip(*rows, strict=True)
    images = sorted({image.name for image in (*made[True], *written)})
    return (triples, np.array(labels), np.array(weights), joined([pairs for *_, pairs in parts])), images


def shuffled(pairs, seed):
    """Each triple gets the boxes of another whose things were detected about as surely."""
    detected = (pairs.weights * pairs.geometry[..., 0]).sum(axis=1)
    order = np.argsort(detected + np.random.default_rng(seed).normal(0, 0.03, len(detected)))
    return BoxPairs(*(part[np.roll(order, 1)[np.argsort(order)]] for part in pairs))


def joined(parts):
    return BoxPairs(*map(np.concatenate, zip(*parts, strict=True)))


def pairs_of(triples, feature_store):
    batcher, parts = Batcher(feature_store), []
    feature_store.phrases([phrase for found in triples.values() for t in found for phrase in (t.subject, t.object)])
    for found, scene in zip(triples.values(), feature_store.scenes(list(triples)), strict=True):
        texts, indices = np.unique([(triple.subject, triple.object) for triple in found], return_inverse=True)
        fragments = batcher.fragments([scene])
        attention = attend(batcher.phrases(texts.tolist(), feature_store.phrases), fragments)
        parts.append(box_pairs(attention, fragments.unit_boxes, np.zeros(len(found), int), *indices.T))
    return joined(parts)


def fit(triples, labels, weights, pairs, l2):
    """The n-grams and their table, by L-BFGS on the cross-entropy."""
    counts = Counter(ngram for triple in triples for ngram in ngrams(triple))
    names = {name: index for index, name in enumerate(sorted(name for name in counts if counts[name] >= MIN_COUNT))}
    cells = [(row, names[ngram]) for row, triple in enumerate(triples) for ngram in ngrams(triple) if ngram in names]
    bags = sparse.csr_array((np.ones(len(cells), np.float32), tuple(zip(*cells, strict=True))))

    def loss(flat):
        table = flat.reshape(len(names), -1).astype(np.float32)
        each = pair_probs(bags @ table, pairs)
        probs = each.sum(axis=1).clip(1e-4, 1 - 1e-4)
        by_prob = weights * np.where(labels, -1 / probs, 1 / (1 - probs))
        by_logit = by_prob[:, None] * each * (1 - each / np.maximum(pairs.weights, 1e-12))
        gradient = bags.T @ np.einsum("nk,nkf->nf", by_logit, pairs.geometry) + l2 * table
        value = -weights @ np.log(np.where(labels, probs, 1 - probs)) + l2 / 2 * flat @ flat
        return value, gradient.ravel().astype(np.float64)

    start = np.zeros(len(names) * pairs.geometry.shape[-1])
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 200}).x
    return list(names), best.reshape(len(names), -1).astype(np.float32)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--l2", type=float, default=100.0)
    arguments = parser.parse_args()
    training_set, images = examples(arguments.data, get_feature_store("cpu"))
    names, table = fit(*training_set, arguments.l2)
    save_file({"table": table}, WEIGHTS)
    NGRAMS.write_text(json.dumps(names, indent=0) + "\n")
    TRAINING_IMAGES.write_text(json.dumps(images, indent=0) + "\n")
    print(f"{len(training_set[0])} triples of {len(images)} images, {len(names)} n-grams")


if __name__ == "__main__":
    main()
