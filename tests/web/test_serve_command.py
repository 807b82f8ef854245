"""`foveal serve` as a process: where it listens, what it logs and what ends it."""

import contextlib
import signal
import subprocess
import sys

import httpx2
import pytest

from support.serving import indexed_with_an_odd_name

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends signals")


@pytest.fixture
def folder(home, tmp_path):
    return indexed_with_an_odd_name(tmp_path / "photos")


@contextlib.contextmanager
def started(folder, ending, handler):
    """A server that inherits `handler` for the signal `ending`, whichever signals the test run itself ignores."""
    command = [sys.executable, "-m", "foveal", "serve", folder, "--port=0", "--no-update", "--device=cpu"]
    before = signal.signal(ending, handler)
    try:
        server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    finally:
        signal.signal(ending, before)
    with server:
        try:
            yield server
        finally:
            server.kill()


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_the_command_serves_on_loopback_and_logs_no_query(ending, folder, cli):
    with started(folder, signal.Signals[ending], signal.SIG_DFL) as server:
        url = server.stdout.readline().strip()
        assert url.startswith("http://127.0.0.1:")
        root, token = url.split("?token=")
        with httpx2.Client(base_url=root, timeout=60, trust_env=False, follow_redirects=True) as client:
            assert client.get("api/images").status_code == 401  # as another account of this machine finds
            assert client.get("api/images", headers={"Authorization": f"Bearer {token}"}).status_code == 200
            page = client.get(f"{url}&q=private")
            assert "<title>Foveal" in page.text and page.url == f"{root}?q=private"
            assert client.get("api/images").status_code == 200
        taken = cli("serve", folder, "--device=cpu", "--port", httpx2.URL(url).port)
        assert taken.returncode == 2 and "--port 0" in taken.stderr

        server.send_signal(signal.Signals[ending])
        assert "private" not in "".join(server.communicate(timeout=120))
        assert server.returncode == 0


def test_under_nohup_the_server_outlives_its_terminal(folder):
    with started(folder, signal.SIGHUP, signal.SIG_IGN) as server:
        url = server.stdout.readline().strip()
        with httpx2.Client(timeout=60, trust_env=False, follow_redirects=True) as client:
            assert client.get(url).status_code == 200
            server.send_signal(signal.SIGHUP)
            with pytest.raises(subprocess.TimeoutExpired):
                server.wait(timeout=1)
            assert client.get(url).status_code == 200
