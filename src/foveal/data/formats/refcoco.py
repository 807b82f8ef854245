"""RefCOCO, RefCOCO+ and RefCOCOg: a `refs(...).p` pickle, with the `instances.json` beside it."""

import io
import logging
import pickle
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NoReturn

from foveal.data.formats.coco import class_names, corners, image_fields, is_crowd, size_fields
from foveal.data.rows import Object
from foveal.data.source import Record, Source, brief
from foveal.errors import InputError

log = logging.getLogger("foveal")


class _PlainUnpickler(pickle.Unpickler):
    """Loads lists, dictionaries, text and numbers. A pickle reaches code only through `find_class`."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {brief(f'{module}.{name}')}, and Foveal runs no code from a pickle")


def is_refcoco(source: Source) -> bool:
    return source.suffix in (".p", ".pkl", ".pickle")


def _refs(source: Source) -> list[Any]:
    content = source.read_bytes()
    try:
        refs = _PlainUnpickler(io.BytesIO(content), encoding="latin-1").load()  # they were written by Python 2
    except Exception as error:  # a damaged pickle raises almost anything
        raise InputError(f"{source.path}: not a readable refs pickle: {error}") from None
    if not isinstance(refs, list):
        raise InputError(f"{source.path}: expected a list of refs, got {brief(refs)}")
    return refs


def _candidates(instances: Record, annotations: dict[str, Record]) -> dict[str, tuple[Object, ...]]:
    """Each image's objects, without crowds and empty boxes."""
    names, objects = class_names(instances), defaultdict(list)
    for annotation in annotations.values():
        x1, y1, x2, y2 = box = corners(annotation)
        if x2 > x1 and y2 > y1 and not is_crowd(annotation):
            label = annotation.follow("category_id", names, "categories")
            objects[annotation.name("image_id")].append(Object(label, box))
    return {image_id: tuple(found) for image_id, found in objects.items()}


def read_refcoco(source: Source) -> Iterator[Record]:
    refs = _refs(source)
    if not (beside := source.beside("instances.json")):
        raise InputError(f"{source.path}: its boxes are in instances.json, which must be in the same folder")
    instances = beside.document
    images, annotations = instances.by_id("images"), instances.by_id("annotations")
    candidates = _candidates(instances, annotations)
    folder = source.path.absolute().parent.name.lower()
    for number, value in enumerate(refs, 1):
        ref = Record.of(f"{source.path}, ref {number}", value)
        annotation = ref.follow("ann_id", annotations, f"annotations of {beside.path}")
        image = annotation.follow("image_id", images, "images")
        if ref.name("image_id") != image.name("id"):
            raise ref.error(f"its annotation is in another image, so {beside.path} belongs to other data")
        shared = image_fields(image) | size_fields(image)
        shared |= {
            "split": ref.name("split"),
            "box": corners(annotation),
            "candidates": candidates.get(image.name("id"), ()),
            "source": folder if folder.startswith("refcoco") else None,
        }
        for sentence in ref.records("sentences"):
            if expression := sentence.fields.get("sent") or sentence.value("raw"):
                yield Record(sentence.where, shared | {"expression": expression})
            else:
                log.warning("%s: skipped: blank expression", sentence.where)
