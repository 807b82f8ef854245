"""The searchable images of one folder, as the store has them at one moment."""

from collections.abc import Callable, Iterator, Sequence
from datetime import date
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from more_itertools import sliced

from foveal.disk import StrPath
from foveal.errors import InputError
from foveal.store.database import Listed
from foveal.store.features import FeatureStore
from foveal.store.gallery import Gallery, exact_gallery
from foveal.store.index import IndexedScenes, VectorIndex
from foveal.store.members import members
from foveal.store.sqlite import Ids

EXACT_LIMIT = 2000  # scenes; a larger folder is shortlisted through the vector index
SHORTLIST = 300
SHORTLIST_PER_HIT = 10
LONGLIST_FACTOR = 16  # times the shortlist: the scenes whose regions are estimated
ESTIMATE_CHUNK = 20_000

Estimate = Callable[[Gallery], np.ndarray]
Rough = Callable[[IndexedScenes], np.ndarray | None]  # a score for every indexed scene, if whole images can give one


class FolderView:
    def __init__(
        self, feature_store: FeatureStore, folder: Path, since: date | None = None, until: date | None = None
    ) -> None:
        self._feature_store = feature_store
        self._dates = since, until
        self.folder = folder
        self.revision = feature_store.store.revision()
        self._parts = lru_cache(4)(lambda *place: FolderView(feature_store, *place))

    def narrowed(
        self, within: StrPath | None = None, since: date | str | None = None, until: date | str | None = None
    ) -> "FolderView":
        """The images under a subfolder that were taken from one day to another, both included."""
        if within is None and since is None and until is None:
            return self
        return self._parts(subfolder(self.folder, within), as_day(since), as_day(until))

    @cached_property
    def scene_ids(self) -> Ids:
        """In ascending order."""
        store, pipeline_id = self._feature_store.store, self._feature_store.pipeline_id
        ids = members(store, pipeline_id, self.folder)
        if any(self._dates):
            ids = ids[np.isin(ids, store.scenes_taken(pipeline_id, *self._dates))]
        present = np.zeros(ids.max(initial=0) + 1, bool)
        present[ids] = True
        return np.flatnonzero(present)

    def files_of(self, scene_ids: Sequence[int]) -> dict[int, list[Listed]]:
        return self._feature_store.store.files_of(scene_ids, self.folder)

    def galleries(self, count: int | None, estimate: Estimate, rough: Rough | None = None) -> Iterator[Gallery]:
        """Exact galleries that hold the `count` best scenes by `estimate`; with no count, every scene."""
        ids = self.scene_ids
        if len(ids) <= EXACT_LIMIT:
            yield from self._whole
            return
        if count is not None and (size := SHORTLIST + SHORTLIST_PER_HIT * count) < len(ids):
            index, places = self._indexed
            if rough and len(places) > LONGLIST_FACTOR * size and (scores := rough(index)) is not None:
                places = _best(places, scores[places], LONGLIST_FACTOR * size)
            chunks = np.array_split(places, 1 + len(places) // ESTIMATE_CHUNK)
            scores = np.concatenate([estimate(index.gallery(chunk)) for chunk in chunks])
            ids = index.scene_ids[_best(places, scores, size)]
        yield from self._load(ids)

    def prepare(self) -> None:
        """Bring the vector index up to date now, so that the next search does not have to."""
        if len(self.scene_ids) > EXACT_LIMIT:
            _ = self._indexed

    @cached_property
    def _whole(self) -> list[Gallery]:
        return list(self._load(self.scene_ids))

    @cached_property
    def _indexed(self) -> tuple[IndexedScenes, np.ndarray]:
        """The vector index, and the places in it of this folder's scenes."""
        feature_store, ids = self._feature_store, self.scene_ids
        index = VectorIndex(
            feature_store.store,
            feature_store.pipeline_id,
            feature_store.class_names,
            feature_store.extractor.encoder.width,
        )
        scenes = index.current()
        return scenes, np.flatnonzero(np.isin(scenes.scene_ids, ids))

    def _load(self, ids: Ids) -> Iterator[Gallery]:
        for part in sliced(ids.tolist(), EXACT_LIMIT):
            if scenes := self._feature_store.store.packed_scenes(part):
                yield exact_gallery(scenes, self._feature_store.class_names)


def _best(places: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """The places of the highest scores, in ascending order."""
    return np.sort(places[np.argpartition(scores, -count)[-count:]]) if count < len(places) else places


def subfolder(folder: Path, within: StrPath | None) -> Path:
    """Links are not resolved: a file is known by the path at which it was found."""
    path = folder / (within or "")
    if ".." in path.parts or not path.is_relative_to(folder):
        raise InputError(f"{within} is not inside the folder")
    if not path.is_dir():
        raise InputError(f"{path} is not a folder")
    return path


def as_day(day: date | str | None) -> date | None:
    try:
        return None if day is None else date.fromisoformat(day.isoformat()[:10] if isinstance(day, date) else day)
    except (ValueError, TypeError):
        raise InputError(f"a date is written as 2024-12-31; got {day!r}") from None
