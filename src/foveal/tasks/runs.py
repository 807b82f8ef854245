"""What `model=` names: a checkpoint of the SmolVLM family, or a trained run, which stays loaded between calls."""

import os
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foveal.disk import StrPath
from foveal.perception.pipeline import Pipeline
from foveal.perception.runtime.devices import resolve_device
from foveal.store.features import FeatureStore, get_feature_store
from foveal.training.run import WEIGHTS, Run, read_run

if TYPE_CHECKING:
    from foveal.models.base import Model


def vlm_named(model: StrPath | None) -> str | None:
    """For captions and answers: the checkpoint that `model` names, or None if it should be a trained run."""
    from foveal.perception.vlm import DEFAULT_VLM, is_vlm

    name = DEFAULT_VLM if model is None else os.path.expanduser(model)
    return name if is_vlm(name) else None


def feature_store_for(run: Run, device: str | None) -> FeatureStore:
    """Gives scenes of the kind that the run was trained on."""
    return get_feature_store(device, Pipeline.from_json(run.pipeline))


def load_run(run: StrPath, device: str = "cpu") -> "Model[Any, Any]":
    """A run's trained `nn.Module` in eval mode. It is the caller's own copy, to call, inspect or train further."""
    return read_run(run).load(resolve_device(device))


def loaded(run: Run, device: str | None) -> Any:
    """The run's model, which is read again only when its weights have changed."""
    status = (run.folder / WEIGHTS).stat()
    return _loaded(run.folder.absolute(), resolve_device(device), (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=4)
def _loaded(folder: Path, device: str, _stamp: object) -> Any:
    # Tasks call the model from any thread, which MPS does not survive. The encoder and the detector still run there.
    return read_run(folder).load("cpu" if device == "mps" else device)
