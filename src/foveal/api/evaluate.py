"""Scores any task on labelled data."""

import importlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from foveal.data.locate import COCO_PREFIX
from foveal.data.rows import ImageRow
from foveal.disk import StrPath
from foveal.errors import InputError
from foveal.models.settings import Config, change

# Each is a module of this package with an `evaluate` function.
TASKS = ("search", "ground", "caption", "describe", "detect", "ask", "interpret")


def evaluate(
    task: str,
    data: StrPath,
    *,
    model: StrPath | None = None,
    images: StrPath | None = None,
    split: str | None = None,
    predictions: StrPath | None = None,
    save: StrPath | None = None,
    device: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """A flat report of the task's metrics. `options` are the task's own, as on its page of the docs.

    `predictions` scores a saved file in place of a model, and `save` writes the model's predictions.
    """
    if task not in TASKS:
        raise InputError(f"the task is one of {', '.join(TASKS)}; got {task!r}")
    if save is not None:
        target = Path(save).expanduser().resolve()
        if target in [Path(path).expanduser().resolve() for path in (data, predictions) if path is not None]:
            raise InputError(f"saving to {target} would overwrite what is being scored; choose another name")
        if target.is_dir() or not target.parent.is_dir():
            raise InputError(f"cannot save to {target}: expected a file name in a folder that exists")
    return importlib.import_module(f"foveal.api.{task}").evaluate(
        data, model=model, images=images, split=split, predictions=predictions, save=save, device=device, **options
    )


def read_options(defaults: Config, options: Mapping[str, object]) -> Config:
    """A task's frozen dataclass of options, with the given values read as their fields' types."""
    if unknown := sorted(options.keys() - vars(defaults).keys()):
        raise InputError(f"there is no option {unknown[0]!r}; this task has {', '.join(vars(defaults))}")
    return change(defaults, options)


def seen_in_training(rows: Sequence[ImageRow], places: Sequence[int], listing: Path, required: bool = True) -> set[int]:
    """Those of the places whose images shipped weights were trained on, known by the COCO file names in `listing`.

    With `required`, data that leaves nothing to score is refused.
    """
    numbers = {Path(name).stem for name in json.loads(listing.read_bytes())}
    seen = {place for place in places if COCO_PREFIX.sub("", rows[place].image.stem) in numbers}
    if required and seen and len(seen) == len(places):
        raise InputError("the shipped weights were trained on all of these images, so there is nothing to score")
    return seen
