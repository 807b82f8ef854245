"""Boxes for any noun phrase, from frozen SigLIP and DINOv2 and a small head that knows no class."""

from functools import cache

import numpy as np

from foveal.boxes import Floats, area, clip, intersection, nms, sizes_wh
from foveal.models.open_vocabulary.assets import CAL, head_graph, logistic, vectors
from foveal.models.open_vocabulary.box_features import BoxFeatures, objects_of
from foveal.models.open_vocabulary.dense import DenseFeatures
from foveal.perception.dino import get_dino
from foveal.perception.runtime import Network, prepare
from foveal.store.closer_look import CloserLook
from foveal.store.features import FeatureStore, get_feature_store
from foveal.text.lexicon import DETERMINERS

NMS_IOU = 0.45
ENCLOSED = 0.85  # the share of a box that must lie in another
MIN_SIDE = 0.003  # of the image's


class OpenVocabulary:
    """One image, for any number of phrases."""

    def __init__(self, look: CloserLook) -> None:
        self.features = with_default_encoder(look.features)
        self.head = _head(self.features.device)
        self.objects = objects_of(look.scene)
        if self.features is not look.features:
            look = CloserLook(self.features, look.image)
        self.box_features = BoxFeatures(DenseFeatures(look), vectors("nouns"))

    def detect(self, phrase: str) -> tuple[Floats, Floats]:
        """Unit boxes and their scores, best first and however weak."""
        boxes, logits = self.candidates(text_vector(self.features, phrase))
        features = ranking_features(boxes, logits)
        scores = logistic(CAL.box, features)
        # A box around a better one shows the same thing again, or its wearer. It stays only as a weak alternative.
        scores = np.where(features[:, -1] > ENCLOSED, scores / 2, scores)
        order = np.argsort(-scores, kind="stable")
        return boxes[order], scores[order]

    def candidates(self, text: Floats) -> tuple[Floats, Floats]:
        """Boxes of different things, with the head's logits, best first."""
        proposals = self.box_features.proposals(text, self.objects)
        logits, offsets = self.head(*self.box_features.head_inputs(text, proposals, self.objects))
        boxes = clip(proposals + offsets * np.tile(sizes_wh(proposals), 2), (1, 1))
        order = np.argsort(-logits, kind="stable")
        order = order[sizes_wh(boxes[order]).min(axis=1) > MIN_SIDE]
        order = order[nms(boxes[order], NMS_IOU)]
        return boxes[order], logits[order]


def ranking_features(boxes: Floats, logits: Floats) -> Floats:
    """For boxes given best first: the logit, its gap to the best, and how far a box is in or around a better one."""
    shared = np.tril(intersection(boxes, boxes), -1)
    within, around = (shared / area(boxes)[:, None]).max(axis=1), (shared / area(boxes)).max(axis=1)
    return np.column_stack([logits, logits[0] - logits, within, around])


def text_vector(feature_store: FeatureStore, phrase: str) -> Floats:
    return feature_store.phrases([f"a photo of a {' '.join(without_determiner(phrase))}."])[0]


def without_determiner(phrase: str) -> list[str]:
    """A phrase's words, in lower case."""
    words = phrase.lower().split()
    return words[1:] if len(words) > 1 and words[0] in DETERMINERS else words


def with_default_encoder(feature_store: FeatureStore) -> FeatureStore:
    """The shipped weights and vectors mean nothing to another encoder."""
    return feature_store if feature_store.pipeline.has_default_encoder else get_feature_store(feature_store.device)


@cache
def _head(device: str) -> Network:
    prepare([get_dino(device).network.graph, head_graph()], device)  # in one child process
    return Network(head_graph(), device)
