"""Visual Genome's region_descriptions.json."""

import logging
from collections.abc import Iterator

from foveal.boxes import xywh_to_xyxy
from foveal.data.formats.coco import size_fields
from foveal.data.source import Record, Source

log = logging.getLogger("foveal")

SIDES = ("x", "y", "width", "height")
_ALL_SIDES = ", ".join(SIDES)


def is_regions(source: Source) -> bool:
    return source.is_list and "regions" in source.first_item and "image" not in source.first_item


def read_regions(source: Source) -> Iterator[Record]:
    """The release has some blank phrases and boxes without area, which are left out."""
    beside = source.beside("image_data.json")
    sizes = {_id(image): size_fields(image) for image in beside.records()} if beside else {}
    skipped = []
    for image in source.records():
        regions = []
        for region in image.records("regions"):
            box_xywh = Record(region.where, {_ALL_SIDES: [*map(region.value, SIDES)]}).box(_ALL_SIDES)
            if min(box_xywh[2:]) > 0 and str(phrase := region.value("phrase")).strip():
                regions.append(Record(region.where, {"phrase": phrase, "box": xywh_to_xyxy(box_xywh)}))
            else:
                skipped.append(region.where)
        name = _id(image)
        yield Record(image.where, {"image": f"{name}.jpg", "image_id": name, "regions": regions, **sizes.get(name, {})})
    if skipped:
        log.warning("%s: skipped: a blank phrase or an empty box (%d in all)", skipped[0], len(skipped))


def _id(image: Record) -> str:
    return image.name("image_id" if image.has("image_id") else "id")
