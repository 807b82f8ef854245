"""SugarCrepe (Hsieh et al. 2023): a file of caption pairs for each kind of change, such as swap_obj.json."""

from collections.abc import Iterator

from foveal.data.source import Record, Source, brief

KEYS = frozenset({"filename", "caption", "negative_caption"})


def is_sugarcrepe(source: Source) -> bool:
    first = source.first_item or next(iter(source.document.fields.values()), {})
    return isinstance(first, dict) and first.keys() >= KEYS


def read_sugarcrepe(source: Source) -> Iterator[Record]:
    """The published files are objects keyed by number. Copies of them are lists."""
    keyed = (Record.of(f"{source.path}, item {brief(key)}", item) for key, item in source.document.fields.items())
    for row in source.records() if source.first_item else keyed:
        fields = {"image": row.name("filename"), "negative": row.value("negative_caption")}
        yield Record(row.where, {"kind": source.unpacked_name.stem, **row.fields, **fields})
