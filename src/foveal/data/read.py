"""Reads labelled data of any known format into rows, and checks all of it before any work starts."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from foveal.data.formats import read_records
from foveal.data.kinds import KINDS, Check
from foveal.data.locate import Locator
from foveal.data.precomputed import FeatureLocator
from foveal.data.rows import ExpressionRow, ImageRow, RegionRow, Row
from foveal.data.source import Record, Source, brief
from foveal.disk import StrPath
from foveal.errors import InputError


def read_rows(
    path: StrPath,
    kind: type[Row],
    *,
    images: StrPath | None = None,
    split: str | None = None,
    labelled: bool = True,
    need_images: bool = True,
) -> list[Row]:
    """Read a data file, or a folder of images, as rows of one kind.

    `images` is the folder to look for the images in, in place of the file's own. `split` names one split, or
    several joined by commas. With `labelled=False` the labels may be absent, and with `need_images=False` the
    image files may be.
    """
    source = Source(Path(path).expanduser(), kind, images)
    records = _in_split(read_records(source), split, source.path)
    held = _kinds(records)
    if labelled and held and kind not in held and not (kind is ExpressionRow and RegionRow in held):
        raise records[0].error(
            f"expected {KINDS[kind].name}, in a field named {KINDS[kind].marks[0]!r}; "
            f"found {KINDS[held[0]].name}, with the fields {brief(list(records[0].fields))}"
        )
    check = Check(labelled)
    built = [(record, fields) for record in records for fields in KINDS[kind].build(record, check)]
    check.finish(source.path)
    if not built:
        raise InputError(f"{source.path}: no row has a usable label")
    locator = _locator(source.path, images, any_suffix=not KINDS[kind].in_pixels)
    paths = _image_paths([record for record, _ in built], locator, need_images)
    if need_images and KINDS[kind].in_pixels:
        for image, (record, _) in dict(zip(paths, built, strict=True)).items():
            _check_size(image, record)
    rows = [
        {"image": image, "image_id": record.optional_name("image_id"), **fields}
        for image, (record, fields) in zip(paths, built, strict=True)
    ]
    return [kind(**row) for row in (_joined(rows) if KINDS[kind].per_image else rows)]


def row_kind(path: StrPath, *, images: StrPath | None = None, split: str | None = None) -> type[ImageRow]:
    """The kind of rows that a file or folder holds: ImageRow if it has no labels.

    It takes the options of `read_rows` so that callers can pass them on; only `split` can change the answer.
    """
    source = Source(Path(path).expanduser(), images=images)
    records = read_records(source)
    if split is not None:
        records = _in_split(records, split, source.path)
    if not (held := _kinds(records)):
        raise records[0].error(f"'image' is missing; found {brief(list(records[0].fields))}")
    return held[0]


def _kinds(records: list[Record]) -> list[type[ImageRow]]:
    return [kind for kind, entry in KINDS.items() if any(row.has(mark) for row in records for mark in entry.marks)]


def _in_split(records: list[Record], split: str | None, path: Path) -> list[Record]:
    names = [record.optional_name("split") for record in records]
    present = dict.fromkeys(name for name in names if name)
    listing = ", ".join(brief(name) for name in present)
    if split is None:
        if len({name and name.casefold() for name in names}) > 1:
            rest = " and rows with no split" if None in names else ""
            raise InputError(f"{path}: holds the splits {listing}{rest}; choose one with --split")
        return records
    if not present:
        raise InputError(f"{path}: has no splits, so --split {brief(split)} cannot be applied; leave it out")
    wanted = {name.strip().casefold() for name in split.split(",")}
    if unknown := wanted - {name.casefold() for name in present}:
        raise InputError(f"{path}: has no split {brief(min(unknown))}; it has {listing}")
    return [record for record, name in zip(records, names, strict=True) if name and name.casefold() in wanted]


def _locator(path: Path, images: StrPath | None, any_suffix: bool) -> Locator | FeatureLocator:
    if images is None:
        return Locator(path if path.is_dir() else path.parent, search=False, any_suffix=False)
    folder = Path(images).expanduser()
    if features := FeatureLocator.of(folder):
        return features
    if not folder.is_dir():
        raise InputError(f"--images {folder}: not a folder, nor a TSV file of features")
    return Locator(folder, search=True, any_suffix=any_suffix)


def _image_paths(records: list[Record], locator: Locator | FeatureLocator, need_images: bool) -> list[Path]:
    found = [locator.find(record) for record in records]
    missing = [record for record, image in zip(records, found, strict=True) if image is None]
    if missing and need_images:
        others = len({record.name("image") for record in missing}) - 1
        raise missing[0].error(
            f"the image {brief(missing[0].name('image'))} is not in {locator.root}"
            + (f", nor are {others} more" if others else "")
            + ("" if locator.search else "; if the images are elsewhere, give their folder with --images")
        )
    return [image or locator.literal(record.name("image")) for record, image in zip(records, found, strict=True)]


def _check_size(image: Path, record: Record) -> None:
    """Refuse a resized copy, where the data says what size its boxes were drawn on."""
    stated = record.fields.get("size_wh")
    if isinstance(stated, tuple):
        # An image that cannot be opened is reported, with its cause, by the code that decodes it.
        with suppress(OSError, Image.DecompressionBombError), Image.open(image) as opened:
            if sorted(opened.size) != sorted(stated):
                raise record.error(
                    f"its boxes are for a {stated[0]}x{stated[1]} image, but {image} is {opened.width}x{opened.height}"
                )


def _joined(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """One row for each image, with the labels of all its rows."""
    by_image: dict[Path, dict[str, Any]] = {}
    for row in rows:
        first = by_image.setdefault(row["image"], row)
        if first is row:
            continue
        for key, labels in row.items():
            if isinstance(labels, tuple):
                # Two people may write the same caption, but a box that is listed twice is still one box.
                first[key] += tuple(label for label in labels if isinstance(label, str) or label not in first[key])
    return list(by_image.values())
