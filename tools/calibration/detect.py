"""The scores of the box head's boxes, and of colours."""

import json

import numpy as np

from calibration.regression import logistic
from foveal.boxes import iou, to_unit
from foveal.data.read import read_rows
from foveal.data.rows import BoxRow, ExpressionRow
from foveal.models.open_vocabulary import OpenVocabulary, ranking_features, text_vector
from foveal.models.open_vocabulary.assets import TRAINING_IMAGES, DetectCalibration
from foveal.models.open_vocabulary.box_features import objects_of
from foveal.models.open_vocabulary.colours import colour_features, colours_in
from foveal.store.closer_look import CloserLook
from foveal.store.features import get_feature_store
from foveal.text.grammar import parse
from foveal.text.lexicon import BASIC_COLOURS, PEOPLE, WORN

IMAGES = 200
UNDETECTED = 0.7  # how often a class's own detections are hidden, as in training
OBJECTS = 100  # for each of the two kinds of colour
OWN_KEPT, PART_KEPT = 0.93, 0.97  # the share of true colours that score over 0.5


def fit(data):
    feature_store = get_feature_store("cpu")
    own, part = coloured_objects(read_rows(data / "coco/expressions.train.jsonl", ExpressionRow))
    return DetectCalibration(
        box=box_weights(feature_store, read_rows(data / "coco/boxes-all.train.jsonl", BoxRow)),
        own_colour=colour_weights(feature_store, own, OWN_KEPT),
        part_colour=colour_weights(feature_store, part, PART_KEPT),
    )


def box_weights(feature_store, rows):
    """Each image is asked for its own classes and for one that it lacks. 0.5 is put where F1 is best."""
    names, rng = set(json.loads(TRAINING_IMAGES.read_bytes())), np.random.default_rng(0)
    features, right, truths = [], [], 0
    for row in [row for row in rows if row.image.name in names][:IMAGES]:
        look, labels = CloserLook(feature_store, row.image), sorted({item.label for item in row.objects})
        detector = OpenVocabulary(look)
        for label in [*labels, str(rng.choice(sorted(set(feature_store.class_names) - set(labels))))]:
            detector.objects = objects_of(look.scene, without=label if rng.random() < UNDETECTED else None)
            boxes, logits = detector.candidates(text_vector(feature_store, label))
            overlaps = iou(boxes, to_unit([item.box for item in row.objects if item.label == label], look.size_wh))
            hits = np.zeros(len(boxes), bool)
            hits[(overlaps >= 0.5).argmax(axis=0)[overlaps.max(axis=0) >= 0.5]] = True
            features.append(ranking_features(boxes, logits))
            right.append(hits)
            truths += overlaps.shape[1]
    features, right = np.vstack(features), np.concatenate(right)
    weights, _ = logistic(features, right)
    order = np.argsort(-features @ weights)
    f1 = right[order].cumsum() / (np.arange(1, len(order) + 1) + truths)
    return [*weights, -features[order[f1.argmax()]] @ weights]


def coloured_objects(rows):
    """Rows with their one colour: those where it is the thing's own, as in "red car", and the others."""
    own, part = {}, {}
    for row in rows:
        phrase = parse(row.expression)
        if len(colours := colours_in(phrase.words)) == 1:
            is_own = phrase.noun not in PEOPLE | WORN | {""} and colours_in(phrase.words[: phrase.subject_length])
            (own if is_own else part).setdefault((row.image, row.box), colours[0])
    return list(own.items())[:OBJECTS], list(part.items())[:OBJECTS]


def colour_weights(feature_store, objects, kept):
    features = np.vstack([colour_features(feature_store, image, box) for (image, box), _ in objects])
    true = np.array([[colour == name for name in BASIC_COLOURS] for _, colour in objects])
    weights, _ = logistic(features.reshape(-1, 2), true.ravel())
    return [*weights, -np.quantile(features[true] @ weights, 1 - kept)]
