import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import settings

from foveal.disk import cache_dir
from foveal.perception.samples import sample_photos

from support import TESTS

pytest_plugins = ["support.browser", "support.stand_ins"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def scratch_folders(tmp_path_factory):
    """No test sees the user's store or cached arrays. Converted models are shared, as they are slow to make."""
    models = cache_dir() / "models"
    models.mkdir(parents=True, exist_ok=True)
    cache = tmp_path_factory.mktemp("cache")
    (cache / "models").symlink_to(models)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FOVEAL_CACHE", str(cache))
        patch.setenv("FOVEAL_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("PYTHONPATH", str(TESTS), prepend=os.pathsep)  # child processes import `support` too
        yield


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty store."""
    monkeypatch.setenv("FOVEAL_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def no_curve(monkeypatch):
    """Training draws no loss curve, which takes longer than a toy run."""
    monkeypatch.setattr("foveal.training.loop.draw_curve", lambda *_: None)


@pytest.fixture(scope="session")
def samples():
    """The sample photos by stem: chelsea is a cat, coffee a cup with a spoon."""
    return {path.stem: path for path in sample_photos()}


@pytest.fixture(scope="session")
def photo_folder(tmp_path_factory, samples):
    """Five sample photos, not to be changed."""
    folder = tmp_path_factory.mktemp("photos")
    for name in ("astronaut", "chelsea", "coffee", "motorcycle_left", "rocket"):
        shutil.copy(samples[name], folder)
    return folder


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command line in this process; gives the exit status, stdout and stderr."""
    import logging

    from foveal.cli import main

    log = logging.getLogger("foveal")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["foveal", *map(str, arguments)])
        before = log.handlers, log.propagate, log.level
        try:
            with pytest.raises(SystemExit) as stop:
                main()
        finally:
            log.handlers, log.propagate = before[:2]
            log.setLevel(before[2])
        return subprocess.CompletedProcess(arguments, stop.value.code, *capsys.readouterr())

    return run
