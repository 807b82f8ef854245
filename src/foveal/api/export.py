"""A folder's boxes, captions and vectors, for other tools."""

import logging
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from foveal.api.caption import caption_files
from foveal.api.review import captioner_key
from foveal.data import export as writers
from foveal.data.export import Item
from foveal.disk import StrPath
from foveal.errors import ImageError, InputError, check_min_score
from foveal.perception.detector import CONFIDENT
from foveal.perception.text import clean_text
from foveal.progress import track
from foveal.store.captions import CaptionTables
from foveal.store.looker import Looker
from foveal.tasks.caption_edits import Editor
from foveal.tasks.export import detections, instances, upright_copy
from foveal.tasks.search import text_term

if TYPE_CHECKING:
    from foveal.api.library import Library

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


def check_out(out: StrPath, format: str | None) -> tuple[Path, str]:
    """Where to write, and in which format. Nothing that exists is ever replaced."""
    path = Path(os.path.abspath(os.path.expanduser(out)))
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
    library: "Library",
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
    looker = library._current_view()[0]
    classes = {}  # each one's search term
    matches: dict[Path, dict[str, float]] = defaultdict(dict)
    for text in queries:
        term = text_term(looker, text)
        label = " ".join(text.split()) if term.class_index is None else looker.class_names[term.class_index]
        classes[label] = term
        for hit in library.search(text, None, min_score=min_score):
            matches[hit.path][label] = hit.score
    paths = sorted(matches) if queries else _present(looker, library.folder)
    if not paths:
        return ExportReport(path, format, 0, 0)
    looker.look_ahead(list(map(os.fspath, paths)))  # an image from a quick index has no regions yet
    if captions:
        _make_captions(paths, looker.device)
    caption_of = _caption_reader(looker)

    def items() -> Iterator[Item]:
        for image in track(paths, "Exporting"):
            try:
                scene, caption = looker.scene(image), None if format == "yolo" else caption_of(image)
            except ImageError as error:
                log.warning("not exported: %s", error)
                continue
            found = [] if queries else detections(scene, least)
            for label, score in matches.get(image, {}).items():
                found += instances(looker, image, classes[label], label, score, least)
            boxes, labels, scores, features = zip(*found, strict=True) if found else ((), (), (), ())
            item = Item(image, scene.size_wh, boxes, labels, scores, caption)
            yield replace(item, vector=scene.vector, features=np.array(features)) if vectors else item

    return _write(items(), path, format, library.folder, list(classes or looker.class_names), vectors)


def _present(looker: Looker, folder: Path) -> list[Path]:
    files = looker.store.listing(folder, looker.pipeline)
    return [Path(file.path) for file in files if file.scene_id and not file.missing and os.path.isfile(file.path)]


def _caption_reader(looker: Looker) -> Callable[[Path], str | None]:
    """Gives a person's caption, or else the default captioner's if it is stored."""
    editor, tables, key = Editor(), CaptionTables(looker.store), captioner_key(None)

    def read(image: Path) -> str | None:
        if edit := editor.edit_of(image):
            return edit.text
        stored = key and tables.caption(looker.store.identify(image), key)
        return stored[0] if stored else None

    return read


def _make_captions(paths: Sequence[Path], device: str) -> None:
    for result in caption_files(paths, device=device):
        if isinstance(result, InputError):
            log.warning("no caption: %s", result)


def _write(
    items: Iterable[Item], path: Path, format: str, root: Path, classes: Sequence[str], vectors: bool
) -> ExportReport:
    """All or nothing: the export is made in a hidden folder, and takes its name when it is whole."""
    counts: list[int] = []

    def counted() -> Iterator[Item]:
        for item in items:
            counts.append(len(item.boxes))
            yield item

    try:
        with tempfile.TemporaryDirectory(prefix=".foveal-", dir=path.parent) as scratch:
            draft = Path(scratch, "export")
            if format == "yolo":
                writers.write_yolo(draft, counted(), root, classes, upright_copy)
            elif format == "coco":
                writers.write_coco(draft, counted(), root, classes)
            else:
                (writers.write_csv if format == "csv" else writers.write_parquet)(draft, counted(), root, vectors)
            draft.rename(check_out(path, format)[0])
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    return ExportReport(path, format, len(counts), sum(counts))
