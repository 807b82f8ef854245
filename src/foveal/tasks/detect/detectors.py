"""Which detector `model` names, and what it is asked for."""

import logging
import os
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from foveal.disk import StrPath
from foveal.errors import InputError
from foveal.perception.hub import fetch
from foveal.perception.image import ImageSource
from foveal.perception.pipeline import Pipeline
from foveal.perception.trained import is_run
from foveal.store.database import open_store
from foveal.store.features import get_feature_store
from foveal.store.moved import last_setting
from foveal.tasks.arguments import check_list, check_texts
from foveal.tasks.detect.base import Detector
from foveal.tasks.detect.default import DefaultDetector
from foveal.tasks.detect.run import RunDetector
from foveal.tasks.detect.zero_shot import ZeroShotDetector
from foveal.training.run import read_run

log = logging.getLogger("foveal")

MAX_NAMES = 1000
MAX_NAME_CHARACTERS = 200


def detector_for(model: StrPath | None, device: str | None, pipeline: Pipeline | None = None) -> Detector:
    """The default detector has the classes of `pipeline`."""
    feature_store = get_feature_store(device, pipeline)
    if model is None:
        return DefaultDetector(feature_store)
    if is_run(model):
        return RunDetector(feature_store, read_run(model, "detect"))
    return ZeroShotDetector(feature_store, fetch(os.fspath(model)))


def indexed_pipeline(image: ImageSource) -> Pipeline:
    """That of the indexed folder that is or holds a path, or else the default."""
    if not isinstance(image, Path):
        return Pipeline()
    # An indexed folder may be reached through a link, and may itself hold links to other folders.
    store, path = open_store(), Path(os.path.abspath(image))
    own, *above = (folder.resolve() for folder in ([path, *path.parents] if os.path.isdir(path) else path.parents))
    settings = chain([last_setting(store, own)], map(store.setting_of, above))  # the first also finds a moved folder
    return next((setting.pipeline for setting in settings if setting), Pipeline())


def check_names(what: str | Sequence[str] | None) -> list[str]:
    names = [what] if isinstance(what, str) else check_list(() if what is None else what, "what to find")
    return check_texts(names, "things to find", 0, MAX_NAMES, MAX_NAME_CHARACTERS)


def labels_for(detector: Detector, names: Sequence[str]) -> list[str] | None:
    """The detector's label for each name. With no names it is None, which asks for all of its classes."""
    labels = []
    for name in names:
        if (label := detector.label(name)) is None:
            raise InputError(f"this detector cannot find {name!r}; its classes are {', '.join(detector.classes)}")
        if label.casefold() != name.casefold():
            log.warning("%r is labelled with the detector's name for it, %r", name, label)
        labels.append(label)
    if not labels and not detector.classes:
        raise InputError("a zero-shot detector has no classes of its own, so name what to find")
    return list(dict.fromkeys(labels)) or None
