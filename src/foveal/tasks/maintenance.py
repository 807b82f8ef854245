"""Looking after the store and the models: status, pruning, and downloads for a machine that will be offline."""

import logging
import os
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from foveal.disk import StrPath, cache_dir, home_dir, private_folder, replacing, user_path
from foveal.errors import ModelError
from foveal.models.registry import STARTING_WEIGHTS
from foveal.perception import runtime
from foveal.perception.extractor import RegionExtractor
from foveal.perception.hub import fetch, without_downloads
from foveal.perception.pipeline import Pipeline
from foveal.perception.runtime.devices import resolve_device
from foveal.perception.trained import kept_detector
from foveal.store.archive import unreadable_types
from foveal.store.cache import ArrayCache
from foveal.store.database import FolderSetting, Store, file_key, open_store
from foveal.store.history import History
from foveal.store.index import drop_indexes, index_folder
from foveal.store.members import members
from foveal.store.reach import is_gone, out_of_reach
from foveal.store.rescue import read_store
from foveal.store.tracking import Tracker
from foveal.store.unused import drop_conversions, drop_detectors, size_of
from foveal.tasks.index import Failure

log = logging.getLogger("foveal")

IDLE_DAYS = 30  # until a model that no folder and no default task needs is pruned


@dataclass(frozen=True)
class FolderStatus:
    path: Path
    images: int  # that can be searched
    without_regions: int  # of those, indexed with `quick`
    missing: int
    failed: tuple[Failure, ...]
    pipeline: Pipeline
    present: bool  # whether the folder itself is there now
    trained_classes: tuple[str, ...]  # those of its trained detector
    unreadable: dict[str, int] = field(hash=False)  # pictures in other formats, by suffix


@dataclass(frozen=True)
class Status:
    home: Path
    scenes: int
    store_bytes: int  # with the vector index
    cache: Path
    cache_bytes: int
    folders: tuple[FolderStatus, ...]
    edits: int  # captions; these and the reviews cannot be computed again
    reviews: int
    lost: tuple[Path, ...] = ()  # where each image was last seen that has some of them and is not there now


@dataclass(frozen=True)
class PruneReport:
    files: int
    scenes: int
    model_bytes: int = 0  # of converted models and copies of trained detectors
    unreachable: tuple[Path, ...] = ()  # folders that may be on an unplugged drive, and were left alone


def status(folder: StrPath | None = None) -> Status:
    """What the store held at the last update, for one folder or for all."""
    return read_store(partial(_status, path=None if folder is None else user_path(folder).resolve()))


def _status(store: Store, path: Path | None) -> Status:
    if not store.in_memory and not os.access(store.path, os.W_OK):
        log.warning("%s: is read-only, so nothing can be stored", store.path)
    settings = store.folders()
    if path is not None:
        above = store.setting_of(path)
        settings = [above._replace(path=path)] if above else [s for s in settings if s.path.is_relative_to(path)]
    return Status(
        home_dir(),
        store.count_scenes(),
        store.used_bytes() + size_of(index_folder(store)),
        cache_dir(),
        size_of(cache_dir()),
        tuple(_folder_status(store, setting) for setting in settings),
        *History(store).counts(),
        tuple(dict.fromkeys(Path(os.fsdecode(seen.path)) for seen in Tracker(store).lost(path))),
    )


