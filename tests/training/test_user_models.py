"""A user's own model class, which lives outside the package."""

import json
import sys

import pytest

from foveal.errors import InputError, ModelError
from foveal.models.registry import architecture
from foveal.tasks.architectures import models
from foveal.training.fit import fit
from foveal.training.run import read_run

from support.cases import CASES

NAME = "my_package.my_file:MyModel"
SOURCE = '''
from foveal.models.retrieval.base import RetrievalModel
from foveal.models.retrieval.two_branch import TwoBranch


class MyModel(TwoBranch):
    """Two branches of my own."""


class Unfinished(RetrievalModel):
    pass
'''


def forget():
    for module in ("my_package", "my_package.my_file"):
        sys.modules.pop(module, None)


@pytest.fixture(autouse=True)
def _package(tmp_path, monkeypatch):
    (tmp_path / "my_package").mkdir()
    (tmp_path / "my_package/my_file.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delenv("FOVEAL_MODELS", raising=False)
    yield
    forget()


@pytest.fixture
def run(tmp_path, no_curve):
    """As a later process finds it, which could import the class but has not."""
    case = CASES["two-branch"]
    preset = architecture(NAME).presets["small"].changed({"epochs": 1})
    folder = fit(NAME, preset, case.rows(range(4)), [], case.feature_store, tmp_path / "run").run
    forget()
    return folder


@pytest.mark.parametrize("listed", ["", "my_package.my_file:Unfinished"])
def test_a_run_alone_imports_nothing(run, listed, monkeypatch):
    monkeypatch.setenv("FOVEAL_MODELS", listed)
    with pytest.raises(ModelError, match=f"FOVEAL_MODELS={NAME}"):
        read_run(run, "search").load()
    assert "my_package" not in sys.modules


def test_it_loads_once_the_environment_names_the_class(run, monkeypatch):
    monkeypatch.setenv("FOVEAL_MODELS", f"other:Model, {NAME}")
    assert type(read_run(run).load()).__name__ == "MyModel"


def test_it_loads_once_the_program_has_imported_the_class(run):
    from my_package.my_file import MyModel

    assert type(read_run(run).load()) is MyModel


def test_a_run_cannot_call_what_is_no_model(run):
    record = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(record | {"model": "json:JSONDecoder"}))
    with pytest.raises(InputError, match="not a subclass"):
        read_run(run).load()


def test_its_settings_are_listed():
    [info] = models(NAME)
    assert (info.task, info.summary) == ("search", "Two branches of my own.") and "margin" in info.settings["small"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("my_package.missing:MyModel", "No module named 'my_package.missing'"),
        ("my_package.my_file:Missing", "has no attribute 'Missing'"),
        ("my_package.my_file:Unfinished", "does not define batch_loss, presets"),
        ("my_package/my_file.py:MyModel", "your own as package.module:Class"),
    ],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(InputError, match=message):
        architecture(name)
