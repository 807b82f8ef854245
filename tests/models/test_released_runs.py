"""A run that a release has stored must load and behave alike in every later one. The fixtures are never changed."""

from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from foveal.models.base import collate
from foveal.models.settings import paths
from foveal.training.run import METRICS, read_json, read_run

from support import RELEASED
from support.cases import CASES
from support.toy_knowledge import PRETRAINED

OUTPUTS = "outputs.safetensors"  # the release's prediction for each example; no part of a real run


def loaded(folder):
    """The run's model, and the examples that it was validated on."""
    run = read_run(folder)
    case = PRETRAINED[run.model] if run.config.get("pretrained") else CASES[run.model]
    model = run.load()
    # A run keeps only the names of its facts and articles.
    model.config = replace(model.config, **{key: case.settings[key] for key in paths(model.config)})
    return model, model.examples(case.rows(range(4)), case.feature_store, False)


def parameter(folder):
    return pytest.param(folder, id=folder.name, marks=[pytest.mark.weights] if "pretrained" in folder.name else [])


@pytest.mark.parametrize("folder", [parameter(folder) for folder in sorted(RELEASED.glob("run-*"))])
def test_a_run_scores_as_it_did_when_it_was_trained(folder):
    model, examples = loaded(folder)
    with torch.no_grad():
        score = model.validate([collate(examples)])[model.metric]
    assert score == pytest.approx(read_json(folder / METRICS)["best"][model.metric])


@pytest.mark.parametrize("folder", [parameter(file.parent) for file in sorted(RELEASED.glob(f"run-*/{OUTPUTS}"))])
def test_a_run_predicts_what_its_release_did(folder):
    model, examples = loaded(folder)
    recorded = load_file(folder / OUTPUTS)
    assert len(examples) == len(recorded)
    for index, example in enumerate(examples):
        with torch.no_grad():
            output = model(collate([example]))
        prediction = output[0] if isinstance(output, tuple) else output
        torch.testing.assert_close(prediction, recorded[str(index)], atol=1e-3, rtol=1e-3)
