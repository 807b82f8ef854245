"""People's verdicts on boxes."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from foveal.boxes import Box
from foveal.store.sqlite import Database

# The store's third format: a change to it is a new migration. Paths are the file system's bytes, and boxes JSON.
SCHEMA = """
CREATE TABLE reviews (
    id INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB NOT NULL, content BLOB NOT NULL, label TEXT NOT NULL,
    verdict TEXT NOT NULL, proposed TEXT NOT NULL, box TEXT NOT NULL, score REAL, width INTEGER NOT NULL,
    height INTEGER NOT NULL, reviewed_at TEXT NOT NULL, fingerprint BLOB NOT NULL, UNIQUE (content, label, proposed)
);
CREATE INDEX reviews_by_path ON reviews (path);
CREATE INDEX captions_by_score ON captions (captioner, score)
"""

Verdict = Literal["accepted", "rejected"]


@dataclass(frozen=True)
class Review:
    """A verdict on whether a box shows what its label says."""

    label: str
    verdict: Verdict
    proposed: Box  # as it was put to the person; with the label, it tells one review of an image from another
    box: Box  # as they left it
    score: float | None  # the model's, for the proposed box
    reviewed_at: str  # UTC, in ISO form


@dataclass(frozen=True)
class StoredReview:
    path: Path  # where the image was last seen
    content: bytes
    size_wh: tuple[int, int]
    fingerprint: bytes  # recognises the picture when the file's bytes have changed
    review: Review


class ReviewTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def near(self, contents: Mapping[Path, bytes]) -> list[StoredReview]:
        """The reviews made at any of these paths or for any of these contents, oldest first."""
        marks = ", ".join("?" * len(contents))
        rows = self._database.query(
            "SELECT path, content, width, height, fingerprint, label, verdict, proposed, box, score, reviewed_at"
            f" FROM reviews WHERE path IN ({marks}) OR content IN ({marks}) ORDER BY id",
            [*map(os.fsencode, contents), *contents.values()],
        )
        return [
            StoredReview(
                Path(os.fsdecode(path)),
                content,
                (width, height),
                fingerprint,
                Review(label, verdict, tuple(json.loads(proposed)), tuple(json.loads(box)), score, reviewed_at),
            )
            for path, content, width, height, fingerprint, label, verdict, proposed, box, score, reviewed_at in rows
        ]

    def change(self, *, remove: StoredReview | None = None, add: StoredReview | None = None) -> None:
        """Both in one step. What is added replaces any review of the same content, label and proposed box."""
        with self._database.transaction(precious=True) as connection:
            if remove:
                connection.execute("DELETE FROM reviews WHERE content = ? AND label = ? AND proposed = ?", _key(remove))
            if add:
                review = add.review
                rest = review.verdict, json.dumps(review.box), review.score, review.reviewed_at
                connection.execute(
                    "INSERT OR REPLACE INTO reviews (content, label, proposed, path, width, height, fingerprint,"
                    " verdict, box, score, reviewed_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (*_key(add), os.fsencode(add.path), *add.size_wh, add.fingerprint, *rest),
                )


def _key(stored: StoredReview) -> tuple[bytes, str, str]:
    return stored.content, stored.review.label, json.dumps(stored.review.proposed)
