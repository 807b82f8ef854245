"""Captions to read through and correct: those that are stored already, for which no model runs."""

from pathlib import Path

from foveal.disk import StrPath
from foveal.store.captions import DEFAULT_CAPTIONER, CaptionTables
from foveal.store.database import open_store
from foveal.tasks.caption.edits import Editor
from foveal.tasks.caption.vlm import Caption
from foveal.training.run import WEIGHTS, read_run


def captioner_key(model: StrPath | None) -> str:
    """What a run's stored captions are filed under, or the default's."""
    if model is not None:
        weights = (read_run(model, "caption").folder / WEIGHTS).resolve()
        return f"{weights.as_uri()}@{weights.stat().st_mtime_ns}"
    return DEFAULT_CAPTIONER


def stored_caption(image: Path, model: StrPath | None = None) -> Caption | None:
    """A person's caption for an image file, or else the model's if it is stored."""
    if text := Editor().caption_of(image):
        return Caption(text, 1.0, edited=True)
    store, key = open_store(), captioner_key(model)
    found = CaptionTables(store).caption(store.identify(image), key)
    return Caption(*found) if found else None
