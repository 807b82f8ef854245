"""Label Studio's JSON, JSON-MIN and CSV exports. Shapes are in percent of the image's width and height."""

import logging
from collections.abc import Iterator
from typing import Any

from foveal.boxes import Box
from foveal.data.formats.csv_rows import table_rows
from foveal.data.geometry import ellipse, outline, turned
from foveal.data.locate import exported_images
from foveal.data.names import local_path
from foveal.data.rows import IMAGE_SUFFIXES
from foveal.data.source import Record, Source, skip_damaged
from foveal.errors import InputError

log = logging.getLogger("foveal")

LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")
_ANNOTATIONS = ("annotations", "completions")  # the second is their name before version 1
_FLAT_KEYS = frozenset({"annotation_id", "annotator"})
_OWN_KEYS = frozenset({"objects", "regions", "expression", "question", "captions", "negative", "statements", "x1"})


def is_label_studio(source: Source) -> bool:
    first = source.first_item
    if isinstance(first.get("data"), dict):
        return any(isinstance(first.get(key), list) for key in _ANNOTATIONS)
    return first.keys() >= _FLAT_KEYS and first.keys().isdisjoint(_OWN_KEYS) if first else _is_table(source)


def _is_table(source: Source) -> bool:
    """The CSV export has the keys of JSON-MIN, with JSON in the cells of shapes."""
    if source.suffix != ".csv":
        return False
    headings = {heading.strip('"') for heading in source.text.partition("\n")[0].split(",")}
    return headings >= _FLAT_KEYS and headings.isdisjoint(_OWN_KEYS) and "original_width" in source.text


def _tasks(source: Source) -> Iterator[Record]:
    if source.suffix != ".csv":
        yield from source.records()
        return
    (_, headings), *rows = table_rows(source, ",", strict=True)
    for line, cells in rows:
        values = (source.parse_json(cell, line) if cell.startswith("[{") else cell or None for cell in cells)
        yield Record(source.at(line), dict(zip(headings, values, strict=False)))


def read_label_studio(source: Source) -> Iterator[Record]:
    """A task that nobody has annotated is left out, since its image is not known to be empty."""
    tasks: dict[str, tuple[Record, list[Record]]] = {}
    waiting = []
    for task in _tasks(source):
        if (results := _results(task)) is None:
            waiting.append(task.where)
        else:  # JSON-MIN has a row for each annotation, of which the last is kept
            tasks[_image_name(task)] = task, results
    if waiting:
        log.warning("%s: skipped: a task with no annotation (%d in all)", waiting[0], len(waiting))
    paths = exported_images(source, tasks)
    damaged: list[InputError] = []
    labels = {name: _labels(results, damaged) for name, (_, results) in tasks.items()}
    skip_damaged(damaged, sum(len(results) for _, results in tasks.values()))
    kinds = {key for own in labels.values() for key in ("objects", "captions") if own[key]}
    for name, (task, _) in tasks.items():
        own = {key: value for key, value in labels[name].items() if key in kinds or key == "size_wh"}
        yield Record(task.where, {"image": paths[name], **own})


def _image_name(task: Record) -> str:
    """The labelling interface chooses the key."""
    data = Record.of(task.where, task.fields.get("data", task.fields))
    names = (value for value in data.fields.values() if isinstance(value, str))
    name = next((name for name in names if local_path(name).suffix.lower() in IMAGE_SUFFIXES), None)
    return data.name("image") if data.has("image") or name is None else name


def _results(task: Record) -> list[Record] | None:
    """Of the annotation that is marked as ground truth, or else of the last. Each is flat, as in JSON-MIN."""
    if not task.has("data"):
        lists = [value for value in task.fields.values() if isinstance(value, list)]
        results = [Record(task.where, item) for items in lists for item in items if isinstance(item, dict)]
        results += [Record(task.where, {"text": task.value("caption")})] if task.has("caption") else []
        return results if task.fields.get("annotation_id") else None
    done = [one for key in _ANNOTATIONS if task.has(key) for one in task.records(key)]
    if not (done := [one for one in done if not one.fields.get("was_cancelled")]):
        return None
    chosen = next((one for one in done if one.fields.get("ground_truth")), done[-1])
    joined: dict[str, Record] = {}  # a shape and its label may be two results with one id
    for result in chosen.records("result"):
        key = result.optional_name("id") or result.where
        earlier = joined[key].fields if key in joined else {}
        value = Record.of(result.where, result.fields.get("value", {})).fields
        joined[key] = Record(result.where, {**earlier, **result.fields, **value})
    return list(joined.values())


def _labels(results: list[Record], damaged: list[InputError]) -> dict[str, Any]:
    labels: dict[str, Any] = {"objects": [], "captions": []}
    for result in results:
        names = [name for key in LABEL_KEYS for name in result.texts(key)]
        if any(map(result.has, ("height", "points", "radiusX"))) and not result.has("keypointlabels"):
            try:
                width, height = result.number("original_width"), result.number("original_height")
                box = _box(result, width / 100, height / 100)
            except InputError as error:
                damaged.append(error)
                continue
            labels["size_wh"] = round(width), round(height)
            labels["objects"] += [Record(result.where, {"label": name, "box": box}) for name in names or ["object"]]
        elif result.has("rle") or result.has("keypointlabels"):
            log.warning("%s: skipped: a brush stroke or a keypoint, which gives no box", result.where)
        else:
            labels["captions"] += result.texts("text")
    return labels


def _box(shape: Record, scale_x: float, scale_y: float) -> Box:
    """A rectangle turns about its first corner, and an ellipse about its centre."""
    if shape.has("points"):
        return outline(shape, (number for x, y in shape.items("points") for number in (x * scale_x, y * scale_y)))
    x, y, rotation = shape.number("x") * scale_x, shape.number("y") * scale_y, shape.number("rotation", 0)
    if shape.has("radiusX"):
        return ellipse(x, y, shape.number("radiusX") * scale_x, shape.number("radiusY") * scale_y, rotation)
    box = outline(shape, (x, y, x + shape.number("width") * scale_x, y + shape.number("height") * scale_y))
    return turned(box, rotation, pivot=(x, y))
