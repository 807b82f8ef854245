"""The lines of a file that may be larger than memory."""

from collections.abc import Iterator

from foveal.data.source import Source
from foveal.errors import InputError

MAX_LINE_BYTES = 10 * 2**20


def streamed_lines(source: Source) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    with source.open() as file:
        try:
            for line, data in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), b""), 1):
                if len(data) > MAX_LINE_BYTES:
                    raise InputError(f"{source.at(line)}: is over the limit of {MAX_LINE_BYTES >> 20} MB for a line")
                if text := data.decode("utf-8-sig").strip():
                    yield line, text
        except UnicodeDecodeError:
            raise InputError(f"{source.at(line)}: not UTF-8 text; save the file as UTF-8") from None
