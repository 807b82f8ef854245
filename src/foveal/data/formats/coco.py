"""COCO captions and instances, and Karpathy's splits of COCO and Flickr."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from foveal.boxes import Box, xywh_to_xyxy
from foveal.data.geometry import UNCLEAR_ANGLES, around, outline, turned
from foveal.data.locate import exported_images
from foveal.data.source import Record, Source, brief, skip_damaged
from foveal.data.splits import OTHER_SPLIT_FIELDS, split_within
from foveal.errors import InputError

_SUBSET = re.compile(r"(?:instances|captions|person_keypoints|image_info)_(.+?)\.json.*")
_KEPT = ("score", "rotation", *UNCLEAR_ANGLES)


def image_fields(image: Record) -> dict[str, Any]:
    """LVIS gives only the address of each image. Where an export names a copy, Foveal reads the original."""
    key = next(filter(image.has, ("foveal_original", "file_name", "coco_url")), "file_name")
    return {"image": image.name(key), "image_id": image.name("id")}


def subset_of(path: Path) -> str | None:
    """`val2017` for instances_val2017.json. CVAT names its files in the same way."""
    return match[1] if (match := _SUBSET.fullmatch(path.name)) else None


def size_fields(image: Record) -> dict[str, Any]:
    """The size of the image that the boxes were drawn on, where the file gives it."""
    with suppress(InputError):
        size = round(image.number("width")), round(image.number("height"))
        return {"size_wh": size} if min(size) > 0 else {}
    return {}


def corners(annotation: Record) -> Box:
    """From `bbox`, as Detectron2's `bbox_mode` says to read it if that is there, or else from the outlines."""
    if annotation.has("outlines"):
        parts = annotation.items("outlines")
        return outline(annotation, chain.from_iterable(parts) if isinstance(parts[0], list) else parts)
    mode = str(annotation.fields.get("bbox_mode", 1)).removeprefix("BoxMode.")
    if mode in ("0", "XYXY_ABS"):
        return annotation.box("bbox")
    if mode in ("4", "XYWHA_ABS"):
        numbers = Record(annotation.where, dict(zip("xywha", annotation.items("bbox"), strict=False)))
        return turned(around(*map(numbers.number, "xywh")), numbers.number("a"))
    if mode not in ("1", "XYWH_ABS"):
        raise annotation.error(f"the bbox_mode {brief(mode)} is not one in pixels")
    box_xywh = annotation.box("bbox")
    if min(box_xywh[2:]) < 0:
        raise annotation.error(f"'bbox' is x, y, width, height, and has a negative side: {list(box_xywh)}")
    return xywh_to_xyxy(box_xywh)


def class_names(document: Record) -> dict[str, str]:
    """By category id."""
    categories = document.by_id("categories") if document.has("categories") else {}
    return {key: category.label("name") for key, category in categories.items()}


def is_crowd(annotation: Record) -> bool:
    return annotation.fields.get("iscrowd") in (1, "1")


def is_coco(source: Source) -> bool:
    return source.document.has("images") and not source.document.has("image")


def read_coco(source: Source) -> Iterator[Record]:
    """A file with no annotations, like those of COCO's test sets, gives images without labels."""
    document = source.document
    images, names = document.by_id("images"), class_names(document)
    labels: dict[str, dict[str, list[Any]]] = {
        key: {name: [] for name in images} for key in ("captions", "objects", "ignored")
    }
    damaged = []
    for annotation in document.records("annotations") if document.has("annotations") else ():
        try:
            if "caption" in annotation.fields:
                annotation.follow("image_id", labels["captions"], "images").append(annotation.value("caption"))
            if annotation.has("bbox") or not ("caption" in annotation.fields or is_crowd(annotation)):
                labelled = _object(annotation, names)
                key = "ignored" if is_crowd(annotation) or labelled.has("difficult") else "objects"
                annotation.follow("image_id", labels[key], "images").append(labelled)
        except InputError as error:
            damaged.append(error)
    skip_damaged(damaged, len(document.fields.get("annotations") or ()))
    for name, image in images.items():
        labels["ignored"][name] += _unfinished(image, names)
    held = {key: lists for key, lists in labels.items() if any(lists.values())}
    if "ignored" in held:
        held["objects"] = labels["objects"]
    fields = {name: image_fields(image) for name, image in images.items()}
    subset = subset_of(source.path) or split_within(source.path.name) or split_within(source.path.parent.name)
    paths = exported_images(source, [own["image"] for own in fields.values()], subset)
    for name, image in images.items():
        own = {key: lists[name] for key, lists in held.items()}
        own |= {key: image.fields[key] for key in ("split", *OTHER_SPLIT_FIELDS) if key in image.fields}
        yield Record(image.where, fields[name] | {"image": paths[fields[name]["image"]]} | size_fields(image) | own)


def _unfinished(image: Record, names: dict[str, str]) -> list[Record]:
    """LVIS lists the classes that are not boxed everywhere in an image, which is then like one crowd of each."""
    if not image.has("not_exhaustive_category_ids") or not (size := size_fields(image)):
        return []
    ids = [Record(image.where, {"id": number}).name("id") for number in image.items("not_exhaustive_category_ids")]
    return [Record(image.where, {"label": names[key], "box": (0, 0, *size["size_wh"])}) for key in ids if key in names]


def _object(annotation: Record, names: dict[str, str]) -> Record:
    """CVAT keeps a box's rotation among its `attributes`, and VOC's difficult objects are converted to `ignore`."""
    fields = {"label": annotation.follow("category_id", names, "categories"), "box": corners(annotation)}
    given = annotation.fields
    if isinstance(attributes := given.get("attributes"), dict):
        given = {"rotation": attributes.get("rotation"), "difficult": attributes.get("difficult"), **given}
    if (given.get("ignore") or given.get("difficult")) in (1, "1") and not is_crowd(annotation):
        return Record(annotation.where, {**fields, "difficult": True})
    return Record(annotation.where, fields | {key: given[key] for key in _KEPT if key in given})


def is_karpathy(source: Source) -> bool:
    images = source.document.fields.get("images")
    return isinstance(images, list) and any(isinstance(image, dict) and "sentences" in image for image in images)


def read_karpathy(source: Source) -> Iterator[Record]:
    for image in source.document.records("images"):
        folder, name, split = image.optional_name("filepath"), image.name("filename"), image.name("split")
        fields = {
            "image": f"{folder}/{name}" if folder else name,
            "image_id": image.optional_name("cocoid") or image.optional_name("imgid"),
            "split": "train" if split == "restval" else split,
            "captions": image.each("sentences", "raw"),
        }
        yield Record(image.where, fields)
