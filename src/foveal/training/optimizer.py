"""The optimiser and learning rate that a schedule describes."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import nn

from foveal.models.base import Model
from foveal.models.settings import Schedule

# Exponential decay is flat for this share of a stage, then falls tenfold over each further such share.
DECADE = 8 / 30


def build_optimizer(model: Model[Any, Any], schedule: Schedule) -> torch.optim.Optimizer:
    """Each parameter group carries its `factor` on the learning rate."""
    grouped: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            weight_decay = schedule.weight_decay if parameter.ndim > 1 else 0.0
            grouped[model.rate_factor(name), weight_decay].append(parameter)
    groups = [
        {"params": parameters, "factor": factor, "weight_decay": decay}
        for (factor, decay), parameters in grouped.items()
    ]
    if schedule.optimizer == "sgd":
        return torch.optim.SGD(groups, schedule.learning_rate, momentum=schedule.momentum)
    return torch.optim.AdamW(groups, schedule.learning_rate, betas=(schedule.momentum, schedule.beta2), fused=True)


def set_learning_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = group["factor"] * rate


def learning_rate(schedule: Schedule, step: int, progress: float) -> float:
    """The rate for a step counted from 0, with `progress` from 0 to 1 through the stage."""
    warmup_steps = max(schedule.warmup_steps, 1)
    warmup = min(1.0, max((step + 1) / warmup_steps, 10 * progress))  # it ends within a tenth of the stage
    decay_factor = {
        "linear": 1 - progress,
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
        "exponential": min(1.0, 0.1 ** (progress / DECADE - 1)),
        "inverse-sqrt": min(1.0, math.sqrt(warmup_steps / (step + 1))),
        "none": 1.0,
    }[schedule.decay]
    return schedule.learning_rate * warmup * decay_factor
