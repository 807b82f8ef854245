"""The weights of the re-ranking's terms. A caption must beat other captions and altered copies of itself, and its
image must beat other images. The relation model has been trained on these captions, so its weights stay as they are.
"""

import random

import numpy as np
from scipy import optimize, special

from foveal.data.read import read_rows
from foveal.data.rows import BoxRow, CaptionRow
from foveal.store.features import get_feature_store
from foveal.tasks.search.batch import Scorer
from foveal.tasks.search.rerank import CAL, RELATION_TERMS, SENTENCE_TERMS, TERMS, RerankCalibration
from foveal.text.lexicon import BASIC_COLOURS, PREPOSITIONS
from foveal.text.phrases import noun_phrases

DISTRACTORS = 1000
RIVALS = 20  # of each true pair, the best by the first stage
NAMES = (*TERMS, *SENTENCE_TERMS)


def fit(data):
    groups, means = ranking_groups(data)
    kept = np.array([1, *(CAL.weights[name] if name in RELATION_TERMS else 0 for name in NAMES)])
    free = [index for index, weight in enumerate(kept) if not weight]
    weights = kept.astype(float)
    weights[free] = best_weights([np.dstack([group @ kept, group[..., free]]) for group in groups])
    return RerankCalibration(dict(zip(NAMES, weights[1:], strict=True)), dict(zip(NAMES, means, strict=True)))


def ranking_groups(data):
    """Arrays of groups x rivals x (1 + NAMES), with the true one first; and the terms' means in true captions."""
    captions = read_rows(data / "coco/captions-all.train.jsonl", CaptionRow)
    boxes = read_rows(data / "coco/boxes-all.train.jsonl", BoxRow)[:DISTRACTORS]
    images = list(dict.fromkeys(row.image for row in (*captions, *boxes)))
    scorer = Scorer(get_feature_store("cpu"), None, images)
    true = [(caption, images.index(row.image)) for row in captions for caption in row.captions]
    foils = altered([caption for caption, _ in true], random.Random(0))
    terms = scorer.terms([caption for caption, _ in true] + [foil for _, foil in foils])
    owners, first = np.array([image for _, image in true]), scorer.first_stage(terms)[0]

    texts = np.arange(len(true))
    own = scorer.matcher.evidence(terms, scorer.scenes, np.column_stack([texts, owners]), scorer.feature_store.phrases)
    by_sentence = scorer.matcher.sentence_evidence(terms)
    means = np.concatenate([own.sums.sum(axis=0) / own.uses.sum(axis=0), by_sentence[texts].mean(axis=0)])

    def features(text_of, image_of):
        pairs = np.stack(np.broadcast_arrays(text_of, image_of), axis=-1)
        flat = pairs.reshape(-1, 2)
        sums, uses = scorer.matcher.evidence(terms, scorer.scenes, flat, scorer.feature_store.phrases)
        columns = [first[tuple(flat.T)], sums - uses * means[: len(TERMS)], by_sentence[flat[:, 0]]]
        return np.column_stack(columns).reshape(*pairs.shape[:2], -1)

    others = np.where(owners[:, None] == np.arange(len(images)), -np.inf, first[texts])
    rival_images = np.argsort(-others, axis=1)[:, :RIVALS]
    rival_texts = np.argsort(-others.T[owners], axis=1)[:, :RIVALS]
    originals = np.array([original for original, _ in foils])
    groups = [
        features(texts[:, None], np.column_stack([owners, rival_images])),
        features(np.column_stack([texts, rival_texts]), owners[:, None]),
        features(np.column_stack([originals, len(true) + np.arange(len(foils))]), owners[originals, None]),
    ]
    return groups, means


def altered(captions, rng):
    """Each caption's index with false copies of it, of the kinds that a sentence's vector is apt to miss."""
    things = [phrase for caption in captions for phrase in noun_phrases(caption)]
    adjectives = [words[0] for words in map(str.split, things) if len(words) == 2]
    foils = []
    for index, caption in enumerate(captions):
        text = f" {caption.lower().rstrip('. ')} "
        phrases = [phrase for phrase in noun_phrases(caption) if f" {phrase} " in text]
        if not phrases:
            continue
        one, found = rng.choice(phrases), []
        found.append(text.replace(f" {one} ", f" {one} and a {rng.choice(things).split()[-1]} ", 1))
        found.append(text.replace(f" {one} ", f" {rng.choice(adjectives)} {one} ", 1))
        found.append(text.replace(f" {one} ", f" {rng.choice(things)} ", 1))
        if len(phrases) > 1:
            a, b = rng.sample(phrases, 2)
            found.append(text.replace(f" {a} ", " \0 ", 1).replace(f" {b} ", f" {a} ", 1).replace("\0", b))
        for choices in (BASIC_COLOURS, sorted(PREPOSITIONS)):
            if said := [words for words in choices if f" {words} " in text]:
                found.append(text.replace(f" {rng.choice(said)} ", f" {rng.choice(choices)} ", 1))
        foils += [(index, foil) for foil in rng.sample(found, 2) if foil != text]
    return foils


def best_weights(groups):
    """By the cross-entropy of each group's softmax. The first column's weight is 1, with a free temperature."""
    scale = np.concatenate([group.reshape(-1, group.shape[-1]) for group in groups]).std(axis=0)

    def loss(weights):
        logits = [group / scale @ weights for group in groups]
        return sum(np.mean(special.logsumexp(each, axis=1) - each[:, 0]) for each in logits)

    weights = optimize.minimize(loss, np.eye(len(scale))[0]).x / scale
    return weights[1:] / weights[0]
