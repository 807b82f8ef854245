"""The run folder: a trained model's config, weights and record. Reading its config does not import torch."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foveal.disk import StrPath, replacing, user_path
from foveal.errors import ModelError
from foveal.models.registry import stored_architecture
from foveal.models.settings import Config, change
from foveal.models.spec import DataSpec
from foveal.models.upgrade import upgrade_config, upgrade_weights
from foveal.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import Tensor

    from foveal.models.base import Model

FORMAT = 2
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
METRICS = "metrics.json"
CURVE = "loss.png"
IMAGES = "images.json"
CHECKPOINT = "checkpoint.pt"


@dataclass(frozen=True)
class Run:
    folder: Path
    model: str
    task: str
    config: Mapping[str, Any]
    spec: DataSpec
    pipeline: dict[str, Any]  # for `Pipeline.from_json`
    training: Mapping[str, Any]  # the data, its origin and every setting
    format: int = FORMAT  # of the files in the folder

    def write_config(self) -> None:
        spec = {**vars(self.spec), "vocabulary": self.spec.vocabulary.words}
        record = {
            "format": FORMAT,
            "model": self.model,
            "task": self.task,
            "config": self.config,
            "pipeline": self.pipeline,
            "training": self.training,
            "facts": spec,  # the released formats' name for the DataSpec
        }
        write_json(self.folder / CONFIG, record)

    def write_weights(self, weights: Mapping[str, "Tensor"]) -> None:
        from safetensors.torch import save

        with replacing(self.folder / WEIGHTS) as temporary:
            temporary.write_bytes(save(dict(weights)))

    def read_weights(self) -> dict[str, "Tensor"]:
        """Under today's keys, whatever the run's format."""
        from safetensors import SafetensorError
        from safetensors.torch import load

        try:
            weights = load((self.folder / WEIGHTS).read_bytes())
        except (OSError, SafetensorError) as error:
            raise self._unloadable(error) from error
        return upgrade_weights(self.model, weights) if self.format == 1 else weights

    def config_as(self, config_class: type[Config]) -> Config:
        """The model's config. A setting that is newer than the run takes its dataclass default."""
        if unknown := self.config.keys() - vars(config_class()).keys():
            raise ModelError(f"{self.folder / CONFIG}: {self.model} has no setting {min(unknown)!r}; upgrade Foveal")
        return change(config_class(), self.config)

    def build(self) -> "Model[Any, Any]":
        """The model with new weights."""
        model_class = stored_architecture(self.model)
        return model_class(self.config_as(model_class.config_class()), self.spec)

    def load(self, device: str = "cpu") -> "Model[Any, Any]":
        """The trained model, in eval mode."""
        model = self.build()
        try:
            model.load_state_dict(self.read_weights())
        except RuntimeError as error:
            raise self._unloadable(error) from error
        return model.to(device).eval()

    def _unloadable(self, error: Exception) -> ModelError:
        return ModelError(
            f"{self.folder / WEIGHTS}: cannot be loaded into {self.model}: {' '.join(str(error).split())}"
        )


def read_run(path: StrPath, task: str | None = None, *, trained: bool = True) -> Run:
    """Open a run folder. With `task`, refuse a model made for another one."""
    folder = user_path(path)
    if not (folder / CONFIG).is_file():
        cause = f"it has no {CONFIG}" if folder.is_dir() else "there is no such folder"
        raise ModelError(f"{folder}: not a run folder, since {cause}; `foveal train` makes one")
    record = read_json(folder / CONFIG)
    try:
        if record["format"] > FORMAT:
            raise ModelError(f"{folder}: made by a newer Foveal (run format {record['format']}); upgrade Foveal")
        saved = dict(record["facts"])
        vocabulary, labels = Vocabulary(tuple(saved.pop("vocabulary"))), tuple(saved.pop("labels"))
        spec = DataSpec(vocabulary=vocabulary, labels=labels, **saved)
        model, config, pipeline = str(record["model"]), dict(record["config"]), dict(record["pipeline"])
        if record["format"] == 1:
            config = upgrade_config(model, config, folder / METRICS)
        run = Run(folder, model, record["task"], config, spec, pipeline, record["training"], record["format"])
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(f"{folder / CONFIG}: not the config of a Foveal run ({error!r})") from error
    if task is not None and task != run.task:
        raise ModelError(f"{folder}: {run.model} is a model for `foveal {run.task}`, not `foveal {task}`")
    if trained and not (folder / WEIGHTS).is_file():
        raise ModelError(f"{folder}: has no {WEIGHTS}; if its training was cut short, repeat it with --resume")
    return run


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"{path}: cannot be read: {error}") from error


def write_json(path: Path, record: object) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(record, indent=1) + "\n", encoding="ascii")
