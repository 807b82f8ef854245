"""A detector over an indexed folder. It is given only the images that may show what is asked for."""

import logging
import os
from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from foveal.errors import ImageError
from foveal.perception.image import file_status
from foveal.perception.runtime.devices import cpu_streams
from foveal.progress import track
from foveal.scenes import Scene
from foveal.store.database import Listed
from foveal.store.features import FeatureStore
from foveal.store.records import Stamp
from foveal.tasks.detect.base import Detector
from foveal.tasks.detect.detection import Detection
from foveal.tasks.indexed_folder import IndexedFolder
from foveal.threads import thread_map

log = logging.getLogger("foveal")

PAGE = 256  # files whose scenes are in memory at once
SHORTLIST_SCORE = 0.2  # search misses small things, so the closer look also gets its weaker matches
COMMON = 1 / 3  # of a folder's images; if search shortlists this many, the thing is likely to be in the others too


class Detected(NamedTuple):
    file: Listed
    scene: Scene
    detections: list[Detection]


class FolderDetector:
    """With `labels`, an image in which none of them is found is left out, unless its path is in `always`."""

    def __init__(
        self,
        library: IndexedFolder,
        detector: Detector,
        labels: Sequence[str] | None,
        min_score: float | None,
        always: Collection[str] = (),
    ) -> None:
        self._always = always
        self.detector, self.labels, self.min_score = detector, labels, min_score
        self._shortlist = None
        if labels and detector.shortlisted:
            self._shortlist = _shortlist(library, detector, labels, min_score)
            self._shortlist |= {path: list(labels) for path in always}
        self.selection = Selection(detector.feature_store, library.folder, self._shortlist)

    def detect(self, masks: bool, vectors: bool = False) -> Iterator[Detected]:
        """Image by image, in order of path. The scenes have their vectors only if `vectors` asks for them."""
        count, streams = self.selection.count, cpu_streams()
        streams = streams if self.detector.threaded and count >= streams else 1
        results = thread_map(lambda job: self._detect_in(*job, masks, streams), self.selection.scenes(vectors), streams)
        yield from filter(None, track(results, "Detecting", count))

    def _detect_in(self, file: Listed, scene: Scene | None, masks: bool, streams: int) -> Detected | None:
        path, labels = Path(file.path), self._shortlist[file.path] if self._shortlist else self.labels
        try:
            scene = scene or self.detector.feature_store.scene(path)  # another process may have just replaced it
            detections = self.detector.detect(path, labels, self.min_score, masks, scene, streams)
        except ImageError as error:
            log.warning("skipped %s", error)
            return None
        if detections or self.labels is None or file.path in self._always:
            return Detected(file, scene, detections)
        return None


def _shortlist(
    library: IndexedFolder, detector: Detector, labels: Sequence[str], min_score: float | None
) -> dict[str, list[str]]:
    """By path, the labels that an image may show. Search speaks for other things, and for images without regions."""
    least = SHORTLIST_SCORE if min_score is None else min(min_score, SHORTLIST_SCORE)
    _, view = library.current_view()
    wanted = defaultdict(list)
    for label in labels:
        paths = {os.fspath(hit.image) for hit in library.search(label, None, min_score=least, words=False)}
        if classes := detector.scene_classes(label):
            paths.update(file.path for file in view.files_with_class(classes))
        elif len(paths) >= COMMON * len(view.scene_ids):
            paths = {file.path for copies in view.files_of(view.scene_ids.tolist()).values() for file, _ in copies}
        for path in paths:
            wanted[path].append(label)
    return wanted


class Selection:
    """A folder's indexed files, or `only` some of them, in order of path. Making it gives them all current regions."""

    def __init__(self, feature_store: FeatureStore, folder: Path, only: Container[str] | None) -> None:
        self._feature_store, self._folder, self._only = feature_store, folder, only
        self._left_out: set[str] = set()
        self.count, stale = 0, []
        for file in self.files():
            try:
                if Stamp.of(file_status(file.path)) != file.stamp or file.quick:
                    stale.append(file.path)
                self.count += 1
            except ImageError:
                self._left_out.add(file.path)
        for record in feature_store.precompute(stale):
            if record.error:
                log.warning("skipped %s: %s", record.path, record.error)
                self._left_out.add(record.path)
                self.count -= 1

    def pages(self) -> Iterator[list[Listed]]:
        store, pipeline, after = self._feature_store.store, self._feature_store.pipeline, None
        while page := store.listing(self._folder, pipeline, after=after, limit=PAGE):
            after = page[-1].path
            yield [
                file
                for file in page
                if file.scene_id and not file.missing and file.path not in self._left_out
                if self._only is None or file.path in self._only
            ]

    def files(self) -> Iterator[Listed]:
        return (file for page in self.pages() for file in page)

    def scenes(self, vectors: bool) -> Iterator[tuple[Listed, Scene | None]]:
        for files in self.pages():
            scenes = self._feature_store.store.scenes([file.scene_id or 0 for file in files], vectors)
            yield from ((file, scenes.get(file.scene_id or 0)) for file in files)
