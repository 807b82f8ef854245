"""Images that a client has sent. They are held in memory for a while, and never written to disk."""

import secrets
import threading

from cachetools import TTLCache

from foveal.errors import ImageError
from foveal.perception.image import decode

MAX_BYTES = 32 * 2**20
MAX_PIXELS = 64_000_000
HELD_BYTES = 8 * MAX_BYTES  # past this, the least recently used go
HELD_SECONDS = 3600
NAME = "upload"


class Uploads:
    def __init__(self) -> None:
        self._held: TTLCache[str, tuple[bytes, tuple[int, int]]] = TTLCache(
            HELD_BYTES, HELD_SECONDS, getsizeof=lambda held: len(held[0]) + 1000
        )
        self._lock = threading.Lock()

    def add(self, data: bytes) -> str:
        """Check an image file's bytes, and return their id."""
        if len(data) > MAX_BYTES:
            raise ImageError(NAME, f"over the limit of {MAX_BYTES >> 20} MB")
        width, height = size_wh = decode(data, NAME, min_side=64).size_wh
        if width * height > MAX_PIXELS:
            raise ImageError(NAME, f"over the limit of {MAX_PIXELS // 10**6} megapixels")
        key = secrets.token_hex(20)
        with self._lock:
            self._held[key] = data, size_wh
        return key

    def get(self, key: str) -> tuple[bytes, tuple[int, int]] | None:
        """The bytes and the upright size."""
        with self._lock:
            return self._held.get(key)
