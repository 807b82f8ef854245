"""Look once, ask many times: scenes, grids, crops and phrase vectors, computed only if they are not stored."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
from cachetools import LRUCache
from more_itertools import sliced
from numpy.typing import ArrayLike

from foveal.boxes import Floats, as_boxes, check_box, to_unit
from foveal.data.precomputed import are_unrelated, feature_signature, features_name, is_precomputed, read_scene
from foveal.disk import StrPath, cache_dir, home_dir
from foveal.errors import ImageError, InputError, ModelError
from foveal.perception.extractor import get_extractor
from foveal.perception.image import Encoded, ImageSource, Picture, decode, file_status, read_file, read_image
from foveal.perception.pipeline import Pipeline
from foveal.perception.runtime.devices import cpu_streams, resolve_device
from foveal.perception.text import clean_text
from foveal.probs import sigmoid, softmax
from foveal.progress import track
from foveal.scenes import Grid, OnDemand, Scene, l2_normalise
from foveal.store.cache import ArrayCache, as_cached
from foveal.store.database import NewScene, file_key, open_store
from foveal.store.ingest import Ingest
from foveal.store.records import FileRecord, PackedScene, content_key, pixels_digest

TEXT_BATCH = 4
HELD_SCENES = 5000
CLASS_LEAD = 0.085  # of a text's best cosine over its mean with all classes, at which it half names one
TEMPERATURE = 0.01  # turns cosines into logits


@dataclass(frozen=True)
class LazyImage:
    """An image that is known by its content, and decoded only on demand."""

    content: bytes
    read: Callable[[int], Picture]  # takes the least side
    file: FileRecord | None = None  # None for pixels in memory, of which nothing is written to disk


class FeatureStore:
    def __init__(self, pipeline: Pipeline, device: str) -> None:
        self.pipeline = pipeline
        self.device = device
        self.extractor = get_extractor(pipeline, device)
        self.store = open_store()
        self.pipeline_id = self.store.pipeline_id(pipeline)
        self._encoder_key = pipeline.encoder, pipeline.encoder_revision, pipeline.version
        self._recent: LRUCache[bytes, tuple[Scene, Grid]] = LRUCache(8)
        self._recent_crops: LRUCache[tuple, Floats] = LRUCache(8)
        self._lock = threading.Lock()

    @cached_property
    def cache(self) -> ArrayCache:
        return ArrayCache(cache_dir())

    def scene(self, image: ImageSource) -> Scene:
        subject = self.lazy_image(image)
        if recent := self._recall(subject):
            return recent[0]
        return self.store.scene(self.pipeline_id, subject.content) or self._extract(subject)

    def scenes(self, images: Sequence[ImageSource]) -> Sequence[Scene]:
        """The scene of each image. Files are worked on side by side; the first bad one raises ImageError.

        Many scenes are not held in memory, but read from the store at each use.
        """
        if images:
            _refuse_features(images[0])
        keys = [file_key(image) if isinstance(image, str | os.PathLike) else None for image in images]
        contents = {}
        for file in self.precompute([key for key in keys if key]):
            if file.error or not file.content:
                raise ImageError(file.path, file.error or "cannot be read")
            contents[file.path] = file.content

        def stored(place: int) -> Scene:
            key = keys[place]
            return (key and self.store.scene(self.pipeline_id, contents[key])) or self.scene(images[place])

        scenes = OnDemand(range(len(images)), stored)
        return scenes if len(scenes) > HELD_SCENES else list(scenes)

    def precompute(self, keys: Sequence[str], ray: str | None = None, device: str | None = None) -> list[FileRecord]:
        """Store the scenes of files that have none yet."""
        entries = [(key, file_status(key)) for key in dict.fromkeys(keys)]
        return Ingest(self.store, self.extractor, regions=True).run(entries, "Looking at images", ray, device)

    def grid(self, image: ImageSource) -> Grid:
        subject = self.lazy_image(image)
        if recent := self._recall(subject):
            return recent[1]
        encoder = self.extractor.encoder
        if (cached := self.cache.get((*self._encoder_key, subject.content))) is not None:
            return Grid(*cached.reshape(2, -1, encoder.width))
        pixels = encoder.pixels(subject.read(self.extractor.min_side).image)
        return self._keep_grid(subject, encoder.encode([pixels])[0][1])

    def pool(self, grid: Grid, unit_boxes: ArrayLike) -> Floats:
        """Region vectors for any boxes, given as fractions of the image."""
        return self.extractor.encoder.pool(grid, as_boxes(unit_boxes))

    def crops(self, image: ImageSource, boxes: ArrayLike) -> Floats:
        """The whole-image vector of each box, in pixels, cut out of the image."""
        encoder, boxes = self.extractor.encoder, as_boxes(boxes)
        if not len(boxes):
            return np.zeros((0, encoder.width), np.float32)
        subject = self.lazy_image(image)
        key = (*self._encoder_key, subject.content, boxes.tobytes())
        with self._lock:
            vectors = self._recent_crops.get(key)
        if vectors is None and (vectors := self.cache.get(key)) is None:
            picture = subject.read(4 * encoder.side)
            parts = to_unit([check_box(box, picture.size_wh) for box in boxes.tolist()], picture.size_wh)
            encoded = encoder.encode([encoder.pixels(picture.image, part) for part in parts])
            vectors = as_cached(np.stack([vector for vector, _ in encoded]))
            if subject.file:
                self.cache.put({key: vectors})
        with self._lock:
            self._recent_crops[key] = vectors
        return vectors.reshape(len(boxes), -1).copy()

    def phrases(self, texts: Sequence[str]) -> Floats:
        """A unit vector for each text, through the cache."""
        cleaned = [clean_text(text) for text in texts]
        known = {text: self.cache.get((*self._encoder_key, text)) for text in dict.fromkeys(cleaned)}
        vectors = {text: vector for text, vector in known.items() if vector is not None}
        new = [text for text in known if text not in vectors]
        batches = list(sliced(new, TEXT_BATCH))
        streams = cpu_streams() if len(batches) > 25 * cpu_streams() else 1  # enough to repay loading it a second time
        if batches:
            encoder = self.extractor.text
            pool = ThreadPoolExecutor(streams)
            try:
                results = pool.map(lambda batch: encoder.encode(batch, streams), batches)
                for batch, encoded in zip(track(batches, "Encoding text"), results, strict=True):
                    rounded = dict(zip(batch, as_cached(encoded), strict=True))
                    self.cache.put({(*self._encoder_key, text): vector for text, vector in rounded.items()})
                    vectors |= rounded
            finally:
                pool.shutdown(cancel_futures=True)
        return l2_normalise(
            np.array([vectors[text] for text in cleaned], np.float32).reshape(-1, self.extractor.encoder.width)
        )

    @cached_property
    def class_names(self) -> tuple[str, ...]:
        return self.extractor.class_names

    @cached_property
    def class_vectors(self) -> Floats:
        return self.phrases(self.class_names)

    def label_match(self, texts: Sequence[str]) -> Floats:
        """How strongly each text points to each of the detector's classes, from 0 to 1: N x classes.

        "A red umbrella" points to umbrella and "woman" to person, while "lake" stands out towards no class.
        """
        cosines = self.phrases(texts) @ self.class_vectors.T
        lead = cosines.max(axis=1, keepdims=True) - cosines.mean(axis=1, keepdims=True)
        return sigmoid((lead - CLASS_LEAD) / TEMPERATURE) * softmax(cosines / TEMPERATURE)

    def lazy_image(self, image: ImageSource) -> LazyImage:
        _refuse_features(image)
        if isinstance(image, str | os.PathLike):
            path, status = file_key(image), file_status(image)
            content = self.store.content_of(path, status, image)
            return LazyImage(content, partial(_read_unchanged, image, content), FileRecord(path, status, content))
        if isinstance(image, Encoded):
            return LazyImage(content_key(image), partial(read_image, image))
        read = cache(partial(read_image, image))
        picture = read(self.extractor.min_side)
        return LazyImage(content_key(repr(picture.size_wh).encode() + picture.image.tobytes()), read)

    def _recall(self, subject: LazyImage) -> tuple[Scene, Grid] | None:
        with self._lock:
            return self._recent.get(subject.content)

    def _extract(self, subject: LazyImage) -> Scene:
        picture = subject.read(self.extractor.min_side)
        pixels = pixels_digest(picture)

        def keep(packed: PackedScene) -> None:
            if subject.file:
                new = NewScene(subject.content, False, packed, pixels)
                self.store.save(self.pipeline_id, [subject.file], [new])

        if subject.file and (known := self.store.scene_of_pixels(self.pipeline_id, True, pixels)):
            keep(known[1])  # only the metadata is new
            return known[1].unpack()
        self.extractor.prepare()
        [(scene, grid)] = self.extractor.extract([picture])
        keep(packed := PackedScene.of(self.extractor.add_trained(scene, subject.read)))
        # As they would be read back, so that the first answer about an image equals the later ones.
        scene, grid = packed.unpack(), self._keep_grid(subject, grid)
        with self._lock:
            self._recent[subject.content] = scene, grid
        return scene

    def _keep_grid(self, subject: LazyImage, grid: Grid) -> Grid:
        states = as_cached(np.stack([grid.early, grid.last]))
        if subject.file:
            self.cache.put({(*self._encoder_key, subject.content): states})
        return Grid(*states)


class PrecomputedFeatureStore(FeatureStore):
    """Gives scenes from files of precomputed features. Texts are still read by the encoder, in a space of their own."""

    def scene(self, image: ImageSource) -> Scene:
        needed = f"the run was trained on precomputed features ({self.pipeline.features})"
        if not isinstance(image, Path) or not is_precomputed(image):
            raise ModelError(f"{needed}, so it cannot read images; `foveal eval` scores it on such features")
        scene = read_scene(image)
        if features_name(scene) != self.pipeline.features:
            raise ModelError(f"{image.parent}: its features are {features_name(scene)}, but {needed}")
        if are_unrelated(self.pipeline.feature_signature, feature_signature(image.parent)):
            raise ModelError(f"{image.parent}: its features come from another extractor than the run's training data")
        return scene

    def scenes(self, images: Sequence[ImageSource]) -> Sequence[Scene]:
        return OnDemand(images, self.scene)

    def lazy_image(self, image: ImageSource) -> LazyImage:
        raise InputError("this model reads an image's pixels, which precomputed features do not have")


def _refuse_features(image: ImageSource) -> None:
    if is_precomputed(image):
        raise ModelError(f"{image}: precomputed features need a model that was trained on them")


def _read_unchanged(path: StrPath, content: bytes, min_side: int) -> Picture:
    """What is made of these pixels is stored under `content`, so they must be of the same bytes."""
    data = read_file(path)
    if content_key(data) != content:
        raise ImageError(path, "it changed while it was being read")
    return decode(data, path, min_side)


def pipeline_of(image: Path) -> Pipeline:
    """The pipeline for data that holds this image."""
    if not is_precomputed(image):
        return Pipeline()
    return Pipeline(features=features_name(read_scene(image)), feature_signature=feature_signature(image.parent))


def get_feature_store(device: str | None = None, pipeline: Pipeline | None = None) -> FeatureStore:
    """The process's one feature store for a pipeline and device."""
    return _feature_store(pipeline or Pipeline(), resolve_device(device), home_dir(), cache_dir(), os.getpid())


@cache
def _feature_store(pipeline: Pipeline, device: str, _home: Path, _cache: Path, _process: int) -> FeatureStore:
    return (PrecomputedFeatureStore if pipeline.features else FeatureStore)(pipeline, device)
