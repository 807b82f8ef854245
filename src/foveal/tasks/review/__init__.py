"""Reviewing an image's boxes. Each call is one change in the image's history, which `undo` takes back.

A write may name the version that it `replaces`. It raises ConflictError if the image's reviews have changed since.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

from foveal.boxes import Box, check_box, to_box
from foveal.data.pictures import file_of
from foveal.disk import StrPath, user_path
from foveal.errors import ConflictError, InputError
from foveal.store.database import file_key, open_store
from foveal.store.history import REVIEW, Action, Entries, History, complete_key, fold, review_entry
from foveal.store.reviews import Annotations, Review, Verdict
from foveal.store.tracking import Tracker
from foveal.tasks.arguments import check_stored_text
from foveal.tasks.caption.edits import Editor

MAX_LABEL = 500  # characters
MAX_REVIEWS = 10_000  # of one image


@dataclass(frozen=True)
class NewReview:
    """A verdict on a box. `adjusted` is a better box to keep."""

    label: str
    box: Box
    verdict: Verdict = "accepted"
    adjusted: Box | None = None
    score: float | None = None


@dataclass(frozen=True)
class ReviewUpdate:
    """A new label, box or verdict for the review or the proposal with this id. None keeps a part."""

    id: int
    label: str | None = None
    box: Box | None = None
    verdict: Verdict | None = None


def annotations(image: StrPath) -> Annotations:
    """All that people have said of an image file, with the version that a write can name."""
    path = Path(file_key(user_path(image)))
    file = Editor().find(path)
    return History(open_store()).annotations(file) if file else Annotations(path)


def reviews(image: StrPath) -> list[Review]:
    """People's verdicts on an image file's boxes, oldest first."""
    return list(annotations(image).reviews)


def review_box(
    image: StrPath,
    label: str,
    box: Box,
    verdict: Verdict | None = "accepted",
    *,
    adjusted: Box | None = None,
    score: float | None = None,
    replaces: int | None = None,
) -> list[Review]:
    """Record whether `box` shows `label` in an image file; None takes the verdict back. Returns the image's reviews.

    `adjusted` is a better box to keep in its place. A second verdict on the same box and label replaces the first.
    """
    if verdict not in ("accepted", "rejected", None):
        raise InputError(f"a verdict is accepted, rejected or None; got {verdict!r}")
    draft = _Draft(image)
    with draft.store.transaction():
        draft.start(replaces)
        review = draft.answer(NewReview(label, box, verdict or "rejected", adjusted, score))
        if verdict is None:
            draft.delete(review.id)
        return list(draft.save().reviews)


def change_reviews(
    image: StrPath,
    *,
    add: Sequence[NewReview] = (),
    update: Sequence[ReviewUpdate] = (),
    delete: Sequence[int] = (),
    complete: Mapping[str | None, bool] | None = None,
    replaces: int | None = None,
) -> Annotations:
    """Make any number of changes as one. `complete` sets or clears the mark of each label, and None stands for all."""
    draft = _Draft(image)
    with draft.store.transaction():
        draft.start(replaces)
        for review_id in delete:
            draft.delete(review_id)
        for changed in update:
            draft.update(changed)
        for new in add:
            draft.add(new)
        for label, is_complete in (complete or {}).items():
            draft.mark(label, is_complete)
        return draft.save()


def mark_complete(
    image: StrPath, label: str | None = None, complete: bool = True, *, replaces: int | None = None
) -> Annotations:
    """Record that every `label` in the image, or every thing of any label, has an accepted box. There may be none."""
    return change_reviews(image, complete={label: complete}, replaces=replaces)


def propose_boxes(
    image: StrPath, boxes: Iterable[tuple[str, Box, float | None]], spellings: dict[str, str] | None = None
) -> int:
    """Store another tool's labels, boxes and scores to be reviewed. Returns how many the image did not have yet.

    For many images, pass one dictionary of `spellings` along, which starts as `label_spellings(folder)`.
    """
    draft = _Draft(image, spellings)
    with draft.store.transaction():
        draft.start(None)
        count = sum(draft.propose(NewReview(label, box, "proposed", score=score)) for label, box, score in boxes)
        draft.save("import")
    return count


def undo(path: StrPath, version: int | None = None) -> Annotations:
    """Take back the latest change to a caption or to reviews, in one image file or under a folder.

    `version` names a change of an image. If that is itself an undo, what it took back is restored.
    """
    store, path = open_store(), user_path(path)
    history = History(store)
    if path.is_dir():
        file, version = history.latest_under(path.resolve()) or (None, None)
    else:
        file = Editor().find(path)
    if file is None:
        raise InputError(f"{path}: there is no change to take back")
    history.undo(file, version)
    return history.annotations(file)


def labels(folder: StrPath) -> list[str]:
    """The labels in use under a folder, in alphabetical order. Those that differ only in case are one."""
    return [label for _, label in sorted(label_spellings(folder).items())]


def label_spellings(folder: StrPath) -> dict[str, str]:
    return History(open_store()).labels(user_path(folder).resolve())


def reattach(image: StrPath, last_seen: StrPath | None = None) -> Annotations:
    """Give an image file the caption and reviews that were set aside at its path, or lost at the path `last_seen`.

    This is for a picture that has been retouched or resized, or a file that Foveal cannot tell from its copies.
    """
    store, old = open_store(), file_key(user_path(image if last_seen is None else last_seen))
    tracker = Tracker(store)
    tracker.find(user_path(image))
    if file_of(old).exists():
        tracker.find(old)
    lost = [seen for seen in tracker.lost(Path(old).parent) if seen.path == os.fsencode(old)]
    if not lost:
        raise InputError(f"{old}: no caption or review has lost its file there; `foveal status` lists those that have")
    return History(store).annotations(tracker.reattach(lost[-1], user_path(image)))


class _Draft:
    """One change to an image's reviews, as it is put together. All from `start` to `save` is one transaction."""

    def __init__(self, image: StrPath, spellings: dict[str, str] | None = None) -> None:
        self.store, self._spellings = open_store(), spellings
        self._history, self._file = History(self.store), Tracker(self.store).track(user_path(image))
        self._entries: Entries = {}

    def start(self, replaces: int | None) -> None:
        self._history.check_current(self._file, replaces, caption=False)
        self._before, self._next_id = self._history.annotations(self._file), self._history.next_review_id(self._file)
        self._reviews = {review.id: review for review in (*self._before.reviews, *self._before.proposals)}
        self._ids = {_question(review): review.id for review in self._reviews.values()}

    def add(self, new: NewReview) -> Review:
        """A review of its own, unless the image has one with that very label and box, as proposed and as kept."""
        review = self._checked(new)
        same = self._ids.get(_question(review))
        return self._put(replace(review, id=same if same and self._reviews[same].box == review.box else self._new_id()))

    def answer(self, new: NewReview) -> Review:
        """It replaces any verdict on the same proposed box with the same label."""
        review = self._checked(new)
        return self._put(replace(review, id=self._ids.get(_question(review)) or self._new_id()))

    def propose(self, new: NewReview) -> bool:
        """A box that the image has already is left as it is, whatever its verdict."""
        is_new = _question(self._checked(new)) not in self._ids
        if is_new:
            self.add(new)
        return is_new

    def update(self, update: ReviewUpdate) -> None:
        old = self._existing(update.id)
        label, verdict = old.label if update.label is None else update.label, update.verdict or old.verdict
        box = old.box if update.box is None else update.box
        self._ids.pop(_question(old), None)
        self._put(replace(self._checked(NewReview(label, old.proposed, verdict, box, old.score)), id=old.id))

    def delete(self, review_id: int) -> None:
        self._ids.pop(_question(self._existing(review_id)), None)
        del self._reviews[review_id]
        self._entries[f"{REVIEW}{review_id}"] = None

    def mark(self, label: str | None, complete: bool) -> None:
        spelt = None if label is None else self._label(label)
        self._entries[complete_key(spelt)] = (spelt or True) if complete else None

    def save(self, action: Action = "review") -> Annotations:
        state = fold(self._history.changes(self._file))
        if entries := {key: value for key, value in self._entries.items() if value != state.get(key)}:
            self._history.record(self._file, action, entries)
        return self._history.annotations(self._file)

    def _new_id(self) -> int:
        self._next_id += 1
        return self._next_id - 1

    def _put(self, review: Review) -> Review:
        self._reviews[review.id], self._ids[_question(review)] = review, review.id
        if len(self._reviews) > MAX_REVIEWS:
            raise InputError(f"{self._before.path}: an image can have at most {MAX_REVIEWS:,} reviews")
        self._entries |= review_entry(review)
        return review

    def _existing(self, review_id: int) -> Review:
        if review_id not in self._reviews:
            raise ConflictError(f"{self._before.path.name}: has no review {review_id}; it may have been deleted")
        return self._reviews[review_id]

    def _checked(self, new: NewReview) -> Review:
        if new.verdict not in get_args(Verdict):
            raise InputError(f"a verdict is accepted, rejected or proposed; got {new.verdict!r}")
        if not 0 <= (new.score or 0) <= 1:
            raise InputError(f"a score is a number from 0 to 1; got {new.score}")
        size_wh = self._before.size_wh
        assert size_wh
        boxes = new.box, new.box if new.adjusted is None else new.adjusted
        proposed, kept = (to_box(check_box(to_box(check_box(box, size_wh)), size_wh)) for box in boxes)
        score, now = None if new.score is None else float(new.score), datetime.now(UTC).isoformat("T", "seconds")
        return Review(self._label(new.label), new.verdict, proposed, kept, score, now)

    def _label(self, label: str) -> str:
        """As it is spelt in the image's indexed folder, or else in its own."""
        label = check_stored_text(label, "a label", MAX_LABEL)
        if self._spellings is None:
            setting = self.store.setting_of(self._before.path)
            self._spellings = self._history.labels(setting.path if setting else self._before.path.parent)
        return self._spellings.setdefault(label.casefold(), label)


def _question(review: Review) -> tuple[str, Box]:
    """What was put to the person."""
    return review.label.casefold(), review.proposed
