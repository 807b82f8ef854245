"""Arrays that are computed from an image's pixels on demand, and cached by its content."""

from collections.abc import Callable
from functools import cache

import numpy as np

from foveal.boxes import Floats
from foveal.perception import dino
from foveal.perception.dino import WHOLE, Dino, View
from foveal.perception.image import ImageSource, Picture
from foveal.store.cache import as_cached
from foveal.store.features import FeatureStore

get_dino = cache(Dino)


class CloserLook:
    """One image. It is decoded only if an array is missing, and again only if more detail is needed."""

    def __init__(self, features: FeatureStore, image: ImageSource) -> None:
        self.features = features
        self.image = image
        self._source = features.lazy_image(image)
        self._picture: Picture | None = None
        self._min_side = 0

    def patches(self, view: View = WHOLE) -> Floats:
        """DINOv2's patch states for a view, rows x columns x 384. A flipped view's are in mirrored order."""
        states = self.cached(
            (dino.NAME, dino.REVISION, *map(float, view.unit_box), view.flip, *map(int, view.grid_hw)),
            lambda: get_dino(self.features.device).encode(self.picture(view.min_side).image, view),
        )
        return states.reshape(*view.grid_hw, dino.WIDTH)

    def picture(self, min_side: int) -> Picture:
        if self._picture is None or min_side > self._min_side:
            self._picture, self._min_side = self._source.read(min_side), min_side
        return self._picture

    def cached(self, key: tuple, compute: Callable[[], Floats]) -> Floats:
        """A flat array, rounded to half precision. Nothing is written to disk for an image that is only in memory."""
        key = (*key, self._source.content)
        array = self.features.cache.get(key)
        if array is None:
            array = as_cached(np.ravel(compute()))
            if self._source.file:
                self.features.cache.put({key: array})
        return array
