"""A detector's saved predictions: a row of `objects` for each image, or a COCO results list of single boxes."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from foveal.boxes import Scored, xyxy_to_xywh
from foveal.data.formats.coco import class_names, corners, is_coco
from foveal.data.formats.registry import building, read_records
from foveal.data.kinds import Check
from foveal.data.predictions import images_of, report_matches, write_predictions
from foveal.data.rows import ImageRow
from foveal.data.source import Record, Source
from foveal.disk import StrPath


def write_detections(path: StrPath, rows: Sequence[ImageRow], found: Sequence[Sequence[Scored]], data: StrPath) -> None:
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


def read_detections(path: StrPath, rows: Sequence[ImageRow], data: StrPath) -> list[list[Scored]]:
    """Each row's predictions. A box without a score has the score 1."""
    source = Source(path)
    records, check = read_records(source), Check(labelled=False)
    categories = _categories(data) if any(record.has("category_id") for record in records) else {}
    images = images_of(records, rows, source.path)
    # An image in which a detector finds nothing has no entry, so no row counts as unanswered.
    report_matches(source.path, [any(images)], images.count(None), "image id or name")
    found = defaultdict(list)
    for record, image in zip(records, images, strict=True):
        for item in record.records("objects") if record.has("objects") else [_result(record, categories)]:
            if box := check.box(item):
                found[image].append((item.label(), box, item.number("score", 1)))
    check.check_pixels(source.path)
    check.report()
    return [found[row.image] for row in rows]


def _result(record: Record, categories: dict[str, str]) -> Record:
    named = record.has("label")
    label = record.name("label") if named else record.follow("category_id", categories, "data's COCO categories")
    return Record(record.where, {**record.fields, "label": label, "box": corners(record)})


def _categories(data: StrPath) -> dict[str, str]:
    source = Source(data)
    with building(source.path):
        return class_names(source.document) if source.suffix == ".json" and is_coco(source) else {}
