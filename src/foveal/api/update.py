"""Bringing the store up to date with a folder."""

import logging
from dataclasses import dataclass
from pathlib import Path

from foveal.data.folders import walk_images
from foveal.perception.pipeline import Pipeline
from foveal.store.database import FolderSetting, Store
from foveal.store.ingest import Entry, Ingest
from foveal.store.looker import get_looker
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
    troubled = {file.path: file for file in store.troubled(setting.path)}
    known = store.stamps(setting.path, setting.pipeline, regions=thorough and not setting.quick)
    work: list[Entry] = []
    returned, unchanged = [], 0
    for path, status in walk_images(setting.path):
        *stamp, done = known.pop(path, (None,))
        # The first comparison spares most files the making of a Stamp.
        same = stamp == [status.st_size, status.st_mtime_ns, status.st_ctime_ns] or stamp == [*Stamp.of(status)]
        trouble = troubled.get(path)
        if not same or (thorough if trouble and trouble.error else not done):
            work.append((path, status))
        elif trouble:
            unchanged += not trouble.error
            returned += [path] * trouble.missing
        else:
            unchanged += 1
    store.set_missing(returned, False)
    store.set_missing([path for path in known if not (path in troubled and troubled[path].missing)], True)
    return work, unchanged, len(known)
