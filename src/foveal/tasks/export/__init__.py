"""A folder's boxes, captions and vectors, for other tools."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from foveal.data import export as writers
from foveal.data.export import Item
from foveal.disk import StrPath, partial_folder, user_path
from foveal.errors import ImageError, InputError, check_min_score
from foveal.perception.detector import CONFIDENT
from foveal.perception.text import clean_text
from foveal.progress import track
from foveal.scenes import Scene
from foveal.store.database import Listed
from foveal.store.features import FeatureStore
from foveal.store.view import FolderView
from foveal.tasks.caption import caption_files
from foveal.tasks.caption.stored import captioner_key
from foveal.tasks.export.images import Selection, StoredCaptions, detections, instances, upright_copy
from foveal.tasks.search import Hit
from foveal.tasks.search.scoring import Term, text_term

log = logging.getLogger("foveal")

_SUFFIXES = {"coco": ".json", "yolo": "", "csv": ".csv", "parquet": ".parquet"}
FORMATS = tuple(_SUFFIXES)


@dataclass(frozen=True)
class ExportReport:
    """With no image to export, nothing is written."""

    path: Path
    format: str
    images: int
    boxes: int
    missing: int = 0  # images with reviews that could not be found


class IndexedFolder(Protocol):
    """What an export needs of a `Library`."""

    folder: Path

    def search(self, query: str, k: None, *, min_score: float | None) -> Sequence[Hit]: ...

    def _current_view(self) -> tuple[FeatureStore, FolderView]: ...


def check_out(out: StrPath, format: str | None) -> tuple[Path, str]:
    """Where to write, and in which format. Nothing that exists is ever replaced."""
    path = Path(os.path.abspath(user_path(out)))
    by_name = next((name for name, suffix in _SUFFIXES.items() if suffix == path.suffix.lower()), None)
    chosen = by_name if format is None else format.lower()
    if chosen is None:
        raise InputError(f"{path}: name a .json, .csv or .parquet file, or a new folder for YOLO, or give --format")
    if chosen not in FORMATS:
        raise InputError(f"the format is one of {', '.join(FORMATS)}; got {format!r}")
    if by_name != chosen and path.suffix and (chosen != "yolo" or by_name):
        expected = f"a {_SUFFIXES[chosen]} file" if _SUFFIXES[chosen] else "a folder"
        raise InputError(f"{path}: a {chosen} export is {expected}")
    if os.path.lexists(path):
        raise InputError(f"{path}: exists, and an export never replaces anything; choose another name, or remove it")
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist")
    return path, chosen


def check_export(
    folder: Path, out: StrPath, format: str | None, queries: Sequence[str], min_score: float | None, extras: bool
) -> tuple[Path, str]:
    """Refuse a bad export before any work is done for it. `extras` is whether captions or vectors were asked for."""
    path, format = check_out(out, format)
    check_min_score(min_score or 0)
    for text in queries:
        clean_text(text)
    if format == "yolo" and extras:
        raise InputError("YOLO labels have no place for captions or vectors; choose coco, csv or parquet")
    if format == "yolo" and path.resolve().is_relative_to(folder):
        raise InputError(f"{path}: its copies of the images would join the folder's own; export outside {folder}")
    return path, format


def export_items(items: Sequence[Item], out: StrPath, *, root: Path, format: str | None = None) -> ExportReport:
    """Write the given images and boxes. Their names are written relative to `root`."""
    classes = sorted({label for item in items for label in item.labels})
    return _write(items, *check_out(out, format), root, classes, any(item.vector is not None for item in items))


def export(
    library: IndexedFolder,
    out: StrPath,
    *,
    query: str | Sequence[str] | None = None,
    format: str | None = None,
    min_score: float | None = None,
    captions: bool = False,
    vectors: bool | None = None,
) -> ExportReport:
    """Write every indexed image with its detections, or the images that match a `query` with its boxes.

    Each of several queries is a class. Stored captions are included, and `captions` makes the missing ones first.
    `vectors` are included by default in Parquet only.
    """
    queries = [query] if isinstance(query, str) else list(query or ())
    path, format = check_export(library.folder, out, format, queries, min_score, captions or bool(vectors))
    vectors = format == "parquet" if vectors is None else vectors
    least = CONFIDENT if min_score is None else min_score
    feature_store = library._current_view()[0]
    terms, matches = _search(library, feature_store, queries, min_score)
    selection = Selection(feature_store, library.folder, matches if queries else None)
    if not selection.count:
        return ExportReport(path, format, 0, 0)
    if captions:
        written = StoredCaptions(feature_store, library.folder, None)
        lacking = [
            Path(path)
            for files in selection.pages()
            for path in {file.path for file in files} - written.of(files).keys()
        ]
        _make_captions(sorted(lacking), feature_store.device)
    stored_captions = StoredCaptions(feature_store, library.folder, captioner_key(None))

    def item(file: Listed, scene: Scene | None, caption: str | None) -> Item:
        image = Path(file.path)
        scene = scene or feature_store.scene(image)  # another process may have just replaced it
        found = [] if queries else detections(scene, least)
        for label, score in matches.get(file.path, {}).items():
            found += instances(feature_store, image, scene, terms[label], label, score, least)
        boxes, labels, scores, features = zip(*found, strict=True) if found else ((), (), (), ())
        numbers = (scene.vector, np.array(features)) if vectors else ()
        return Item(image, scene.size_wh, boxes, labels, scores, caption, *numbers)

    def items() -> Iterator[Item]:
        for files in selection.pages():
            scenes = feature_store.store.scenes([file.scene_id or 0 for file in files], vectors or bool(queries))
            texts = {} if format == "yolo" else stored_captions.of(files)
            for file in files:
                try:
                    yield item(file, scenes.get(file.scene_id or 0), texts.get(file.path))
                except ImageError as error:
                    log.warning("not exported: %s", error)

    classes = list(terms or feature_store.class_names)
    return _write(track(items(), "Exporting", selection.count), path, format, library.folder, classes, vectors)


def _search(
    library: IndexedFolder, feature_store: FeatureStore, queries: Sequence[str], min_score: float | None
) -> tuple[dict[str, Term], dict[str, dict[str, float]]]:
    """Each class's search term, and each matching file's score for each class that it matches."""
    terms = {}
    matches: dict[str, dict[str, float]] = defaultdict(dict)
    for text in queries:
        term = text_term(feature_store, text)
        label = " ".join(text.split()) if term.class_index is None else feature_store.class_names[term.class_index]
        terms[label] = term
        if label.casefold() != " ".join(text.split()).casefold():
            log.warning("%r is exported under the detector's name for it, %r", text, label)
        for hit in library.search(text, None, min_score=min_score, words=False):  # a name gives no box
            matches[os.fspath(hit.image)][label] = hit.score
    return terms, matches


def _make_captions(paths: Sequence[Path], device: str) -> None:
    for result in caption_files(paths, device=device) if paths else ():
        if isinstance(result, InputError):
            log.warning("no caption: %s", result)


def _write(
    items: Iterable[Item], path: Path, format: str, root: Path, classes: Sequence[str], vectors: bool
) -> ExportReport:
    """All or nothing: the export is made in a folder beside it, and takes its name when it is whole."""
    images = boxes = 0

    def counted() -> Iterator[Item]:
        nonlocal images, boxes
        for item in items:
            images, boxes = images + 1, boxes + len(item.boxes)
            yield item

    try:
        with partial_folder(path) as scratch:
            draft = scratch / "export"
            if format == "yolo":
                writers.write_yolo(draft, counted(), root, classes, upright_copy)
            elif format == "coco":
                writers.write_coco(draft, counted(), root, classes)
            else:
                (writers.write_csv if format == "csv" else writers.write_parquet)(draft, counted(), root, vectors)
            if images:
                draft.rename(check_out(path, format)[0])
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    return ExportReport(path, format, images, boxes)
