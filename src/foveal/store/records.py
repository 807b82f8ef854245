"""Files and scenes as the store holds them."""

import hashlib
import json
import os
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foveal.boxes import Floats
from foveal.perception.image import Encoded, Picture
from foveal.perception.image.corrections import reader_version
from foveal.scenes import Scene, l2_normalise

Entry = tuple[str, os.stat_result]  # a file as a walk finds it


class Stamp(NamedTuple):
    """What the file system says of a file. While it stays the same, the file is not read again."""

    size: int
    modified_ns: int
    changed_ns: int  # catches a rewrite that restores the modification time

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_size, _signed(status.st_mtime_ns), _signed(status.st_ctime_ns))


@dataclass(frozen=True)
class FileRecord:
    path: str
    status: os.stat_result
    content: bytes | None  # None if the file could not be read
    error: str | None = None


def content_key(data: Encoded | bytes) -> bytes:
    """What is computed from a picture is stored under this. A correction to the reader gives its files a new one."""
    encoded = data if isinstance(data, Encoded) else Encoded(data, "")
    version = reader_version(encoded)
    return hashlib.sha256(encoded.key + b"reader %d" % version).digest()[:16] if version else encoded.key


def bytes_digest(encoded: Encoded) -> bytes:
    """Of the whole file as it is, whatever the reader makes of it. It was the content key up to format 3."""
    return (encoded.digest or hashlib.sha256(encoded.data).digest())[:16]


def pixels_digest(picture: Picture) -> bytes:
    """The same for any two files that a model would see alike, whatever their metadata."""
    return hashlib.sha256(repr((picture.size_wh, picture.image.size)).encode() + picture.image.tobytes()).digest()[:16]


def inode(status: os.stat_result) -> int:
    return _signed(status.st_ino)


def _signed(number: int) -> int:
    """Wrapped to SQLite's 64 bits."""
    return (number + 2**63) % 2**64 - 2**63


def to_int8(vectors: Floats) -> NDArray[np.int8]:
    """Each row scaled to fill the range. Only directions matter, so the scale is not kept."""
    peaks = np.maximum(np.abs(vectors).max(axis=-1, keepdims=True), 1e-12)
    return np.round(vectors * (127 / peaks)).astype(np.int8)


class PackedScene(NamedTuple):
    """The columns of a stored scene. The first of the 1 + R vectors is the whole image's."""

    width: int
    height: int
    labels: str  # a JSON list
    boxes: bytes  # little-endian float32
    scores: bytes  # little-endian float32
    vectors: bytes  # int8

    @classmethod
    def of(cls, scene: Scene) -> "PackedScene":
        return cls(
            *scene.size_wh,
            json.dumps(scene.labels, separators=(",", ":")),
            scene.boxes.astype("<f4").tobytes(),
            scene.scores.astype("<f4").tobytes(),
            to_int8(np.vstack([scene.vector, scene.features])).tobytes(),
        )

    def unpack(self) -> Scene:
        labels = tuple(json.loads(self.labels))
        vectors = l2_normalise(np.frombuffer(self.vectors, np.int8).reshape(1 + len(labels), -1).astype(np.float32))
        boxes, scores = (np.frombuffer(column, "<f4").astype(np.float32) for column in (self.boxes, self.scores))
        return Scene((self.width, self.height), vectors[0], boxes.reshape(-1, 4), labels, scores, vectors[1:])
