"""A folder as a labelling tool exports it: images, with a file of labels for each split or for each image."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from foveal.data.folders import walk_images
from foveal.data.formats import coco, csv_rows, cvat, label_studio, shapes
from foveal.data.locate import exported_images
from foveal.data.source import Record, Source
from foveal.data.splits import OTHER, split_within, splits_below
from foveal.errors import InputError

Reader = Callable[[Source], Iterable[Record]]

_MARKS = re.compile(rb'"(annotations?|annotation_id|categories|completions|images|licenses|shapes)"\s*:')
_NOT_INSTANCES = ("captions_", "image_info_", "labels_", "panoptic_", "person_keypoints_", "stuff_")
_BY_IMAGE = (shapes.read_labelme, shapes.read_create_ml)


def _roboflow_table(source: Source) -> Iterator[Record]:
    records = list(csv_rows.read_table(source))
    paths = exported_images(source, {record.name("image") for record in records})
    return (Record(record.where, {**record.fields, "image": paths[record.name("image")]}) for record in records)


def _reader(source: Source) -> Reader | None:
    """Files of predictions, and whatever else lies in the folder, have none."""
    if source.suffix == ".xml":
        return cvat.read_cvat if cvat.is_cvat(source) else None
    if source.suffix == ".csv":
        return _roboflow_table if source.path.name == "_annotations.csv" and csv_rows.is_table(source) else None
    if source.path.name.startswith(_NOT_INSTANCES) or not _MARKS.search(source.start()):
        return None
    tests: dict[Reader, Callable[[Source], bool]] = {
        shapes.read_labelme: shapes.is_labelme,
        label_studio.read_label_studio: label_studio.is_label_studio,
        shapes.read_create_ml: shapes.is_create_ml,
        coco.read_coco: lambda source: coco.is_coco(source) and source.document.has("categories"),
    }
    return next((reader for reader, matches in tests.items() if matches(source)), None)


def label_files(folder: Source) -> Iterator[tuple[Source, Reader]]:
    for path, _ in walk_images(os.path.abspath(folder.path), (".json", ".json.gz", ".xml", ".csv")):
        if reader := _reader(source := Source(path, folder.images, for_boxes=True)):
            yield source, reader


def is_label_folder(source: Source) -> bool:
    """Only to one who asks it for boxes."""
    return source.for_boxes and os.path.isdir(source.path) and any(label_files(source))


def read_label_folder(source: Source) -> Iterator[Record]:
    """A file's split is in the name of its folder or in its own. Two files of one folder are never one split."""
    files = {file.path: (list(reader(file)), reader in _BY_IMAGE) for file, reader in label_files(source)}
    splits = dict(zip(files, splits_below(Path(os.path.abspath(source.path)), list(files)), strict=True))
    whole = [path for path, (records, by_image) in files.items() if not by_image or len(records) > 1]
    for path in whole:
        splits[path] = splits[path] or split_within(path.name) or coco.subset_of(path)
    first: dict[tuple[Path, str | None], Path] = {}
    for path in whole:
        if (other := first.setdefault((path.parent, splits[path]), path)) != path:
            raise InputError(f"{path.parent}: has labels in both {other.name} and {path.name}; give one of the files")
    unnamed = OTHER if any(splits.values()) else None
    for path, (records, _) in files.items():
        for record in records:
            yield Record(
                record.where, {**record.fields, "split": splits[path] or record.fields.get("split") or unnamed}
            )
