"""What the commands do themselves, before and after they call the Python API."""

import pytest

from foveal.cli.shared import read_settings
from foveal.errors import InputError

from support.colour_model import BLUE, RED, picture, use_colour_model


def test_a_setting_is_cut_at_its_first_equals_sign():
    assert read_settings([" lr =1", "note=a=b", "empty="]) == {"lr": "1", "note": "a=b", "empty": ""}
    with pytest.raises(InputError, match="takes KEY=VALUE; got 'lr'"):
        read_settings(["lr"])


def test_a_folder_under_a_quoted_tilde_is_captioned_as_a_folder(cli, home, tmp_path, monkeypatch):
    use_colour_model(monkeypatch)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    blue, red = (picture(tmp_path / "photos" / f"{colour}.jpg", colour) for colour in ("blue", "red"))
    assert sorted(cli("caption", "~/photos").stdout.splitlines()) == [f"{blue}\t{BLUE}", f"{red}\t{RED}"]


def test_a_name_that_starts_with_a_tilde_is_a_file_name(cli, home):
    result = cli("detect", "~$missing.jpg", "cat")
    assert result.returncode == 2 and "~$missing.jpg" in result.stderr
