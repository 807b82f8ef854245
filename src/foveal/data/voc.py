"""Pascal VOC: an XML file for each image, in the challenge's own folders or beside the images, as labelImg saves it."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from foveal.data.folders import find_images
from foveal.data.locate import as_posix
from foveal.data.rows import BoxRow
from foveal.data.source import Format, Record, Source, reading
from foveal.errors import InputError

SPLITS = ("train", "val", "test")
CORNERS = ("xmin", "ymin", "xmax", "ymax")


def _files(source: Source) -> list[Path]:
    """A folder is a VOC data set only to one who asks it for boxes."""
    if not os.path.isdir(source.path):
        return [source.path.absolute()] * (source.suffix == ".xml")
    found = source.path.absolute().rglob("*.[xX][mM][lL]") if source.wanted is BoxRow else ()
    depth = len(source.path.absolute().parts)
    return sorted(path for path in found if not any(part.startswith(".") for part in path.parts[depth:]))


def read_voc(source: Source) -> Iterator[Record]:
    files = _files(source)
    root = source.path.absolute() if source.path.is_dir() else files[0].parent
    root = root.parent if root.name.casefold() == "annotations" else root
    by_stem = defaultdict(list)
    for image in find_images(root / "JPEGImages" if (root / "JPEGImages").is_dir() else root):
        by_stem[image.stem].append(image)
    splits = _splits(root / "ImageSets" / "Main") if source.path.is_dir() else {}
    for file in files:
        annotation = _parse(file)
        if annotation.tag != "annotation":
            raise InputError(f"{file}: not Pascal VOC, whose outer element is <annotation>")
        fields: dict[str, Any] = {"objects": [], "ignored": []}
        for item in annotation.iterfind("object"):
            fields["ignored" if item.findtext("difficult", "").strip() == "1" else "objects"].append(
                _object(file, item)
            )
        size = [annotation.findtext(f"size/{side}", "").strip() for side in ("width", "height")]
        if all(side.isdecimal() and int(side) for side in size):
            fields["size_wh"] = tuple(map(int, size))
        fields["image"] = _image(file, as_posix(annotation.findtext("filename", "")).name, by_stem[file.stem])
        for split in splits.get(file.stem, [None]):
            yield Record(str(file), {**fields, "split": split or ("other" if splits else None)})


def _parse(file: Path) -> Any:
    from lxml import etree

    try:
        with reading(file):
            return etree.fromstring(file.read_bytes().lstrip(), etree.XMLParser(resolve_entities=False))
    except etree.XMLSyntaxError as error:
        raise InputError(f"{file}: not valid XML: {error.msg}") from None


def _object(file: Path, item: Any) -> Record:
    """VOC counts pixels from 1, and a box includes its last one."""
    corners = [item.findtext(f"bndbox/{corner}") for corner in CORNERS]
    record = Record(f"{file}, line {item.sourceline}", {"bndbox": corners})
    x1, y1, x2, y2 = record.box("bndbox")
    return Record(record.where, {"label": item.findtext("name"), "box": (max(x1 - 1, 0), max(y1 - 1, 0), x2, y2)})


def _image(file: Path, stated: str, namesakes: list[Path]) -> str:
    """The image with the file's own stem, since the name inside goes stale when the two are renamed."""
    if not namesakes:
        return stated or f"{file.stem}.jpg"
    nearness = {image: (len(os.path.commonpath([image, file])), image.name == stated) for image in namesakes}
    first, *others = (image for image in namesakes if nearness[image] == max(nearness.values()))
    if others:
        raise InputError(f"{file}: could label {first} or {others[0]}; rename one")
    return str(first)


def _splits(folder: Path) -> dict[str, list[str | None]]:
    found: dict[str, list[str | None]] = defaultdict(list)
    for split in SPLITS:
        if (listing := folder / f"{split}.txt").is_file():
            for _, line in Source(listing).lines():
                found[line.strip()].append(split)
    return found


FORMATS = (Format("Pascal VOC XML", lambda source: bool(_files(source)), read_voc),)
