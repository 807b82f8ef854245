"""The interface through which every detector serves."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path

from foveal.boxes import Box, ScoredBox, to_unit
from foveal.models.open_vocabulary.dense import DenseFeatures
from foveal.models.open_vocabulary.masks import outline
from foveal.perception.image import ImageSource
from foveal.scenes import Scene
from foveal.store.closer_look import CloserLook
from foveal.store.features import FeatureStore
from foveal.tasks.detect.detection import Detection, Mask


class Detector(ABC):
    classes: tuple[str, ...] = ()  # what it finds when nothing is named
    min_score = 0.5  # the default
    shortlisted = True  # whether search understands its labels, and so can choose a folder's images for it
    threaded = True  # whether it works on several of a folder's images at once

    def __init__(self, feature_store: FeatureStore) -> None:
        self.feature_store = feature_store

    @abstractmethod
    def label(self, text: str) -> str | None:
        """The label that it gives to what a text names, or None if it cannot find that."""

    @abstractmethod
    def find(self, look: CloserLook, labels: Sequence[str] | None, min_score: float) -> list[ScoredBox]:
        """Boxes for some labels, or else for its classes, in any order. Weaker ones may be among them."""

    def scene_classes(self, label: str) -> Collection[str]:
        """The classes of which a scene must have one for a label to be found, or none if a scene cannot tell."""
        return ()

    def detect(
        self,
        image: ImageSource,
        labels: Sequence[str] | None = None,
        min_score: float | None = None,
        masks: bool = False,
        scene: Scene | None = None,
        streams: int = 1,
    ) -> list[Detection]:
        """One image's detections, best first. `labels` are results of `label`. A `scene` saves reading it."""
        min_score = self.min_score if min_score is None else min_score
        look = CloserLook(self.feature_store, image, scene, streams)
        found = [(label, box, round(score, 4)) for label, box, score in self.find(look, labels, min_score)]
        found = sorted((one for one in found if one[2] >= min_score), key=lambda one: -one[2])
        outlines = masks_of(look, [box for _, box, _ in found]) if masks and found else [None] * len(found)
        path = image if isinstance(image, Path) else None
        return [Detection(*one, mask, path) for one, mask in zip(found, outlines, strict=True)]


def masks_of(look: CloserLook, boxes: Sequence[Box]) -> list[Mask]:
    dense, masks = DenseFeatures(look), []
    for unit_box in to_unit(boxes, look.size_wh):
        polygons = ((polygon * look.size_wh).round(1).ravel().tolist() for polygon in outline(dense, unit_box))
        masks.append(Mask(tuple(map(tuple, polygons)), look.size_wh))
    return masks
