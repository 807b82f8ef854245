"""Functions run in child processes."""

import logging
import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from foveal.errors import InputError, check_min_score
from foveal.processes import Child, ChildError, ChildPool

CHATTER = """
import logging
from foveal.progress import track
print("noise")
logging.getLogger("foveal").warning("a notice")
list(track(range(3), "Counting"))
"""


def test_results_errors_notices_and_progress_come_back(caplog, tmp_path, monkeypatch):
    (tmp_path / "pickle.py").write_text("raise SystemExit('imported from the current folder')")
    monkeypatch.chdir(tmp_path)
    watched = []
    with Child(watch=lambda *progress: watched.append(progress)) as child, caplog.at_level(logging.INFO):
        assert child.call(os.getpid) != os.getpid()
        with pytest.raises(InputError, match="got 2"):
            child.call(check_min_score, 2)
        with pytest.raises(ChildError, match="ZeroDivisionError"):
            child.call(divmod, 1, 0)
        child.call(exec, CHATTER)
        assert caplog.messages == ["a notice"] and (watched[0], watched[-1]) == (("Counting", 0, 3), ("Counting", 3, 3))
        for _ in range(2):
            with pytest.raises(ChildError, match="ended with status 7"):
                child.call(os._exit, 7)


def test_a_pool_has_a_child_for_each_thread_and_ends_them():
    with ChildPool(2) as pool:
        children = {future.result() for future in [pool.submit(os.getpid) for _ in range(6)]}
    assert 1 <= len(children) <= 2 and not any(map(psutil.pid_exists, children))


def test_a_busy_child_ends_when_its_parent_is_killed():
    script = (
        "import os; from foveal.processes import Child; child = Child(watch=lambda pid, *_: print(pid, flush=True));"
        "child.call(exec, 'import os, time, foveal.progress as p; [*p.track([], str(os.getpid()))]; time.sleep(600)')"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    with suppress(psutil.NoSuchProcess):
        for _ in range(600):
            if child.status() == psutil.STATUS_ZOMBIE:
                return
            time.sleep(0.1)
        child.kill()
        pytest.fail("the child outlived its parent")
