"""The Pitt Ads files (Hussain et al. 2017): JSON objects keyed by image. Symbols and topics are read from beside."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from foveal.data.headers import upright_size
from foveal.data.locate import Locator
from foveal.data.names import as_posix
from foveal.data.rows import IMAGE_SUFFIXES
from foveal.data.source import Record, Source, brief
from foveal.disk import user_path

CANDIDATES = 15  # for each image of the challenge
SQUARE = 500  # symbol boxes are measured on a square of this side
MAX_SYMBOLS = 5
SYMBOL_CLASS = "symbol"  # the one class of a detector of symbol regions
CLUSTERS = "clustered_symbol_list.json"
PRODUCTS, ANNOUNCEMENTS = range(1, 30), range(30, 39)  # topic ids; 39 is "unclear"


def is_pitt(source: Source) -> bool:
    key, value = next(iter(source.document.fields.items()), ("", None))
    return PurePosixPath(key).suffix.lower() in IMAGE_SUFFIXES and isinstance(value, list)


def _entries(source: Source) -> Iterator[tuple[Record, list[Any]]]:
    for name in source.document.fields:
        yield Record(f"{source.path}, {brief(name)}", {"image": name}), source.document.items(name)


def read_pitt(source: Source) -> Iterator[Record]:
    entries = list(_entries(source))
    items = [item for _, value in entries for item in value]
    if items and isinstance(items[0], list) and not all(isinstance(part, str) for part in items[0]):
        yield from _symbol_boxes(source, entries)
        return
    if 2 * sum(str(item).isdecimal() for item in items) > len(items):
        raise source.document.error("holds topics; give the file of statements, and keep this one beside it")
    # The challenge's test file is a flat list too, but of candidates. No ad has that many true statements.
    unlabelled = all(len(value) == CANDIDATES for _, value in entries)
    symbols, topics = _symbols(source.path.parent), _topics(source.path.parent)
    for record, value in entries:
        fields: dict[str, Any] = {"candidates" if unlabelled else "statements": value}
        if any(isinstance(item, list) for item in value):
            if len(value) != 2:
                raise record.error(f"expected statements, or [true statements, all candidates]; got {brief(value)}")
            fields = {"statements": value[0], "candidates": value[1]}
        name = _name(record)
        yield Record(record.where, {**record.fields, **fields, "symbols": symbols.get(name), "topic": topics.get(name)})


def _name(record: Record) -> str:
    """Some files give an image's subfolder and some do not. Its file name is unique."""
    return as_posix(record.name("image")).name


def _beside(folder: Path, start: str) -> Iterator[tuple[Record, list[Any]]]:
    for path in sorted(folder.glob("*.json")):
        if path.name.lower().startswith(start) and is_pitt(source := Source(path)):
            yield from _entries(source)


def _marks(record: Record, value: list[Any]) -> Iterator[Record]:
    for index, item in enumerate(value):
        if not (isinstance(item, list) and len(item) == 5 and isinstance(item[4], str)):
            raise record.error(f"a symbol is [x1, y1, x2, y2, label]; got {brief(item)}")
        yield Record(f"{record.where}[{index}]", {"box": item[:4], "label": item[4]})


def _symbols(folder: Path) -> dict[str, list[str]]:
    """Each image's commonest symbols. With the list of clusters, they are its names, and other words are dropped."""
    clusters: dict[str, str] = {}
    if (folder / CLUSTERS).is_file():
        for cluster in Source(folder / CLUSTERS).document.records("data"):
            if cluster.name("cluster_id") != "0":
                name = cluster.text("cluster_name")
                clusters |= {word.lower(): name for word in (name, *cluster.texts("symbols"))}
    found = {}
    for record, value in _beside(folder, "symbols"):
        labels = [mark.fields["label"].lower() for mark in _marks(record, value)]
        words = [" ".join(word.split()) for label in labels for word in label.split("/")]
        votes = Counter(symbol for word in words if (symbol := clusters.get(word) if clusters else word))
        found[_name(record)] = [name for name, _ in votes.most_common(MAX_SYMBOLS)]
    return found


def _topics(folder: Path) -> dict[str, str]:
    """Whether most of an image's annotators took it for a public service announcement, or for a product's ad."""
    found = {}
    for record, value in _beside(folder, "topics"):
        votes = [sum(str(item).strip() in map(str, ids) for item in value) for ids in (PRODUCTS, ANNOUNCEMENTS)]
        if votes[0] != votes[1]:
            found[_name(record)] = "product" if votes[0] > votes[1] else "PSA"
    return found


def _symbol_boxes(source: Source, entries: list[tuple[Record, list[Any]]]) -> Iterator[Record]:
    """Rows for training a detector, with the boxes in pixels."""
    root = source.path.parent if source.images is None else user_path(source.images)
    locator = Locator(root, search=source.images is not None, any_suffix=False)
    for record, value in entries:
        image = locator.find(record) if source.for_boxes else None
        if source.for_boxes and image is None:
            raise record.error(
                f"its boxes need the image's size, and it is not in {root}; give its folder with --images"
            )
        width, height = upright_size(image) if image else (SQUARE, SQUARE)
        objects = []
        for mark in _marks(record, value):
            corners = [min(max(number / SQUARE, 0), 1) for number in mark.box()]
            (x1, x2), (y1, y2) = sorted(corners[::2]), sorted(corners[1::2])  # a box may be drawn from any corner
            box = [x1 * width, y1 * height, x2 * width, y2 * height]
            objects.append(Record(mark.where, {"label": SYMBOL_CLASS, "box": box}))
        yield Record(record.where, {**record.fields, "objects": objects})