def prune(folder: StrPath | None = None, *, cache: bool = False) -> PruneReport:
    """Forget the files that are gone, under one folder or anywhere, and the scenes that no known file has.

    A folder that cannot be reached is left alone, unless it is the one named. Models that nothing uses are deleted.
    Captions, edits and reviews are kept. With `cache`, cached arrays and imported facts and articles go too, and so
    do unneeded converted models that were in use only lately.
    """
    if cache:  # first, since it may free the room that the rest needs
        from foveal.knowledge.index import drop_imports

        ArrayCache(cache_dir()).clear()
        drop_imports()
    store = open_store()
    root, settings = None if folder is None else user_path(folder).resolve(), store.folders()
    if folder is not None and os.path.islink(user_path(folder)) and not store.stamps(root):
        root = Path(file_key(user_path(folder)))  # its files are known by the link's own path
    gone = set(filter(is_gone, store.stamps(root)))
    away = out_of_reach(store, gone, [setting.path for setting in settings])
    away = {path: folder for path, folder in away.items() if not (root and root.is_relative_to(folder))}
    files, unreachable = gone - away.keys(), sorted(set(away.values()))

    def is_over(setting: FolderSetting) -> bool:
        """Whether a folder has no files to remember, and is gone or has no options either."""
        listed = store.listing(setting.path, setting.pipeline, limit=len(files) + 1)
        if not all(file.path in files for file in listed):
            return False
        if is_gone(setting.path):
            return bool(listed) or setting.path == root or not setting.has_options
        return not any(other.has_options and setting.path.is_relative_to(other.path) for other in settings)

    folders = [s.path for s in settings if (root is None or s.path.is_relative_to(root)) and is_over(s)]
    if scenes := store.forget(files, folders):
        drop_indexes(store)
    pipelines = {setting.pipeline for setting in settings}  # a folder that is forgotten now may have just moved
    long_ago = time.time() - IDLE_DAYS * 24 * 3600
    freed = drop_conversions(partial(_needed_conversions, pipelines), time.time() if cache else long_ago)
    # A detector's copy may be the only one, so not even `cache` cuts its time short.
    freed += drop_detectors({pipeline.trained for pipeline in pipelines}, long_ago)
    return PruneReport(len(files), scenes, freed, tuple(unreachable))


def download(device: str | None = None) -> None:
    """Fetch and convert every default model, and fetch what `small` presets start from, for use without a network."""
    device = resolve_device(device)
    for graphs in _default_models(device):
        runtime.make_ready(graphs(), device)
    for name, revision in STARTING_WEIGHTS:
        fetch(name, revision)


def demo_folder() -> Path:
    """A folder with copies of the sample photos."""
    from foveal.perception.samples import sample_photos

    folder = private_folder(cache_dir() / "demo")
    for photo in sample_photos():
        if not (folder / photo.name).exists():
            with replacing(folder / photo.name) as temporary:
                shutil.copyfile(photo, temporary)
    return folder


def _default_models(device: str) -> list[Callable[[], Sequence[runtime.Graph]]]:
    """A call fetches one group of checkpoints, and names its networks."""
    from foveal.models.open_vocabulary.assets import head_graph
    from foveal.perception import reading
    from foveal.perception.dino import Dino
    from foveal.perception.vlm import DEFAULT_VLM, Vlm
    from foveal.tasks.ground.shipped import default_graph

    return [
        RegionExtractor(Pipeline(), device).graphs,
        lambda: Vlm(DEFAULT_VLM, device).graphs,
        partial(reading.graphs, device),
        lambda: [default_graph()],
        lambda: [Dino(device).network.graph, head_graph()],
    ]


def _needed_conversions(pipelines: set[Pipeline]) -> set[Path]:
    """Those of the default models and of these pipelines. One whose checkpoint is not on disk cannot be used."""
    extractors = [RegionExtractor(pipeline, "cpu") for pipeline in {Pipeline(), *pipelines}]
    groups = _default_models("cpu")
    groups += [partial(extractor.graphs, regions) for extractor in extractors for regions in (False, True)]
    needed: set[Path] = set()
    for graphs in groups:
        with without_downloads(), suppress(ModelError):
            needed.update(graph.folder for graph in graphs())
    return needed


def _folder_status(store: Store, setting: FolderSetting) -> FolderStatus:
    pipeline_id, troubled = store.pipeline_id(setting.pipeline), store.listing(setting.path, setting.pipeline, True)
    indexed = members(store, pipeline_id, setting.path)
    quick = store.count_quick(pipeline_id, indexed)
    failed = tuple(Failure(Path(file.path), file.error) for file in troubled if file.error and not file.missing)
    missing, present = len(troubled) - len(failed), not is_gone(setting.path)
    classes: tuple[str, ...] = ()
    with suppress(ModelError):  # a search reports a copy that is gone
        classes = kept_detector(setting.pipeline.trained, "cpu").names if setting.pipeline.trained else ()
    others = unreadable_types(store, setting.path)
    return FolderStatus(setting.path, len(indexed), quick, missing, failed, setting.pipeline, present, classes, others)
