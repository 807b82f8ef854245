"""The encoder, the detector and the class-free regions, joined into a scene for each image of a batch."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property

import numpy as np

from foveal.boxes import Floats, from_unit, iou, to_unit
from foveal.perception.batched import Array, asarray_like, namespace, take, to_numpy, valid_first
from foveal.perception.detector import SAME_OBJECT, DetectionBatch, ObjectDetector
from foveal.perception.dino import Dino, get_dino
from foveal.perception.encoder import ImageEncoder
from foveal.perception.hub import fetch
from foveal.perception.image import Picture
from foveal.perception.pipeline import Pipeline
from foveal.perception.proposals import class_free_boxes
from foveal.perception.pyramid import UncachedLook
from foveal.perception.runtime import Graph, prepare
from foveal.perception.runtime.devices import device_lock
from foveal.perception.text import TextEncoder
from foveal.perception.tiles import cut_tiles, join_tiles
from foveal.perception.trained import TrainedDetector, kept_detector
from foveal.scenes import Grid, Scene, l2_normalise

MAX_REGIONS = 24
MAX_TRAINED = 24  # further regions, from a trained detector
MIN_TRAINED_SCORE = 0.3


class LazyGrid(Grid):
    """One image's patch states, which leave a GPU only if they are read. Indexing does not read them."""

    def __init__(self, device: str, early: Array, last: Array, index: int) -> None:
        self._device, self._early, self._last, self._index = device, early, last, index

    @cached_property
    def early(self) -> Floats:
        with device_lock(self._device):
            return to_numpy(self._early[self._index])

    @cached_property
    def last(self) -> Floats:
        with device_lock(self._device):
            return to_numpy(self._last[self._index])


