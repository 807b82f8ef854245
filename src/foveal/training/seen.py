"""The images that weights have learned from, so that they are neither scored nor suggested for labelling.

A run is made to be shared, so its `images.json` holds only digests.
"""

import hashlib
import os
import re
import struct
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from foveal.data.headers import JPEG_START
from foveal.data.names import COCO_PREFIX
from foveal.data.precomputed import is_precomputed, read_scene
from foveal.data.strip import without_metadata
from foveal.disk import ASSETS
from foveal.errors import ImageError, ModelError
from foveal.perception.image import read_file
from foveal.perception.image.repair import PNG_START
from foveal.perception.runtime.devices import cpu_streams
from foveal.progress import track
from foveal.threads import thread_map
from foveal.training.run import read_json, write_json

FORMAT = 2  # format 1 is a bare list of names, or of their digests
_NAME_PREFIX = "sha256/"  # no file name has a slash
_ORIGIN = re.compile(rb"foveal-original:([0-9a-f]{16})")
_HEADER_BYTES = 256  # that comment comes first in its file


@dataclass(frozen=True)
class SeenImages:
    """Sets of `image_digest`s. Shipped weights know COCO's images by name, so `trained` may hold `name_digest`s too."""

    trained: frozenset[str] = frozenset()
    validated: frozenset[str] = frozenset()
    names: frozenset[str] = frozenset()  # all that format 1 says of a run's images, which were of either kind

    @classmethod
    def read(cls, path: Path) -> "SeenImages":
        """People may delete the file before they share a run."""
        if not path.exists():
            return cls()
        record = read_json(path)
        try:
            if isinstance(record, list):
                names = frozenset(name if name.startswith(_NAME_PREFIX) else name_digest(name) for name in record)
                return cls(trained=names) if path.is_relative_to(ASSETS) else cls(names=names)
            if record["format"] > FORMAT:
                raise ModelError(f"{path}: made by a newer Foveal; upgrade Foveal")
            return cls(*(frozenset(record[key]) for key in ("trained", "validated", "names")))
        except (AttributeError, KeyError, TypeError) as error:
            raise ModelError(f"{path}: not a run's list of images ({error!r})") from error

    def write(self, path: Path) -> None:
        write_json(path, {"format": FORMAT} | {key: sorted(digests) for key, digests in vars(self).items()})

    def __or__(self, other: "SeenImages") -> "SeenImages":
        return SeenImages(self.trained | other.trained, self.validated | other.validated, self.names | other.names)

    def has_coco_name(self, image: Path) -> bool:
        """Whether shipped weights were trained on the COCO image that a file is named after, in either year's style."""
        number = COCO_PREFIX.sub("", image.stem)
        return any(name_digest(number + suffix) in self.trained for suffix in (".jpg", ".png", ".webp"))


def name_digest(name: str) -> str:
    return _NAME_PREFIX + hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


def image_digest(image: Path) -> str:
    """The same for any copy of a file, even of a JPEG or PNG with other metadata. It decodes nothing."""
    if is_precomputed(image):
        return hashlib.sha256(read_scene(image).features.tobytes()).hexdigest()[:16]
    encoded = read_file(image)
    data = encoded.data
    if noted := _ORIGIN.search(data, 0, _HEADER_BYTES):
        return noted[1].decode()
    if data.startswith((JPEG_START, PNG_START)):
        with suppress(ValueError, struct.error):  # a file that ends early is taken whole
            data = without_metadata(data)
    return hashlib.sha256(data + b"page %d" % encoded.page).hexdigest()[:16]


def origin_note(image: Path) -> str:
    """The comment for a copy that is encoded anew, by which it keeps its original's digest."""
    return f"foveal-original:{image_digest(image)}"


def image_digests(images: Iterable[Path]) -> dict[Path, str]:
    """A file that cannot be read is left out, since whoever decodes it meets the same fault and reports it."""

    def digest(image: Path) -> str | None:
        with suppress(ImageError):
            return image_digest(image)
        return None

    distinct = list(dict.fromkeys(images))
    digests = zip(track(distinct, "Recognising images"), thread_map(digest, distinct, cpu_streams()), strict=True)
    return {image: found for image, found in digests if found}
