"""The kinds of file that an earlier release's reader showed wrongly, and that must be looked at again, once.

The reader's version is the number of corrections, so a new one goes at the end. Its test must never change afterwards,
since it decides a file's content key.
"""

from collections.abc import Callable
from typing import NamedTuple

from foveal.perception.image import Encoded, was_misread


class Correction(NamedTuple):
    suffixes: tuple[str, ...]  # of the known files that are to be read and tested again
    affects: Callable[[Encoded], bool]  # it takes any file, and looks at no more than the header


CORRECTIONS = (Correction((".avif", ".heic", ".heif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"), was_misread),)


def reader_version(encoded: Encoded) -> int:
    """The number of the latest correction that concerns a file, or 0 if none does."""
    return max((number for number, fix in enumerate(CORRECTIONS, start=1) if fix.affects(encoded)), default=0)
