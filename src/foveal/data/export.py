"""Writes images with their boxes as COCO JSON, YOLO labels, CSV or Parquet. Boxes are of the upright image."""

import csv
import logging
import os
import re
import shutil
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
from more_itertools import chunked

from foveal.boxes import Box, Floats, to_unit, xyxy_to_cxcywh, xyxy_to_xywh
from foveal.data.write import to_json

log = logging.getLogger("foveal")

COLUMNS = ("image", "width", "height", "label", "score", "x1", "y1", "x2", "y2", "caption")
VECTOR_COLUMNS = ("image_vector", "box_vector")
ROW_GROUP = 5000
VALIDATE_EVERY = 10
Polygons = Sequence[Sequence[float]]  # a thing's parts, each as x1, y1, x2, y2, ... in pixels
_FORMULA = re.compile(r"[\s=+\-@\uff1d\uff0b\uff0d\uff20]")  # how a cell starts that a spreadsheet may evaluate


@dataclass(frozen=True, eq=False)
class Item:
    """One image. A box that a person vouches for has no score."""

    path: Path
    size_wh: tuple[int, int]
    boxes: Sequence[Box] = ()
    labels: Sequence[str] = ()
    scores: Sequence[float | None] = ()
    caption: str | None = None
    vector: Floats | None = None  # D
    features: Floats | None = None  # boxes x D
    polygons: Sequence[Polygons] = ()  # for each box, or for none
    unfinished: Sequence[str] = ()  # the labels of which it may have further instances that have no box

    def name(self, root: Path) -> str:
        return self.path.as_posix().removeprefix(root.as_posix()).lstrip("/")  # `relative_to` takes ten times as long

    def each_box(self) -> Iterator[tuple[Box, str, float | None, Floats | None]]:
        """With its label, and its score and vector where the item has those."""
        nothing = [None] * len(self.boxes)
        features = nothing if self.features is None else self.features
        return zip(self.boxes, self.labels, self.scores or nothing, features, strict=True)


def _rows(items: Iterable[Item], root: Path) -> Iterator[tuple[Any, ...]]:
    """A row for each box, and one for an image that has none: COLUMNS, then VECTOR_COLUMNS."""
    for item in items:
        name = item.name(root)
        if (text := _utf8(name)) != name:
            log.warning("%s: its name is not UTF-8, so it is written as %s", item.path, text)
        if not item.boxes:
            yield text, *item.size_wh, *[None] * 6, item.caption, item.vector, None
        for box, label, score, vector in item.each_box():
            yield text, *item.size_wh, _utf8(label), score, *box, item.caption, item.vector, vector


def _utf8(text: str) -> str:
    return text if text.isascii() else os.fsencode(text).decode(errors="backslashreplace")


def _short(vector: Floats | None) -> np.ndarray | None:
    """A vector as text holds the five decimals that its stored form has."""
    return None if vector is None else vector.astype(float).round(5)


def _given(**fields: Any) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def write_coco(
    out: Path, items: Iterable[Item], root: Path, classes: Sequence[str], copy: Callable[[Path, str], str | None]
) -> None:
    """An image's caption and vector are further keys of its entry, which COCO's readers pass over.

    If other tools need it, `copy` writes an image under a stem, and gives the name by which they find the copy.
    The annotations follow the images, so they wait in a file of their own and not in memory.
    """
    ids, numbers = {name: number for number, name in enumerate(classes, 1)}, count(1)
    categories = [{"id": number, "name": name, "supercategory": ""} for name, number in ids.items()]
    head = to_json({"info": {"description": "Exported by Foveal"}, "licenses": [], "categories": categories})

    def annotations(item: Item, image_id: int) -> Iterator[dict[str, Any]]:
        outlines = item.polygons or [()] * len(item.boxes)
        for (box, label, score, vector), polygons in zip(item.each_box(), outlines, strict=True):
            _, _, width, height = box_xywh = xyxy_to_xywh(box)
            yield {
                "id": next(numbers),
                "image_id": image_id,
                "category_id": ids[label],
                "bbox": box_xywh,
                "area": round(sum(map(_area, polygons)) if polygons else width * height, 2),
                "iscrowd": 0,
                "segmentation": polygons,
                **_given(score=score, vector=_short(vector)),
            }

    with out.open("wb") as file, tempfile.TemporaryFile(dir=out.parent) as waiting:
        file.write(f'{head[:-1]}, "images": ['.encode())
        for number, item in enumerate(items, 1):
            name, (width, height) = item.name(root), item.size_wh
            image = {"id": number, "file_name": name, "width": width, "height": height}
            if copied := copy(item.path, f"{number}-{_plain_stem(name)}"):
                image |= {"file_name": copied, "foveal_original": name}
            if item.unfinished:  # as LVIS says it
                image["not_exhaustive_category_ids"] = [ids[label] for label in item.unfinished]
            image |= _given(caption=item.caption, vector=_short(item.vector))
            file.write(b", " * (number > 1) + to_json(image).encode())
            if item.boxes:
                waiting.write(b", " * (waiting.tell() > 0) + to_json([*annotations(item, number)])[1:-1].encode())
        file.write(b'], "annotations": [')
        waiting.seek(0)
        shutil.copyfileobj(waiting, file)
        file.write(b"]}\n")


def _area(polygon: Sequence[float]) -> float:
    x, y = np.reshape(polygon, (-1, 2)).T
    return float(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2)


def harmless(text: str, guard: str = "'") -> str:
    """Text for a cell, which no spreadsheet takes for a formula."""
    return guard + text if _FORMULA.match(text) else text


