"""What each kind of job does in its child process, and what it says when it is done."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from foveal.perception.pipeline import Pipeline
from foveal.store.catalogue import Catalogue
from foveal.store.database import open_store
from foveal.tasks.caption import store_captions
from foveal.tasks.library import Library
from foveal.web import learned


class Outcome(NamedTuple):
    message: str
    changed: bool = True
    failures: Sequence[str] = ()  # each file's name, with the cause


def index(folder: Path, device: str | None) -> Outcome:
    """It counts what this very update has found, so a file that went earlier is not counted again."""
    before = _present(folder)
    report = Library(folder, device=device).refresh()
    after = _present(folder)
    arrived = {after[path] for path in after.keys() - before.keys()}
    left = [before[path] for path in before.keys() - after.keys()]
    moved = sum(content in arrived for content in left)
    counts = {"added": report.added - moved, "moved": moved, "gone": len(left) - moved, "failed": len(report.failed)}
    news = [f"{count:,} {what}" for what, count in counts.items() if count > 0]
    message = ", ".join(news or ["nothing new"]) + (f", {report.unchanged:,} unchanged" if report.unchanged else "")
    return Outcome(message, bool(news), [f"{failure.path}: {failure.cause}" for failure in report.failed])


def caption(folder: Path, model: Path | None, device: str | None) -> Outcome:
    done, failures = store_captions(folder, model, device)
    message = f"{done:,} captioned, {len(failures):,} failed" if failures else f"{done:,} captioned"
    return Outcome(message, failures=[str(error) for error in failures])


def learn(folder: Path, device: str | None) -> Outcome:
    count = learned.learn(folder, device)
    return Outcome(f"done, with {count:,} images to review" if count != 1 else "done, with 1 image to review")


def _present(folder: Path) -> dict[str, bytes | None]:
    """The content of each file that the store takes to be there."""
    store = open_store()
    files = store.listing(folder, Catalogue(store, folder).pipeline() or Pipeline())
    return {file.path: file.content for file in files if not file.missing}
