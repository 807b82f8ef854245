"""Long jobs behind an interactive program: indexing a folder, captioning it, and learning from its reviews.

Each runs in a child process of low priority. It takes only the processor time that searches leave, never holds their
interpreter lock, and can be ended at any moment, since the store survives a kill.
"""

import logging
import os
import secrets
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from foveal.errors import FovealError
from foveal.processes import Child
from foveal.web import job_work

log = logging.getLogger("foveal")

Kind = Literal["index", "caption", "learn"]
NICENESS = 10
MOST_FAILURES = 100


class AlreadyRunning(FovealError):
    """A job of the same kind has not ended yet."""


@dataclass(frozen=True)
class Job:
    kind: Kind
    state: Literal["running", "done", "failed", "stopped"] = "running"
    message: str = "Starting"  # what it is doing, what it did, or why it failed
    done: int = 0
    total: int | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    changed: bool = False  # whether it found anything to do
    failed: int = 0  # files
    failures: tuple[str, ...] = ()  # the first few, each with its cause


class Jobs:
    """At most one job of each kind."""

    def __init__(self, folder: Path, device: str | None) -> None:
        self._prefix, self._device = os.path.join(folder, ""), device
        self._lock = threading.RLock()
        self._latest: dict[Kind, Job] = {}
        self._children: dict[Kind, tuple[Child, threading.Thread]] = {}

    def states(self) -> list[Job]:
        """The latest job of each kind."""
        with self._lock:
            return list(self._latest.values())

    def running(self, kind: Kind) -> bool:
        return kind in self._children

    def start(self, kind: Kind, folder: Path, model: Path | None = None) -> Job:
        with self._lock:
            if self.running(kind):
                raise AlreadyRunning(f"the {kind} job is still running; stop it or wait for it")
            child = Child(NICENESS, lambda step, done, total: self._update(kind, message=step, done=done, total=total))
            listener = threading.Thread(target=self._run, args=(child, kind, folder, model), daemon=True)
            self._latest[kind], self._children[kind] = Job(kind), (child, listener)
            listener.start()
            return self._latest[kind]

    def stop(self, *kinds: Kind) -> list[Job]:
        """End these jobs, or all. What they have finished is kept."""
        with self._lock:
            ending = [(kind, *self._children[kind]) for kind in kinds or self._children if self.running(kind)]
            for kind, child, _ in ending:
                self._update(kind, state="stopped", message="Stopped; what was finished is kept")
                child.kill()
        for _, _, listener in ending:
            listener.join()
        return self.states()

    def _run(self, child: Child, kind: Kind, folder: Path, model: Path | None) -> None:
        with child:
            try:
                outcome = self._call(child, kind, folder, model)
                failures = tuple(text.removeprefix(self._prefix) for text in outcome.failures[:MOST_FAILURES])
                news = outcome._asdict() | {"state": "done", "failed": len(outcome.failures), "failures": failures}
            except (FovealError, OSError) as error:
                news = {"state": "failed", "message": str(error)}
        with self._lock:
            self._update(kind, **news)
            del self._children[kind]
        log.info("%s: %s", kind, self._latest[kind].message)

    def _call(self, child: Child, kind: Kind, folder: Path, model: Path | None) -> job_work.Outcome:
        if kind == "caption":
            return child.call(job_work.caption, folder, model, self._device)
        return child.call(job_work.index if kind == "index" else job_work.learn, folder, self._device)

    def _update(self, kind: Kind, **news: object) -> None:
        with self._lock:
            if self._latest[kind].state == "running":
                self._latest[kind] = replace(self._latest[kind], **news)  # type: ignore[arg-type]
