"""The searchable images of one folder, as the store has them at one moment."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from foveal.store.database import Listed
from foveal.store.gallery import Gallery, exact_gallery
from foveal.store.index import VectorIndex
from foveal.store.looker import Looker

EXACT_LIMIT = 2000  # scenes; a larger folder is shortlisted through the vector index
SHORTLIST = 300
SHORTLIST_PER_HIT = 10


class FolderView:
    def __init__(self, looker: Looker, folder: Path) -> None:
        self._looker = looker
        self.revision = looker.store.revision()
        self.files: dict[int, list[Listed]] = defaultdict(list)  # by scene: copies share one
        for file in looker.store.listing(folder, looker.pipeline):
            if file.scene_id and not file.missing:
                self.files[file.scene_id].append(file)

    def galleries(self, count: int | None, estimate: Callable[[Gallery], np.ndarray]) -> Iterator[Gallery]:
        """Exact galleries that hold the `count` best scenes by `estimate`; with no count, every scene."""
        ids = list(self.files)
        if len(ids) <= EXACT_LIMIT:
            yield from self._whole
            return
        if count is not None and (size := SHORTLIST + SHORTLIST_PER_HIT * count) < len(ids):
            gallery, here = self._indexed
            ids = gallery.scene_ids[here[np.argsort(-estimate(gallery)[here])[:size]]].tolist()
        yield from self._load(ids)

    def prepare(self) -> None:
        """Bring the vector index up to date now, so that the next search does not have to."""
        if len(self.files) > EXACT_LIMIT:
            _ = self._indexed

    @cached_property
    def _whole(self) -> list[Gallery]:
        return list(self._load(list(self.files)))

    @cached_property
    def _indexed(self) -> tuple[Gallery, np.ndarray]:
        """The vector index, and the places in it of this folder's scenes."""
        looker = self._looker
        index = VectorIndex(looker.store, looker.pipeline_id, looker.class_names, looker.perceiver.encoder.width)
        gallery = index.gallery()
        return gallery, np.flatnonzero(np.isin(gallery.scene_ids, list(self.files)))

    def _load(self, ids: list[int]) -> Iterator[Gallery]:
        for start in range(0, len(ids), EXACT_LIMIT):
            if scenes := self._looker.store.packed_scenes(ids[start : start + EXACT_LIMIT]):
                yield exact_gallery(scenes, self._looker.class_names)
