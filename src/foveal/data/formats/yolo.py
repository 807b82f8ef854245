"""YOLO labels: a text file for each image, with a class number and a centre and size in fractions of the image."""

import logging
import math
import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path, PurePosixPath

from foveal.data.folders import find_images
from foveal.data.headers import upright_size
from foveal.data.locate import as_posix
from foveal.data.source import Record, Source, brief
from foveal.errors import InputError

log = logging.getLogger("foveal")

NAME_FILES = ("classes.txt", "obj.names", "classes.names")
IN_A_FOLDER = ("data.yaml", "dataset.yaml", *NAME_FILES, "labels/classes.txt")
SPLITS = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}  # each one's keys
OVERRUN = 0.05  # how far beyond the image a fraction may lie


def _description(source: Source) -> Path | None:
    """The file that names the classes. A folder is a YOLO data set only to one who asks it for boxes."""
    if not os.path.isdir(source.path):
        named = source.suffix in (".yaml", ".yml", ".names") or source.path.name in NAME_FILES
        return source.path if named else None
    files = [source.path / name for name in IN_A_FOLDER if source.for_boxes]
    return next(filter(os.path.isfile, files), None)


def is_yolo(source: Source) -> bool:
    return _description(source) is not None


def read_yolo(source: Source) -> Iterator[Record]:
    described = Source((_description(source) or source.path).absolute())
    folder = described.path.parent
    splits: dict[str | None, list[Path]] = {}
    origin = {}
    if described.suffix in (".yaml", ".yml"):
        document = _yaml(described)
        names, keypoints = _names(document), document.has("kpt_shape")
        origin = {"model_labelled": True} if document.fields.get("model_labelled") == "true" else {}
        splits = {split: images for split in SPLITS if (images := _split_images(document, split, folder))}
    else:
        names, keypoints = {number - 1: line.strip() for number, line in described.lines()}, False
        if blank := set(range(len(names))) - names.keys():
            raise InputError(f"{described.at(min(blank) + 1)}: is blank, so the class numbers after it are unclear")
    splits = splits or {None: find_images(folder.parent if folder.name == "labels" else folder)}
    owners: dict[Path, Path] = {}
    for split, images in splits.items():
        for image in images:
            objects = []
            if labels := _label_file(image):
                if owners.setdefault(labels, image) != image:
                    raise InputError(f"{labels}: could label {owners[labels].name} or {image.name}; rename one")
                objects = _objects(Source(labels), image, names, keypoints, origin)
            yield Record(str(labels or image), {"image": str(image), "objects": objects, "split": split})
    if not owners:
        if lost := next((image for images in splits.values() for image in images if not os.path.exists(image)), None):
            raise InputError(f"{described.path}: lists {lost}, which is not there")
        raise InputError(f"{described.path}: no image has a .txt file beside it, or in labels/ beside its images/")


def _yaml(source: Source) -> Record:
    import yaml

    try:
        # This loader builds only text, lists and maps, so a class named "no" keeps its name.
        return Record.of(str(source.path), yaml.load(source.text, yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{source.path}: not valid YAML: {' '.join(str(error).split())}") from None


def _names(document: Record) -> dict[int, str]:
    given = document.value("names")
    pairs = list(given.items() if isinstance(given, dict) else enumerate(document.items("names")))
    if not all(str(number).isdecimal() and isinstance(name, str) for number, name in pairs):
        raise document.error(f"'names' must be a list of names, or give each class number a name; got {brief(given)}")
    return {int(number): name for number, name in pairs}


def _split_images(document: Record, split: str, folder: Path) -> list[Path]:
    """The images of a split's folders and list files."""
    given: object = next(filter(None, map(document.fields.get, SPLITS[split])), [])
    roots = [folder / as_posix(document.optional_name("path") or "."), folder]
    images = []
    for entry in given if isinstance(given, list) else [given]:
        if not isinstance(entry, str):
            raise document.error(f"{split!r} must be a path or a list of paths; got {brief(given)}")
        place = _place(as_posix(entry), roots)
        if os.path.isdir(place):
            images += find_images(place)
        elif os.path.isfile(place):
            images += [_place(as_posix(line), [place.parent, folder]) for _, line in Source(place).lines()]
        elif split == "train":
            raise document.error(f"the train images are not at {place}")
        elif entry not in ("null", "~"):
            log.warning("%s: skipped: the %s images are not at %s", document.where, split, place)
    return images


def _place(written: PurePosixPath, roots: list[Path]) -> Path:
    """Where a path leads: under one of the roots, or else by its longest ending that lies under the last.

    Roboflow writes ../train/images for a folder beside the file, CVAT puts data/ in front, and others name the
    machine that they were made on. One last name, such as images, could be another split's, so it is not enough.
    """
    parts = written.parts
    last_will_do = parts[:-1] == ("..",) or written.name.startswith(tuple(SPLITS))
    starts = range(1, len(parts) if last_will_do else len(parts) - 1)
    places = chain((root / written for root in roots), (roots[-1].joinpath(*parts[start:]) for start in starts))
    return next(filter(os.path.exists, places), roots[0] / written)


def _label_file(image: Path) -> Path | None:
    """In the labels folder that mirrors the nearest images folder, or else beside the image."""
    beside = image.with_suffix(".txt")
    nearest = next((folder for folder in image.parents if folder.name == "images"), None)
    mirrored = [nearest.with_name("labels") / beside.relative_to(nearest)] if nearest else []
    return next((path for path in (*mirrored, beside) if path.name not in NAME_FILES and os.path.isfile(path)), None)


def _objects(
    source: Source, image: Path, names: dict[int, str], keypoints: bool, origin: dict[str, bool]
) -> list[Record]:
    """A line is a box, perhaps with a score or keypoints after it, or else an outline, whose bounds are taken."""
    lines = list(source.lines())
    width, height = upright_size(image) if lines else (0, 0)
    objects = []
    for number, line in lines:
        where = source.at(number)
        try:
            kind, *values = map(float, line.split())
        except ValueError:
            kind, values = 0, []
        values = values[:4] if keypoints or len(values) == 5 else values
        if len(values) < 4 or len(values) % 2 or not all(map(math.isfinite, values)):
            raise InputError(f"{where}: expected a class number, then x, y, width and height; got {brief(line)}")
        if kind not in names:
            raise InputError(f"{where}: the class {kind:g} has no name; {len(names)} are named, counting from 0")
        if min(values) < -OVERRUN or max(values) > 1 + OVERRUN:
            raise InputError(f"{where}: YOLO's numbers are fractions of the image, from 0 to 1; got {brief(line)}")
        xs, ys = values[::2], values[1::2]
        if len(values) == 4:
            xs, ys = ([centre - side / 2, centre + side / 2] for centre, side in (xs, ys))
        box = [round(value, 3) for value in (min(xs) * width, min(ys) * height, max(xs) * width, max(ys) * height)]
        objects.append(Record(where, {"label": names[int(kind)], "box": box, **origin}))
    return objects
