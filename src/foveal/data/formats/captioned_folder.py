"""A folder of images, with any captions in `a.txt` or `a.jpg.txt` beside them: one caption to a line."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from foveal.data.folders import find_images
from foveal.data.source import Record, Source
from foveal.data.splits import splits_below
from foveal.errors import InputError

log = logging.getLogger("foveal")

_WORD = re.compile(r"(?![eE][-+]\d)[^\W\d_]")  # a letter, but not that of 1e-05


def _text_file(base: Path) -> Path | None:
    return next((path for path in (Path(f"{base}.txt"), Path(f"{base}.TXT")) if os.path.isfile(path)), None)


def _sidecars(images: list[Path]) -> dict[Path, Path]:
    sidecars = {image: own for image in images if (own := _text_file(image))}
    by_stem = defaultdict(list)
    for image in images:
        by_stem[image.with_suffix("")].append(image)
    taken = set(sidecars.values())
    for stem, sharing in by_stem.items():
        shared = _text_file(stem)
        if shared is None or shared in taken:
            continue
        waiting = [image for image in sharing if image not in sidecars]
        if len(waiting) > 1:
            first, second = waiting[0].name, waiting[1].name
            raise InputError(f"{shared}: could describe {first} or {second}; rename it to {first}.txt or {second}.txt")
        if waiting:
            sidecars[waiting[0]] = shared
        else:
            log.warning("%s: ignored in favour of %s", shared, sidecars[sharing[0]].name)
    return sidecars


def read_folder(source: Source) -> Iterator[Record]:
    images = find_images(source.path.absolute())
    sidecars = _sidecars(images)
    # A line without a letter is no caption. Detectors' label files have such lines, and the same names.
    captions = {
        image: [line for _, line in Source(sidecar).lines() if _WORD.search(line)]
        for image, sidecar in sidecars.items()
    }
    captioned = any(captions.values())
    # Bare images have no labels to mix up, so their splits are not stated, and need not be chosen.
    for image, split in zip(images, splits_below(source.path.absolute(), images, least=2), strict=True):
        labels = {"captions": captions.get(image, []), "split": split} if captioned else {}
        yield Record(str(sidecars.get(image, image)), {"image": str(image), **labels})
