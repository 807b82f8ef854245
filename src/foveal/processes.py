"""The one way to run Python in a child process. Converting models, the server's jobs and feeding a GPU all use it.

Unlike `multiprocessing`, it never reruns the user's `__main__`, and never imports from the current folder.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any, Self, TypeVar

from foveal import progress
from foveal.errors import FovealError

log = logging.getLogger("foveal")

T = TypeVar("T")
REPORT_SECONDS = 0.2
HEARTBEAT_SECONDS = 0.5


class ChildError(FovealError):
    """A child process ended, or met an error that Foveal does not raise on purpose."""


class Child:
    """A process that runs functions for this one, one at a time. It ends when this one does, even if that is killed.

    Its notices are logged here, and its progress goes to `watch`. Whatever else it prints is not shown.
    """

    def __init__(self, niceness: int = 0, watch: progress.Watcher | None = None) -> None:
        self._watch = watch
        self._printed = tempfile.TemporaryFile()  # noqa: SIM115
        # -P keeps the current folder, which is the user's, off the child's import path.
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({niceness})"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._printed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """The function, its arguments and its result must all pickle. FovealError and OSError are raised again here."""
        calls, reports = self._process.stdin, self._process.stdout
        assert calls and reports
        with suppress(OSError):  # the child has ended, which `_receive` reports
            pickle.dump((function, arguments), calls)
            calls.flush()
        while True:
            match self._receive(reports):
                case "result", result:
                    return result
                case "error", error:
                    raise error
                case "notice", level, message:
                    log.log(level, "%s", message)
                case "progress", description, done, total if self._watch:
                    self._watch(description, done, total)

    def kill(self) -> None:
        """Any thread may call it. A call that is under way raises ChildError."""
        self._process.kill()

    def close(self) -> None:
        with self._printed, suppress(OSError), self._process:
            self.kill()

    def _receive(self, reports: IO[bytes]) -> tuple[Any, ...]:
        try:
            return pickle.load(reports)
        except (EOFError, pickle.UnpicklingError):
            status = self._process.wait()
            self._printed.seek(0)
            last_lines = self._printed.read().decode(errors="replace").strip().splitlines()[-1:]
            raise ChildError(": ".join([f"a child process ended with status {status}", *last_lines])) from None


class ChildPool(ThreadPoolExecutor):
    """An executor that gives each of its threads a child to do the work."""

    def __init__(self, processes: int) -> None:
        super().__init__(processes)
        self._children: dict[int, Child] = {}

    def submit(self, function: Callable[..., T], /, *arguments: Any) -> Future[T]:  # type: ignore[override]
        return super().submit(self._call, function, *arguments)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait, cancel_futures=cancel_futures)
        for child in self._children.values():
            child.close()

    def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        thread = threading.get_ident()
        if thread not in self._children:
            self._children[thread] = Child()
        return self._children[thread].call(function, *arguments)


class _Reporter(logging.Handler):
    """The child's end of the pipe to its parent."""

    def __init__(self, pipe: IO[bytes]) -> None:
        super().__init__()
        self._pipe, self._sending, self._last_progress = pipe, threading.Lock(), 0.0

    def send(self, *report: object) -> None:
        data = pickle.dumps(report)
        with self._sending:
            try:
                self._pipe.write(data)
                self._pipe.flush()
            except OSError:  # the parent has ended
                os._exit(1)

    def emit(self, record: logging.LogRecord) -> None:
        self.send("notice", record.levelno, record.getMessage())

    def watch(self, description: str, done: int, total: int | None) -> None:
        if done in (0, total) or time.monotonic() - self._last_progress > REPORT_SECONDS:
            self._last_progress = time.monotonic()
            self.send("progress", description, done, total)

    def heartbeat(self) -> None:
        """Notices the parent's end by writing. On Windows, a thread that waits on stdin stalls the import of SciPy."""
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            self.send("alive")


def serve(niceness: int) -> None:
    """The child's main function."""
    if hasattr(os, "nice"):
        os.nice(niceness)  # threads that start later inherit it
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal's interrupt is for the parent, which ends this
    reporter = _Reporter(os.fdopen(os.dup(sys.stdout.fileno()), "wb"))
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a library prints is no report
    log.addHandler(reporter)
    log.setLevel(logging.INFO)
    progress.watchers.append(reporter.watch)
    threading.Thread(target=reporter.heartbeat, daemon=True).start()
    calls = os.fdopen(sys.stdin.fileno(), "rb", closefd=False)
    while calls.peek(1):
        try:
            function, arguments = pickle.load(calls)
            reporter.send("result", function(*arguments))
        except (FovealError, OSError) as error:
            reporter.send("error", error)
        except Exception as error:
            unexpected = ChildError(f"{type(error).__name__}: {' '.join(str(error).split())}")
            unexpected.add_note(traceback.format_exc())
            reporter.send("error", unexpected)
