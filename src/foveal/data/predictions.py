"""Saved predictions: writes them, and matches a file of them, from Foveal or another tool, to the data's rows."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from foveal.boxes import Box
from foveal.data.box_forms import check_box_form
from foveal.data.formats.registry import building, read_records
from foveal.data.kinds import Check
from foveal.data.names import TailIndex, as_posix, plain_id, with_slashes
from foveal.data.rows import IMAGE_SUFFIXES, ExpressionRow, ImageRow, QuestionRow
from foveal.data.source import Record, Source, brief, tidy
from foveal.data.write import write_jsonl
from foveal.disk import StrPath, user_path
from foveal.errors import InputError

_PATH_FIELDS = ("image", "path", "file_name")

log = logging.getLogger("foveal")


def _asked(row: ImageRow) -> dict[str, str]:
    """The field that tells a row from others about its image, if it has one."""
    if isinstance(row, QuestionRow):
        return {"question": row.question}
    return {"expression": row.expression} if isinstance(row, ExpressionRow) else {}


def relative_name(image: Path, folder: Path) -> str:
    """A relative path stays true when the two move together; Windows has none between drives."""
    return (Path(os.path.relpath(image, folder)) if image.drive == folder.drive else image).as_posix()


def write_predictions(path: StrPath, rows: Sequence[ImageRow], predictions: Sequence[Mapping[str, Any]]) -> None:
    """Save the fields predicted for each row, such as `caption`, or `box` and `score`.

    A name that ends in .json gets a COCO results list. Any other gets JSON Lines in the form of labelled data.
    """
    target = user_path(path)
    if target.suffix.lower() in IMAGE_SUFFIXES:
        raise InputError(f"{target}: predictions are saved as .jsonl or .json, never under an image's name")
    as_coco = target.suffix.lower() == ".json"
    folder = target.parent.resolve()
    ids = {row.image: plain_id(row.image_id or row.image.stem) for row in rows}
    uses = Counter(ids.values())
    records = []
    for row, fields in zip(rows, predictions, strict=True):
        image = relative_name(row.image, folder)
        record: dict[str, Any]
        if as_coco:
            record = {"image_id": ids[row.image] if uses[ids[row.image]] == 1 else image}
        else:
            record = {"image": image} | ({"image_id": row.image_id} if row.image_id else {})
        if isinstance(row, QuestionRow) and (name := row.question_id):
            record["question_id"] = int(name) if name == str(plain_id(name)) and name.isdecimal() else name
        records.append(record | _asked(row) | {**fields})
    write_jsonl(target, [records] if as_coco else records)


class _Mention(NamedTuple):
    """How a prediction names its image."""

    path: str | None
    image_id: str | None

    @property
    def name(self) -> str:
        """A results list has a path for its id where two images would share one."""
        return self.path or self.image_id or ""

    @classmethod
    def of(cls, record: Record) -> "_Mention":
        if key := next(filter(record.has, _PATH_FIELDS), None):
            return cls(record.name(key), record.optional_name("image_id"))
        return cls(None, record.name("image_id").strip())


class _ImageFinder:
    """The ways of finding which of the rows' images a prediction is about."""

    def __init__(self, rows: Sequence[ImageRow], folder: Path) -> None:
        self.folder = folder
        self.paths = {os.path.normpath(row.image): row.image for row in rows}
        self.stems = TailIndex((plain_id(image.stem), image.parts, image) for image in self.paths.values())
        self.ids: dict[int | str, list[Path]] = defaultdict(list)
        for image, key in {(row.image, plain_id(row.image_id)) for row in rows if row.image_id is not None}:
            self.ids[key].append(image)

    def by_path(self, mention: _Mention) -> list[Path]:
        names = {mention.name, with_slashes(mention.name)}
        paths = {os.path.normpath(os.path.join(self.folder, name)) for name in names}
        return [self.paths[path] for path in paths if path in self.paths]

    def by_id(self, mention: _Mention) -> list[Path]:
        return self.ids.get(plain_id(mention.image_id or ""), [])

    def by_name(self, mention: _Mention) -> list[Path]:
        written = as_posix(mention.name)
        closest = (self.stems.closest(plain_id(stem), written.parts)[0] for stem in (written.name, written.stem))
        return next(filter(None, closest), [])


def images_of(records: Sequence[Record], rows: Sequence[ImageRow], file: Path) -> list[Path | None]:
    """Which of the rows' images each of a file's predictions is about.

    One way serves the whole file: paths if they lead to the data, else ids or names, whichever finds more.
    """
    with building(file):
        finder, mentions = _ImageFinder(rows, file.parent.resolve()), list(map(_Mention.of, records))
        examples = dict(zip(mentions, records, strict=True))
        matches = exact = {mention: finder.by_path(mention) for mention in examples}
        if not any(paths for mention, paths in exact.items() if mention.path):
            ways = ({one: paths or way(one) for one, paths in exact.items()} for way in (finder.by_id, finder.by_name))
            matches = max(ways, key=lambda found: len({paths[0] for paths in found.values() if paths}))
    for mention, paths in matches.items():
        if len(paths) > 1:
            first, second = sorted(paths)[:2]
            raise examples[mention].error(f"could be about {first} or {second}; give the image's path in 'image'")
    return [next(iter(matches[mention]), None) for mention in mentions]


