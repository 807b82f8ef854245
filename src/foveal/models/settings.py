"""A model's presets, and the changes that `--set KEY=VALUE` makes to them."""

import dataclasses
import difflib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

from foveal.disk import user_path
from foveal.errors import InputError

Config = TypeVar("Config")
_BOOLEANS = {"true": True, "on": True, "yes": True, "1": True, "false": False, "off": False, "no": False, "0": False}
_EXPECTED = {bool: "true or false", int: "a whole number, 0 or more", float: "a number, 0 or more"}
_LARGEST = 10**18  # it fits in 64 bits


class Bound(NamedTuple):
    """What a setting must satisfy, as part of its annotation. No number can be set below 0 in any case."""

    test: Callable[[float], bool]
    wording: str


def at_least(least: float) -> Bound:
    return Bound(lambda value: value >= least, f"at least {least}")


def at_most(most: float) -> Bound:
    return Bound(lambda value: value <= most, f"at most {most}")


_ABOVE_ZERO = Bound(lambda value: value > 0, "above 0")
PositiveInt = Annotated[int, _ABOVE_ZERO]
PositiveFloat = Annotated[float, _ABOVE_ZERO]
Probability = Annotated[float, Bound(lambda value: 0 <= value < 1, "at least 0 and below 1")]  # such as a dropout
Fraction = Annotated[float, at_most(1)]
PositiveFraction = Annotated[PositiveFloat, at_most(1)]


@dataclass(frozen=True)
class Settings:
    """The base of a config. It checks the bounds in its fields' annotations."""

    def __post_init__(self) -> None:
        for name, annotation in get_type_hints(type(self), include_extras=True).items():
            for bound in getattr(annotation, "__metadata__", ()):
                if not bound.test(value := getattr(self, name)):
                    raise InputError(f"{name} must be {bound.wording}; got {value}")

    def require_multiple(self, whole: str, part: str) -> None:
        if (first := getattr(self, whole)) % (second := getattr(self, part)):
            raise InputError(f"{whole} must be a multiple of {part}; got {first} and {second}")


@dataclass(frozen=True)
class Schedule(Settings):
    """One stage of training. For a limit or a clip, 0 means none."""

    epochs: float = 10  # 0 skips the stage
    batch_size: PositiveInt = 32
    learning_rate: PositiveFloat = 1e-3
    optimizer: Literal["adamw", "sgd"] = "adamw"
    momentum: Probability = 0.9  # Adam's first beta, or SGD's momentum
    beta2: Probability = 0.999
    weight_decay: float = 0.0  # on matrices only
    warmup_steps: int = 0  # never more than a tenth of the stage
    decay: Literal["linear", "cosine", "exponential", "inverse-sqrt", "none"] = "linear"
    clip_norm: float = 0.0
    clip_value: float = 0.0
    validate_every: PositiveFloat = 1  # in epochs; the end of the stage is always validated
    patience: int = 0  # stop after this many validations without a better score
    min_steps: int = 0  # lengthens the stage on a small data set; setting `epochs` clears it
    max_steps: int = 0
    max_minutes: float = 0
    micro_batch_size: int = 0  # gradients are accumulated over parts of the batch that are no larger than this


@dataclass(frozen=True)
class RunOptions(Settings):
    """What holds for a whole run."""

    seed: int = 0
    holdout: Probability = 0.1  # the share of the images that is validated on, when no validation data is given
    max_holdout: int = 300  # in images
    precision: Literal["auto", "fp32", "bf16"] = "auto"  # auto is bf16 where the device computes in it
    limit: int = 0  # how many of the data's rows are used, from the first; 0 is all
    workers: int = 0  # processes that prepare batches; with 0 the training process does


@dataclass(frozen=True)
class Preset(Generic[Config]):
    """A model's frozen config dataclass, and its named stages in the order they run."""

    config: Config
    stages: Mapping[str, Schedule]
    options: RunOptions = field(default_factory=RunOptions)

    def flat(self) -> dict[str, Any]:
        """Every setting under the key that `--set` knows it by."""
        values = {**vars(self.config), **vars(self.options)}
        for name, schedule in self.stages.items():
            prefix = f"{name}." if len(self.stages) > 1 else ""
            values |= {prefix + key: value for key, value in vars(schedule).items()}
        return values

    def changed(self, changes: Mapping[str, object]) -> "Preset[Config]":
        """A schedule's key changes every stage; `STAGE.KEY` changes one, and wins."""
        schedule_keys = list(vars(Schedule()))
        known = [*self.flat(), *schedule_keys, *(f"{stage}.{key}" for stage in self.stages for key in schedule_keys)]
        for key in changes:
            if key not in known:
                close = difflib.get_close_matches(key, known, n=1)
                hint = f"did you mean {close[0]}?" if close else "`foveal models` lists the settings"
                raise InputError(f"there is no setting {key!r}; {hint}")
        stages = {}
        for name, schedule in self.stages.items():
            stage_changes = {**changes, **_strip_prefix(f"{name}.", changes)}
            if "epochs" in stage_changes:  # the preset's floor would otherwise override the user's length
                stage_changes.setdefault("min_steps", 0)
            stages[name] = change(schedule, stage_changes)
        return Preset(change(self.config, changes), stages, change(self.options, changes))


def change(settings: Config, changes: Mapping[str, object]) -> Config:
    """A copy of a frozen dataclass with those changes that name its fields, each read as its field's type."""
    types = get_type_hints(type(settings))
    values = {key: _parse(key, value, types[key]) for key, value in changes.items() if key in vars(settings)}
    return dataclasses.replace(settings, **values)  # type: ignore[type-var]


def paths(config: Any) -> list[str]:
    """The settings that may name a file or folder."""
    return [item.name for item in dataclasses.fields(config) if item.metadata.get("path")]


def recorded(config: Any) -> dict[str, Any]:
    """A config as its run keeps it: of a path only the last part, which is safe to share."""
    values = dict(vars(config))
    for key in filter(values.get, paths(config)):
        path = user_path(values[key])
        # A hub name is kept whole. An absolute path is cut even if it has gone, since an older run may hand one on.
        if path.is_absolute() or os.path.exists(path):
            values[key] = os.path.basename(os.path.abspath(path))
    return values


def _strip_prefix(prefix: str, changes: Mapping[str, object]) -> dict[str, object]:
    return {key.removeprefix(prefix): value for key, value in changes.items() if key.startswith(prefix)}


def _parse(key: str, value: object, kind: Any) -> object:
    text = str(value).strip()
    if get_origin(kind) is Literal:
        if text not in get_args(kind):
            raise InputError(f"{key} must be one of {', '.join(get_args(kind))}; got {value!r}")
        return text
    if kind is str:
        return text
    try:
        parsed = _BOOLEANS[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        parsed = None
    if parsed is None or not parsed >= 0:  # which NaN is not
        raise InputError(f"{key} must be {_EXPECTED[kind]}; got {value!r}")
    if parsed > _LARGEST:
        raise InputError(f"{key} must be at most {_LARGEST:.0e}; got {value!r}")
    return parsed
