import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from foveal.disk import birth_ns, replacing, user_path

KILLED = """
import os, pathlib, sys
from foveal.disk import replacing
with replacing(pathlib.Path(sys.argv[1])) as temporary:
    temporary.write_text("half")
    os._exit(1)
"""


def test_a_rerun_takes_over_what_a_killed_writer_left(tmp_path):
    target = tmp_path / "a.txt"
    target.write_text("old")
    for _ in range(2):
        subprocess.run([sys.executable, "-c", KILLED, target])
    assert sorted(file.read_text() for file in tmp_path.iterdir()) == ["half", "old"]
    with replacing(target) as temporary:
        assert not temporary.exists()
        temporary.write_text("new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"]


def test_two_writers_of_one_file_never_mix(tmp_path):
    target = tmp_path / "a.txt"
    with replacing(target) as first:
        first.write_text("first")
        with replacing(target) as second:
            second.write_text("second")
        assert target.read_text() == "second"
    assert [file.read_text() for file in tmp_path.iterdir()] == ["first"]


def test_a_failed_write_changes_nothing(tmp_path):
    with pytest.raises(KeyError), replacing(tmp_path / "a.txt") as temporary:
        temporary.write_text("half")
        raise KeyError
    assert list(tmp_path.iterdir()) == []


def test_a_name_that_only_starts_with_a_tilde_stays():
    assert str(user_path("~$draft.jpg")) == "~$draft.jpg" and user_path("~/a.jpg").is_absolute()


@pytest.mark.parametrize(
    ("platform", "status", "expected"),
    [("darwin", {"st_birthtime": 1.5}, 15 * 10**8), ("win32", {"st_ctime_ns": 7}, 7), ("sunos5", {}, None)],
)
def test_other_systems_give_a_birth_time_in_the_status(platform, status, expected, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        patch.setattr(os, "stat", lambda path: SimpleNamespace(**status))
        born = birth_ns("a.jpg")
    assert born == expected
