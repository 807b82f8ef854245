"""Visual Genome's region_descriptions.json."""

import logging
from collections.abc import Iterator

from foveal.data.coco import size_fields
from foveal.data.source import Format, Record, Source

log = logging.getLogger("foveal")

SIDES = ("x", "y", "width", "height")


def is_regions(source: Source) -> bool:
    images = source.json_values[0][1] if source.is_json and len(source.json_values) == 1 else None
    first = images[0] if isinstance(images, list) and images else None
    return isinstance(first, dict) and "regions" in first and "image" not in first


def read_regions(source: Source) -> Iterator[Record]:
    """The release has some blank phrases and boxes without area, which are left out."""
    beside = Source(source.path.with_name("image_data.json"))
    sizes = {_id(image): size_fields(image) for image in _images(beside)} if beside.path.is_file() else {}
    skipped = []
    for image in _images(source):
        regions = []
        for region in image.records("regions"):
            named = ", ".join(SIDES)
            x, y, width, height = Record(region.where, {named: [region.value(side) for side in SIDES]}).box(named)
            if min(width, height) > 0 and str(phrase := region.value("phrase")).strip():
                regions.append(Record(region.where, {"phrase": phrase, "box": (x, y, x + width, y + height)}))
            else:
                skipped.append(region.where)
        name = _id(image)
        yield Record(image.where, {"image": f"{name}.jpg", "image_id": name, "regions": regions, **sizes.get(name, {})})
    if skipped:
        log.warning("%s: skipped: a blank phrase or an empty box (%d in all)", skipped[0], len(skipped))


def _images(source: Source) -> Iterator[Record]:
    return Record(str(source.path), {"images": source.json_values[0][1]}).records("images")


def _id(image: Record) -> str:
    return image.name("image_id" if image.has("image_id") else "id")


FORMATS = (Format("Visual Genome's region descriptions", is_regions, read_regions),)