class RegionExtractor:
    """The models of one pipeline on one device. Each is fetched and loaded when it is first needed."""

    def __init__(self, pipeline: Pipeline, device: str) -> None:
        self.pipeline = pipeline
        self.device = device
        self.min_side = 960 if pipeline.detail else 448  # how far an image may be reduced while it is decoded

    @cached_property
    def encoder(self) -> ImageEncoder:
        return ImageEncoder(fetch(self.pipeline.encoder, self.pipeline.encoder_revision), self.device)

    @cached_property
    def text(self) -> TextEncoder:
        return TextEncoder(fetch(self.pipeline.encoder, self.pipeline.encoder_revision), self.device)

    @cached_property
    def detector(self) -> ObjectDetector:
        return ObjectDetector(fetch(self.pipeline.detector, self.pipeline.detector_revision), self.device)

    @cached_property
    def dino(self) -> Dino:
        return get_dino(self.device)

    @cached_property
    def trained(self) -> TrainedDetector | None:
        return kept_detector(self.pipeline.trained, self.device) if self.pipeline.trained else None

    @cached_property
    def trained_labels(self) -> dict[str, str]:
        """Each trained class as scenes spell it: the user's "Car" and the detector's "car" are one class."""
        names = self.trained.names if self.trained else ()
        spelling = {name.casefold(): name for name in (*names, *self.detector.names.values())}
        return {name: spelling[name.casefold()] for name in names}

    @cached_property
    def class_names(self) -> tuple[str, ...]:
        """Every label that a scene may hold. The user's come first, so that they win a tie."""
        return tuple(dict.fromkeys([*self.trained_labels.values(), *self.detector.names.values()]))

    def graphs(self, regions: bool = True) -> list[Graph]:
        networks = [self.encoder.tower, self.encoder.head, self.text.tower]
        if regions:
            networks.append(self.detector.network)
        graphs = [network.graph for network in networks]
        if regions and self.trained:
            graphs += self.trained.graphs()
        return graphs

    def prepare(self, regions: bool = True) -> None:
        """Download and convert whatever is missing, all in one go."""
        prepare(self.graphs(regions), self.device)

    def extract(self, pictures: Sequence[Picture], regions: bool = True, streams: int = 1) -> list[tuple[Scene, Grid]]:
        """The default models' scenes. `add_trained` completes each."""
        extracted = self._extract(pictures, regions, streams)
        if not (regions and self.pipeline.detail):
            return extracted
        return [
            (join_tiles(scene, [tile for tile, _ in self._extract(cut_tiles(picture), True, streams)]), grid)
            for picture, (scene, grid) in zip(pictures, extracted, strict=True)
        ]

    def add_trained(self, scene: Scene, read: Callable[[int], Picture], streams: int = 1) -> Scene:
        """A scene from `extract` with the trained detector's boxes, if there is one. `read` takes the least side."""
        if not self.trained:
            return scene
        look = UncachedLook(read(self.trained.min_side), self.dino, streams)
        found = self.trained.detect(look, to_unit(scene.boxes, scene.size_wh), streams)
        count = min(int((found.scores >= MIN_TRAINED_SCORE).sum()), MAX_TRAINED)
        labels = [self.trained_labels[name] for name in found.labels[:count]]
        return with_detections(scene, from_unit(found.unit_boxes[:count], scene.size_wh), labels, found.scores[:count])

    def _extract(self, pictures: Sequence[Picture], regions: bool, streams: int) -> list[tuple[Scene, Grid]]:
        if not pictures:
            return []
        if regions:
            self.detector.network.preload(streams)
            self.encoder.head.preload(streams)
            self.encoder.tower.preload(streams)
        encoder_pixels = np.stack([self.encoder.pixels(picture.image) for picture in pictures])
        detector_pixels = [self.detector.pixels(picture.image) for picture in pictures] if regions else []
        with device_lock(self.device):
            vectors, early, last = self.encoder.tower.on_device(encoder_pixels, streams=streams)
            sizes_wh = [picture.size_wh for picture in pictures]
            scenes = list(map(Scene.without_regions, sizes_wh, l2_normalise(to_numpy(vectors))))
            if regions:
                scenes = self._with_regions(scenes, last, self.detector.detect(detector_pixels, streams), streams)
        grids = [LazyGrid(self.device, early, last, index) for index in range(len(pictures))]
        return list(zip(scenes, grids, strict=True))

    def _with_regions(
        self, scenes: Sequence[Scene], patches: Array, found: DetectionBatch, streams: int
    ) -> list[Scene]:
        """Detections come first, and class-free boxes fill the room that they leave. All of it runs on the device."""
        xp, names = namespace(patches), list(self.detector.names.values())
        is_person = asarray_like(patches, np.array(names) == "person")[found.classes]
        free_boxes, free_mask = class_free_boxes(patches, found, is_person)
        mask = xp.concatenate([found.mask, free_mask], axis=1)
        boxes = xp.concatenate([found.unit_boxes, free_boxes], axis=1)
        boxes, mask = take(valid_first(mask)[:, :MAX_REGIONS], boxes, mask)
        features = self.encoder.pool_batch(patches, boxes, mask, streams)

        boxes, counts = to_numpy(boxes), to_numpy(mask).sum(axis=1)
        found = DetectionBatch(*map(to_numpy, found))
        completed = []
        for index, (scene, vectors) in enumerate(zip(scenes, np.split(features, counts.cumsum()[:-1]), strict=True)):
            labels = [names[number] for number in found.classes[index, found.mask[index]].tolist()]
            scores = np.zeros(len(vectors), np.float32)
            scores[: len(labels)] = found.scores[index, : len(labels)]
            all_labels = (*labels, *[None] * (len(vectors) - len(labels)))
            pixel_boxes = from_unit(boxes[index, : len(vectors)], scene.size_wh)
            completed.append(Scene(scene.size_wh, scene.vector, pixel_boxes, all_labels, scores, vectors))
        return completed


get_extractor = cache(RegionExtractor)  # one for each pipeline and device


def with_detections(scene: Scene, boxes: Floats, labels: Sequence[str], scores: Floats) -> Scene:
    """A scene that keeps all its regions and gains these. An object that it has already gets the higher score.

    A new region's vector is a mix of those that overlap it most, so that the encoder need not run again.
    """
    if not labels:
        return scene
    overlaps = iou(boxes, np.vstack([scene.boxes, (0, 0, *scene.size_wh)]))  # the whole image comes last
    same = (overlaps[:, :-1] > SAME_OBJECT) & (np.array(labels, object)[:, None] == np.array(scene.labels, object))
    new = np.flatnonzero(~same.any(axis=1))
    weights = (overlaps[new] / np.maximum(overlaps[new].max(axis=1, keepdims=True), 1e-12)) ** 4
    features = np.vstack([scene.features, l2_normalise(weights @ np.vstack([scene.features, scene.vector]))])
    all_scores = np.concatenate([np.maximum(scene.scores, (same * scores[:, None]).max(axis=0)), scores[new]])
    all_boxes = np.vstack([scene.boxes, boxes[new]])
    all_labels = [*scene.labels, *(labels[index] for index in new.tolist())]
    order = np.argsort(-all_scores, kind="stable")
    ordered_labels = tuple(all_labels[index] for index in order)
    return Scene(scene.size_wh, scene.vector, all_boxes[order], ordered_labels, all_scores[order], features[order])
