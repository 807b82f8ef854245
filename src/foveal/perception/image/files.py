"""From a path to the bytes of its picture, and the key that the picture is stored under."""

import hashlib
import io
import os
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from foveal.data.headers import UNREADABLE, open_header, sidecar_turns, turns_between
from foveal.data.pictures import RAW_SUFFIXES, picture_status, sidecar_orientation, split_page, suffix_of
from foveal.disk import StrPath
from foveal.errors import OUT_OF_MEMORY, ImageError
from foveal.perception.image.raw import raw_orientation

MAX_FILE_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Encoded:
    """An image file in memory, with all else that decides its picture. A task decodes no more of it than it needs."""

    data: bytes = field(repr=False)
    name: str
    page: int = 1
    turns: tuple[int, ...] = ()  # EXIF turns to make after the file's own, for its sidecar
    digest: bytes | None = field(default=None, repr=False)  # the SHA-256 of `data`, if it is known already

    @cached_property
    def key(self) -> bytes:
        digest = self.digest or hashlib.sha256(self.data).digest()
        if self.page > 1 or self.turns:
            digest = hashlib.sha256(digest + repr((self.page, self.turns)).encode()).digest()
        return digest[:16]

    @property
    def is_raw(self) -> bool:
        """Most raw formats begin as a TIFF does, so only the name tells."""
        return suffix_of(self.name) in RAW_SUFFIXES


def file_status(path: StrPath) -> os.stat_result:
    try:
        return picture_status(path)
    except OSError as error:
        raise ImageError(path, error.strerror or str(error)) from error


def read_file(path: StrPath) -> Encoded:
    """An image file or one page of it, within the size limit."""
    status, (file, page) = file_status(path), split_page(path)
    if not stat.S_ISREG(status.st_mode):
        raise ImageError(path, "not a file")
    if status.st_size > MAX_FILE_BYTES:
        raise ImageError(path, f"{status.st_size >> 20} MB is over the limit of {MAX_FILE_BYTES >> 20} MB")
    try:
        if page > 1:
            data, digest = _document(os.path.abspath(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            return Encoded(data, file, page, digest=digest)
        with open(file, "rb") as opened:
            encoded = Encoded(opened.read(), file)
    except MemoryError:
        raise ImageError(path, OUT_OF_MEMORY) from None
    except OSError as error:
        raise ImageError(path, error.strerror or str(error)) from error
    if wanted := sidecar_orientation(file):
        return Encoded(encoded.data, file, turns=_turns(encoded, wanted))
    return encoded


@lru_cache(maxsize=1)
def _document(file: str, *_stamp: int) -> tuple[bytes, bytes]:
    """Pages are read one after another, and a document must not be read and hashed again for each."""
    with open(file, "rb") as opened:
        data = opened.read()
    return data, hashlib.sha256(data).digest()


def _turns(encoded: Encoded, wanted: int) -> tuple[int, ...]:
    with suppress(*UNREADABLE):  # decoding meets the same fault, and reports it
        if encoded.is_raw:
            return turns_between(raw_orientation(encoded.data), wanted)
        return sidecar_turns(open_header(io.BytesIO(encoded.data)), wanted)
    return ()
