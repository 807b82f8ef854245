"""The lines of a file that may be larger than memory."""

import gzip
import zlib
from collections.abc import Iterator
from typing import Any

from foveal.data.source import Source, reading
from foveal.errors import InputError

MAX_LINE_BYTES = 10 * 2**20


def streamed_lines(source: Source) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers. A file named .gz is unpacked."""
    opener: Any = gzip.open if source.suffix == ".gz" else open
    with reading(source.path), opener(source.path, "rb") as file:
        try:
            for line, data in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), b""), 1):
                if len(data) > MAX_LINE_BYTES:
                    raise InputError(f"{source.at(line)}: is over the limit of {MAX_LINE_BYTES >> 20} MB for a line")
                if text := data.decode("utf-8-sig").strip():
                    yield line, text
        except UnicodeDecodeError:
            raise InputError(f"{source.at(line)}: not UTF-8 text; save the file as UTF-8") from None
        except (EOFError, zlib.error) as error:
            raise InputError(f"{source.path}: {error}") from None
