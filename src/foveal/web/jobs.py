"""Long jobs behind an interactive program: indexing a folder, and captioning it.

Each runs in a child process of low priority. It takes only the processor time that searches leave, never holds their
interpreter lock, and can be ended at any moment, since the store survives a kill.
"""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Literal

from foveal import progress
from foveal.data.write import to_json
from foveal.errors import FovealError

log = logging.getLogger("foveal")

Kind = Literal["index", "caption"]
NICENESS = 10
REPORT_SECONDS = 0.2


class AlreadyRunning(FovealError):
    """A job of the same kind has not ended yet."""


@dataclass(frozen=True)
class Job:
    kind: Kind
    state: Literal["running", "done", "failed", "stopped"] = "running"
    message: str = "Looking for images"  # what it is doing, what it did, or why it failed
    done: int = 0
    total: int | None = None


class Jobs:
    """At most one job of each kind."""

    def __init__(self, device: str | None) -> None:
        self._device = device
        self._lock = threading.RLock()
        self._latest: dict[Kind, Job] = {}
        self._children: dict[Kind, tuple[subprocess.Popen[bytes], threading.Thread]] = {}

    def states(self) -> list[Job]:
        """The latest job of each kind."""
        with self._lock:
            return list(self._latest.values())

    def running(self, kind: Kind) -> bool:
        return kind in self._children

    def start(self, kind: Kind, folder: Path, model: Path | None = None) -> Job:
        order = {"kind": kind, "folder": folder, "model": model, "device": self._device, "niceness": NICENESS}
        with self._lock:
            if self.running(kind):
                raise AlreadyRunning(f"the {kind} job is still running; stop it or wait for it")
            # -P keeps the current folder, which is the user's, off the child's import path.
            command = [sys.executable, "-P", "-m", __name__, to_json(order)]
            child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            listener = threading.Thread(target=self._listen, args=(kind, child), daemon=True)
            self._latest[kind], self._children[kind] = Job(kind), (child, listener)
            listener.start()
            return self._latest[kind]

    def stop(self, *kinds: Kind) -> list[Job]:
        """End these jobs, or all. What they have finished is kept."""
        with self._lock:
            ending = [(kind, *self._children[kind]) for kind in kinds or self._children if self.running(kind)]
            for kind, child, _ in ending:
                self._update(kind, state="stopped", message="Stopped; what was finished is kept")
                child.terminate()
        for _, _, listener in ending:
            listener.join()
        return self.states()

    def _listen(self, kind: Kind, child: "subprocess.Popen[bytes]") -> None:
        outcome = None
        with child:
            assert child.stdout
            for news in map(json.loads, child.stdout):
                if "state" in news:
                    outcome = news
                elif "notice" in news:
                    log.log(news["level"], "%s", news["notice"])
                else:
                    self._update(kind, **news)
        with self._lock:
            self._update(kind, **outcome or {"state": "failed", "message": f"Ended with status {child.returncode}"})
            del self._children[kind]
        log.info("%s: %s", kind, self._latest[kind].message)

    def _update(self, kind: Kind, **news: object) -> None:
        with self._lock:
            if self._latest[kind].state == "running":
                self._latest[kind] = replace(self._latest[kind], **news)  # type: ignore[arg-type]


def _work(kind: Kind, folder: str, model: str | None, device: str | None) -> str:
    if kind == "index":
        from foveal.tasks.library import Library

        report = Library(folder, device=device).refresh()
        counts = f"{report.added} added, {report.unchanged} unchanged, {report.missing} missing"
        return f"{counts}, {len(report.failed)} failed" if report.failed else counts  # earlier failures are not retried
    from foveal.tasks.caption import store_captions

    done, failed = store_captions(Path(folder), model, device)
    return f"{done} captioned, {failed} failed"


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


class _Reporter(logging.Handler):
    """Tells the parent of the child's progress and notices, a line of JSON for each."""

    def __init__(self, pipe: IO[str]) -> None:
        super().__init__()
        self._pipe, self._last = pipe, 0.0

    def send(self, **news: object) -> None:
        self._pipe.write(to_json(news) + "\n")

    def emit(self, record: logging.LogRecord) -> None:
        self.send(notice=record.getMessage(), level=record.levelno)

    def watch(self, message: str, done: int, total: int | None) -> None:
        if done in (0, total) or time.monotonic() - self._last > REPORT_SECONDS:
            self._last = time.monotonic()
            self.send(message=message, done=done, total=total)


def _main(niceness: int, **order: Any) -> None:
    if hasattr(os, "nice"):
        os.nice(niceness)  # threads that start later inherit it
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal's interrupt is for the parent, which ends this
    threading.Thread(target=_end_with_parent, daemon=True).start()
    reporter = _Reporter(os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1))
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a library prints is no report
    log.addHandler(reporter)
    log.setLevel(logging.INFO)
    progress.watchers.append(reporter.watch)
    try:
        reporter.send(state="done", message=_work(**order))
    except (FovealError, OSError) as error:
        reporter.send(state="failed", message=str(error))


if __name__ == "__main__":
    _main(**json.loads(sys.argv[1]))
