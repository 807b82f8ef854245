"""A detector's saved predictions: a row of `objects` for each image, or a COCO results list of single boxes."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from foveal.boxes import Scored
from foveal.data.coco import by_id, corners, follow, is_coco
from foveal.data.formats import read_records
from foveal.data.kinds import Check
from foveal.data.predictions import ImageFinder, write_predictions
from foveal.data.rows import ImageRow
from foveal.data.source import Record, Source, brief
from foveal.disk import StrPath
from foveal.errors import InputError

log = logging.getLogger("foveal")


def write_detections(path: StrPath, rows: Sequence[ImageRow], found: Sequence[Sequence[Scored]], data: StrPath) -> None:
    """In a results list, the category ids are those of `data`, if that is COCO JSON."""
    if Path(path).suffix.lower() != ".json":
        objects = [[dict(zip(("label", "box", "score"), item, strict=True)) for item in image] for image in found]
        return write_predictions(path, rows, [{"objects": image} for image in objects])
    ids = {name: int(key) if key.isdecimal() else key for key, name in _categories(data).items()}
    owners, entries = [], []
    for row, image in zip(rows, found, strict=True):
        for label, (x1, y1, x2, y2), score in image:
            entry: dict[str, Any] = {"label": label, "bbox": [x1, y1, round(x2 - x1, 1), round(y2 - y1, 1)]}
            if label in ids or not ids:
                owners.append(row)
                entries.append(entry | {"score": score} | ({"category_id": ids[label]} if ids else {}))
    return write_predictions(path, owners, entries)


def read_detections(path: StrPath, rows: Sequence[ImageRow], data: StrPath) -> list[list[Scored]]:
    """Each row's predictions. A box without a score has the score 1."""
    source = Source(Path(path).expanduser())
    records, categories, check = read_records(source), _categories(data), Check(labelled=False)
    images = ImageFinder(rows, source.path.parent.resolve()).find(records)
    if not any(images):
        raise InputError(f"{source.path}: none of its predictions is about the data, by image id or name")
    if unused := images.count(None):
        log.warning("%s: %d predictions are not about the data, and are ignored", source.path, unused)
    found = defaultdict(list)
    for record, image in zip(records, images, strict=True):
        for item in record.records("objects") if record.has("objects") else [_result(record, categories)]:
            if type(score := item.fields.get("score", 1)) not in (int, float) or math.isnan(score):
                raise item.error(f"'score' must be a number, got {brief(score)}")
            if box := check.box(item):
                found[image].append((item.name("label").strip(), box, float(score)))
    check.finish(source.path)
    return [found[row.image] for row in rows]


def _result(record: Record, categories: dict[str, str]) -> Record:
    named = record.has("label")
    label = record.name("label") if named else follow(record, "category_id", categories, "data's COCO categories")
    return Record(record.where, {**record.fields, "label": label, "box": corners(record)})


def _categories(data: StrPath) -> dict[str, str]:
    source = Source(Path(data).expanduser())
    if source.suffix != ".json" or not is_coco(source) or not source.document.has("categories"):
        return {}
    return {key: category.name("name").strip() for key, category in by_id(source.document, "categories").items()}
