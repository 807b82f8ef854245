"""Reads labelled data of any known format into rows, and checks all of it before any work starts."""

import logging
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from foveal.data.formats.registry import building, has_label_files, read_records
from foveal.data.headers import UNREADABLE, lies_sideways, open_header
from foveal.data.kinds import KINDS, NO_LABELS, Check
from foveal.data.locate import Locator, mostly_lost
from foveal.data.precomputed import FeatureLocator
from foveal.data.rows import BoxRow, ExpressionRow, ImageRow, RegionRow, Row
from foveal.data.source import Record, Source, brief
from foveal.data.splits import in_split
from foveal.disk import StrPath, user_path
from foveal.errors import InputError

log = logging.getLogger("foveal")

# Public data states a wrong size for a few of its images: Visual Genome does. More than this means resized copies.
MOST_WRONG_SIZES = 0.01


class DataSet:
    """A data file or a folder of images, parsed once however many of its splits are read.

    `images` is the folder to look for the images in, in place of the file's own. A `split` names one split, or
    several joined by commas.
    """

    def __init__(self, path: StrPath, images: StrPath | None = None) -> None:
        self.path = user_path(path)
        self.model_labelled = False  # whether the rows read so far have boxes that a detector made
        self._images = images
        self._parsed: dict[bool, list[Record]] = {}

    def kind(self, split: str | None = None, *, boxes: bool = False) -> type[ImageRow]:
        """The kind of rows that it holds: ImageRow if it has no labels. `boxes` looks for a folder's boxes too."""
        records = self._records(for_boxes=False)
        if self.path.is_dir() and _kinds(records) == [ImageRow]:
            return _kinds(self._records(for_boxes=True))[0] if boxes else ImageRow
        if split is not None:
            records = in_split(records, split, self.path)
        if not (held := _kinds(records)):
            raise records[0].error(f"'image' is missing; found {brief(list(records[0].fields))}")
        return held[0]

    def has_box_files(self) -> bool:
        """Whether a folder has boxes in label files. Whatever else lies among its photos is not read."""
        has_files = has_label_files(Source(self.path, self._images, True))
        return has_files and BoxRow in _kinds(self._records(for_boxes=True))

    def rows(
        self, kind: type[Row], split: str | None = None, *, labelled: bool = True, need_images: bool = True
    ) -> list[Row]:
        """With `labelled=False` the labels may be absent, and with `need_images=False` the image files may be."""
        entry, check = KINDS[kind], Check(labelled)
        with building(self.path):
            records = in_split(self._records(for_boxes=kind is BoxRow), split, self.path, kind is not ImageRow)
            records = _without_lost_pictures(records, check)
            if labelled:
                _check_kind(records, kind)
            built = [(record, fields) for record in records for fields in entry.build(record, check)]
            check.check_boxes(self.path)
            locator = _locator(self.path, self._images, any_suffix=not entry.in_pixels)
            named: dict[str, Record] = {}  # the first record to name each image
            for record, _ in built:
                named.setdefault(record.name("image"), record)
            images = _image_paths(named, locator, need_images)
            if need_images and entry.in_pixels:
                images = _at_stated_sizes(images, named, check)
            check.report()
            self.model_labelled |= check.model_labelled
            rows = [
                {"image": image, "image_id": record.optional_name("image_id"), **fields}
                for record, fields in built
                if (image := images.get(record.name("image")))
            ]
            if not rows:
                raise InputError(f"{self.path}: no row has a usable label")
            return [kind(**row) for row in (_joined(rows) if entry.per_image else rows)]

    def _records(self, for_boxes: bool) -> list[Record]:
        if for_boxes not in self._parsed:
            self._parsed[for_boxes] = read_records(Source(self.path, self._images, for_boxes))
        return self._parsed[for_boxes]


def read_rows(
    path: StrPath,
    kind: type[Row],
    *,
    images: StrPath | None = None,
    split: str | None = None,
    labelled: bool = True,
    need_images: bool = True,
) -> list[Row]:
    """Read a data file, or a folder of images, as rows of one kind. The options are those of `DataSet`."""
    return DataSet(path, images).rows(kind, split, labelled=labelled, need_images=need_images)


def row_kind(path: StrPath, *, images: StrPath | None = None, split: str | None = None) -> type[ImageRow]:
    return DataSet(path, images).kind(split)


