"""The one training loop.

The order of the examples and every random draw depend only on the seed, the stage and the step. So a checkpoint
holds no generator state, and a resumed run ends with the same weights as one that was never stopped. Several
processes, or several micro-batches, share out each batch, so their steps are those of one pass over all of it.
"""

import logging
import math
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from foveal.disk import replacing
from foveal.errors import ModelError
from foveal.models.base import Model
from foveal.models.settings import Preset, Schedule
from foveal.models.upgrade import rename_weights
from foveal.perception.runtime import cpu_kind
from foveal.progress import progress
from foveal.training.curve import draw_curve
from foveal.training.distributed import Distributed, process_group
from foveal.training.events import write_events
from foveal.training.loader import Step, Steps, batches, derived_seed, load_steps
from foveal.training.optimizer import build_optimizer, learning_rate, set_learning_rate
from foveal.training.run import CHECKPOINT, CURVE, FORMAT, METRICS, Run, write_json

log = logging.getLogger("foveal")
CHECKPOINT_SECONDS = 30.0
WRITING_SECONDS = 3.0  # a checkpoint that takes longer is written less often, in proportion
TIMED_STEPS = 5  # after which the expected time is printed
LOSS_POINTS = 40  # on the curve, for each stage


@dataclass
class StageProgress:
    """How far the current stage has come. A checkpoint stores these fields by name."""

    stage: int = 0
    step: int = 0
    seconds: float = 0.0
    stale: int = 0  # validations since the best one
    losses: list[float] = field(default_factory=list)  # since the last point of the history


class Stage:
    """A stage's schedule, counted in steps."""

    def __init__(self, name: str, schedule: Schedule, steps_per_epoch: int) -> None:
        self.name, self.schedule, self.steps_per_epoch = name, schedule, steps_per_epoch
        epoch_steps = math.ceil(schedule.epochs * steps_per_epoch)
        self.total_steps = max(epoch_steps, schedule.min_steps)
        if schedule.max_steps:
            self.total_steps = min(self.total_steps, schedule.max_steps)
        self.max_seconds = 60 * schedule.max_minutes or math.inf
        # A stage that `min_steps` lengthens is validated no more often for it.
        stretch = max(1, self.total_steps / epoch_steps)
        self.validation_interval = math.ceil(schedule.validate_every * steps_per_epoch * stretch)
        self.loss_interval = math.ceil(self.total_steps / LOSS_POINTS)

    def fraction_done(self, position: StageProgress) -> float:
        """The stage ends when this reaches 1: by its steps, by its time, or by stopping early."""
        if 0 < self.schedule.patience <= position.stale:
            return 1.0
        return max(position.step / self.total_steps, position.seconds / self.max_seconds)


class _Loss(nn.Module):
    """A model's loss as a forward pass, which is where data-parallel training hooks in."""

    def __init__(self, model: Model[Any, Any]) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Any, stage: str) -> Tensor:
        """A batch gives one number."""
        return self.model.loss(batch, stage)


