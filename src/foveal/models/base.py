"""What the training loop asks of a model.

Axes, in every model: B examples, R regions, T tokens, D features. A mask is boolean, and false marks padding.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from foveal.data.rows import ImageRow
from foveal.models.settings import Config, Preset
from foveal.models.spec import DataSpec
from foveal.nn.padding import stack_padded
from foveal.store.features import FeatureStore

Batch = TypeVar("Batch")
T = TypeVar("T")


class Model(nn.Module, ABC, Generic[Config, Batch]):
    """An architecture, built from its config and its data spec alone.

    `Batch` is a NamedTuple. An example is the same NamedTuple of NumPy arrays, without the B axis; see `collate`.
    """

    task: ClassVar[str]  # the command that serves it
    reads: ClassVar[type[ImageRow]]  # the rows it trains on
    also_reads: ClassVar[tuple[type[ImageRow], ...]] = ()  # further kinds of row; the data decides which it gets
    metric: ClassVar[str]  # the entry of `validate` that chooses the weights; higher is better
    presets: ClassVar[Mapping[str, Preset[Any]]]  # "small", and any others
    reads_partial_labels: ClassVar[bool] = False  # whether it learns from images in which some things lack a box
    uses_unlabelled: ClassVar[bool] = False  # whether `synthesise` makes rows from further images

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__()
        self.config = config
        self.spec = spec

    @classmethod
    def config_class(cls) -> type[Config]:
        return type(cls.presets["small"].config)

    @classmethod
    def resolve_preset(
        cls, preset: Preset[Config], rows: Sequence[Any], overridden: Collection[str], fresh: bool
    ) -> Preset[Config]:
        """The preset as these rows need it. `overridden` are the keys that the user set."""
        return preset

    @classmethod
    def serves(cls, config: Config) -> str:
        """The command that serves a run with this config."""
        return cls.task

    @classmethod
    def needs_dense_captions(cls, config: Config) -> bool:
        """Whether training rows that have no dense captions should get the default describer's."""
        return False

    @classmethod
    def synthesise(cls, config: Config, images: Sequence[Path], feature_store: FeatureStore) -> Sequence[ImageRow]:
        """Further training rows, made up from the images alone. Validation images are never among them."""
        return ()

    @classmethod
    @abstractmethod
    def build_spec(cls, config: Config, rows: Sequence[Any], feature_store: FeatureStore) -> DataSpec:
        """Find the vocabulary and labels in the training rows."""

    @classmethod
    def spec_from_run(
        cls, config: Config, rows: Sequence[Any], feature_store: FeatureStore, pretrained: "Model[Any, Any]"
    ) -> DataSpec:
        """The spec of a model that starts from a trained one."""
        return pretrained.spec

    def inherit(self, pretrained: "Model[Any, Any]") -> None:
        """Take a trained model's weights. Raises RuntimeError if they do not fit."""
        self.load_state_dict(pretrained.state_dict())

    @abstractmethod
    def examples(self, rows: Sequence[Any], feature_store: FeatureStore, training: bool) -> Sequence[Any]:
        """Turn rows into examples, extracting what is not stored yet. The sequence may build them on demand."""

    def init_from_data(
        self, rows: Sequence[Any], examples: Sequence[Any], feature_store: FeatureStore, fresh: bool
    ) -> None:
        """Set weights and buffers from the training set. `fresh` is false if the weights come from another run."""

    @abstractmethod
    def forward(self, batch: Batch) -> Any:
        """A tensor, or a tuple of tensors, with B as the first axis."""

    @abstractmethod
    def loss(self, batch: Batch, stage: str) -> Tensor:
        """The number to minimise. Any sampling uses torch's global generator, which is seeded for each step."""

    def loss_terms(self, batch: Batch, stage: str) -> int:
        """How many terms `loss` is the mean of. It weighs the parts of a batch that processes share out."""
        return len(batch[0])  # type: ignore[index]

    @abstractmethod
    def validate(self, batches: Iterable[Batch]) -> dict[str, float]:
        """Scores on held-out examples, `metric` among them. Called in eval mode; it must change no state."""

    def calibrate_on_validation(self, rows: Sequence[Any], feature_store: FeatureStore) -> None:
        """Set buffers from the validation rows, once the weights are final. Called in eval mode; there may be none."""

    def rate_factor(self, parameter_name: str) -> float:
        """How much faster than the schedule's rate a parameter learns."""
        return 1.0


def collate(examples: Sequence[Any], device: torch.device | str = "cpu") -> Any:
    """Join examples field by field. Arrays are padded with zeros along every axis; anything else becomes a list."""

    def join(column: tuple[Any, ...]) -> Any:
        if not isinstance(column[0], np.ndarray | Tensor):
            return list(column)
        return torch.from_numpy(stack_padded([np.asarray(array) for array in column])).to(device)

    return type(examples[0])(*map(join, zip(*examples, strict=True)))


def subsample(items: Sequence[T], limit: int) -> list[T]:
    """Evenly spaced items, from which to take the statistics of a large set."""
    return list(items[:: len(items) // limit + 1])
