"""How a record's fields become checked rows of each kind."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from foveal.boxes import Box
from foveal.data.geometry import FRACTION_LIMIT, stated_rotation, turned
from foveal.data.rows import (
    AdRow,
    BoxRow,
    CaptionRow,
    ExpressionRow,
    ImageRow,
    NamedEntity,
    Object,
    PairRow,
    QuestionRow,
    Region,
    RegionRow,
)
from foveal.data.source import Record, brief, skip_damaged, tidy
from foveal.errors import InputError

log = logging.getLogger("foveal")

NO_LABELS = "; to predict for a test set without labels, give `foveal eval` --save FILE"


@dataclass
class Check:
    """What one reading demands, and what it has left out so far."""

    labelled: bool
    predicted: bool = False  # a model may give a few boxes that end before they start, as no labelling tool does
    skipped: dict[str, list[str]] = field(default_factory=dict)
    boxes: int = 0
    damaged: list[InputError] = field(default_factory=list)
    largest_coordinate: float | None = None
    model_labelled: bool = False  # a box came with a detector's score, or the data says so

    def wants(self, record: Record, key: str) -> bool:
        return self.labelled or record.has(key)

    def skip(self, what: str, record: Record) -> None:
        self.skipped.setdefault(what, []).append(record.where)

    def box(self, record: Record) -> Box | None:
        """The record's box, or None for one that is empty or damaged."""
        record.value("box")
        self.boxes += 1
        try:
            box = record.box()
        except InputError as error:
            self.damaged.append(error)
            return None
        x1, y1, x2, y2 = box
        self.model_labelled |= record.has("score") or record.has("model_labelled")
        if x2 < x1 or y2 < y1:
            fault = record.error(f"the box {list(box)} ends before it starts; boxes are x1, y1, x2, y2, not x, y, w, h")
            if not self.predicted:
                raise fault
            self.damaged.append(fault)
            return None
        if x2 == x1 or y2 == y1:
            self.skip("empty box", record)
            return None
        self.largest_coordinate = max(self.largest_coordinate or 0, x2, y2)
        return turned(box, stated_rotation(record))

    def check_boxes(self, path: Path) -> None:
        """Only the whole file shows whether its damaged boxes are few, and whether its boxes are in pixels."""
        skip_damaged(self.damaged, self.boxes)
        if self.largest_coordinate is not None and self.largest_coordinate <= FRACTION_LIMIT:
            raise InputError(f"{path}: every box lies between 0 and 1; boxes are in pixels, not fractions of the image")

    def report(self) -> None:
        for what, places in self.skipped.items():
            log.warning("%s: skipped: %s%s", places[0], what, f" (and {len(places) - 1} more)" if places[1:] else "")


def _objects(record: Record, key: str, check: Check) -> tuple[Object, ...]:
    return tuple(
        Object(item.label(), box, bool(item.fields.get("difficult")), _polygons(item))
        for item in record.records(key)
        if (box := check.box(item))
    )


def _polygons(record: Record) -> tuple[tuple[float, ...], ...]:
    polygons = record.items("polygons") if record.has("polygons") else []
    for polygon in polygons:
        numbers = isinstance(polygon, list) and all(
            type(value) in (int, float) and abs(value) < 1e6 for value in polygon
        )
        if not numbers or len(polygon) % 2:
            raise record.error(f"a polygon is a list of pixels, x1, y1, x2, y2, ...; got {brief(polygon)}")
    return tuple(tuple(polygon) for polygon in polygons if len(polygon) >= 6)


def _regions(record: Record, check: Check) -> tuple[Region, ...]:
    return tuple(
        Region(item.text("phrase"), box, item.optional_name("type"))
        for item in record.records("regions")
        if (box := check.box(item))
    )


def _image_rows(record: Record, check: Check) -> Iterator[dict[str, Any]]:
    yield {}


def _caption_rows(record: Record, check: Check) -> Iterator[dict[str, Any]]:
    key = "caption" if record.has("caption") and not record.has("captions") else "captions"
    given = record.value(key) if check.wants(record, key) else []
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise record.error(f"{key!r} must be text or a list of texts, got {brief(given)}")
    captions = tuple(filter(None, map(tidy, texts)))
    if check.labelled and len(captions) < max(len(texts), 1):
        check.skip("blank caption" if texts else "no caption", record)
    if captions or not check.labelled:
        yield {"captions": captions}


