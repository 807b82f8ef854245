"""Checking a model's work: verdicts on boxes and their export, and stored captions to read through."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from foveal.boxes import Box, inside, to_box
from foveal.disk import StrPath, user_path
from foveal.errors import ImageError, InputError
from foveal.perception.vlm import DEFAULT_VLM
from foveal.store.captions import CaptionTables
from foveal.store.catalogue import Catalogue
from foveal.store.database import file_key, open_store
from foveal.store.reviews import Review, ReviewTable, StoredReview, Verdict
from foveal.tasks.arguments import check_stored_text
from foveal.tasks.caption import caption_files
from foveal.tasks.caption.edits import Editor
from foveal.tasks.caption.vlm import Caption, GeneralCaptioner
from foveal.tasks.fingerprint import fingerprint, turn_between
from foveal.training.run import WEIGHTS, read_run

if TYPE_CHECKING:
    from foveal.tasks.export import ExportReport

log = logging.getLogger("foveal")

MAX_LABEL = 500  # characters


def review_box(
    image: StrPath,
    label: str,
    box: Box,
    verdict: Verdict | None = "accepted",
    *,
    adjusted: Box | None = None,
    score: float | None = None,
) -> list[Review]:
    """Record whether `box` shows `label` in an image file; None takes the verdict back. Returns the image's reviews.

    `adjusted` is a better box to keep in its place. A second verdict on the same box and label replaces the first.
    """
    if verdict not in (None, *get_args(Verdict)):
        raise InputError(f"a verdict is accepted, rejected or None; got {verdict!r}")
    label = check_stored_text(label, "a label", MAX_LABEL)
    if not 0 <= (score or 0) <= 1:
        raise InputError(f"a score is a number from 0 to 1; got {score}")
    score = None if score is None else float(score)  # SQLite would store a NumPy number as bytes
    path, store = Path(file_key(user_path(image))), open_store()
    content = store.identify(path)
    earlier = _follow({path: content})[path]
    mark, size_wh = (earlier[0].fingerprint, earlier[0].size_wh) if earlier else fingerprint(path)
    boxes = box, box if adjusted is None else adjusted
    proposed, kept = (to_box(inside(to_box(inside(each, size_wh)), size_wh)) for each in boxes)
    review = Review(label, verdict or "rejected", proposed, kept, score, datetime.now(UTC).isoformat("T", "seconds"))
    stored = StoredReview(path, content, size_wh, mark, review)
    ReviewTable(store).change(remove=stored, add=stored if verdict else None)
    return reviews(path)


def reviews(image: StrPath) -> list[Review]:
    """People's verdicts on an image file's boxes, oldest first."""
    path = Path(file_key(user_path(image)))
    return reviews_by_path({path: open_store().identify(path)})[path]


def reviews_by_path(contents: Mapping[Path, bytes]) -> dict[Path, list[Review]]:
    """The reviews of several files whose contents are known."""
    return {path: [stored.review for stored in found] for path, found in _follow(contents).items()}


def export_reviews(folder: StrPath, out: StrPath, format: str | None = None) -> "ExportReport":
    """Write the accepted boxes of a folder's images as coco, yolo, csv or parquet."""
    root = user_path(folder).resolve()
    return export_accepted(Catalogue(open_store(), root).worked_on("reviews"), root, out, format)


def export_accepted(paths: Sequence[Path], root: Path, out: StrPath, format: str | None) -> "ExportReport":
    """Of several copies of an image, the one that was reviewed is written, or else the first."""
    from foveal.data.export import Item
    from foveal.tasks.export import export_items

    store, items = open_store(), {}
    for path in paths:
        try:
            content = store.identify(path)
        except ImageError as error:
            log.warning("not exported: %s", error)
            continue
        accepted = [stored for stored in _follow({path: content})[path] if stored.review.verdict == "accepted"]
        if accepted and (content not in items or accepted[-1].path == path):
            boxes, labels = zip(*dict.fromkeys((s.review.box, s.review.label) for s in accepted), strict=True)
            items[content] = Item(path, accepted[0].size_wh, boxes, labels)
    if not items:
        raise InputError(f"no box has been accepted under {root}")
    return export_items(list(items.values()), out, root=root, format=format)


def captioner_key(model: StrPath | None) -> str | None:
    """What a run's stored captions are filed under, or the default's. None spares a download if it has left none."""
    if model is not None:
        weights = (read_run(model, "caption").folder / WEIGHTS).resolve()
        return f"{weights.as_uri()}@{weights.stat().st_mtime_ns}"
    return GeneralCaptioner(device="cpu").key if CaptionTables(open_store()).any_by(f"{DEFAULT_VLM}@") else None


def stored_caption(image: Path, model: StrPath | None = None) -> Caption | None:
    """A person's caption for an image file, or else the model's if it is stored. No model runs."""
    if edit := Editor().edit_of(image):
        return Caption(edit.text, 1.0, edited=True)
    store, key = open_store(), captioner_key(model)
    found = key and CaptionTables(store).caption(store.identify(image), key)
    return Caption(*found) if found else None


def store_captions(folder: Path, model: StrPath | None = None, device: str | None = None) -> tuple[int, int]:
    """Caption a folder for checking, which keeps a trained run's captions too. Returns how many, and the failures."""
    store, key, done, failed = open_store(), model and captioner_key(model), 0, 0
    for result in caption_files(folder, model=model, device=device):
        if isinstance(result, InputError):
            log.warning("skipped %s", result)
            failed += 1
            continue
        done += 1
        if key and result.path and not result.edited:
            CaptionTables(store).add_captions(key, {store.identify(result.path): (result.text, result.score)})
    return done, failed


def _follow(contents: Mapping[Path, bytes]) -> dict[Path, list[StoredReview]]:
    """Each file's reviews. They go with the content when it moves, and with the path when only metadata changes."""
    table = ReviewTable(open_store())
    near, paths = table.near(contents), {content: path for path, content in contents.items()}
    changed = False
    for stored in near:
        content = contents.get(stored.path)
        if content not in (None, stored.content) and (kept := _on_rewritten_file(stored, contents[stored.path])):
            table.change(remove=stored, add=kept)
            changed = True
        elif content is None and stored.content in paths and not os.path.lexists(stored.path):
            table.change(add=replace(stored, path=paths[stored.content]))
            changed = True
    near = table.near(contents) if changed else near
    return {path: [stored for stored in near if stored.content == content] for path, content in contents.items()}


def _on_rewritten_file(stored: StoredReview, content: bytes) -> StoredReview | None:
    """The review with its boxes where they now lie, if its file still holds the same picture."""
    try:
        mark, size_wh = fingerprint(stored.path)
    except ImageError:
        return None
    if (turn := turn_between(stored.fingerprint, mark)) is None:
        return None
    proposed, box = (turn.move(each, stored.size_wh, size_wh) for each in (stored.review.proposed, stored.review.box))
    return StoredReview(stored.path, content, size_wh, mark, replace(stored.review, proposed=proposed, box=box))
