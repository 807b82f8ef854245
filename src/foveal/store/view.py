"""The searchable images of one folder, as the store has them at one moment."""

import calendar
import re
from collections.abc import Callable, Collection, Iterator, Sequence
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
from foveal.store.words import Column, FileWords, WordIndex

EXACT_LIMIT = 2000  # scenes; a larger folder is shortlisted through the vector index
SHORTLIST = 300
SHORTLIST_PER_HIT = 10
LONGLIST_FACTOR = 16  # times the shortlist: the scenes whose regions are estimated
ESTIMATE_CHUNK = 20_000
UNREAD = FileWords(0, None, ())  # of a file that another process has only just indexed

Estimate = Callable[[Gallery], np.ndarray]
Rough = Callable[[IndexedScenes], np.ndarray | None]  # a score for every indexed scene, if whole images can give one


class FolderView:
    def __init__(
        self, feature_store: FeatureStore, folder: Path, since: date | None = None, until: date | None = None
    ) -> None:
        self.feature_store = feature_store
        self.days = since, until
        self._words = WordIndex(feature_store.store)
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
        if any(self.days):
            ids = self._words.scenes_taken(pipeline_id, self.folder, self.days)
        else:
            ids = members(store, pipeline_id, self.folder)
        present = np.zeros(ids.max(initial=0) + 1, bool)
        present[ids] = True
        return np.flatnonzero(present)

    @cached_property
    def undated(self) -> int:
        """How many of the folder's images have no date, and so are in no period."""
        return self._words.count_undated(self.folder)

    def files_of(self, scene_ids: Sequence[int]) -> dict[int, list[tuple[Listed, FileWords]]]:
        """Copies share a scene, but each has its own words and its own date."""
        files = self.feature_store.store.files_of(scene_ids, self.folder)
        known = self._words.words_of([file.path for copies in files.values() for file in copies])
        paired = {scene: [(file, known.get(file.path, UNREAD)) for file in copies] for scene, copies in files.items()}
        if not any(self.days):
            return paired
        in_period = set(self.scenes_of_files(np.array([words.id for words in known.values()]))[:, 0].tolist())
        return {scene: [one for one in pairs if one[1].id in in_period] for scene, pairs in paired.items()}

    def files_holding(self, phrases: Sequence[str], column: Column) -> Ids:
        """The ids of the files that have any of the phrases. Some may lie outside the view."""
        return self._words.holding(phrases, column, self.folder)

    def scenes_of_files(self, file_ids: Ids) -> Ids:
        """Rows of a file's id and its scene's, for those of the files that are in the view."""
        return self._words.scenes_of(file_ids, self.feature_store.pipeline_id, self.folder, self.days)

    def galleries(
        self, count: int | None, estimate: Estimate, rough: Rough | None = None, only: Ids | None = None
    ) -> Iterator[Gallery]:
        """Exact galleries that hold the `count` best of all scenes, or of `only` some, by `estimate`.

        With no count, they hold every one.
        """
        ids = self.scene_ids if only is None else only
        if len(ids) <= EXACT_LIMIT:
            yield from self._whole if only is None else self._load(ids)
            return
        if count is not None and (size := SHORTLIST + SHORTLIST_PER_HIT * count) < len(ids):
            index, indices = self._indexed
            if only is not None:
                indices = indices[np.isin(index.scene_ids[indices], only)]
            if rough and len(indices) > LONGLIST_FACTOR * size and (scores := rough(index)) is not None:
                indices = _best(indices, scores[indices], LONGLIST_FACTOR * size)
            chunks = np.array_split(indices, 1 + len(indices) // ESTIMATE_CHUNK)
            scores = np.concatenate([estimate(index.gallery(chunk)) for chunk in chunks])
            ids = index.scene_ids[_best(indices, scores, size)]
        yield from self._load(ids)

    def files_with_class(self, classes: Collection[str]) -> list[Listed]:
        """The files whose scenes hold a detection of any of these classes, however weak."""
        indices = [self.feature_store.class_names.index(name) for name in classes]
        scene_ids: list[int] = []
        for gallery in self._load(self.scene_ids):
            scene_ids += gallery.scene_ids[np.isin(gallery.classes, indices).any(axis=1)].tolist()
        return [file for copies in self.files_of(scene_ids).values() for file, _ in copies]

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
