"""COCO captions and instances, and Karpathy's splits of COCO and Flickr."""

from collections.abc import Iterator
from typing import Any

from foveal.boxes import Box, xywh_to_xyxy
from foveal.data.source import Record, Source


def image_fields(image: Record) -> dict[str, Any]:
    return {"image": image.name("file_name"), "image_id": image.name("id")}


def size_fields(image: Record) -> dict[str, Any]:
    """The size of the image that the boxes were drawn on, where the file gives it."""
    size = image.fields.get("width"), image.fields.get("height")
    return {"size_wh": size} if all(isinstance(side, int | float) and side > 0 for side in size) else {}


def corners(annotation: Record) -> Box:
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
    captions: dict[str, list[Any]] = {name: [] for name in images}
    objects: dict[str, list[Any]] = {name: [] for name in images}
    crowds: dict[str, list[Any]] = {name: [] for name in images}
    for annotation in document.records("annotations") if document.has("annotations") else ():
        if "caption" in annotation.fields:
            annotation.follow("image_id", captions, "images").append(annotation.value("caption"))
        if annotation.has("bbox") or not ("caption" in annotation.fields or is_crowd(annotation)):
            label = annotation.follow("category_id", names, "categories")
            scored = {"score": annotation.value("score")} if annotation.has("score") else {}
            labelled = Record(annotation.where, {"label": label, "box": corners(annotation), **scored})
            annotation.follow("image_id", crowds if is_crowd(annotation) else objects, "images").append(labelled)
    kinds = {"captions": captions, "objects": objects, "ignored": crowds}
    labels = {key: lists for key, lists in kinds.items() if any(lists.values())}
    for name, image in images.items():
        own = {key: lists[name] for key, lists in labels.items()}
        yield Record(image.where, image_fields(image) | size_fields(image) | own)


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