def match_predictions(path: StrPath, rows: Sequence[ImageRow]) -> list[Record | None]:
    """Each row's prediction, or None. They are matched by image and what is asked, never by their place."""
    source = Source(path)
    keys = [(row.image, next(iter(_asked(row).values()), None)) for row in rows]
    room = Counter(keys)
    field = next((field for row in rows for field in _asked(row)), None)
    given: dict[tuple[Path | None, str | None], list[Record]] = defaultdict(list)
    records = read_records(source)
    unused = 0
    for record, image in zip(records, images_of(records, rows, source.path), strict=True):
        key = image, record.text(field) if field else None
        if image is None or key not in room:
            unused += 1
        elif len(given[key]) < room[image, key[1]]:
            given[key].append(record)
        else:
            raise record.error(f"a second prediction for {brief(image.name)}; the first is at {given[key][0].where}")
    # Rows that ask the same thing take its predictions in turn, and share the last.
    matched = [(own.pop(0) if len(own) > 1 else own[0]) if (own := given.get(key)) else None for key in keys]
    report_matches(source.path, list(map(bool, matched)), unused, f"image and {field}" if field else "image id or name")
    return matched


def report_matches(path: Path, found: Sequence[bool], unused: int, way: str, what: str = "rows") -> None:
    """Refuse a file that is about other data, and tell of what is left over on either side."""
    if not any(found):
        raise InputError(f"{path}: none of its {unused} predictions is about the data, by {way}")
    if unused:
        log.warning("%s: %d predictions are not about the data, and are ignored", path, unused)
    if missing := found.count(False):
        log.warning("%s: %d of %d %s have no prediction, and score zero", path, missing, len(found), what)


def _caption(record: Record) -> str:
    key = next((key for key in ("caption", "text", "captions") if key in record.fields), "caption")
    value = record.fields[key] if key in record.fields else record.value(key)
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    if not isinstance(value, str | None):
        raise record.error(f"{key!r} must be one caption, got {brief(value)}")
    return tidy(value or "")


def predicted_captions(path: StrPath, rows: Sequence[ImageRow]) -> list[str]:
    """Each row's caption from a COCO results file or saved predictions; "" where there is none."""
    return [_caption(record) if record else "" for record in match_predictions(path, rows)]


def predicted_boxes(path: StrPath, rows: Sequence[ExpressionRow]) -> list[Box | None]:
    """Each expression's box from saved predictions; None where there is none, or where `box` is null."""
    check, records = Check(labelled=False, predicted=True), match_predictions(path, rows)
    boxes = [check.box(record) if record and record.fields.get("box", True) is not None else None for record in records]
    check.check_boxes(user_path(path))
    check.report()
    check_box_form(path, [[box] if box else [] for box in boxes], [[row.box] if row.box else [] for row in rows])
    return boxes


def _by_question_id(source: Source, field: str) -> dict[str, Record] | None:
    """VQA's list of ids and answers, or A-OKVQA's object keyed by id. None if the predictions have no ids."""
    document = source.document
    if document.fields and not document.fields.keys() & {"answer", "answers", "text"}:
        values = {name: value if isinstance(value, dict) else {field: value} for name, value in document.fields.items()}
        return {name: Record(f"{source.path}, {brief(name)}", {"answer": values[name].get(field)}) for name in values}
    found: dict[str, Record] = {}
    for record in read_records(source):
        if not record.has("question_id"):
            return None
        if (first := found.setdefault(record.name("question_id"), record)) is not record:
            raise record.error(f"a second prediction for this question id; the first is at {first.where}")
    return found


def _answer(record: Record) -> str:
    key = next((key for key in ("answer", "answers", "text") if key in record.fields), None)
    if key is None or len(texts := record.texts(key)) > 1:
        raise record.error(f"expected one answer, in a field named 'answer'; found {brief(dict(record.fields))}")
    return "".join(texts)


def predicted_answers(path: StrPath, rows: Sequence[QuestionRow], chosen: bool = False) -> list[str]:
    """Each question's answer, by its id or else by image and question; "" where there is none.

    `chosen` takes the multiple-choice answers of a file that has both kinds.
    """
    source = Source(path)
    field = "multiple_choice" if chosen else "direct_answer"
    if all(row.question_id for row in rows) and (by_id := _by_question_id(source, field)):
        matched = [by_id.get(row.question_id or "") for row in rows]
        unused = len(by_id.keys() - {row.question_id for row in rows})
        report_matches(source.path, list(map(bool, matched)), unused, "question id")
    else:
        matched = match_predictions(path, rows)
    return [_answer(record) if record else "" for record in matched]
