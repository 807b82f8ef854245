"""Writes images with their boxes as COCO JSON, YOLO labels, CSV or Parquet. Boxes are of the upright image."""

import csv
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from foveal.boxes import Box, Floats, to_unit
from foveal.data.write import to_json

log = logging.getLogger("foveal")

COLUMNS = ("image", "width", "height", "label", "score", "x1", "y1", "x2", "y2", "caption")
VECTOR_COLUMNS = ("image_vector", "box_vector")
ROW_GROUP = 5000
VALIDATE_EVERY = 10
_FORMULA = re.compile(r"[\s=+\-@\uff1d\uff0b\uff0d\uff20]")  # how a cell starts that a spreadsheet may evaluate


@dataclass(frozen=True, eq=False)
class Item:
    """One image. `scores` is empty for boxes that a person vouches for."""

    path: Path
    size_wh: tuple[int, int]
    boxes: Sequence[Box] = ()
    labels: Sequence[str] = ()
    scores: Sequence[float] = ()
    caption: str | None = None
    vector: Floats | None = None  # D
    features: Floats | None = None  # boxes x D


def _rows(items: Iterable[Item], root: Path) -> Iterator[dict[str, Any]]:
    """A row for each box, and one for an image that has none."""
    for item in items:
        name = item.path.relative_to(root).as_posix()
        if (text := _utf8(name)) != name:
            log.warning("%s: its name is not UTF-8, so it is written as %s", item.path, text)
        image = {"image": text, "width": item.size_wh[0], "height": item.size_wh[1], "caption": item.caption}
        image["image_vector"] = item.vector
        if not item.boxes:
            yield image
        for at, box in enumerate(item.boxes):
            corners = dict(zip(("x1", "y1", "x2", "y2"), box, strict=True))
            yield image | corners | {"label": _utf8(item.labels[at]), **_details(item, at, "box_vector")}


def _details(item: Item, at: int, vector_key: str) -> dict[str, Any]:
    score = {"score": item.scores[at]} if item.scores else {}
    return score | ({} if item.features is None else {vector_key: item.features[at]})


def _utf8(text: str) -> str:
    return os.fsencode(text).decode(errors="backslashreplace")


def _short(fields: dict[str, Any]) -> dict[str, Any]:
    """Vectors as text hold the five decimals that their stored form has."""
    return {key: value.astype(float).round(5) if hasattr(value, "astype") else value for key, value in fields.items()}


def write_coco(out: Path, items: Iterable[Item], root: Path, classes: Sequence[str]) -> None:
    """An image's caption and vector are further keys of its entry, which COCO's readers pass over."""
    ids = {name: number for number, name in enumerate(classes, 1)}
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number, item in enumerate(items, 1):
        extras = {key: value for key in ("caption", "vector") if (value := getattr(item, key)) is not None}
        name, (width, height) = item.path.relative_to(root).as_posix(), item.size_wh
        images.append({"id": number, "file_name": name, "width": width, "height": height, **_short(extras)})
        for at, (x1, y1, x2, y2) in enumerate(item.boxes):
            box_xywh = [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)]
            annotations.append(
                {"id": len(annotations) + 1, "image_id": number, "category_id": ids[item.labels[at]]}
                | {"bbox": box_xywh, "area": round(box_xywh[2] * box_xywh[3], 2), "iscrowd": 0, "segmentation": []}
                | _short(_details(item, at, "vector"))
            )
    categories = [{"id": number, "name": name, "supercategory": ""} for name, number in ids.items()]
    document = {"info": {"description": "Exported by Foveal"}, "licenses": [], "categories": categories}
    out.write_text(to_json(document | {"images": images, "annotations": annotations}) + "\n", encoding="ascii")


def harmless(text: str, guard: str = "'") -> str:
    """Text for a cell, which no spreadsheet takes for a formula."""
    return guard + text if _FORMULA.match(text) else text


def write_csv(out: Path, items: Iterable[Item], root: Path, vectors: bool) -> None:
    """Text that a spreadsheet would run is made harmless: a path by a leading ./, and words by an apostrophe."""
    # Without the byte order mark, Excel takes UTF-8 for the local code page.
    with out.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS + VECTOR_COLUMNS * vectors, extrasaction="ignore")
        writer.writeheader()
        for row in map(_short, _rows(items, root)):
            for key, guard in (("image", "./"), ("label", "'"), ("caption", "'")):
                row[key] = harmless(row.get(key) or "", guard)
            writer.writerow(row | {key: to_json(row[key]) for key in VECTOR_COLUMNS if row.get(key) is not None})


def write_parquet(out: Path, items: Iterable[Item], root: Path, vectors: bool) -> None:
    import pyarrow
    from pyarrow.parquet import ParquetWriter

    types = dict.fromkeys(COLUMNS, pyarrow.float64()) | dict.fromkeys(("width", "height"), pyarrow.int32())
    types |= dict.fromkeys(("image", "label", "caption"), pyarrow.string())
    types |= dict.fromkeys(VECTOR_COLUMNS * vectors, pyarrow.list_(pyarrow.float32()))
    schema, rows = pyarrow.schema(types), _rows(items, root)
    with out.open("wb") as file, ParquetWriter(file, schema, compression="zstd") as writer:
        while group := list(islice(rows, ROW_GROUP)):
            writer.write_table(pyarrow.Table.from_pylist(group, schema))


def write_yolo(
    out: Path, items: Iterable[Item], root: Path, classes: Sequence[str], copy: Callable[[Path, Path], Path]
) -> None:
    """A new folder of images/, labels/ and data.yaml. `copy` writes an image under a stem, and gives its path."""
    import yaml

    ids = {name: number for number, name in enumerate(classes)}
    for part in ("images", "labels"):
        (out / part).mkdir(parents=True)
    taken: set[str] = set()
    sources = {}
    for item in items:
        name = item.path.relative_to(root)
        # Labels are paired with images by stem, in one flat folder, and some file systems ignore case.
        stem = plain = re.sub(r"[^A-Za-z0-9_-]", "_", name.with_suffix("").as_posix())[-120:]
        while stem.lower() in taken:
            stem = f"{plain}-{len(taken) + 1}" if stem == plain else f"{stem}_"
        taken.add(stem.lower())
        sources[copy(item.path, out / "images" / stem).name] = name.as_posix()
        lines = [
            f"{ids[label]} {(x1 + x2) / 2:.6f} {(y1 + y2) / 2:.6f} {x2 - x1:.6f} {y2 - y1:.6f}\n"
            for label, (x1, y1, x2, y2) in zip(item.labels, to_unit(item.boxes, item.size_wh).tolist(), strict=True)
        ]
        (out / "labels" / f"{stem}.txt").write_text("".join(lines), encoding="ascii")
    names = list(sources)
    held_out = set(names[::-VALIDATE_EVERY])
    for split, chosen in (("train", set(names) - held_out or held_out), ("val", held_out)):
        (out / f"{split}.txt").write_text("".join(f"./images/{name}\n" for name in sorted(chosen)), encoding="ascii")
    description = {"train": "train.txt", "val": "val.txt", "nc": len(classes), "names": [*map(_utf8, classes)]}
    (out / "data.yaml").write_text(yaml.safe_dump(description, sort_keys=False), encoding="ascii")
    (out / "sources.json").write_text(to_json(sources) + "\n", encoding="ascii")
