"""Foveal's own rows, as JSON Lines or as one JSON list."""

from collections.abc import Iterator

from foveal.data.source import Record, Source


def read_json_rows(source: Source) -> Iterator[Record]:
    for line, value in source.json_values:
        if isinstance(value, list) and len(source.json_values) == 1:
            yield from (Record.of(f"{source.path}, item {number}", item) for number, item in enumerate(value, 1))
        else:
            yield Record.of(source.at(line), value)
