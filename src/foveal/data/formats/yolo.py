"""YOLO labels: a text file for each image, with a class number and a centre and size in fractions of the image."""

import logging
import math
import os
import re
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from foveal.data.folders import find_images
from foveal.data.formats.yolo_layout import NAME_FILES, Layout, class_list, description, read_layout
from foveal.data.geometry import FRACTION_LIMIT, around, bounds
from foveal.data.headers import upright_size
from foveal.data.names import IMAGE_FOLDERS
from foveal.data.pairing import LABEL_FOLDERS, pair_labels, report_strays
from foveal.data.source import Record, Source, brief, skip_damaged
from foveal.data.splits import folder_splits, split_named
from foveal.errors import InputError

log = logging.getLogger("foveal")

_LABEL_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:$|\d+(?:\.0*)?(?:[ \t,]+[-+.\deE]+){4})")


def is_yolo(source: Source) -> bool:
    return description(source) is not None


def read_yolo(source: Source) -> Iterator[Record]:
    layout = read_layout(source)
    labels = _label_files(layout)
    splits = layout.splits or _splits_by_folder(layout, labels)
    names_in = cache(lambda folder: None if layout.is_yaml else class_list(folder))
    damaged: list[InputError] = []
    total = 0
    for split, images in splits.items():
        labelled = any(image in labels for image in images)  # a test split may have no labels at all
        for image in images:
            objects = []
            if file := labels.get(image):
                # labelImg keeps a list of classes in each folder that it saves to, and their orders may differ.
                objects = _objects(Source(file), image, names_in(file.parent) or layout.names, layout, damaged)
                total += len(objects)
            fields = {"image": str(image), "objects": objects if labelled else None, "split": split}
            yield Record(str(file or image), fields)
    skip_damaged(damaged, total + len(damaged))


def _label_files(layout: Layout) -> dict[Path, Path]:
    """By image. A file in a folder of labels comes before one beside the image, which may be a caption."""
    wanted = set(layout.images)
    tops = {_images_top(folder, layout) for folder in {image.parent for image in wanted} if folder.is_dir()}
    images, near = _files(tops, None), [*tops, *_label_folders(tops, layout)]
    # A YAML file may lie in a project's folder, among text files that are no labels of this data.
    pairs = pair_labels(_files(near, [".txt"]), images, _is_label) if layout.is_yaml else {}
    if not any(pairs.values()):
        pairs = pair_labels(_files([layout.folder, *near], [".txt"]), images, _is_label)
    labels: dict[Path, Path] = {}
    for file, found in pairs.items():
        if len(own := [image for image in found if image in wanted]) > 1:
            first, second = (os.path.relpath(image, own[0].parent) for image in own[:2])
            raise InputError(f"{file}: could label {first} or {second}; rename one")
        if own and (own[0] not in labels or labels[own[0]].parent == own[0].parent):
            labels[own[0]] = file
    if not labels and (lost := next((image for image in layout.images if not image.exists()), None)):
        cure = "if the images are elsewhere, give their folder with --images"
        raise InputError(f"{layout.described}: lists {lost}, which is not there; {cure}")
    report_strays(pairs)
    if not labels:
        raise InputError(f"{layout.described}: no image has a .txt file beside it, or in labels/ beside its images/")
    return labels


def _images_top(folder: Path, layout: Layout) -> Path:
    """The data set's nearest folder named like `images`, of which `labels` is the mirror."""
    inside = folder.is_relative_to(layout.folder)
    above = [top for top in folder.parents if top.is_relative_to(layout.folder)] if inside else folder.parents[:1]
    return next((top for top in (folder, *above) if top.name.casefold() in IMAGE_FOLDERS), folder)


def _label_folders(tops: Collection[Path], layout: Layout) -> list[Path]:
    def holds_labels(name: str) -> bool:
        return name in LABEL_FOLDERS or bool(name.startswith("label") and split_named(name))

    own = [top for top in tops if top.name.casefold() in IMAGE_FOLDERS or top.parent.is_relative_to(layout.folder)]
    beside = (entry for parent in {top.parent for top in own} for entry in os.scandir(parent))
    return [Path(entry) for entry in beside if holds_labels(entry.name.casefold()) and entry.is_dir()]


def _files(folders: Collection[Path], suffixes: list[str] | None) -> list[Path]:
    """The images, or the files with other suffixes, under any of the folders."""
    distinct = set(folders)
    outermost = sorted(folder for folder in distinct if distinct.isdisjoint(folder.parents))
    found = (find_images(folder, suffixes) if suffixes else find_images(folder) for folder in outermost)
    return [path for paths in found for path in paths if path.name not in NAME_FILES]


def _is_label(file: Path) -> bool:
    """As against a list of images, a README or a caption."""
    return not split_named(file.stem) and bool(_LABEL_START.match(Source(file).start(200)))


def _splits_by_folder(layout: Layout, labels: dict[Path, Path]) -> dict[str | None, list[Path]]:
    """Where nothing lists the splits, the folders of the images name them, or else those of the labels."""
    for files in ({image: image for image in layout.images}, labels):
        folders = {image: layout.relative(file.parent) for image, file in files.items()}
        if named := folder_splits(set(folders.values())):
            splits: dict[str | None, list[Path]] = {}
            for image, folder in folders.items():
                splits.setdefault(named[folder], []).append(image)
            if left_out := len(layout.images) - len(folders):
                log.warning("%s: skipped: %d images with no label file to give their split", layout.folder, left_out)
            return splits
    return {None: layout.images}


def _objects(
    source: Source, image: Path, names: dict[int, str] | None, layout: Layout, damaged: list[InputError]
) -> list[Record]:
    lines = list(source.lines())
    size_wh = upright_size(image) if lines else (0, 0)
    objects = []
    for number, line in lines:
        try:
            kind, fields = _parse(line, size_wh, layout.keypoints)
        except ValueError as error:
            damaged.append(InputError(f"{source.at(number)}: {error}; got {brief(line)}"))
            continue
        if names is not None and kind not in names:
            raise InputError(
                f"{source.at(number)}: the class {kind} has no name; {len(names)} are named, counting from 0"
            )
        fields |= {"label": f"class_{kind}" if names is None else names[kind]}
        objects.append(Record(source.at(number), fields | {"model_labelled": layout.model_labelled or None}))
    return objects


def _parse(line: str, size_wh: tuple[int, int], keypoints: bool) -> tuple[int, dict[str, Any]]:
    """A class, then a box or an outline, whose bounds are taken. Keypoints or a score may follow."""
    try:
        kind, *values = map(float, line.split())
    except ValueError:
        kind, values = 0, []
    values = values[:4] if keypoints else values
    if len(values) < 4 or not all(map(math.isfinite, values)) or not float(kind).is_integer():
        raise ValueError("expected a class number, then x, y, width and height")
    score = values.pop() if len(values) % 2 else None
    if score is not None and not 0 <= score <= 1:
        raise ValueError("the last number is no score from 0 to 1; write a turned box as its four corners")
    if min(values) < 1 - FRACTION_LIMIT or max(values) > FRACTION_LIMIT:
        raise ValueError("YOLO's numbers are fractions of the image, from 0 to 1")
    pixels = [value * size_wh[index % 2] for index, value in enumerate(values)]
    box = around(*pixels) if len(pixels) == 4 else bounds(zip(pixels[::2], pixels[1::2], strict=True))
    return int(kind), {"box": box, "score": score}
