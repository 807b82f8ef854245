"""The detector that the page learns from a folder's reviews, and the images that it suggests labelling next.

Each round of learning has a folder of its own, so the last round serves until the next one is whole.
"""

import hashlib
import json
import os
import shutil
import time
from pathlib import Path

from foveal.data.write import write_jsonl
from foveal.disk import home_dir
from foveal.store.database import open_store

NAME = "Learned from my reviews"  # under which the run is offered
SUGGESTIONS = "suggestions-1.jsonl"  # the number is the format's
MOST_SUGGESTIONS = 200


def latest_round(folder: Path) -> Path | None:
    return max((file.parent for file in _rounds(folder).glob(f"*/{SUGGESTIONS}")), default=None)


def latest_run(folder: Path) -> Path | None:
    latest = latest_round(folder)
    return latest and latest / "run"


def suggestions(folder: Path) -> dict[bytes, list[dict]]:
    """By each image's content, its detections. The most useful image comes first."""
    latest = latest_round(folder)
    rows = map(json.loads, (latest / SUGGESTIONS).read_text().splitlines()) if latest else ()
    return {bytes.fromhex(row["content"]): row["detections"] for row in rows}


def learn(folder: Path, device: str | None) -> int:
    """Returns how many images it suggests."""
    from foveal.tasks.review.suggest import suggest
    from foveal.tasks.train import train

    new, store = _rounds(folder) / str(time.time_ns()), open_store()
    train("few-shot", folder, new / "run", device=device)
    rows = [
        {
            "content": store.identify(suggestion.path).hex(),
            "detections": [{"box": one.box, "label": one.label, "score": one.score} for one in suggestion.detections],
        }
        for suggestion in suggest(folder, new / "run", MOST_SUGGESTIONS, device=device)
    ]
    write_jsonl(new / SUGGESTIONS, rows)
    for earlier in _rounds(folder).iterdir():
        if earlier.name < new.name:
            shutil.rmtree(earlier, ignore_errors=True)
    return len(rows)


def _rounds(folder: Path) -> Path:
    return home_dir() / "learned" / hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