def _without_lost_pictures(records: list[Record], check: Check) -> list[Record]:
    """An export of edits also holds the captions of pictures that have gone, which name no image."""
    kept = []
    for record in records:
        if "last_seen" in record.fields and not record.has("image"):
            check.skip("a caption whose picture has gone", record)
        else:
            kept.append(record)
    return kept


def _kinds(records: list[Record]) -> list[type[ImageRow]]:
    filled = {key for record in records for key, value in record.fields.items() if value is not None}
    return [kind for kind, entry in KINDS.items() if filled.intersection(entry.marks)]


def _check_kind(records: list[Record], kind: type[ImageRow]) -> None:
    held = _kinds(records)
    if held and kind not in held and not (kind is ExpressionRow and RegionRow in held):
        raise records[0].error(
            f"expected {KINDS[kind].name}, in a field named {KINDS[kind].marks[0]!r}; "
            f"found {KINDS[held[0]].name}, with the fields {brief(list(records[0].fields))}"
            + (NO_LABELS if held[0] is ImageRow else "")
        )


def _locator(path: Path, images: StrPath | None, any_suffix: bool) -> Locator | FeatureLocator:
    if images is None:
        return Locator(path if path.is_dir() else path.parent, search=False, any_suffix=False)
    folder = user_path(images)
    if features := FeatureLocator.of(folder):
        return features
    if not folder.is_dir():
        raise InputError(f"--images {folder}: not a folder, nor a TSV file of features")
    return Locator(folder, search=True, any_suffix=any_suffix)


def _image_paths(named: dict[str, Record], locator: Locator | FeatureLocator, need_images: bool) -> dict[str, Path]:
    found = {name: locator.find(record) for name, record in named.items()}
    if not need_images:
        return {name: image or locator.literal(name) for name, image in found.items()}
    if missing := [name for name, image in found.items() if image is None]:
        error = named[missing[0]].error(
            f"the image {brief(missing[0])} is not in {locator.root}"
            + (f", nor are {len(missing) - 1} more" if missing[1:] else "")
            + ("" if locator.search else "; if the images are elsewhere, give their folder with --images")
        )
        if mostly_lost(len(found) - len(missing), len(missing)):
            raise error
        log.warning("%s; skipped %d of %d images", error, len(missing), len(found))
    return {name: image for name, image in found.items() if image}


def _at_stated_sizes(images: dict[str, Path], named: dict[str, Record], check: Check) -> dict[str, Path]:
    """Where the data says what size its boxes were drawn on, images of another size are skipped, or refused if many."""
    faults = {}
    for name, image in images.items():
        if fault := _size_fault(image, named[name].fields.get("size_wh")):
            faults[name] = fault
            check.skip("an image of another size than the data states", named[name])
            if len(faults) > MOST_WRONG_SIZES * len(images):
                raise named[name].error(fault)
    return {name: image for name, image in images.items() if name not in faults}


def _size_fault(path: Path, stated_wh: object) -> str | None:
    """Some tools exchange the stated width and height, which is harmless unless the image has an EXIF turn."""
    if not isinstance(stated_wh, tuple):
        return None
    # An image that cannot be opened is reported, with its cause, by the code that decodes it.
    with suppress(*UNREADABLE), open_header(path) as image:
        claim = f"its boxes are for a {stated_wh[0]}x{stated_wh[1]} image, but {path} is"
        if sorted(image.size) != sorted(stated_wh):
            return f"{claim} {image.width}x{image.height}"
        # Pillow decodes a whole PNG to look for its turn.
        if image.size == stated_wh != stated_wh[::-1] and image.format != "PNG" and lies_sideways(image):
            return f"{claim} {image.height}x{image.width} after its EXIF turn; boxes are of the upright image"
    return None


def _joined(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """One row for each image, with the labels of all its rows."""
    groups = defaultdict(list)
    for row in rows:
        groups[row["image"]].append(row)
    for first, *others in groups.values():
        for key in (key for key, value in first.items() if others and isinstance(value, tuple)):
            labels = [label for row in (first, *others) for label in row[key]]
            # Two people may write the same caption, but a box that is listed twice is still one box.
            first[key] = tuple(labels if labels and isinstance(labels[0], str) else dict.fromkeys(labels))
    return [group[0] for group in groups.values()]
