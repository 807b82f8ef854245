"""Bringing the store up to date with a folder."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from foveal.data.folders import walk_images
from foveal.store.database import FolderSetting, Listed, Store
from foveal.store.features import get_feature_store
from foveal.store.ingest import Ingest
from foveal.store.members import members
from foveal.store.reclaim import reclaim
from foveal.store.records import Entry, Stamp
from foveal.tasks.fingerprint import fingerprint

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


@dataclass
class _Differences:
    work: list[Entry] = field(default_factory=list)
    arrived: list[Entry] = field(default_factory=list)  # those of `work` that had no scene at their path
    unchanged: int = 0
    missing: int = 0


def update_folder(
    store: Store, setting: FolderSetting, *, thorough: bool, device: str | None, ray: str | None = None
) -> UpdateReport:
    """Index what is new or changed. `thorough` also retries failures, and gives regions to quick scenes."""
    previous, found, files = store.setting_of(setting.path), _compare(store, setting, thorough), []
    if found.arrived:
        reclaim(store, found.arrived, lambda path: fingerprint(path)[0])
    if len(found.work) > MANY_FILES and not setting.quick:
        advice = "Stopping loses nothing, and `index --quick` is searchable sooner"
        log.info("%d files to read. %s.", len(found.work), advice)
    if found.work:
        extractor = get_feature_store("cpu" if ray else device, setting.pipeline).extractor
        if previous is None and not ray:
            extractor.prepare(not setting.quick)  # models that cannot be loaded must not become the folder's
        # A first index is searchable as it grows. On a change of models the old index serves until the new is whole.
        if previous is None or previous.pipeline == setting.pipeline:
            store.set_folder(setting)
        files = Ingest(store, extractor, regions=not setting.quick).run(found.work, ray=ray, device=device)
    store.set_folder(setting)
    failed = sorted((Failure(Path(file.path), file.error) for file in files if file.error), key=lambda f: f.path)
    return UpdateReport(len(files) - len(failed), found.unchanged, found.missing, tuple(failed))


def _compare(store: Store, setting: FolderSetting, thorough: bool) -> _Differences:
    """Files that went or came back are also marked so in the store."""
    troubled = {file.path: file for file in store.listing(setting.path, setting.pipeline, troubled=True)}
    known = store.stamps(setting.path)
    unfinished = _unfinished(
        store, setting, thorough and not setting.quick, len(known) - len(troubled), troubled.values()
    )
    found, returned = _Differences(), []
    for entry in walk_images(setting.path):
        path, status = entry
        stamp, trouble = known.pop(path, None), troubled.get(path)
        # The first comparison spares most files the making of a Stamp.
        changed = stamp != (status.st_size, status.st_mtime_ns, status.st_ctime_ns) and stamp != Stamp.of(status)
        failed = bool(trouble and trouble.error)
        if changed or (thorough if failed else path in unfinished):
            found.work.append(entry)
            if stamp is None or path in unfinished:
                found.arrived.append(entry)
            continue
        found.unchanged += not failed
        if trouble and trouble.missing:
            returned.append(path)
    store.set_missing(returned, False)
    store.set_missing([path for path in known if not (path in troubled and troubled[path].missing)], True)
    found.missing = len(known)
    return found


def _unfinished(
    store: Store, setting: FolderSetting, regions: bool, sound: int, troubled: Collection[Listed]
) -> set[str]:
    """The known files that lack a scene, or its `regions`. `sound` is how many are neither missing nor failed."""
    pipeline_id = store.pipeline_id(setting.pipeline)
    ids = members(store, pipeline_id, setting.path)
    # Usually every sound file has its scene, and then none needs looking up.
    failed_with_scenes = sum(bool(file.scene_id and not file.missing) for file in troubled)
    whole = len(ids) - failed_with_scenes == sound and not (regions and store.count_quick(pipeline_id, ids))
    files = troubled if whole else store.listing(setting.path, setting.pipeline)
    return {file.path for file in files if file.scene_id is None or (regions and file.quick)}
