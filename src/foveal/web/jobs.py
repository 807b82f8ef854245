"""Long jobs behind an interactive program: indexing a folder, and captioning it.

Each runs in a child process of low priority. It takes only the processor time that searches leave, never holds their
interpreter lock, and can be ended at any moment, since the store survives a kill.
"""

import logging
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from foveal.errors import FovealError
from foveal.processes import Child

log = logging.getLogger("foveal")

Kind = Literal["index", "caption"]
NICENESS = 10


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
                state, message = "done", child.call(_work, kind, folder, model, self._device)
            except (FovealError, OSError) as error:
                state, message = "failed", str(error)
        with self._lock:
            self._update(kind, state=state, message=message)
            del self._children[kind]
        log.info("%s: %s", kind, self._latest[kind].message)

    def _update(self, kind: Kind, **news: object) -> None:
        with self._lock:
            if self._latest[kind].state == "running":
                self._latest[kind] = replace(self._latest[kind], **news)  # type: ignore[arg-type]


def _work(kind: Kind, folder: Path, model: Path | None, device: str | None) -> str:
    if kind == "index":
        from foveal.tasks.library import Library

        report = Library(folder, device=device).refresh()
        counts = f"{report.added} added, {report.unchanged} unchanged, {report.missing} missing"
        return f"{counts}, {len(report.failed)} failed" if report.failed else counts  # earlier failures are not retried
    from foveal.tasks.caption import store_captions

    done, failed = store_captions(folder, model, device)
    return f"{done} captioned, {len(failed)} failed"
