"""Pascal VOC: an XML file for each image, in the challenge's own folders or beside the images, as labelImg saves it."""

import logging
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from foveal.boxes import Box
from foveal.data.folders import find_images, walk_images
from foveal.data.geometry import UNCLEAR_ANGLES, around, outline, turned
from foveal.data.names import as_posix, image_stem
from foveal.data.pairing import LABEL_FOLDERS, data_root, pair_labels
from foveal.data.source import Record, Source, skip_damaged
from foveal.data.splits import OTHER, split_named, splits_below
from foveal.disk import user_path
from foveal.errors import InputError

log = logging.getLogger("foveal")

SPLITS = ("train", "val", "test")
CORNERS = ("xmin", "ymin", "xmax", "ymax")
_CLASS_LIST = re.compile(rb"\s*\S+ +-?[01]\s*$", re.MULTILINE)  # as in aeroplane_train.txt


def is_voc(source: Source) -> bool:
    """A folder is a VOC data set only to one who asks it for boxes."""
    if not os.path.isdir(source.path):
        return source.suffix == ".xml"
    return source.for_boxes and any(walk_images(source.path, [".xml"]))


def has_voc_files(source: Source) -> bool:
    """Whether any of a folder's XML files starts as VOC's do."""
    files = walk_images(source.path, [".xml"]) if source.for_boxes and os.path.isdir(source.path) else ()
    return any(re.search(rb"<annotation[\s>/]", Source(file).start(1000)) for file, _ in files)


def read_voc(source: Source) -> Iterator[Record]:
    path = Path(os.path.abspath(source.path))
    files, top = (find_images(path, [".xml"]), path) if path.is_dir() else ([path], path.parent)
    root = data_root(top)
    pictures = root / "JPEGImages" if (root / "JPEGImages").is_dir() else root
    if source.images is not None and (given := user_path(source.images).resolve()).is_dir():
        pictures = given
    pairs, lists_under = pair_labels(files, find_images(pictures)), cache(_split_lists)
    damaged: list[InputError] = []
    strangers, total = [], 0
    for file, folder_split in zip(files, splits_below(top, files), strict=True):
        if (annotation := parse_xml(file)).tag != "annotation":
            strangers.append(f"{file}: not Pascal VOC, whose outer element is <annotation>")
            continue
        fields = {"objects": [], "ignored": [], **stated_size(annotation)}
        for item in annotation.iterfind("object"):
            total += 1
            try:
                labelled = _object(file, item)
                fields["ignored" if labelled.fields["difficult"] else "objects"].append(labelled)
            except InputError as error:
                damaged.append(error)
        fields["image"] = _image(file, as_posix(annotation.findtext("filename", "")).name, pairs[file])
        # VOCdevkit has a folder for each year, with its own lists.
        year = file.parent.parent if file.parent.name.casefold() in LABEL_FOLDERS else root
        listed = (lists_under(root) or lists_under(year)) if file != path else {}
        for split in listed.get(file.stem, [OTHER if listed else folder_split]):
            yield Record(str(file), {**fields, "split": split})
    if len(strangers) == len(files):
        raise InputError(strangers[0])
    if strangers:
        log.warning("%s; skipped %d such files", strangers[0], len(strangers))
    skip_damaged(damaged, total)


def parse_xml(file: Path) -> Any:
    from lxml import etree

    try:
        return etree.fromstring(Source(file).read_bytes().lstrip(), etree.XMLParser(resolve_entities=False))
    except etree.XMLSyntaxError as error:
        raise InputError(f"{file}: not valid XML: {error.msg}") from None


def stated_size(annotation: Any) -> dict[str, Any]:
    size = [annotation.findtext(f"size/{side}", "").strip() for side in ("width", "height")]
    return {"size_wh": tuple(map(int, size))} if all(re.fullmatch(r"[1-9][0-9]{0,8}", side) for side in size) else {}


def voc_box(where: str, item: Any) -> Box:
    """VOC counts pixels from 1, and a box includes its last one."""
    record = Record(where, {"bndbox": [item.findtext(f"bndbox/{corner}") for corner in CORNERS]})
    x1, y1, x2, y2 = record.box("bndbox")
    return max(min(x1, x2) - 1, 0), max(min(y1, y2) - 1, 0), max(x1, x2), max(y1, y2)


def _object(file: Path, item: Any) -> Record:
    where = f"{file}, line {item.sourceline}"
    fields = {
        "label": item.findtext("name"),
        "difficult": item.findtext("difficult", "").strip().lower() in ("1", "true"),
    }
    if (shape := item.find("robndbox")) is not None and shape.find("cx") is not None:  # roLabelImg's, in radians
        record = Record(where, {part.tag: part.text for part in shape})
        x, y, width, height, angle = (record.number(key) for key in ("cx", "cy", "w", "h", "angle"))
        return Record(where, fields | {"box": turned(around(x, y, width, height), math.degrees(angle))})
    if shape is not None or (item.find("bndbox") is None and (shape := item.find("polygon")) is not None):
        numbers = [part.text for part in shape.iter("*") if part.tag[0] in "xy"]
        return Record(where, fields | {"box": outline(Record(where, {}), numbers)})
    for key in ("rotation", *UNCLEAR_ANGLES):  # CVAT writes a rotation as an attribute
        places = (key, f"bndbox/{key}", f"attributes/attribute[name='{key}']/value")
        fields[key] = next(filter(None, map(item.findtext, places)), "").strip()
    return Record(where, fields | {"box": voc_box(where, item)})


def _image(file: Path, stated: str, namesakes: list[Path]) -> str:
    """The image with the file's own stem comes first, since the name inside goes stale when the two are renamed."""
    if not namesakes:
        name = stated or f"{file.stem}.jpg"
        return str(file.with_name(name)) if file.with_name(name).is_file() else name
    first, *others = [image for image in namesakes if image.name == stated] or namesakes
    if others:
        raise InputError(f"{file}: could label {first} or {others[0]}; rename one")
    return str(first)


def _split_lists(root: Path) -> dict[str, list[str | None]]:
    """Each stem's splits. A list such as trainval.txt repeats others, so it counts only for a stem in none of them."""
    files = sorted((root / "ImageSets" / "Main").glob("[!.]*.txt")) or sorted((root / "ImageSets").glob("[!.]*.txt"))
    files = files or [file for file in sorted(root.glob("*.txt")) if split_named(file.stem)]
    lists = [(split_named(file.stem) or file.stem, Source(file)) for file in files]
    found: dict[str, list[str | None]] = defaultdict(list)
    for split, listing in sorted(lists, key=lambda item: (item[0] not in SPLITS, item[0] != "trainval")):
        if not _CLASS_LIST.match(listing.start(200)) or split in SPLITS:
            for stem in {image_stem(line) for _, line in listing.lines()}:
                if split in SPLITS or stem not in found:
                    found[stem].append(split)
    return found
