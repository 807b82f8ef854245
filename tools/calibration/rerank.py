"""The weights of the re-ranking's terms. A caption must beat other captions and altered copies of itself, and its
image must beat other images.

The relation model has been trained on these captions, so its weights stay as they are. The prior over prepositions is
quick to train, so each caption is scored by one that has not seen its image.
"""

import random
from itertools import chain

import numpy as np
import train_prepositions
from scipy import optimize, special

from foveal.data.read import read_rows
from foveal.data.rows import BoxRow, CaptionRow
from foveal.store.features import get_feature_store
from foveal.tasks.search.batch import Scorer
from foveal.tasks.search.rerank import CAL, RELATION_TERMS, SENTENCE_TERMS, TERMS, RerankCalibration
from foveal.text.lexicon import BASIC_COLOURS
from foveal.text.phrases import noun_phrases, preposition_slots

DISTRACTORS = 1000
RIVALS = 20  # of each true pair, the best by the first stage
FOLDS = 5
# Of rival images, rival captions, altered captions and other prepositions. More of the last costs `rank` its recall.
LOSS_WEIGHTS = (1, 1, 1, 0.1)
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
    written, owners = [caption for caption, _ in true], np.array([image for _, image in true])
    foil_sets = altered(written, random.Random(0)), with_other_prepositions(written, random.Random(0))
    originals, foils = map(np.array, zip(*chain(*foil_sets), strict=True))
    terms = scorer.terms([*written, *foils])
    first = scorer.first_stage(terms)[0]

    texts = np.arange(len(true))
    own = scorer.matcher.evidence(terms, scorer.scenes, np.column_stack([texts, owners]), scorer.feature_store.phrases)
    values = scorer.matcher.sentence_evidence(terms)
    values["prepositions"] = held_out_pmi(data, terms, np.concatenate([owners, owners[originals]]) % FOLDS, written)
    by_sentence = np.column_stack([values[name] for name in SENTENCE_TERMS])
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
    with_foils = features(np.column_stack([originals, len(true) + np.arange(len(foils))]), owners[originals, None])
    groups = [
        features(texts[:, None], np.column_stack([owners, rival_images])),
        features(np.column_stack([texts, rival_texts]), owners[:, None]),
        *np.split(with_foils, [len(foil_sets[0])]),
    ]
    return groups, means


def held_out_pmi(data, terms, folds, captions):
    """The captions are the first of the terms."""
    others, pmi = train_prepositions.other_texts(data), np.zeros(len(terms))
    for fold in range(FOLDS):
        seen = {caption: 1 for caption, own in zip(captions, folds, strict=False) if own != fold}
        prior = train_prepositions.fit(others | seen)
        pmi[folds == fold] = [prior.pmi(terms[index].text) for index in np.flatnonzero(folds == fold)]
    return pmi


def with_other_prepositions(captions, rng):
    """Each caption's index with a copy that has another preposition, drawn as often as the captions use it."""
    said = [[slot.preposition for slot in preposition_slots(caption)] for caption in captions]
    common, foils = list(chain(*said)), []
    for index, (caption, own) in enumerate(zip(captions, said, strict=True)):
        text = f" {caption.lower().rstrip('. ')} "
        if own:
            old = rng.choice(own)
            new = rng.choice([other for other in common if other != old])
            if f" {old} " in text:
                foils.append((index, text.replace(f" {old} ", f" {new} ", 1)))
    return foils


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
        if said := [colour for colour in BASIC_COLOURS if f" {colour} " in text]:
            found.append(text.replace(f" {rng.choice(said)} ", f" {rng.choice(BASIC_COLOURS)} ", 1))
        foils += [(index, foil) for foil in rng.sample(found, 2) if foil != text]
    return foils


def best_weights(groups):
    """By the cross-entropy of each group's softmax. The first column's weight is 1, with a free temperature."""
    scale = np.concatenate([group.reshape(-1, group.shape[-1]) for group in groups]).std(axis=0)

    def loss(weights):
        logits = [group / scale @ weights for group in groups]
        return np.dot(LOSS_WEIGHTS, [np.mean(special.logsumexp(each, axis=1) - each[:, 0]) for each in logits])

    weights = optimize.minimize(loss, np.eye(len(scale))[0]).x / scale
    return weights[1:] / weights[0]
