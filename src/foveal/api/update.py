"""Bringing the store up to date with a folder."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from foveal.data.folders import walk_images
from foveal.perception.pipeline import Pipeline
from foveal.store.database import FolderSetting, Listed, Store
from foveal.store.ingest import Entry, Ingest
from foveal.store.looker import get_looker
from foveal.store.members import members
from foveal.store.records import Stamp

log = logging.getLogger("foveal")

MANY_FILES = 5000


@dataclass(frozen=True)
class Failure:
    path: Path
    cause: str


@dataclass(frozen=True)
class UpdateReport:
    added: int  # files that are new, changed or moved, or that have gained their regions
    unchanged: int
    missing: int  # known files that are not there now; they are kept until `prune`
    failed: tuple[Failure, ...]


def update_folder(
    store: Store, setting: FolderSetting, *, thorough: bool, device: str | None, ray: str | None = None
) -> UpdateReport:
    """Index what is new or changed. `thorough` also retries failures, and gives regions to quick scenes."""
    previous = store.setting_of(setting.path)
    work, unchanged, missing = _compare(store, setting, thorough)
    # A first index is searchable as it grows. On a change of models the old index serves until the new is whole.
    if setting.pipeline == (previous.pipeline if previous else Pipeline()):
        store.set_folder(setting)
    if len(work) > MANY_FILES and not setting.quick:
        log.info("%d files to read. Stopping loses nothing, and `index --quick` is searchable sooner.", len(work))
    files = []
    if work:
        perceiver = get_looker("cpu" if ray else device, setting.pipeline).perceiver
        files = Ingest(store, perceiver, regions=not setting.quick).run(work, ray=ray, device=device)
    store.set_folder(setting)
    failed = sorted((Failure(Path(file.path), file.error) for file in files if file.error), key=lambda f: f.path)
    return UpdateReport(len(files) - len(failed), unchanged, missing, tuple(failed))


def _compare(store: Store, setting: FolderSetting, thorough: bool) -> tuple[list[Entry], int, int]:
    """The files to work on, and how many are unchanged and missing. Those that went or came back are marked so."""
    troubled = {file.path: file for file in store.listing(setting.path, setting.pipeline, troubled=True)}
    known = store.stamps(setting.path)
    unfinished = _unfinished(
        store, setting, thorough and not setting.quick, len(known) - len(troubled), troubled.values()
    )
    work: list[Entry] = []
    returned, unchanged = [], 0
    for path, status in walk_images(setting.path):
        stamp, trouble = known.pop(path, None), troubled.get(path)
        # The first comparison spares most files the making of a Stamp.
        changed = stamp != (status.st_size, status.st_mtime_ns, status.st_ctime_ns) and stamp != Stamp.of(status)
        failed = bool(trouble and trouble.error)
        if changed or (thorough if failed else path in unfinished):
            work.append((path, status))
            continue
        unchanged += not failed
        if trouble and trouble.missing:
            returned.append(path)
    store.set_missing(returned, False)
    store.set_missing([path for path in known if not (path in troubled and troubled[path].missing)], True)
    return work, unchanged, len(known)


def _unfinished(
    store: Store, setting: FolderSetting, regions: bool, sound: int, troubled: Collection[Listed]
) -> set[str]:
    """The known files that lack a scene, or its `regions`. `sound` is how many are neither missing nor failed."""
    pipeline_id = store.pipeline_id(setting.pipeline)
    ids = members(store, pipeline_id, setting.path)
    # Usually every sound file has its scene, and then none needs looking up.
    failed_with_scenes = sum(bool(file.scene_id and not file.missing) for file in troubled)
    whole = len(ids) - failed_with_scenes == sound and not (
        regions and np.isin(ids, store.quick_scenes(pipeline_id)).any()
    )
    files = troubled if whole else store.listing(setting.path, setting.pipeline)
    return {file.path for file in files if file.scene_id is None or (regions and file.quick)}
