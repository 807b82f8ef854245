"""Foveal's own rows, as JSON Lines or as one JSON list."""

from collections.abc import Iterator

from foveal.data.source import Record, Source


def read_json_rows(source: Source) -> Iterator[Record]:
    return source.records()
