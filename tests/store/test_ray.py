"""Work on a real Ray cluster of two nodes, on loopback. Run as a script, this file is that cluster."""

import os
import secrets
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from unittest.mock import patch

import numpy as np
import psutil
import pytest
from PIL import Image

import foveal
from foveal.store import cluster
from foveal.store.database import open_store

pytestmark = pytest.mark.weights
COUNT = 24
LOOPBACK_ONLY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}


@pytest.fixture(scope="module")
def two_nodes():
    """The cluster's process, and its address."""
    with patch.dict(os.environ, LOOPBACK_ONLY, RAY_AUTH_TOKEN=secrets.token_hex(32), RAY_worker_niceness="0"):
        command = [sys.executable, __file__]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            yield psutil.Process(process.pid), next(line for line in process.stdout if line.startswith("127.")).strip()


@pytest.fixture
def folder(tmp_path, samples):
    (tmp_path / "photos").mkdir()
    for number in range(COUNT):
        with Image.open(samples[("chelsea", "coffee", "rocket")[number % 3]]) as image:
            image.resize((96 + number, 80)).save(tmp_path / "photos" / f"{number}.png")
    (tmp_path / "photos" / "bad.jpg").write_text("not a picture")
    return tmp_path / "photos"


def command(*words):
    return [sys.executable, "-m", "foveal", *map(str, words)]


def stored(home):
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{home}/store.sqlite?mode=ro", uri=True)) as connection:
        return dict(connection.execute("SELECT content, id FROM scenes"))
    return {}


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None
        time.sleep(0.05)


def workers(parent):
    found = []
    for child in parent.children(recursive=True):
        with suppress(psutil.Error):
            found += [child] * ("MapWorker" in " ".join(child.cmdline()))
    return found


def test_killed_workers_and_drivers_lose_nothing_and_the_results_are_the_local_ones(
    two_nodes, folder, home, tmp_path, monkeypatch
):
    nodes, address = two_nodes
    with subprocess.Popen(command("index", folder, "--ray", address)) as driver:
        wait_for(lambda: stored(home), driver)
        driver.kill()
    before = stored(home)
    assert 0 < len(before) < COUNT
    while workers(nodes):
        time.sleep(0.1)
    with subprocess.Popen(command("index", folder, "--ray", address), stdout=subprocess.PIPE, text=True) as driver:
        wait_for(lambda: len(stored(home)) > len(before), driver)
        workers(nodes)[0].kill()
        assert driver.stdout.read().strip().endswith("0 missing, 1 failed")
    assert len(stored(home)) == COUNT and before.items() <= stored(home).items()

    paths = sorted(folder.glob("*.png"))
    remote = [foveal.scene(path) for path in paths]
    assert open_store().query("SELECT count(*) FROM scenes") == [(COUNT,)]
    monkeypatch.setenv("FOVEAL_HOME", str(tmp_path / "local"))
    foveal.Library(folder).update()
    for theirs, ours in zip(remote, map(foveal.scene, paths), strict=True):
        assert theirs.labels == ours.labels and theirs.boxes == pytest.approx(ours.boxes, abs=0.5)
        assert np.vecdot(theirs.features, ours.features).min() > 0.999


def test_captions_are_the_local_ones_and_are_stored(two_nodes, home, samples, tmp_path, monkeypatch):
    paths = [shutil.copy(samples[name], tmp_path) for name in ("chelsea", "coffee")]
    done = subprocess.run(command("caption", *paths, "--ray", two_nodes[1]), check=True, capture_output=True, text=True)
    assert open_store().query("SELECT count(*) FROM captions") == [(2,)]
    monkeypatch.setenv("FOVEAL_HOME", str(tmp_path / "local"))
    assert [line.split("\t")[1] for line in done.stdout.splitlines()] == [foveal.caption(path).text for path in paths]


def test_a_local_cluster_keeps_to_loopback_and_has_no_dashboard():
    script = "from foveal.store.cluster import connected\nwith connected('local'): print('up', flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:
        assert b"up\n" in iter(driver.stdout.readline, b"")
        family = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]
        sockets = [socket for process in family for socket in process.net_connections()]
        commands = [" ".join(process.cmdline()) for process in family]
        driver.communicate(b"\n")
    hosts = {end.ip.removeprefix("::ffff:") for socket in sockets for end in (socket.laddr, socket.raddr) if end}
    assert hosts and hosts <= {"127.0.0.1", "::1"}
    assert any("raylet" in line for line in commands) and not any("dashboard.py" in line for line in commands)


def test_a_client_address_is_refused():
    with pytest.raises(foveal.InputError, match="HOST:PORT"), cluster.connected("ray://127.0.0.1:10001"):
        pass


if __name__ == "__main__":
    from ray.cluster_utils import Cluster

    with patch("ray._private.node.Node.start_api_server"):  # see `cluster.connected`
        nodes = Cluster()
        for _ in range(2):
            nodes.add_node(num_cpus=1, include_dashboard=False, node_ip_address="127.0.0.1", object_store_memory=10**8)
    try:
        print(nodes.address, flush=True)
        sys.stdin.read()
    finally:
        nodes.shutdown()