class Trainer:
    """Fits a model stage by stage. Each stage starts from the best weights so far, and the run keeps the best."""

    def __init__(
        self,
        model: Model[Any, Any],
        preset: Preset[Any],
        run: Run,
        train: Sequence[Any],
        val: Sequence[Any],
        device: str,
    ) -> None:
        self.dist = Distributed.from_env()
        self.device = torch.device(device)
        self.model = model.to(self.device)
        self.loss: nn.Module = _Loss(self.model)
        if self.dist.world_size > 1:  # a stage may leave some weights alone
            self.loss = DistributedDataParallel(self.loss, process_group=process_group(), find_unused_parameters=True)
        self.preset, self.run, self.train, self.val = preset, run, train, val
        precision = preset.options.precision
        self.bf16 = precision == "bf16" or (precision == "auto" and _supports_bf16(self.device))
        self.position = StageProgress()
        self.history: list[dict[str, Any]] = []
        self.best: dict[str, Any] = {}
        self.best_weights = self._snapshot()
        self.next_checkpoint = math.inf  # by the monotonic clock

    def fit(self, calibrate: Callable[[], None] = lambda: None) -> dict[str, Any]:
        """Train to the end, from the run's checkpoint if it has one, and calibrate. Return the best point's record."""
        optimizer_state = self._restore()
        if self.dist.is_main:  # without any points that came after the checkpoint
            write_events(self.run.folder, self.history, append=False)
        for index, (name, schedule) in enumerate(self.preset.stages.items()):
            if index < self.position.stage or not schedule.epochs:
                continue
            if index > self.position.stage:
                self.position = StageProgress(index)
                self.model.load_state_dict(self.best_weights)
            self._fit_stage(name, schedule, optimizer_state)
            optimizer_state = None
        self.model.load_state_dict(self.best_weights)
        if self.dist.is_main:
            self.model.eval()
            calibrate()
            self.best_weights = self._snapshot()
            self._write_results(finished=True)
            (self.run.folder / CHECKPOINT).unlink(missing_ok=True)
        self.dist.barrier()
        return self.best

    def _fit_stage(self, name: str, schedule: Schedule, optimizer_state: dict[str, Any] | None) -> None:
        optimizer = build_optimizer(self.model, schedule)
        if optimizer_state:
            optimizer.load_state_dict(optimizer_state)
        position, options = self.position, self.preset.options
        steps = Steps(self.train, schedule, options.seed, position.stage, self.dist)
        stage = Stage(name, schedule, steps.per_epoch)
        if self.val and not self.history and self.run.training.get("from"):  # the starting weights may stay the best
            self._validate({"stage": name, "step": 0, "epoch": 0.0}, schedule)

        remaining = range(position.step, stage.total_steps)
        durations: list[float] = []
        self.next_checkpoint = time.monotonic() + CHECKPOINT_SECONDS
        with (
            progress(name, stage.total_steps, shown=self.dist.is_main) as advance,
            _deferred_interrupt() as interrupted,
            closing(load_steps(steps, remaining, options.workers, self.device)) as loader,
        ):
            advance(position.step)
            while (fraction_done := stage.fraction_done(position)) < 1:
                started = time.monotonic()
                set_learning_rate(optimizer, learning_rate(schedule, position.step, fraction_done))
                position.losses.append(self._step(stage, optimizer, next(loader)))
                position.step += 1
                durations.append(time.monotonic() - started)
                # All processes count the mean time, so that `max_minutes` ends the stage for all at the same step.
                position.seconds += self.dist.all_reduce(durations[-1]) / self.dist.world_size
                if self.dist.is_main and len(durations) == min(TIMED_STEPS, len(remaining)):
                    _log_expected_time(stage, len(remaining), durations)
                self._record_if_due(stage)
                advance(1)

                # Ctrl+C reaches the processes at different moments, and they must stop after the same step.
                if self.dist.all_reduce(interrupted.is_set()):
                    self._stop(stage, optimizer)
                if self.dist.is_main and time.monotonic() >= self.next_checkpoint:
                    self._checkpoint(optimizer)

    def _step(self, stage: Stage, optimizer: torch.optim.Optimizer, step: Step) -> float:
        """Update the weights, and return the whole batch's loss."""
        seed_keys = [self.preset.options.seed, self.position.stage, self.position.step]
        if not self.dist.is_main:  # the main process draws as it would alone
            seed_keys.append(self.dist.rank)
        seed_torch(*seed_keys)

        self.model.train()
        local_loss = 0.0
        for batch, share in zip(step.micro_batches, self._loss_shares(stage, step), strict=True):
            with self._gradient_sync(enabled=batch is step.micro_batches[-1]):
                with self._autocast():
                    loss = self.loss(batch, stage.name) * share
                (loss * self.dist.world_size).backward()  # the gradients are averaged, and the shares need their sum
            local_loss += loss.item()
        batch_loss = self.dist.all_reduce(local_loss)
        if not math.isfinite(batch_loss):
            raise ModelError(
                f"the loss became {batch_loss} at step {self.position.step + 1} of {stage.name}; "
                "lower learning_rate with --set"
            )

        if stage.schedule.clip_norm:
            nn.utils.clip_grad_norm_(self.model.parameters(), stage.schedule.clip_norm)
        if stage.schedule.clip_value:
            nn.utils.clip_grad_value_(self.model.parameters(), stage.schedule.clip_value)
        optimizer.step()
        optimizer.zero_grad()
        return batch_loss

    def _loss_shares(self, stage: Stage, step: Step) -> list[float]:
        """Each of this process's micro-batches counts by its share of the terms in the whole batch's loss."""
        if len(step.micro_batches) == 1 and self.dist.world_size == 1:
            return [1.0]
        terms = [0 if step.is_padding else self.model.loss_terms(batch, stage.name) for batch in step.micro_batches]
        total = max(self.dist.all_reduce(sum(terms)), 1)
        return [count / total for count in terms]

    def _gradient_sync(self, enabled: bool) -> AbstractContextManager[None]:
        """The processes need to average their gradients only once, after the last micro-batch."""
        if isinstance(self.loss, DistributedDataParallel) and not enabled:
            return self.loss.no_sync()
        return nullcontext()

    def _record_if_due(self, stage: Stage) -> None:
        """Add a point to the history: the mean loss since the last point, and at times the validation scores."""
        position = self.position
        validates = position.step % stage.validation_interval == 0 or stage.fraction_done(position) >= 1
        if not validates and position.step % stage.loss_interval != 0:
            return
        point = {
            "stage": stage.name,
            "step": position.step,
            "epoch": round(position.step / stage.steps_per_epoch, 3),
            "loss": float(np.mean(position.losses)),
        }
        position.losses = []
        if validates:
            self._validate(point, stage.schedule)
        else:
            self._record(point)

    def _stop(self, stage: Stage, optimizer: torch.optim.Optimizer) -> NoReturn:
        if self.dist.is_main:
            self._checkpoint(optimizer)
            log.warning("Stopped after step %d of %s; add --resume to go on.", self.position.step, stage.name)
        self.dist.barrier()  # for the checkpoint: once one process has ended, a launcher kills the others
        raise KeyboardInterrupt

    def _validate(self, point: dict[str, Any], schedule: Schedule) -> None:
        """Record a point. With nothing to validate on, the latest weights count as the best."""
        metric, size = self.model.metric, schedule.micro_batch_size or schedule.batch_size
        if self.val and self.dist.is_main:
            with torch.no_grad(), self._autocast():
                point |= self.model.eval().validate(batches(self.val, size, self.device))
        point |= self.dist.broadcast(point)
        self._record(point)
        gain = point[metric] - self.best[metric] if self.val and self.best else math.inf
        self.position.stale = 0 if gain > 0 else self.position.stale + 1
        if gain >= 0:
            self.best, self.best_weights = point, self._snapshot()
        if self.dist.is_main:
            summary = ", ".join(f"{key} {value:.4g}" for key, value in point.items() if key not in ("stage", "step"))
            log.info("%s: %s", point["stage"], summary)

    def _record(self, point: dict[str, Any]) -> None:
        self.history.append(point)
        if self.dist.is_main:
            write_events(self.run.folder, [point], append=True)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def _snapshot(self) -> dict[str, Tensor]:
        return {name: value.to("cpu", copy=True).contiguous() for name, value in self.model.state_dict().items()}

    def _write_results(self, finished: bool) -> None:
        if self.best or finished:
            self.run.write_weights(self.best_weights)
        if self.history:
            draw_curve(self.history, self.model.metric, self.best, self.run.folder / CURVE)
        record = {"finished": finished, "metric": self.model.metric, "best": self.best, "history": self.history}
        write_json(self.run.folder / METRICS, record)

    def _checkpoint(self, optimizer: torch.optim.Optimizer) -> None:
        started = time.monotonic()
        state = {
            "format": FORMAT,
            "weights": self.model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "position": vars(self.position),
            "history": self.history,
            "best": self.best,
            "best_weights": self.best_weights,
        }
        with replacing(self.run.folder / CHECKPOINT) as temporary, temporary.open("wb") as file:
            torch.save(state, file)
        self._write_results(finished=False)
        now = time.monotonic()
        self.next_checkpoint = now + CHECKPOINT_SECONDS * max(1, (now - started) / WRITING_SECONDS)

    def _restore(self) -> dict[str, Any] | None:
        """Take up the checkpoint, and return its optimiser's state."""
        path = self.run.folder / CHECKPOINT
        if not path.exists():
            return None
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
            if state.get("format", 1) == 1:
                state |= {key: rename_weights(self.run.model, state[key]) for key in ("weights", "best_weights")}
            self.model.load_state_dict(state["weights"])
        except (OSError, EOFError, KeyError, RuntimeError, pickle.UnpicklingError) as error:
            raise ModelError(f"{path}: cannot be read; delete it to train this run from its start") from error
        self.position = StageProgress(**state["position"])
        self.history, self.best, self.best_weights = state["history"], state["best"], state["best_weights"]
        log.info("Resuming after step %d.", self.position.step)
        optimizer_state: dict[str, Any] = state["optimizer"]
        return optimizer_state


def _log_expected_time(stage: Stage, steps: int, durations: Sequence[float]) -> None:
    """The first steps are slower than the rest, so the median stands for a step."""
    seconds = min(steps * float(np.median(durations)), stage.max_seconds)
    if seconds < 100:
        expected = f"{max(round(seconds), 1)} s"
    elif seconds < 100 * 60:
        expected = f"{round(seconds / 60)} min"
    else:
        expected = f"{round(seconds / 3600)} h"
    log.info("%s: expected time about %s, for %d steps without validation.", stage.name, expected, steps)


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Hold back a first Ctrl+C until the block ends, since only a whole step can be saved. The event tells of it."""
    interrupted = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield interrupted
        return

    def handle(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, handle)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if interrupted.is_set():
        raise KeyboardInterrupt


def seed_torch(*keys: int) -> None:
    torch.manual_seed(derived_seed(*keys))


def _supports_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and cpu_kind() == "bf16"
