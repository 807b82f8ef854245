"""LabelMe's JSON, which has a file for each image, and Create ML's, which labelImg and Roboflow also write."""

import logging
import math
from collections.abc import Iterator
from itertools import chain

from foveal.boxes import Box
from foveal.data.formats.coco import size_fields
from foveal.data.geometry import around, outline
from foveal.data.locate import exported_images
from foveal.data.names import as_posix
from foveal.data.source import Record, Source

log = logging.getLogger("foveal")

WITHOUT_AREA = ("point", "points", "line", "linestrip")
_CREATE_ML_KEYS = frozenset({"image", "imagefilename", "annotations", "annotation", "verified"})


def is_labelme(source: Source) -> bool:
    return source.document.has("shapes") and source.document.has("imagePath")


def read_labelme(source: Source) -> Iterator[Record]:
    document, objects = source.document, []
    for shape in document.records("shapes"):
        if (kind := shape.optional_name("shape_type")) in WITHOUT_AREA:
            log.warning("%s: skipped: a %s, which gives no box", shape.where, kind)
        else:
            objects.append(Record(shape.where, {"label": shape.value("label"), "box": _labelme_box(shape, kind)}))
    name = document.name("imagePath")
    size = Record(document.where, {side: document.fields.get(f"image{side.title()}") for side in ("width", "height")})
    own = source.path.absolute().with_suffix(as_posix(name).suffix or ".jpg")
    image = str(own) if own.is_file() else exported_images(source, [name])[name]  # the name inside goes stale
    yield Record(document.where, {"image": image, "objects": objects, **size_fields(size)})


def _labelme_box(shape: Record, kind: str | None) -> Box:
    points = shape.items("points")
    x1, y1, x2, y2 = box = outline(shape, chain.from_iterable(points))
    if kind != "circle":
        return box
    diameter = 2 * math.hypot(x2 - x1, y2 - y1)  # its points are its centre and one on its rim
    return around(float(points[0][0]), float(points[0][1]), diameter, diameter)


def is_create_ml(source: Source) -> bool:
    first = source.first_item
    if not any(isinstance(first.get(key), list) for key in ("annotations", "annotation")):
        return False
    return first.keys() <= _CREATE_ML_KEYS or ("objects" not in first and '"coordinates"' in source.text)


def read_create_ml(source: Source) -> Iterator[Record]:
    """A box's x and y are its centre."""
    images = [(row, row.name("image" if row.has("image") else "imagefilename")) for row in source.records()]
    paths = exported_images(source, [name for _, name in images])
    for row, name in images:
        objects = []
        for item in row.records("annotation" if row.has("annotation") else "annotations"):
            place = Record.of(item.where, item.value("coordinates"))
            box = around(*map(place.number, ("x", "y", "width", "height")))
            objects.append(Record(item.where, {**place.fields, **item.fields, "box": box}))
        yield Record(row.where, {"image": paths[name], "objects": objects})
