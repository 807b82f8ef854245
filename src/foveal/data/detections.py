"""A detector's saved predictions: a row of `objects` for each image, or a COCO results list of single boxes."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from foveal.boxes import ScoredBox, xyxy_to_xywh
from foveal.data.box_forms import check_box_form
from foveal.data.formats.coco import class_names, corners, is_coco
from foveal.data.formats.label_folder import label_files
from foveal.data.formats.registry import building, read_records
from foveal.data.kinds import Check
from foveal.data.predictions import images_of, report_matches, write_predictions
from foveal.data.rows import BoxRow, ImageRow
from foveal.data.source import Record, Source, brief
from foveal.disk import StrPath
from foveal.errors import InputError

log = logging.getLogger("foveal")


def write_detections(
    path: StrPath, rows: Sequence[ImageRow], found: Sequence[Sequence[ScoredBox]], data: StrPath
) -> None:
    """In a results list, the category ids are those of `data`, if that is COCO JSON."""
    if Path(path).suffix.lower() != ".json":
        objects = [[dict(zip(("label", "box", "score"), item, strict=True)) for item in image] for image in found]
        return write_predictions(path, rows, [{"objects": image} for image in objects])
    ids = {name: int(key) if key.isdecimal() else key for key, name in _categories(data).items()}
    owners, entries = [], []
    for row, image in zip(rows, found, strict=True):
        for label, box, score in image:
            entry: dict[str, Any] = {"label": label, "bbox": xyxy_to_xywh(box)}
            if label in ids or not ids:
                owners.append(row)
                entries.append(entry | {"score": score} | ({"category_id": ids[label]} if ids else {}))
    return write_predictions(path, owners, entries)


def read_detections(path: StrPath, rows: Sequence[ImageRow], data: StrPath) -> list[list[ScoredBox]]:
    """Each row's predictions. A box without a score has the score 1."""
    source = Source(path)
    records, check = read_records(source), Check(labelled=False, predicted=True)
    categories = _categories(data) if any(record.has("category_id") for record in records) else {}
    images = images_of(records, rows, source.path)
    # An image in which a detector finds nothing has no entry, so no row counts as unanswered.
    report_matches(source.path, [any(images)], images.count(None), "image id or name")
    found = defaultdict(list)
    for record, image in zip(records, images, strict=True):
        for item in record.records("objects") if record.has("objects") else [_result(record, categories)]:
            if box := check.box(item):
                found[image].append((item.label(), box, item.number("score", 1)))
    check.check_boxes(source.path)
    check.report()
    truths = [row.objects if isinstance(row, BoxRow) else () for row in rows]
    each = [found[row.image] for row in rows]
    check_box_form(path, [[box for _, box, _ in own] for own in each], [[item.box for item in own] for own in truths])
    given, known = {label for own in each for label, _, _ in own}, {item.label for own in truths for item in own}
    if given and known and given.isdisjoint(known):
        log.warning(
            "%s: its classes, such as %s, are not the data's, such as %s", path, brief(min(given)), brief(min(known))
        )
    return each


def _result(record: Record, categories: dict[str, str]) -> Record:
    named = record.has("label")
    label = record.name("label") if named else record.follow("category_id", categories, "data's COCO categories")
    return Record(record.where, {**record.fields, "label": label, "box": corners(record)})


def _categories(data: StrPath) -> dict[str, str]:
    """The names of the data's COCO categories by id. The files of a folder must agree on them."""
    source = Source(data)
    names: dict[str, str] = {}
    with building(source.path):
        for file in (file for file, _ in label_files(source)) if source.path.is_dir() else [source]:
            own = class_names(file.document) if file.suffix == ".json" and is_coco(file) else {}
            if any(names.setdefault(key, name) != name for key, name in own.items()):
                raise InputError(f"{file.path}: numbers its categories unlike the folder's other files; give one file")
    return names
