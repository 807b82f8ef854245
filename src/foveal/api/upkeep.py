"""Looking after the store and the models: status, pruning, and downloads for a machine that will be offline."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from foveal.api.update import Failure
from foveal.disk import StrPath, cache_dir, home_dir, replacing
from foveal.perception.pipeline import Pipeline
from foveal.store.cache import ArrayCache
from foveal.store.database import FolderSetting, Store, open_store
from foveal.store.index import drop_indexes, index_folder
from foveal.store.looker import get_looker
from foveal.store.members import members


@dataclass(frozen=True)
class FolderStatus:
    path: Path
    images: int  # that can be searched
    without_regions: int  # of those, indexed with `quick`
    missing: int
    failed: tuple[Failure, ...]
    pipeline: Pipeline


@dataclass(frozen=True)
class Status:
    home: Path
    scenes: int
    store_bytes: int  # with the vector index
    cache: Path
    cache_bytes: int
    folders: tuple[FolderStatus, ...]


@dataclass(frozen=True)
class PruneReport:
    files: int
    scenes: int


def status(folder: StrPath | None = None) -> Status:
    """What the store held at the last update, for one folder or for all."""
    store = open_store()
    settings = store.folders()
    if folder is not None:
        path = Path(folder).expanduser().resolve()
        above = store.setting_of(path)
        settings = [above._replace(path=path)] if above else [s for s in settings if s.path.is_relative_to(path)]
    return Status(
        home_dir(),
        store.query("SELECT count(*) FROM scenes")[0][0],
        store.used_bytes() + _size(index_folder(store)),
        cache_dir(),
        _size(cache_dir()),
        tuple(_folder_status(store, setting) for setting in settings),
    )


def prune(folder: StrPath | None = None, *, cache: bool = False) -> PruneReport:
    """Forget the files that are gone, under one folder or anywhere, and the scenes that no known file has.

    Captions, edits and reviews are kept. With `cache`, cached arrays and imported facts and articles go too.
    """
    store = open_store()
    root = None if folder is None else Path(folder).expanduser().resolve()
    files = [file.path for file in store.listing(root, Pipeline()) if _is_gone(file.path)]
    folders = [s.path for s in store.folders() if (root is None or s.path.is_relative_to(root)) and _is_gone(s.path)]
    if scenes := store.forget(files, folders):
        drop_indexes(store)
    if cache:
        from foveal.store.knowledge import drop_imports

        ArrayCache(cache_dir()).clear()
        drop_imports()
    return PruneReport(len(files), scenes)


def download(device: str | None = None) -> None:
    """Fetch and convert every default model, so that nothing later needs the network."""
    from foveal.perception import reading, runtime, vlm
    from foveal.tasks.ground import default_graph

    looker = get_looker(device)
    looker.perceiver.prepare()
    vlm.prepare(looker.device)
    reading.prepare(looker.device)
    if looker.device == "cpu":
        runtime.prepare([default_graph()])


def demo_folder() -> Path:
    """A folder with copies of the sample photos."""
    from foveal.perception.samples import sample_photos

    folder = cache_dir() / "demo"
    folder.mkdir(parents=True, exist_ok=True)
    for photo in sample_photos():
        if not (folder / photo.name).exists():
            with replacing(folder / photo.name) as temporary:
                shutil.copyfile(photo, temporary)
    return folder


def _folder_status(store: Store, setting: FolderSetting) -> FolderStatus:
    pipeline_id, troubled = store.pipeline_id(setting.pipeline), store.listing(setting.path, setting.pipeline, True)
    indexed = members(store, pipeline_id, setting.path)
    quick = int(np.isin(indexed, store.quick_scenes(pipeline_id)).sum())
    failed = tuple(Failure(Path(file.path), file.error) for file in troubled if file.error and not file.missing)
    return FolderStatus(setting.path, len(indexed), quick, len(troubled) - len(failed), failed, setting.pipeline)


def _is_gone(path: StrPath) -> bool:
    """Not there, as opposed to out of reach."""
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
