"""Bringing the store up to date with a folder."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from more_itertools import chunked

from foveal.data.headers import JPEG_START
from foveal.data.pictures import file_of
from foveal.errors import ImageError
from foveal.perception.image import Encoded, read_file
from foveal.perception.image.corrections import reader_version
from foveal.progress import track
from foveal.store.archive import Archive, unreadable_types
from foveal.store.database import FolderSetting, Listed, Store
from foveal.store.features import get_feature_store
from foveal.store.ingest import Ingest
from foveal.store.members import members
from foveal.store.records import Entry, Stamp
from foveal.store.tracking import Tracker

log = logging.getLogger("foveal")

MANY_FILES = 5000
JPEG_HEADER_BYTES = 2**18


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
    unreadable: dict[str, int] = field(default_factory=dict, hash=False)  # pictures in other formats, by suffix


@dataclass
class _Differences:
    work: list[Entry] = field(default_factory=list)
    changed: list[Entry] = field(default_factory=list)  # those of `work` that are new, or have a new stamp
    unchanged: int = 0
    missing: int = 0


def update_folder(
    store: Store, setting: FolderSetting, *, thorough: bool, device: str | None, ray: str | None = None
) -> UpdateReport:
    """Index what is new or changed. `thorough` also retries failures, and gives regions to quick scenes."""
    previous, found, files = store.setting_of(setting.path), _compare(store, setting, thorough), []
    Tracker(store).adopt_migrated(setting.path)
    if found.changed:
        Tracker(store).follow(found.changed)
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
    unreadable = unreadable_types(store, setting.path)
    return UpdateReport(len(files) - len(failed), found.unchanged, found.missing, tuple(failed), unreadable)


def _compare(store: Store, setting: FolderSetting, thorough: bool) -> _Differences:
    """Files that went or came back are also marked so in the store."""
    troubled = {file.path: file for file in store.listing(setting.path, setting.pipeline, troubled=True)}
    known = store.stamps(setting.path)
    unfinished = _unfinished(
        store, setting, thorough and not setting.quick, len(known) - len(troubled), troubled.values()
    )
    found, returned, doubted = _Differences(), [], []
    archive = Archive(store, setting.path)
    for entry in archive.walk():
        path, status = entry
        stamp, trouble = known.pop(path, None), troubled.get(path)
        # The first comparison spares most files the making of a Stamp.
        changed = stamp != (status.st_size, status.st_mtime_ns, status.st_ctime_ns) and stamp != Stamp.of(status)
        failed = bool(trouble and trouble.error)
        if changed and not failed and stamp == (status.st_size, status.st_mtime_ns, -status.st_ctime_ns):
            doubted.append(entry)
            changed = False
        if changed or (thorough if failed else path in unfinished):
            found.work.append(entry)
            if changed or path in unfinished:
                found.changed.append(entry)
            continue
        found.unchanged += not failed
        if trouble and trouble.missing:
            returned.append(path)
    store.set_missing(returned, False)
    waiting = {path for path, _ in found.work} if doubted else set()
    misread = [entry for entry in _misread(store, doubted) if entry[0] not in waiting]
    found.work += misread
    found.changed += misread
    found.unchanged -= len(misread)
    if archive.new_paired_raws:  # which are not indexed, though their captions are searched
        Tracker(store).follow(archive.new_paired_raws)
        archive.drop_surplus(path for path, _ in archive.new_paired_raws)
    missing = known.keys() - archive.drop_surplus(known)
    store.set_missing([path for path in missing if not (path in troubled and troubled[path].missing)], True)
    found.missing = len(missing)
    return found


def _misread(store: Store, doubted: list[Entry]) -> Iterator[Entry]:
    """Of unchanged files that a correction to the reader might concern, those that it does. The rest are trusted."""
    for entries in chunked(track(doubted, "Checking files for the corrected reader"), 1000):
        concerned = [entry for entry in entries if _is_corrected(entry[0])]
        store.trust_stamps({path for path, _ in entries} - {path for path, _ in concerned})
        yield from concerned


def _is_corrected(path: str) -> bool:
    """A JPEG's header comes first, so one that has no XMP there need not be read to its end."""
    try:
        with open(file_of(path), "rb") as file:
            start = file.read(JPEG_HEADER_BYTES)
        is_plain_jpeg = start.startswith(JPEG_START) and b"http://ns.adobe.com/xap/1.0/" not in start
        return bool(reader_version(Encoded(start, path) if is_plain_jpeg else read_file(path)))
    except (OSError, ImageError):
        return True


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
