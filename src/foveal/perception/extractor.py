"""One look at an image: the encoder, the detector and the class-free regions, joined into a scene."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from foveal.boxes import Floats, as_boxes, from_unit, suppress, to_unit
from foveal.perception.detector import SAME_OBJECT, Detections, Detector
from foveal.perception.encoder import ImageEncoder
from foveal.perception.hub import fetch
from foveal.perception.image import Picture
from foveal.perception.pipeline import Pipeline
from foveal.perception.proposals import class_free_boxes, ward
from foveal.perception.runtime import Graph, prepare
from foveal.perception.text import TextEncoder
from foveal.perception.tiles import cut_tiles, join_tiles
from foveal.perception.trained import TrainedDetector, kept_detector
from foveal.scenes import Grid, Scene

MAX_REGIONS = 24
MAX_TRAINED = 24  # further regions, from a trained detector
MIN_TRAINED_SCORE = 0.3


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
    def detector(self) -> Detector:
        return Detector(fetch(self.pipeline.detector, self.pipeline.detector_revision), self.device)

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
            networks += [detector.network for detector in (self.detector, self.trained) if detector]
        return [network.graph for network in networks]

    def prepare(self, regions: bool = True) -> None:
        """Download and convert whatever is missing, all in one go."""
        prepare(self.graphs(regions), self.device)

    def extract(self, pictures: Sequence[Picture], regions: bool = True, streams: int = 1) -> list[tuple[Scene, Grid]]:
        looks = self._extract(pictures, regions, streams)
        if not (regions and self.pipeline.detail):
            return looks
        return [
            (join_tiles(scene, [tile for tile, _ in self._extract(cut_tiles(picture), True, streams)]), grid)
            for picture, (scene, grid) in zip(pictures, looks, strict=True)
        ]

    def _extract(self, pictures: Sequence[Picture], regions: bool, streams: int) -> list[tuple[Scene, Grid]]:
        if not pictures:
            return []
        if regions:
            self.detector.network.preload(streams)
            self.encoder.head.preload(streams)
            self.encoder.tower.preload(streams)
            ward()  # its import goes on while they load
        encoded = self.encoder.encode([self.encoder.pixels(picture.image) for picture in pictures], streams)
        if not regions:
            return [
                (Scene.without_regions(picture.size_wh, vector), grid)
                for picture, (vector, grid) in zip(pictures, encoded, strict=True)
            ]
        detected = self.detector.detect([self.detector.pixels(picture.image) for picture in pictures], streams)
        looks = []
        for picture, (vector, grid), found in zip(pictures, encoded, detected, strict=True):
            scene = self.compose(picture.size_wh, vector, grid, found, streams)
            if self.trained:
                added = self.trained.detect(picture.image, to_unit(scene.boxes, scene.size_wh), streams)
                scene = self._joined(scene, grid, added, streams)
            looks.append((scene, grid))
        return looks

    def _joined(self, scene: Scene, grid: Grid, added: Detections, streams: int) -> Scene:
        """A scene with a trained detector's boxes among its own. An object that both found is listed once."""
        count = min(int((added.scores >= MIN_TRAINED_SCORE).sum()), MAX_TRAINED)
        if not count:
            return scene
        boxes = np.vstack([scene.boxes, from_unit(added.unit_boxes[:count], scene.size_wh)])
        labels = [*scene.labels, *(self.trained_labels[name] for name in added.labels[:count])]
        scores = np.concatenate([scene.scores, added.scores[:count]])
        features = np.vstack([scene.features, self.encoder.pool(grid, added.unit_boxes[:count], streams)])
        order = np.argsort(-scores, kind="stable")
        kinds = [labels.index(labels[index]) if labels[index] else -1 - index for index in order]
        order = order[suppress(boxes[order], SAME_OBJECT, kinds)]
        chosen = tuple(labels[index] for index in order)
        return Scene(scene.size_wh, scene.vector, boxes[order], chosen, scores[order], features[order])

    def compose(self, size_wh: tuple[int, int], vector: Floats, grid: Grid, found: Detections, streams: int) -> Scene:
        free = class_free_boxes(grid, found, MAX_REGIONS - len(found.labels))
        boxes = as_boxes(np.vstack([found.unit_boxes, free]))
        return Scene(
            size_wh,
            vector,
            from_unit(boxes, size_wh),
            found.labels + (None,) * len(free),
            np.pad(found.scores, (0, len(free))),
            self.encoder.pool(grid, boxes, streams),
        )