def _expression_rows(record: Record, check: Check) -> Iterator[dict[str, Any]]:
    if record.has("regions") and "expression" not in record.fields:
        for region in _regions(record, check):
            yield {"expression": region.phrase, "box": region.box, "source": region.type}
        return
    row: dict[str, Any] = {"expression": record.text("expression"), "source": record.optional_name("source")}
    if isinstance(record.fields.get("candidates"), tuple):  # made by the reader, once for all of an image's rows
        row["candidates"] = record.value("candidates")
    elif record.has("candidates"):
        row["candidates"] = _objects(record, "candidates", check)
    if not check.wants(record, "box"):
        yield row
    elif box := check.box(record):
        yield row | {"box": box}


def _box_rows(record: Record, check: Check) -> Iterator[dict[str, Any]]:
    objects = _objects(record, "objects", check) if check.wants(record, "objects") else ()
    yield {"objects": objects, "ignored": _objects(record, "ignored", check) if record.has("ignored") else ()}


def _region_rows(record: Record, check: Check) -> Iterator[dict[str, Any]]:
    yield {"regions": _regions(record, check) if check.wants(record, "regions") else ()}


def _named(record: Record, key: str, check: Check) -> tuple[NamedEntity, ...]:
    """Each entry is a name, or an object with a name and perhaps a box."""
    found = []
    for index, item in enumerate(record.items(key) if record.has(key) else []):
        entry = Record.of(f"{record.where}, {key}[{index}]", {"name": item} if isinstance(item, str) else item)
        found.append(NamedEntity(entry.text("name"), check.box(entry) if entry.has("box") else None))
    return tuple(found)


def _pair_rows(record: Record, check: Check) -> Iterator[dict[str, Any]]:
    yield {"caption": record.text("caption"), "negative": record.text("negative"), "kind": record.optional_name("kind")}


def _choices(record: Record) -> tuple[tuple[str, ...], int | None]:
    """Those that are not blank, and the right one's place among them."""
    given, correct = record.texts("choices", blanks=True), record.optional_name("correct")
    places = [str(place) for place, choice in enumerate(given) if choice]
    if correct is not None and correct not in places:
        raise record.error(f"'correct' must be a place among the {len(places)} choices, from 0; got {brief(correct)}")
    return tuple(filter(None, given)), None if correct is None else places.index(correct)


def _question_rows(record: Record, check: Check) -> Iterator[dict[str, Any]]:
    answers = record.texts("answers" if record.has("answers") else "answer")
    choices, correct = _choices(record)
    if correct is not None:
        answers = answers or (choices[correct],)
    if check.labelled and not answers:
        raise record.error(f"'answers' is missing or empty; found {brief(list(record.fields))}{NO_LABELS}")
    yield {
        "question": record.text("question"),
        "answers": answers,
        "choices": choices,
        "correct": correct,
        "entities": _named(record, "entities", check),
        **{key: record.optional_name(key) for key in ("type", "source", "question_id")},
    }


def _ad_rows(record: Record, check: Check) -> Iterator[dict[str, Any]]:
    row: dict[str, Any] = {key: record.texts(key) for key in ("statements", "candidates", "dense_captions")}
    if check.labelled and not row["statements"]:
        check.skip("no statement", record)
    else:
        yield row | {"symbols": _named(record, "symbols", check), "topic": record.optional_name("topic")}


@dataclass(frozen=True)
class Kind:
    name: str
    marks: tuple[str, ...]  # fields that show a record to be of this kind
    build: Callable[[Record, Check], Iterator[dict[str, Any]]]  # gives each row's fields besides its image
    per_image: bool = True  # rows about one image are joined
    in_pixels: bool = True  # the labels hold only for the image at its own size


# A file is of the first kind that it has a mark of.
KINDS: dict[type[ImageRow], Kind] = {
    ExpressionRow: Kind("expressions", ("expression",), _expression_rows, per_image=False),
    QuestionRow: Kind("questions", ("question",), _question_rows, per_image=False, in_pixels=False),
    PairRow: Kind("caption pairs", ("negative",), _pair_rows, per_image=False, in_pixels=False),
    AdRow: Kind("statements", ("statements", "candidates"), _ad_rows, in_pixels=False),
    RegionRow: Kind("regions", ("regions",), _region_rows),
    BoxRow: Kind("boxes", ("objects",), _box_rows),
    CaptionRow: Kind("captions", ("captions", "caption"), _caption_rows, in_pixels=False),
    ImageRow: Kind("images without labels", ("image",), _image_rows, in_pixels=False),
}
