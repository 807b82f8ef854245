"""Search's thresholds for words and for classes. The mixing shares, and the midpoints of longer texts and of
examples, have no training rows here and keep their values.
"""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
from safetensors.numpy import save_file
from scipy.optimize import brentq

from calibration.regression import logistic, ridge
from foveal.data.read import read_rows
from foveal.data.rows import BoxRow, CaptionRow, ExpressionRow, QuestionRow
from foveal.evaluation.search import FOLDER_SIZE
from foveal.store.features import get_feature_store
from foveal.tasks.describe.phrasebook import bare, read_words
from foveal.tasks.search.batch import gallery_of
from foveal.tasks.search.calibration import CAL, RARE, WORD_PRIOR, WordPrior
from foveal.tasks.search.scoring import Term, common_direction, score_term, text_term
from foveal.text.phrases import noun_phrases
from foveal.text.words import singular, split_words

IMAGES = 1000  # of the training boxes
EVERYDAY_NOUNS = 50
RECALL = 0.7  # of the images that mention one. Several, such as "lot" and "view", cannot be seen.
MARGIN = 0.002  # of evidence: a noun that no training text has may still be in other people's pictures


def fit(data):
    feature_store = get_feature_store("cpu")
    captions = read_rows(data / "coco/captions-all.train.jsonl", CaptionRow)
    boxes = read_rows(data / "coco/boxes-all.train.jsonl", BoxRow)[:IMAGES]
    captioned, boxed = (feature_store.scenes([row.image for row in rows]) for rows in (captions, boxes))

    heads = Counter(noun for row in captions for noun in head_nouns(row.captions))
    listed = {singular(bare(noun.text)) for noun in read_words()[0] if " " not in bare(noun.text)}
    nouns = sorted(listed | {noun for noun, count in heads.items() if count > 1})
    vectors = feature_store.phrases(nouns)
    uses = images_by_word(data, captions)
    weight, bias = ridge(vectors, np.log([1 + len(uses[noun]) for noun in nouns]), l2=0.02)
    prior = WordPrior(np.mean([scene.vector for scene in boxed], axis=0), weight, np.array([bias]))
    save_file({name: array.astype(np.float32) for name, array in vars(prior).items()}, WORD_PRIOR)

    classes = [text_term(feature_store, *both).class_index for both in zip(nouns, vectors, strict=True)]
    nouns = [noun for noun, index in zip(nouns, classes, strict=True) if index is None]
    vectors = feature_store.phrases(nouns)
    mean_similarity, frequency = prior.features(vectors)
    mentioned = np.array([[row.image in uses[noun] for row in captions] for noun in nouns])
    in_captioned, in_boxed = (word_evidence(feature_store, vectors, scenes) for scenes in (captioned, boxed))

    # How far a word's mean similarity explains its evidence away.
    features = np.stack(np.broadcast_arrays(in_captioned, mean_similarity[:, None], frequency[:, None]), axis=-1)
    weights, _ = logistic(features.reshape(-1, 3), mentioned.ravel())
    per_similarity = -weights[1] / weights[0]

    # The bias refuses nouns that nobody used as often as a phrase's midpoint would.
    unused = np.array([not uses[noun] for noun in nouns])
    best = in_boxed[unused].reshape(unused.sum(), -1, FOLDER_SIZE).max(axis=-1)
    no_match = np.mean(best < CAL.phrase_midpoint)
    everyday = np.argsort([-heads[noun] for noun in nouns], kind="stable")[:EVERYDAY_NOUNS]

    def midpoints(per_frequency):
        shifts = per_similarity * mean_similarity + per_frequency * (frequency - RARE)
        return shifts + np.quantile(best - shifts[unused, None], no_match) + MARGIN

    def recall(per_frequency):
        returned = in_captioned > midpoints(per_frequency)[:, None]
        return np.mean([returned[noun, mentioned[noun]].mean() for noun in everyday])

    per_frequency = brentq(lambda value: recall(value) - RECALL, -0.02, 0, xtol=1e-5)
    word_bias = np.mean(midpoints(per_frequency) - per_similarity * mean_similarity - per_frequency * frequency)
    return replace(
        CAL,
        word_bias=word_bias,
        word_mean_similarity=per_similarity,
        word_frequency=per_frequency,
        **class_weights(feature_store, read_rows(data / "coco/boxes.train.jsonl", BoxRow)),
    )


def head_nouns(texts):
    return {singular(phrase.split()[-1]) for text in texts for phrase in noun_phrases(text)}


def images_by_word(data, captions):
    """For each word, the training images that people used it about."""
    texts = [(row.image, " ".join(row.captions)) for row in captions]
    texts += [(row.image, row.expression) for row in read_rows(data / "coco/expressions.train.jsonl", ExpressionRow)]
    for name in ("questions", "knowledge-questions"):
        texts += [(row.image, row.question) for row in read_rows(data / f"coco/{name}.train.jsonl", QuestionRow)]
    images = defaultdict(set)
    for image, text in texts:
        for word in split_words(text):
            images[singular(word)].add(image)
    return images


def word_evidence(feature_store, vectors, scenes):
    """Words x scenes. With a slope of 1 and a midpoint of 0, the log odds are the evidence."""
    gallery, common = gallery_of(scenes, feature_store), common_direction(feature_store)
    terms = [Term(vector, vector - common, CAL.runner_up, CAL.word_region_share, 0, 1) for vector in vectors]
    return np.array([score_term(gallery, term).log_odds for term in terms])


def class_weights(feature_store, rows):
    names, scenes = feature_store.class_names, feature_store.scenes([row.image for row in rows])
    evidence = word_evidence(feature_store, feature_store.class_vectors, scenes)
    confidence = np.array(
        [[scene.scores[np.array(scene.labels) == name].max(initial=0) for scene in scenes] for name in names]
    )
    present = np.array([[any(thing.label == name for thing in row.objects) for row in rows] for name in names])
    weights, bias = logistic(np.column_stack([evidence.ravel(), confidence.ravel()]), present.ravel())
    return {"class_evidence": weights[0], "class_confidence": weights[1], "class_bias": bias}
