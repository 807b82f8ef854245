"""Saved predictions: writes them, and matches a file of them, from Foveal or another tool, to the data's rows."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from foveal.boxes import Box
from foveal.data.formats import read_records
from foveal.data.locate import as_posix, same_tail
from foveal.data.rows import ExpressionRow, ImageRow
from foveal.data.source import Record, Source, brief
from foveal.data.write import write_jsonl
from foveal.disk import StrPath
from foveal.errors import InputError

_NUMBERED = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d{1,18})", re.ASCII)

log = logging.getLogger("foveal")


def _plain_id(name: str) -> int | str:
    """The number in an id such as 139, 000000000139 or COCO_val2014_000000000139; any other id as it is."""
    numbered = _NUMBERED.fullmatch(name)
    return int(numbered[1]) if numbered else name


def write_predictions(path: StrPath, rows: Sequence[ImageRow], predictions: Sequence[Mapping[str, Any]]) -> None:
    """Save the fields predicted for each row, such as `caption`, or `box` and `score`.

    A name that ends in .json gets a COCO results list. Any other gets JSON Lines in the form of labelled data.
    """
    target = Path(path).expanduser()
    as_coco = target.suffix.lower() == ".json"
    folder = target.parent.resolve()
    ids = {row.image: _plain_id(row.image_id or row.image.stem) for row in rows}
    uses = Counter(ids.values())
    records = []
    for row, fields in zip(rows, predictions, strict=True):
        # A relative path stays true when the two move together; Windows has none between drives.
        image = Path(os.path.relpath(row.image, folder)) if row.image.drive == folder.drive else row.image
        record: dict[str, Any]
        if as_coco:
            record = {"image_id": ids[row.image] if uses[ids[row.image]] == 1 else image.as_posix()}
        else:
            record = {"image": image.as_posix()} | ({"image_id": row.image_id} if row.image_id else {})
        records.append(record | ({"expression": row.expression} if isinstance(row, ExpressionRow) else {}) | {**fields})
    write_jsonl(target, [records] if as_coco else records)


class _Images:
    """Finds which of the rows' images a prediction is about."""

    def __init__(self, rows: Sequence[ImageRow], folder: Path) -> None:
        self.folder = folder
        self.by_path = {os.path.normpath(row.image): row.image for row in rows}
        self.by_id: dict[int | str, set[Path]] = defaultdict(set)
        self.by_stem: dict[int | str, set[Path]] = defaultdict(set)
        self.ids = {row.image: row.image_id for row in rows}
        for row in rows:
            if row.image_id is not None:
                self.by_id[_plain_id(row.image_id)].add(row.image)
            self.by_stem[_plain_id(row.image.stem)].add(row.image)

    def _at(self, name: str) -> set[Path]:
        paths = (os.path.normpath(self.folder / written) for written in (name, as_posix(name)))
        return {self.by_path[path] for path in paths if path in self.by_path}

    def _named(self, name: str) -> set[Path]:
        written = as_posix(name)
        alike = self.by_stem.get(_plain_id(written.name)) or self.by_stem.get(_plain_id(written.stem)) or set()
        alike = {path for path in alike if same_tail(written.parent.parts[-1:], path.parent.parts)} or alike
        return {path for path in alike if same_tail(written.parts, path.parts)} or alike

    def _with_id(self, name: str) -> set[Path]:
        if found := self.by_id.get(_plain_id(name)):
            return found
        # A number is taken for a file's name only where the data gives that image no id of its own.
        is_number = isinstance(_plain_id(name), int)
        return self._at(name) or {path for path in self._named(name) if not (is_number and self.ids[path])}

    def find(self, record: Record) -> Path | None:
        key = next((key for key in ("image", "path", "file_name") if record.has(key)), None)
        found = self._at(record.name(key)) if key else set()
        if not found and (key is None or record.has("image_id")):
            found = self._with_id(record.name("image_id"))
        if not found and key:
            found = self._named(record.name(key))
        if len(found) > 1:
            first, second = sorted(found)[:2]
            raise record.error(f"could be about {first} or {second}; give the image's path in 'image'")
        return next(iter(found), None)


def match_predictions(path: StrPath, rows: Sequence[ImageRow]) -> list[Record | None]:
    """Each row's prediction, or None. They are matched by image and expression, never by their place in the file."""
    source = Source(Path(path).expanduser())
    images = _Images(rows, source.path.parent.resolve())
    keys = [(row.image, row.expression if isinstance(row, ExpressionRow) else None) for row in rows]
    room = Counter(keys)
    by_expression = any(expression for _, expression in keys)
    given: dict[tuple[Path | None, str | None], list[Record]] = defaultdict(list)
    records = read_records(source)
    unused = 0
    for record in records:
        key = (image := images.find(record)), record.text("expression") if by_expression else None
        if image is None or key not in room:
            unused += 1
        elif len(given[key]) < room[image, key[1]]:
            given[key].append(record)
        else:
            raise record.error(f"a second prediction for {brief(image.name)}; the first is at {given[key][0].where}")
    if unused == len(records):
        raise InputError(f"{source.path}: none of its {unused} predictions is about the data, by image id or name")
    if unused:
        log.warning("%s: %d predictions are not about the data, and are ignored", source.path, unused)
    # Rows that ask the same thing take its predictions in turn, and share the last.
    matched = [(given[key].pop(0) if given[key][1:] else given[key][0]) if given[key] else None for key in keys]
    if missing := matched.count(None):
        log.warning("%s: %d of %d rows have no prediction, and score zero", source.path, missing, len(rows))
    return matched


def _caption(record: Record) -> str:
    key = next((key for key in ("caption", "text", "captions") if key in record.fields), "caption")
    value = record.fields[key] if key in record.fields else record.value(key)
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if not isinstance(value, str | None):
        raise record.error(f"{key!r} must be one caption, got {brief(value)}")
    return value or ""


def _box(record: Record) -> Box | None:
    if "box" in record.fields and not record.has("box"):
        return None
    return record.box()


def predicted_captions(path: StrPath, rows: Sequence[ImageRow]) -> list[str]:
    """Each row's caption from a COCO results file or saved predictions; "" where there is none."""
    return [_caption(record) if record else "" for record in match_predictions(path, rows)]


def predicted_boxes(path: StrPath, rows: Sequence[ExpressionRow]) -> list[Box | None]:
    """Each expression's box from saved predictions; None where there is none, or where `box` is null."""
    return [_box(record) if record else None for record in match_predictions(path, rows)]
