"""CVAT's own XML, for images or for a video's frames."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from foveal.boxes import Box, xywh_to_xyxy
from foveal.data.formats.voc import parse_xml
from foveal.data.geometry import ellipse, outline, turned
from foveal.data.locate import exported_images
from foveal.data.source import Record, Source, skip_damaged
from foveal.errors import InputError

log = logging.getLogger("foveal")

SHAPES = ("box", "polygon", "ellipse", "mask")
WITHOUT_AREA = ("points", "polyline", "skeleton", "cuboid")


def is_cvat(source: Source) -> bool:
    return (
        source.suffix == ".xml" and source.path.is_file() and bool(re.search(rb"<annotations[\s>]", source.start(1000)))
    )


def read_cvat(source: Source) -> Iterator[Record]:
    """A project's export names each image's subset, which is its split."""
    root = parse_xml(source.path)
    default = root.findtext("meta/task/subset") or root.findtext("meta/job/subset")
    frames = [_image(source, image, default) for image in root.iterfind("image")] or _video(source, root, default)
    names = defaultdict(list)
    for frame, _ in frames:
        names[frame.fields["split"]].append(frame.name("image"))
    paths = {subset: exported_images(source, own, subset or "default") for subset, own in names.items()}
    damaged, total = [], 0
    for frame, shapes in frames:
        objects = []
        for label, shape in shapes:
            record, total = Record(source.at(shape.sourceline), shape.attrib), total + 1
            try:
                objects.append(Record(record.where, {"label": label, "box": _box(shape.tag, record)}))
            except InputError as error:
                damaged.append(error)
        image = paths[frame.fields["split"]][frame.name("image")]
        yield Record(frame.where, {**frame.fields, "image": image, "objects": objects})
    skip_damaged(damaged, total)
    if others := [
        shape for path in ("image/*", "track/*") for shape in root.iterfind(path) if shape.tag in WITHOUT_AREA
    ]:
        log.warning(
            "%s: skipped: %s, which gives no box (%d in all)",
            source.at(others[0].sourceline),
            others[0].tag,
            len(others),
        )


Frame = tuple[Record, list[tuple[str, Any]]]  # an image, and the label and element of each of its shapes


def _image(source: Source, image: Any, subset: str | None) -> Frame:
    fields = {"image": image.get("name"), "image_id": image.get("id"), "split": image.get("subset", subset) or None}
    if all((size := image.get(side, "")).isdecimal() and int(size) for side in ("width", "height")):
        fields["size_wh"] = int(image.get("width")), int(image.get("height"))
    shapes = [(shape.get("label"), shape) for shape in image if shape.tag in SHAPES]
    return Record(source.at(image.sourceline), fields), shapes


def _video(source: Source, root: Any, subset: str | None) -> list[Frame]:
    """The frames that a track passes through, under the names that CVAT saves them by."""
    if len({track.get("task_id") for track in root.iterfind("track")}) > 1:
        raise InputError(f"{source.path}: holds several videos; export it as CVAT for images, which names each frame")
    frames: dict[int, Frame] = {}
    for track in root.iterfind("track"):
        for shape in track:
            if shape.tag in SHAPES and shape.get("outside") != "1":
                where = source.at(shape.sourceline)
                number = int(Record(where, shape.attrib).number("frame"))
                fields = {"image": f"frame_{number:06d}.PNG", "split": track.get("subset", subset) or None}
                frames.setdefault(number, (Record(where, fields), []))[1].append((track.get("label"), shape))
    return [frames[number] for number in sorted(frames)]


def _box(tag: str, shape: Record) -> Box:
    if tag == "polygon":
        return outline(shape, re.split("[,;]", shape.text("points")))
    if tag == "mask":
        return xywh_to_xyxy([shape.number(key) for key in ("left", "top", "width", "height")])
    if tag == "ellipse":
        x, y, radius_x, radius_y = map(shape.number, ("cx", "cy", "rx", "ry"))
        return ellipse(x, y, radius_x, radius_y, shape.number("rotation", 0))
    return turned(outline(shape, map(shape.number, ("xtl", "ytl", "xbr", "ybr"))), shape.number("rotation", 0))
