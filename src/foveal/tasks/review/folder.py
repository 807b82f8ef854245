"""People's work on a whole folder, with the files that have moved since it was indexed found again first."""

import glob
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from foveal.data.pictures import file_of
from foveal.disk import StrPath, user_path
from foveal.errors import ImageError
from foveal.perception.image import file_status
from foveal.store.archive import Archive
from foveal.store.database import Store, open_store
from foveal.store.history import HAS_WORK, History
from foveal.store.records import Entry
from foveal.store.reviews import Annotations
from foveal.store.tracking import Tracker
from foveal.tasks.caption.edits import Editor

log = logging.getLogger("foveal")

_WORK_OR_SIDECAR = f"({HAS_WORK} OR id IN (SELECT file FROM sidecar_words))"


@dataclass(frozen=True)
class FolderAnnotations:
    images: tuple[Annotations, ...]  # in order of path
    missing: tuple[Annotations, ...]  # of files that have gone, or now show another picture; `path` is the last seen


def folder_annotations(
    folder: StrPath | None, *, sidecars: bool = True, store: Store | None = None
) -> FolderAnnotations:
    """Every image under a folder, or anywhere, that has a caption, a review, a proposal or a mark of completeness.

    Each label has one spelling throughout. Without `sidecars`, captions that were changed in one are not looked for.
    """
    store = store or open_store()
    root = None if folder is None else user_path(folder).resolve()
    tracker, history, editor = Tracker(store), History(store), Editor(store)
    visited: set[tuple[int, bytes]] = set()

    def look_where_last_seen() -> None:
        for seen in tracker.under(root, _WORK_OR_SIDECAR if sidecars else HAS_WORK):
            if (seen.file, seen.path) not in visited:
                visited.add((seen.file, seen.path))
                with suppress(ImageError):
                    (editor.find if sidecars else tracker.find)(Path(os.fsdecode(seen.path)))

    look_where_last_seen()
    if root and root.is_dir():
        tracker.follow(Archive(store, root).walk(paired_raws=True))
        look_where_last_seen()
    elif lost := [Path(os.fsdecode(seen.path)) for seen in tracker.lost(root, _WORK_OR_SIDECAR)]:
        tracker.follow(_likely_places(store, lost))
        look_where_last_seen()
    missing = {seen.file for seen in tracker.lost(root)}
    spellings = history.labels(root)
    found = {seen.file: respelt(history.annotations(seen.file), spellings) for seen in tracker.under(root)}
    return FolderAnnotations(
        tuple(annotations for file, annotations in found.items() if file not in missing),
        tuple(annotations for file, annotations in found.items() if file in missing),
    )


def report_missing(missing: list[Annotations], what: str) -> None:
    """Name the files whose work an export has had to leave out."""
    for annotations in missing:
        cause = "its picture has changed" if file_of(annotations.path).exists() else "it is not there any more"
        log.warning("%s: %s", annotations.path, cause)
    if missing:
        cure = "If a file has moved or been retouched, `foveal reattach` gives it its work back"
        log.warning("Images with %s that could not be found: %d. %s.", what, len(missing), cure)


def _likely_places(store: Store, lost: list[Path]) -> Iterator[Entry]:
    """The indexed folder or the own folder of each lost file, and the same name in the folders beside one that went."""
    folders: set[Path] = set()
    for path in lost:
        setting = store.setting_of(path)
        above = next(folder for folder in path.parents if folder.is_dir())
        if setting and setting.path.is_dir():
            folders.add(setting.path)
        elif above == path.parent:
            folders.add(above)
        else:
            for moved in above.glob(os.path.join("*", *map(glob.escape, path.relative_to(above).parts[1:]))):
                with suppress(ImageError):
                    yield os.fspath(moved), file_status(moved)
    for folder in folders:
        if folders.isdisjoint(folder.parents):
            yield from Archive(store, folder).walk(paired_raws=True)


def respelt(annotations: Annotations, spellings: dict[str, str]) -> Annotations:
    def spelt(label: str) -> str:
        return spellings.get(label.casefold(), label)

    return replace(
        annotations,
        reviews=tuple(replace(review, label=spelt(review.label)) for review in annotations.reviews),
        proposals=tuple(replace(review, label=spelt(review.label)) for review in annotations.proposals),
        complete_labels=tuple(map(spelt, annotations.complete_labels)),
    )
