"""A folder's boxes, captions and vectors, for other tools."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

from more_itertools import chunked

from foveal.data import export as writers
from foveal.data.export import Item
from foveal.disk import StrPath, partial_folder, user_path
from foveal.errors import ImageError, InputError, check_min_score
from foveal.perception.runtime.devices import cpu_streams
from foveal.scenes import Scene
from foveal.store.features import FeatureStore
from foveal.tasks.caption import caption_files
from foveal.tasks.caption.stored import captioner_key
from foveal.tasks.detect.detectors import check_names, detector_for, labels_for
from foveal.tasks.detect.folder import PAGE, Detected, FolderDetector
from foveal.tasks.export.images import StoredCaptions, box_vectors, needs_copy, upright_copy
from foveal.tasks.export.reviewed import Corrections, Exported
from foveal.tasks.indexed_folder import IndexedFolder
from foveal.threads import thread_map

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
    unfinished: int = 0  # reviewed images that are written as such, since they are not marked as complete
    copies: Path | None = None  # the folder of a COCO export's copies of pictures that other tools cannot open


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
    folder: Path,
    out: StrPath,
    format: str | None,
    query: str | Sequence[str] | None,
    min_score: float | None,
    extras: bool,
    masks: bool,
) -> tuple[Path, str]:
    """Refuse a bad export before any work is done for it. `extras` is whether captions or vectors were asked for."""
    path, format = check_out(out, format)
    check_min_score(min_score or 0)
    check_names(query)
    if masks and format not in ("coco", "yolo"):
        raise InputError("a table has no place for masks; choose coco or yolo")
    if format == "yolo" and extras:
        raise InputError("YOLO labels have no place for captions or vectors; choose coco, csv or parquet")
    if format == "yolo" and path.resolve().is_relative_to(folder):
        raise InputError(f"{path}: its copies of the images would join the folder's own; export outside {folder}")
    return path, format


def export_items(
    items: Sequence[Item], out: StrPath, *, root: Path, format: str | None = None, copies: bool = True
) -> ExportReport:
    """Write the given images and boxes. Names are relative to `root`. Without `copies`, COCO is always one file."""
    classes = sorted({label for item in items for label in item.labels})
    vectors = any(item.vector is not None for item in items)
    return _write(items, *check_out(out, format), root, classes, vectors, copies)


def export(
    library: IndexedFolder,
    out: StrPath,
    *,
    query: str | Sequence[str] | None = None,
    format: str | None = None,
    model: StrPath | None = None,
    min_score: float | None = None,
    masks: bool = False,
    captions: bool = False,
    vectors: bool | None = None,
) -> ExportReport:
    """Write every indexed image with its detections, or only the images in which `detect` finds a `query`.

    Each of several queries is a class. People's reviews are applied to the boxes. Stored captions are included, and
    `captions` makes the missing ones first. `vectors` are included by default in Parquet only.
    """
    path, format = check_export(library.folder, out, format, query, min_score, captions or bool(vectors), masks)
    vectors = format == "parquet" if vectors is None else vectors
    feature_store = library.current_view()[0]
    detector = detector_for(model, feature_store.device, feature_store.pipeline)
    names = check_names(query)
    labels = labels_for(detector, names)
    corrections = Corrections(library.folder, detector, names, labels)
    found = FolderDetector(library, detector, labels, min_score, always=corrections.paths)
    if not found.selection.count:
        return ExportReport(path, format, 0, 0)
    stored_captions = StoredCaptions(feature_store, library.folder, captioner_key(None))

    def captioned() -> Iterator[tuple[Detected, str | None]]:
        for page in chunked(found.detect(masks, vectors), PAGE):
            files = [detected.file for detected in page]
            texts = {} if format == "yolo" else stored_captions.of(files)
            if captions and (lacking := [Path(file.path) for file in files if file.path not in texts]):
                _make_captions(lacking, feature_store.device)
                texts = stored_captions.of(files)
            yield from ((detected, texts.get(detected.file.path)) for detected in page)

    def item(detected: Detected, caption: str | None) -> Item | None:
        image = Path(detected.file.path)
        try:
            boxes = corrections.applied(image, detected.detections, masks)
            if boxes or labels is None:
                return _item(feature_store, image, detected.scene, boxes, caption, vectors)
        except ImageError as error:
            log.warning("skipped %s", error)
        return None

    # A box that is not one of the scene's regions needs the encoder for its vector.
    items = thread_map(lambda pair: item(*pair), captioned(), cpu_streams() if vectors else 1)
    return _write(filter(None, items), path, format, library.folder, corrections.classes, vectors)


def _item(
    feature_store: FeatureStore,
    image: Path,
    scene: Scene,
    detections: Sequence[Exported],
    caption: str | None,
    vectors: bool,
) -> Item:
    boxes = [detection.box for detection in detections]
    return Item(
        image,
        scene.size_wh,
        boxes,
        labels=[detection.label for detection in detections],
        scores=[detection.score for detection in detections],
        caption=caption,
        vector=scene.vector if vectors else None,
        features=box_vectors(feature_store, image, scene, boxes) if vectors else None,
        polygons=[detection.mask.polygons for detection in detections if detection.mask],
    )


def _make_captions(paths: Sequence[Path], device: str) -> None:
    for result in caption_files(paths, device=device) if paths else ():
        if isinstance(result, InputError):
            log.warning("no caption: %s", result)


def _write(
    items: Iterable[Item],
    path: Path,
    format: str,
    root: Path,
    classes: Sequence[str],
    vectors: bool,
    copies: bool = True,
) -> ExportReport:
    """All or nothing: the export is made in a folder beside it, and takes its name when it is whole."""
    images = boxes = 0

    def counted() -> Iterator[Item]:
        nonlocal images, boxes
        for item in items:
            images, boxes = images + 1, boxes + len(item.boxes)
            yield item

    def copy(image: Path, stem: str) -> str | None:
        if not (copies and needs_copy(image)):
            return None
        drafted_copies.mkdir(exist_ok=True)
        return _name_from(root, copies_folder / upright_copy(image, drafted_copies / stem).name)

    copies_folder = _copies_folder(path, root)
    try:
        with partial_folder(path) as scratch:
            draft, drafted_copies = scratch / "export", scratch / "copies"
            if format == "yolo":
                writers.write_yolo(draft, counted(), root, classes, upright_copy)
            elif format == "coco":
                writers.write_coco(draft, counted(), root, classes, copy)
            else:
                (writers.write_csv if format == "csv" else writers.write_parquet)(draft, counted(), root, vectors)
            has_copies = drafted_copies.exists()
            if images:
                check_out(path, format)
                if has_copies:
                    drafted_copies.rename(copies_folder)
                draft.rename(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    return ExportReport(path, format, images, boxes, copies=copies_folder if has_copies else None)


def _copies_folder(path: Path, root: Path) -> Path:
    """A new name beside the export. Among the photos it is hidden, or the copies would be indexed."""
    beside = path.parent.resolve()
    name = f"{'.' if beside.is_relative_to(root) else ''}{path.stem}_images"
    names = chain([name], (f"{name}-{number}" for number in count(2)))
    return next(beside / each for each in names if not os.path.lexists(beside / each))


def _name_from(root: Path, file: Path) -> str:
    """Other tools join each name to the images' folder."""
    return Path(os.path.relpath(file, root) if file.drive == root.drive else file).as_posix()
