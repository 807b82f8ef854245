"""Pairs label files with the images that they are named after, for the formats that have a file for each image."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from foveal.data.folders import walk_images
from foveal.data.locate import mostly_lost
from foveal.data.names import IMAGE_FOLDERS, Parts, TailIndex, folded, image_stem, spellings
from foveal.data.splits import SPELLINGS, split_named
from foveal.errors import InputError

log = logging.getLogger("foveal")

LABEL_FOLDERS = frozenset({"labels", "label", "annotations", "annotation", "xml", "xmls"})


def data_root(folder: Path) -> Path:
    """The data set's own folder, given one such as `Annotations` or `labels/train` that holds only its labels."""
    above = next((own.parent for own in (folder, folder.parent) if own.name.casefold() in LABEL_FOLDERS), folder)
    return folder if above == folder or any(walk_images(folder)) else above


def pair_labels(
    labels: Sequence[Path], images: Sequence[Path], is_label: Callable[[Path], bool] = lambda path: True
) -> dict[Path, list[Path]]:
    """The images that each label file may be about: none, one, or several that cannot be told apart.

    An image is looked for beside the label or in the folder that mirrors the label's, first by its very stem and then
    by other spellings. A folder of labels that has no such twin is matched by name to the images that are left.
    `is_label` is asked about files without an image of their very stem, and those that fail it are left out.
    """
    mirror = cache(_mirror)
    by_stem = defaultdict(list)
    for image in images:
        by_stem[mirror(image.parent), image.stem].append(image)
    pairs = {label: by_stem.get((mirror(label.parent), label.stem), []) for label in labels}
    pairs = {label: found for label, found in pairs.items() if found or is_label(label)}
    if all(pairs.values()):
        return pairs

    taken = {image for found in pairs.values() for image in found}
    free = TailIndex((folded(image.stem), mirror(image.parent), image) for image in images if image not in taken)
    twinned = {folder for folder, _ in by_stem}
    for label in [label for label, found in pairs.items() if not found]:
        folders = mirror(label.parent)
        for stem in spellings(image_stem(label.stem)):
            closest, shared = free.closest(stem, folders)
            if closest and (shared == len(folders) or folders not in twinned):
                splits = _split(folders), _split(mirror(closest[0].parent))
                pairs[label] = closest if None in splits or splits[0] == splits[1] else []
                break
    return pairs


def report_strays(pairs: dict[Path, list[Path]]) -> None:
    """Tell of the label files that reach no image, and refuse data in which few do."""
    if strays := [label for label, found in pairs.items() if not found]:
        others = f", nor for {len(strays) - 1} more label files" if strays[1:] else ""
        message = f"{strays[0]}: there is no image of its name{others}"
        if len(strays) == len(pairs) or (len(strays) > 1 and mostly_lost(len(pairs) - len(strays), len(strays))):
            raise InputError(f"{message}; if the images are elsewhere, give their folder with --images")
        log.warning("%s; skipped %d of %d label files", message, len(strays), len(pairs))


def _mirror(folder: Path) -> Parts:
    """What a folder of images and its folder of labels have in common: images/val and Labels/valid give `val`."""
    names = map(folded, folder.parts)
    return tuple(split_named(name) or name for name in names if name not in IMAGE_FOLDERS | LABEL_FOLDERS)


def _split(folders: Parts) -> str | None:
    return folders[-1] if folders[-1] in SPELLINGS else None
