"""Captions to read through and correct: those that are stored already, for which no model runs."""

from pathlib import Path

from foveal.disk import StrPath
from foveal.perception.vlm import DEFAULT_VLM
from foveal.store.captions import CaptionTables
from foveal.store.database import open_store
from foveal.tasks.caption.edits import Editor
from foveal.tasks.caption.vlm import Caption, GeneralCaptioner
from foveal.training.run import WEIGHTS, read_run


def captioner_key(model: StrPath | None) -> str | None:
    """What a run's stored captions are filed under, or the default's. None spares a download if it has left none."""
    if model is not None:
        weights = (read_run(model, "caption").folder / WEIGHTS).resolve()
        return f"{weights.as_uri()}@{weights.stat().st_mtime_ns}"
    return GeneralCaptioner(device="cpu").key if CaptionTables(open_store()).any_by(f"{DEFAULT_VLM}@") else None


def stored_caption(image: Path, model: StrPath | None = None) -> Caption | None:
    """A person's caption for an image file, or else the model's if it is stored."""
    if text := Editor().caption_of(image):
        return Caption(text, 1.0, edited=True)
    store, key = open_store(), captioner_key(model)
    found = key and CaptionTables(store).caption(store.identify(image), key)
    return Caption(*found) if found else None
