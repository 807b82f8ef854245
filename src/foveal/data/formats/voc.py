"""Pascal VOC: an XML file for each image, in the challenge's own folders or beside the images, as labelImg saves it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from foveal.data.folders import find_images, walk_images
from foveal.data.locate import as_posix, image_stem
from foveal.data.source import Record, Source
from foveal.errors import InputError

SPLITS = ("train", "val", "test")
CORNERS = ("xmin", "ymin", "xmax", "ymax")

Namesakes = dict[tuple[Path, str], list[Path]]  # the images of a stem, at any depth under a folder


def is_voc(source: Source) -> bool:
    """A folder is a VOC data set only to one who asks it for boxes."""
    if not os.path.isdir(source.path):
        return source.suffix == ".xml"
    return source.for_boxes and any(walk_images(source.path, [".xml"]))


def read_voc(source: Source) -> Iterator[Record]:
    path = source.path.absolute()
    files, root = (find_images(path, [".xml"]), path) if path.is_dir() else ([path], path.parent)
    root = root.parent if root.name.casefold() == "annotations" else root
    namesakes: Namesakes = defaultdict(list)
    for image in find_images(root / "JPEGImages" if (root / "JPEGImages").is_dir() else root):
        for folder in image.parents[: len(image.parts) - len(root.parts)]:
            namesakes[folder, image.stem].append(image)
    splits_under = cache(_splits)
    for file in files:
        annotation = _parse(file)
        fields: dict[str, Any] = {"objects": [], "ignored": []}
        for item in annotation.iterfind("object"):
            difficult = item.findtext("difficult", "").strip().lower() in ("1", "true")
            fields["ignored" if difficult else "objects"].append(_object(file, item, difficult))
        size = [annotation.findtext(f"size/{side}", "").strip() for side in ("width", "height")]
        if all(re.fullmatch(r"[1-9][0-9]{0,8}", side) for side in size):
            fields["size_wh"] = tuple(map(int, size))
        fields["image"] = _image(file, as_posix(annotation.findtext("filename", "")).name, namesakes)
        # VOCdevkit has a folder for each year, with its own lists.
        splits = (splits_under(root) or splits_under(file.parent.parent)) if file != path else {}
        for split in splits.get(file.stem, ["other" if splits else None]):
            yield Record(str(file), {**fields, "split": split})


def _parse(file: Path) -> Any:
    from lxml import etree

    try:
        annotation = etree.fromstring(Source(file).read_bytes().lstrip(), etree.XMLParser(resolve_entities=False))
    except etree.XMLSyntaxError as error:
        raise InputError(f"{file}: not valid XML: {error.msg}") from None
    if annotation.tag != "annotation":
        raise InputError(f"{file}: not Pascal VOC, whose outer element is <annotation>")
    return annotation


def _object(file: Path, item: Any, difficult: bool) -> Record:
    """VOC counts pixels from 1, and a box includes its last one."""
    corners = [item.findtext(f"bndbox/{corner}") for corner in CORNERS]
    record = Record(f"{file}, line {item.sourceline}", {"bndbox": corners})
    x1, y1, x2, y2 = record.box("bndbox")
    box = max(x1 - 1, 0), max(y1 - 1, 0), x2, y2
    return Record(record.where, {"label": item.findtext("name"), "box": box, "difficult": difficult})


def _image(file: Path, stated: str, namesakes: Namesakes) -> str:
    """The nearest image with the file's own stem, since the name inside goes stale when the two are renamed."""
    nearest = next(filter(None, (namesakes.get((folder, file.stem)) for folder in file.parents)), None)
    if not nearest:
        return stated or f"{file.stem}.jpg"
    first, *others = [image for image in nearest if image.name == stated] or nearest
    if others:
        raise InputError(f"{file}: could label {first} or {others[0]}; rename one")
    return str(first)


def _splits(root: Path) -> dict[str, list[str | None]]:
    """Each stem's splits. trainval.txt repeats two of the lists, so it counts only for a stem that is in no other."""
    found: dict[str, list[str | None]] = defaultdict(list)
    for split in (*SPLITS, "trainval"):
        if (listing := root / "ImageSets" / "Main" / f"{split}.txt").is_file():
            for stem in {image_stem(line) for _, line in Source(listing).lines()}:
                if split in SPLITS or stem not in found:
                    found[stem].append(split)
    return found