def write_csv(out: Path, items: Iterable[Item], root: Path, vectors: bool) -> None:
    """Text that a spreadsheet would run is made harmless: a path by a leading ./, and words by an apostrophe."""
    # Without the byte order mark, Excel takes UTF-8 for the local code page.
    with out.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS + VECTOR_COLUMNS * vectors)
        for name, width, height, label, *numbers, caption, image_vector, box_vector in _rows(items, root):
            row = [harmless(name, "./"), width, height, harmless(label or ""), *numbers, harmless(caption or "")]
            if vectors:
                row += ["" if vector is None else to_json(_short(vector)) for vector in (image_vector, box_vector)]
            writer.writerow(row)


def write_parquet(out: Path, items: Iterable[Item], root: Path, vectors: bool) -> None:
    import pyarrow
    from pyarrow.parquet import ParquetWriter

    types = dict.fromkeys(COLUMNS, pyarrow.float64()) | dict.fromkeys(("width", "height"), pyarrow.int32())
    types |= dict.fromkeys(("image", "label", "caption"), pyarrow.string())
    types |= dict.fromkeys(VECTOR_COLUMNS * vectors, pyarrow.list_(pyarrow.float32()))
    schema = pyarrow.schema(types)
    # A dictionary and statistics of the vectors' numbers would double the time, and make the file larger.
    options = {"compression": "zstd", "use_dictionary": COLUMNS, "write_statistics": COLUMNS}
    with out.open("wb") as file, ParquetWriter(file, schema, **options) as writer, ThreadPoolExecutor(1) as thread:
        writing = None  # each group is compressed while the next is gathered
        for rows in chunked(_rows(items, root), ROW_GROUP):
            table = pyarrow.table(dict(zip(types, zip(*rows, strict=True), strict=False)), schema)
            if writing:
                writing.result()
            writing = thread.submit(writer.write_table, table)
        if writing:
            writing.result()


def _plain_stem(name: str) -> str:
    """Some systems fail beyond ASCII."""
    letters = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", os.path.splitext(name)[0]))
    return re.sub(r"[^A-Za-z0-9_-]+", "_", letters)[-120:]


def _free_stem(name: str, taken: set[str]) -> str:
    """Labels are paired with images by stem, in one flat folder. Some systems ignore case."""
    stem = plain = _plain_stem(name)
    while stem.lower() in taken:
        stem = f"{plain}-{len(taken) + 1}" if stem == plain else f"{stem}_"
    taken.add(stem.lower())
    return stem


def _held_out(labels: dict[str, tuple[str, ...]]) -> set[str]:
    """Every tenth image, once they are in order of their rarest class, so that each class gives its share."""
    counts = Counter(chain.from_iterable(labels.values()))
    rarest = {name: min(((counts[label], label) for label in own), default=(0, "")) for name, own in labels.items()}
    return set(sorted(labels, key=rarest.__getitem__)[::-VALIDATE_EVERY])


def _yolo_numbers(item: Item) -> list[list[float]]:
    """For each object, its box as centre and size, or else its outline, in fractions of the image."""
    if not item.polygons:
        return xyxy_to_cxcywh(to_unit(item.boxes, item.size_wh)).tolist()
    return [(_joined(polygons) / item.size_wh).ravel().tolist() for polygons in item.polygons]


def _joined(polygons: Polygons) -> np.ndarray:
    """YOLO has one outline for an object, so its parts are joined by lines that go there and back."""
    first, *others = (np.reshape(polygon, (-1, 2)) for polygon in polygons)
    return np.vstack([first, *(points for part in others for points in (first[:1], part, part[:1], first[:1]))])


def write_yolo(
    out: Path, items: Iterable[Item], root: Path, classes: Sequence[str], copy: Callable[[Path, Path], Path]
) -> None:
    """A new folder of images/, labels/ and data.yaml. `copy` writes an image under a stem, and gives its path.

    Trainers take whatever has no box for background, so an unfinished image is in neither of their lists.
    """
    import yaml

    ids = {name: number for number, name in enumerate(classes)}
    for part in ("images", "labels"):
        (out / part).mkdir(parents=True)
    taken: set[str] = set()
    sources, labels = {}, {}  # by the copy's name
    model_labelled = False
    for item in items:
        model_labelled |= any(score is not None for score in item.scores)
        stem = _free_stem(item.name(root), taken)
        name = copy(item.path, out / "images" / stem).name
        sources[name] = item.name(root)
        if not item.unfinished:
            labels[name] = tuple(set(item.labels))
        lines = [
            " ".join([str(ids[label]), *map("{:.6f}".format, numbers)]) + "\n"
            for label, numbers in zip(item.labels, _yolo_numbers(item), strict=True)
        ]
        (out / "labels" / f"{stem}.txt").write_text("".join(lines), encoding="ascii")
    held_out = _held_out(labels)
    splits = {"train": labels.keys() - held_out or held_out, "val": held_out}
    if unfinished := sources.keys() - labels.keys():
        splits["unfinished"] = unfinished
    for split, chosen in splits.items():
        (out / f"{split}.txt").write_text("".join(f"./images/{name}\n" for name in sorted(chosen)), encoding="ascii")
    description = {"train": "train.txt", "val": "val.txt", "nc": len(classes), "names": [*map(_utf8, classes)]}
    description |= {"model_labelled": True} if model_labelled else {}
    (out / "data.yaml").write_text(yaml.safe_dump(description, sort_keys=False), encoding="ascii")
    (out / "sources.json").write_text(to_json(sources) + "\n", encoding="ascii")
