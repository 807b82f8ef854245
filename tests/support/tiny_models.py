"""Tiny models that are built and trained without the training loop."""

import torch

from foveal.models.base import collate
from foveal.models.registry import architecture

from support.toy import begin


def tiny_preset(name, settings, which="small", **changes):
    """The preset with those of a family's `settings` that this model has, and with all the `changes`."""
    preset = architecture(name).presets[which]
    return preset.changed({key: value for key, value in settings.items() if key in preset.flat()} | changes)


def tiny_model(name, settings, rows, feature_store, **changes):
    """A seeded model that has seen its training set, and all of that set as one batch."""
    model_class, config = architecture(name), tiny_preset(name, settings, **changes).config
    torch.manual_seed(0)
    model = model_class(config, model_class.build_spec(config, rows, feature_store))
    return model, collate(begin(model, rows, feature_store))


def overfit(model, batch, steps, learning_rate=0.01):
    """The model in eval mode, after steps of Adam on one batch in its first stage. It keeps its last gradients."""
    stage = next(iter(model.presets["small"].stages))
    optimizer = torch.optim.Adam(model.parameters(), learning_rate)
    model.train()
    for _ in range(steps):
        optimizer.zero_grad()
        model.loss(batch, stage).backward()
        optimizer.step()
    return model.eval()
