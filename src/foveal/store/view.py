"""The searchable images of one folder, as the store has them at one moment."""

import calendar
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from more_itertools import sliced

from foveal.disk import StrPath, user_path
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
        self.feature_store = feature_store
        self._dates = since, until
        self.folder = folder
        self.revision = feature_store.store.revision()
        self._parts = lru_cache(4)(lambda *scope: FolderView(feature_store, *scope))

    def narrowed(
        self, within: StrPath | None = None, since: date | str | None = None, until: date | str | None = None
    ) -> "FolderView":
        """The images under a subfolder that were taken from one day to another, both included."""
        if within is None and since is None and until is None:
            return self
        return self._parts(subfolder(self.folder, within), *days(since, until))

    @cached_property
    def scene_ids(self) -> Ids:
        """In ascending order."""
        store, pipeline_id = self.feature_store.store, self.feature_store.pipeline_id
        ids = members(store, pipeline_id, self.folder)
        if any(self._dates):
            ids = ids[np.isin(ids, store.scenes_taken(pipeline_id, *self._dates))]
        present = np.zeros(ids.max(initial=0) + 1, bool)
        present[ids] = True
        return np.flatnonzero(present)

    def files_of(self, scene_ids: Sequence[int]) -> dict[int, list[Listed]]:
        return self.feature_store.store.files_of(scene_ids, self.folder)

    def galleries(self, count: int | None, estimate: Estimate, rough: Rough | None = None) -> Iterator[Gallery]:
        """Exact galleries that hold the `count` best scenes by `estimate`; with no count, every scene."""
        ids = self.scene_ids
        if len(ids) <= EXACT_LIMIT:
            yield from self._whole
            return
        if count is not None and (size := SHORTLIST + SHORTLIST_PER_HIT * count) < len(ids):
            index, indices = self._indexed
            if rough and len(indices) > LONGLIST_FACTOR * size and (scores := rough(index)) is not None:
                indices = _best(indices, scores[indices], LONGLIST_FACTOR * size)
            chunks = np.array_split(indices, 1 + len(indices) // ESTIMATE_CHUNK)
            scores = np.concatenate([estimate(index.gallery(chunk)) for chunk in chunks])
            ids = index.scene_ids[_best(indices, scores, size)]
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
        """The vector index, and the indices in it of this folder's scenes."""
        feature_store, ids = self.feature_store, self.scene_ids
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
            if scenes := self.feature_store.store.packed_scenes(part):
                yield exact_gallery(scenes, self.feature_store.class_names)


def _best(indices: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the highest scores, in ascending order."""
    return np.sort(indices[np.argpartition(scores, -count)[-count:]]) if count < len(indices) else indices


def subfolder(folder: Path, within: StrPath | None) -> Path:
    """`within` is taken from the folder, or else from the working directory, as a shell completes it.

    Links are not resolved where that can be avoided: a file is known by the path at which it was found.
    """
    given = user_path(within or "")
    for path in (folder / given, given.absolute(), given.resolve()):
        if ".." not in path.parts and path.is_relative_to(folder) and path.is_dir():
            return path
    if ".." in given.parts or not (folder / given).is_relative_to(folder):
        raise InputError(f"{within} is not inside the folder")
    raise InputError(f"{folder / given} is not a folder")


def days(since: date | str | None, until: date | str | None) -> tuple[date | None, date | None]:
    """The first and the last day of a period, each end of which may be given as a day, a month or a year."""
    first = None if since is None else _period(since)[0]
    last = None if until is None else _period(until)[1]
    if first and last and first > last:
        raise InputError(f"the period would end ({last}) before it starts ({first})")
    return first, last


def _period(given: date | str) -> tuple[date, date]:
    text = given.isoformat()[:10] if isinstance(given, date) else str(given)
    try:
        if re.fullmatch(r"\d{4}", text):
            return date(int(text), 1, 1), date(int(text), 12, 31)
        if re.fullmatch(r"\d{4}-\d\d", text):
            first = date.fromisoformat(f"{text}-01")
            return first, first.replace(day=calendar.monthrange(first.year, first.month)[1])
        return date.fromisoformat(text), date.fromisoformat(text)
    except ValueError:
        raise InputError(f"a date is written as 2024-12-31, 2024-12 or 2024; got {given!r}") from None
