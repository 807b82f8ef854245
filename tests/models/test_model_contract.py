"""What every model of the table must do. A new model is tested here without new test code."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from foveal.models.base import collate
from foveal.models.registry import MODELS, architecture
from foveal.models.settings import paths
from foveal.training import loop
from foveal.training.fit import fit
from foveal.training.run import WEIGHTS, read_run

from support.cases import CASES
from support.tiny_models import tiny_preset
from support.toy import begin

pytestmark = [pytest.mark.parametrize("name", MODELS), pytest.mark.usefixtures("no_curve")]


@pytest.fixture(autouse=True)
def _exempt(name, request):
    if reason := CASES[name].exempt.get(request.node.originalname):
        pytest.skip(reason)


def preset(name, which="small", **changes):
    return tiny_preset(name, CASES[name].settings, which, **changes)


def rows(name, numbers=range(8)):
    return CASES[name].rows(numbers)


def prepared(name, which="small", extra=()):
    """A model in eval mode, and its examples. No weight is left at zero, where it would hide what it multiplies."""
    model_class, config, data = architecture(name), preset(name, which).config, [*rows(name), *extra]
    torch.manual_seed(0)
    model = model_class(config, model_class.build_spec(config, data, CASES[name].feature_store))
    examples = begin(model, data, CASES[name].feature_store)
    for parameter in model.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    return model.eval(), examples


def loaded(name, folder):
    """A run keeps only the names of the files that it learned from, and `examples` reads them."""
    model = read_run(folder).load()
    model.config = replace(model.config, **{key: CASES[name].settings[key] for key in paths(model.config)})
    return model


def output(model, batch):
    """The first output, which is the prediction."""
    with torch.no_grad():
        result = model(batch)
    return result[0] if isinstance(result, tuple) else result


def assert_same_corner(large, small):
    torch.testing.assert_close(large[tuple(map(slice, small.shape))], small, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("which", ["small", "paper"])
def test_every_stage_has_a_finite_loss_and_the_first_reaches_every_weight(name, which):
    model, examples = prepared(name, which)
    model.train()
    for index, stage in enumerate(preset(name, which).stages):
        loss = model.loss(collate(examples), stage)
        loss.backward()
        assert loss.shape == () and loss.isfinite()
        for key, parameter in model.named_parameters():
            if parameter.requires_grad and not index:
                assert parameter.grad is not None and parameter.grad.isfinite().all(), key


def test_it_inherits_from_no_other_model(name):
    assert [other for other in MODELS if issubclass(architecture(name), architecture(other))] == [name]


def test_batched_equals_single(name):
    model, examples = prepared(name)
    together = output(model, collate(examples))
    for index, example in enumerate(examples):
        assert_same_corner(together[index], output(model, collate([example]))[0])


def test_what_lies_in_padding_changes_nothing(name):
    model, examples = prepared(name)
    batch = collate(examples)
    ones = collate([type(e)(*(np.ones_like(f) if isinstance(f, np.ndarray) else f for f in e)) for e in examples])
    noisy = type(batch)(
        *(
            torch.where(mask == 0, torch.rand_like(field), field)
            if isinstance(field, torch.Tensor) and field.is_floating_point()
            else field
            for field, mask in zip(batch, ones, strict=True)
        )
    )
    assert any(isinstance(a, torch.Tensor) and not a.equal(b) for a, b in zip(batch, noisy, strict=True))
    together = output(model, noisy)
    for index, example in enumerate(examples):
        assert_same_corner(together[index], output(model, collate([example]))[0])


def test_an_image_may_have_no_regions(name):
    model, examples = prepared(name, extra=[CASES[name].empty])
    for batch in (collate([examples[-1]]), collate(examples)):
        assert output(model.eval(), batch).isfinite().all()
        with torch.no_grad():
            assert np.isfinite(model.validate([batch])[model.metric])
        assert model.train().loss(batch, next(iter(preset(name).stages))).isfinite()


def test_validation_changes_no_model(name):
    model, examples = prepared(name)
    before = {key: value.clone() for key, value in model.state_dict().items()}
    with torch.no_grad():
        model.validate([collate(examples)])
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_it_overfits_a_tiny_set_and_loads_as_it_was_saved(name, tmp_path):
    first = next(iter(preset(name).stages))
    changes = {"epochs": 0, f"{first}.epochs": 40, "validate_every": 40, "learning_rate": 0.01, "precision": "fp32"}
    data = rows(name, range(4))
    report = fit(name, preset(name, **changes | CASES[name].overfit), data, data, CASES[name].feature_store, tmp_path)
    model = loaded(name, tmp_path)
    untrained, _ = prepared(name)
    with torch.no_grad():
        scores = [
            m.validate([collate(m.examples(data, CASES[name].feature_store, False))])[m.metric]
            for m in (untrained, model)
        ]
    assert scores[1] == pytest.approx(report.best[model.metric])
    assert scores[1] >= CASES[name].perfect > scores[0]


def test_a_killed_run_resumes_to_the_same_weights(name, tmp_path, monkeypatch):
    chosen = preset(name, epochs=2, batch_size=4)
    fit(name, chosen, rows(name), rows(name, [9]), CASES[name].feature_store, tmp_path / "whole")

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    step, steps = loop.Trainer._step, []

    def failing_step(trainer, *arguments):
        steps.append(trainer.position.step)
        if len(steps) % 4 == 0:
            raise KeyboardInterrupt
        return step(trainer, *arguments)

    monkeypatch.setattr(loop.Trainer, "_step", failing_step)
    for _ in range(10):
        try:
            fit(name, chosen, rows(name), rows(name, [9]), CASES[name].feature_store, tmp_path / "killed", resume=True)
            break
        except KeyboardInterrupt:
            pass
    assert steps[:5] == [0, 1, 2, 3, 3]
    for file in (WEIGHTS, "metrics.json"):
        assert (tmp_path / "killed" / file).read_bytes() == (tmp_path / "whole" / file).read_bytes()


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_it_trains_on_a_gpu_and_agrees_with_the_cpu(name, tmp_path):
    fit(name, preset(name, epochs=2), rows(name), rows(name, [9]), CASES[name].feature_store, tmp_path, device="cuda")
    run = read_run(tmp_path)
    examples = loaded(name, tmp_path).examples(rows(name), CASES[name].feature_store, False)
    on_gpu = output(run.load("cuda"), collate(examples, "cuda")).cpu()
    torch.testing.assert_close(on_gpu, output(run.load(), collate(examples)), atol=0.02, rtol=0.02)
