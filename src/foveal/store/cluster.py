"""Work on files, spread over a Ray cluster. The workers only compute; the process that called them stores."""

import logging
import math
import os
import pickle
import secrets
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any, TypeVar
from unittest.mock import patch

from more_itertools import sliced

from foveal.data.pictures import file_of
from foveal.errors import FovealError, InputError
from foveal.perception.runtime.devices import CORES

Result = TypeVar("Result")
# Given a device, it loads the models and returns the function that takes paths to results. It is sent by pickle.
Builder = Callable[[str], Callable[[Sequence[str]], list[Result]]]

WORKERS_PER_GPU = 4  # one interpreter cannot keep a GPU busy
FILES_PER_TASK = {"cpu": 16, "cuda": 128}
LOOPBACK = ("127.0.0.1", "localhost")


def spread(
    address: str, build: Builder[Result], paths: Sequence[str], device: str | None
) -> Generator[Result, None, None]:
    """A result for each file, in order. Ray gives the task of a worker that dies to another."""
    with connected(address) as ray:
        resources = ray.cluster_resources()
        cpus, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
        kind = "cpu" if device == "cpu" or (not gpus and device in (None, "auto")) else "cuda"
        if not cpus or (kind == "cuda" and not gpus):
            raise InputError(f"the Ray cluster at {address} has no {'GPU' if cpus else 'CPU'} to work on")
        workers = min(cpus if kind == "cpu" else gpus * WORKERS_PER_GPU, cpus, len(paths))
        size = min(FILES_PER_TASK[kind], math.ceil(len(paths) / (4 * workers)))
        tasks = [[(path, _look(path)) for path in part] for part in sliced(paths, size)]
        data = ray.data.from_items([{"work": pickle.dumps(task)} for task in tasks], override_num_blocks=len(tasks))
        data.context.execution_options.preserve_order = True
        done = data.map(
            Worker,
            fn_constructor_args=(build, kind, version("foveal")),
            compute=ray.data.ActorPoolStrategy(size=workers, max_tasks_in_flight_per_actor=2),
            num_cpus=1,
            num_gpus=0 if kind == "cpu" else 1 / WORKERS_PER_GPU,
        )
        try:
            for row in done.iter_rows():
                if isinstance(outcome := pickle.loads(row["done"]), FovealError):
                    raise outcome
                for path, before, theirs, result in outcome:
                    if theirs not in (before, _look(path)):
                        raise InputError(f"a Ray worker does not see {path} as this machine does; mount it at one path")
                    yield result
        except ray.exceptions.RayError as error:
            raise FovealError(f"Ray failed: {str(error).strip().splitlines()[-1]}") from error


class Worker:
    """One Ray actor, on one core. It loads the models at its first task, where an error can be handed back."""

    def __init__(self, build: Builder[Any], device: str, release: str) -> None:
        os.environ[CORES] = "1"
        self._build, self._device, self._release = build, device, release
        self._work: Callable[[Sequence[str]], list[Any]] | None = None

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        paths, before = zip(*pickle.loads(row["work"]), strict=True)
        try:
            if version("foveal") != self._release:
                raise FovealError(f"a Ray worker has Foveal {version('foveal')}; install {self._release} there")
            self._work = self._work or self._build(self._device)
            outcome: object = list(zip(paths, before, map(_look, paths), self._work(paths), strict=True))
        except FovealError as error:
            outcome = error
        return {"done": pickle.dumps(outcome)}


def _look(path: str) -> tuple[int, int] | None:
    """What two machines can agree on about one file."""
    with suppress(OSError):
        status = os.stat(file_of(path))
        return status.st_size, int(status.st_mtime)
    return None


@contextmanager
def connected(address: str, **options: Any) -> Iterator[Any]:
    """Ray, joined to a cluster. "local" starts one that listens on loopback only, behind a token of its own."""
    if "://" in address:
        raise InputError(f"Ray Data cannot work through {address}; give the cluster's HOST:PORT, auto or local")
    settings = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_BACKEND_LOG_LEVEL": os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal"),
    }
    if address == "local" or address.rpartition(":")[0] in LOOPBACK:
        settings["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # despite its name, what keeps Ray on loopback anywhere
    if address == "local":
        settings |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        options |= {"include_dashboard": False, "_node_ip_address": LOOPBACK[0]}
    with patch.dict(os.environ, settings):
        try:
            import ray
            import ray.data
        except ImportError:
            raise InputError("--ray needs the extra: pip install 'foveal[ray]'") from None
        if ray.is_initialized():  # by the caller, who will also end it
            yield ray
            return
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        try:
            # Even with the dashboard and usage reports off, this process would query cloud metadata addresses.
            with (
                patch("ray._private.node.Node.start_api_server"),
                patch(
                    "ray._private.ray_constants.ENABLE_RAY_CLUSTER", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER" not in settings
                ),
            ):
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
            raise InputError(f"cannot use the Ray cluster at {address}: {' '.join(str(error).split())}") from error
        try:
            yield ray
        finally:
            ray.shutdown()
