"""Damaged downloads are fetched again. A stand-in plays the hub, with its cache's layout."""

import hashlib

import numpy as np
import pytest
from safetensors.numpy import save

from foveal.errors import ModelError
from foveal.perception import hub

NAME, REVISION = "someone/model", "a" * 40
FILES = {"config.json": b'{"width": 4}', "model.safetensors": save({"weight": np.ones(64, np.float32)})}


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    folder = tmp_path / "models--someone--model" / "snapshots" / REVISION
    folder.mkdir(parents=True)
    for name, content in FILES.items():
        digest = hashlib.sha256(content) if "model" in name else hashlib.sha1(b"blob %d\0" % len(content) + content)
        (tmp_path / digest.hexdigest()).write_bytes(content)
        (folder / name).symlink_to(tmp_path / digest.hexdigest())

    def download(name, file, force_download, **options):
        if force_download:
            (folder / file).write_bytes(FILES[file])
        return folder / file

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr(hub, "_listing", lambda name, revision: list(FILES))
    return folder


def test_weights_that_are_cut_short_are_downloaded_again(snapshot):
    weights = snapshot / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    with hub.without_downloads(), pytest.raises(ModelError, match="is damaged"):
        hub.fetch(NAME, REVISION)
    assert not hub.fetch(NAME, REVISION).repair() and weights.read_bytes() == FILES[weights.name]


def test_a_changed_byte_is_found_by_the_checksum(snapshot):
    weights = snapshot / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"!")
    assert hub.fetch(NAME, REVISION).repair() and weights.read_bytes() == FILES[weights.name]


def test_a_file_that_fails_to_load_is_whole_the_next_time(snapshot):
    (snapshot / "config.json").write_text("{")
    with pytest.raises(ModelError, match="downloaded again"):
        hub.fetch(NAME, REVISION).read_json("config.json")
    assert hub.fetch(NAME, REVISION).read_json("config.json") == {"width": 4}


def test_damage_without_a_connection_is_explained(snapshot, monkeypatch):
    def offline(name, revision):
        raise OSError("there is no network")

    monkeypatch.setattr(hub, "_listing", offline)
    (snapshot / "model.safetensors").write_bytes(b"")
    with pytest.raises(ModelError, match="is damaged, and cannot be downloaded again: there is no network"):
        hub.fetch(NAME, REVISION)
