"""Arrays that are computed from an image's pixels on demand, and cached by its content."""

import threading
from collections.abc import Callable

import numpy as np
from cachetools import LRUCache

from foveal.boxes import Floats
from foveal.perception import dino
from foveal.perception.dino import WHOLE, View
from foveal.perception.image import ImageSource, Picture
from foveal.scenes import Scene
from foveal.store.cache import as_cached
from foveal.store.features import FeatureStore, LazyImage
from foveal.threads import unlocked_property

MIN_SIDE = 600  # enough for most views, so that an image is seldom decoded twice
_BASE = 1024  # half precision holds whole numbers up to this exactly
_in_memory: LRUCache[tuple, Floats] = LRUCache(32 * 2**20, getsizeof=lambda array: array.nbytes)
_lock = threading.Lock()


class CloserLook:
    """One image. It is decoded only if an array is missing, and again only if more detail is needed.

    A caller that has the image's `scene` saves reading it again. `streams` says how many images share the CPU's cores.
    """

    def __init__(
        self, features: FeatureStore, image: ImageSource, scene: Scene | None = None, streams: int = 1
    ) -> None:
        self.features = features
        self.image = image
        self.streams = streams
        self._scene = scene
        self._picture: Picture | None = None
        self._min_side = 0

    @property
    def scene(self) -> Scene:
        self._scene = self._scene or self.features.scene(self.image)
        return self._scene

    @unlocked_property
    def size_wh(self) -> tuple[int, int]:
        if self._scene:
            return self._scene.size_wh
        digits = self.cached(("size",), lambda: np.array(np.divmod(self.picture().size_wh, _BASE), np.float32))
        width, height = (digits[:2] * _BASE + digits[2:]).astype(int).tolist()
        return width, height

    def patches(self, view: View = WHOLE) -> Floats:
        """DINOv2's patch states for a view, rows x columns x 384. A flipped view's are in mirrored order."""
        states = self.cached(
            (dino.NAME, dino.REVISION, *map(float, view.unit_box), view.flip, *map(int, view.grid_hw)),
            lambda: self.features.extractor.dino.encode(self.picture(view.min_side).image, view, self.streams),
        )
        return states.reshape(*view.grid_hw, dino.WIDTH)

    def picture(self, min_side: int = MIN_SIDE) -> Picture:
        if self._picture is None or min_side > self._min_side:
            self._min_side = max(min_side, MIN_SIDE)
            self._picture = self._source.read(self._min_side)
        return self._picture

    def cached(self, key: tuple, compute: Callable[[], Floats]) -> Floats:
        """A flat array, rounded to half precision. Nothing is written to disk for an image that is only in memory."""
        key = (*key, self._source.content)
        with _lock:
            array = _in_memory.get(key)
        if array is None and (array := self.features.cache.get(key)) is None:
            array = as_cached(np.ravel(compute()))
            if self._source.file:
                self.features.cache.put({key: array})
            else:
                with _lock:
                    _in_memory[key] = array
        return array

    @unlocked_property
    def _source(self) -> LazyImage:
        return self.features.lazy_image(self.image)
