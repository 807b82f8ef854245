"""One way to run every default network: OpenVINO on the CPU, PyTorch on a GPU.

A network is written once, as a PyTorch module. For the CPU it is converted in a child process and cached, so that
later processes never import PyTorch.
"""

import hashlib
import importlib
import logging
import mmap
import pkgutil
import re
import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np
from filelock import FileLock

from foveal.disk import PRIVATE_FILE, cache_dir, replacing
from foveal.errors import ModelError
from foveal.perception.hub import Checkpoint
from foveal.perception.runtime.devices import core_limit, cpu_kind, device_lock
from foveal.progress import track

if TYPE_CHECKING:
    import torch

log = logging.getLogger("foveal")

Arrays = tuple[np.ndarray, ...]
Precision = Literal["float", "int8", "int8-rotated", "int8-weights"]
_importing = threading.RLock()
_mappings: dict[Path, mmap.mmap] = {}


class _UnloadableError(ModelError):
    """A converted network's files are at fault."""


@dataclass(frozen=True)
class Graph:
    """Names a network without importing it."""

    title: str
    builder: str  # "module:function"; the function takes `arguments` and returns an Export
    arguments: tuple[Any, ...]  # their repr identifies the weights
    # On the CPU. "int8" is for a network that reads many tokens at a time (see int8.py), and needs a calibration.
    # "int8-rotated" needs none, since the network's activations have no large channels.
    # "int8-weights" is for one that reads few, and so waits on memory. "float" is bf16 where the CPU has it, else fp32.
    precision: Precision = "float"
    version: int = 1  # raise it when the builder's result changes
    bf16: bool | None = None  # whether a CPU that has it computes in it; by default, all but int8-weights do
    # Whether OpenVINO generates fused kernels. That doubles the time to load, and repays it only over many tokens.
    snippets: bool = True

    def build(self) -> "Export":
        return pkgutil.resolve_name(self.builder)(*self.arguments)

    @property
    def folder(self) -> Path:
        """Where the converted network is cached."""
        arguments = [(item.name, item.revision) if hasattr(item, "revision") else item for item in self.arguments]
        identity = (self.builder, arguments, self.precision, self.version, cpu_kind(), openvino().__version__)
        name = re.sub(r"\W+", "-", self.title)
        return cache_dir() / "models" / f"{name}-{_digest(identity)}"


@dataclass(frozen=True)
class Export:
    """A network, with what it takes to convert it."""

    module: "torch.nn.Module"  # tensors in, a tuple of tensors out
    example: Arrays
    # On the CPU. -1 marks an axis that varies; fixed shapes are faster. A batch of 1 serves any batch, row by row.
    shapes: Sequence[tuple[int, ...]]
    calibration: Callable[[], Iterable[Arrays]] | None = None  # for int8: several inputs, and never the user's
    keep_float: Sequence[str] = ()  # patterns of operation names that stay unquantised
    backbone: str | None = None  # for int8: the name of a convolutional part, which gets fixed scales
    normalised: Sequence[str] = ()  # for int8-rotated: patterns of the names of the layers that follow an RMS norm
    on_gpu: Mapping[str, Any] = field(default_factory=dict)  # options of `TorchRunner`


class Runner(Protocol):
    """Arrays in, arrays out. Any number of threads may call it."""

    def __call__(self, *inputs: np.ndarray) -> Arrays: ...

    def on_device(self, *inputs: Any) -> tuple[Any, ...]: ...


def import_without_telemetry(name: str) -> ModuleType:
    """Import OpenVINO or NNCF. Both report usage as they load, unless their telemetry package seems absent."""
    blocked = "openvino_telemetry"
    with _importing:  # or one thread would lift the block while another still imports
        previous = sys.modules.get(blocked)
        sys.modules[blocked] = None  # type: ignore[assignment]
        try:
            return importlib.import_module(name)
        finally:
            del sys.modules[blocked]
            if previous is not None:
                sys.modules[blocked] = previous


@cache
def openvino() -> Any:
    return import_without_telemetry("openvino")


@cache
def core() -> Any:
    return openvino().Core()


def load_meanwhile(load: Callable[[], object]) -> None:
    """Load something on a thread of its own. A fault is dropped, since the first use meets it again and reports it."""

    def quietly() -> None:
        with suppress(Exception):
            load()

    if not _has_memory_limit():
        threading.Thread(target=quietly).start()


def _has_memory_limit() -> bool:
    """As `ulimit` sets one. OpenVINO may crash where an allocation fails, so it must not run before it is needed."""
    if sys.platform == "win32":
        return False
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return any(limit != resource.RLIM_INFINITY for limit in limits)


class Network:
    """A graph that is loaded at its first call. `streams` says how many callers share the CPU's cores."""

    def __init__(self, graph: Graph, device: str) -> None:
        self.graph = graph
        self.device = device
        self._runners: dict[int, Runner] = {}
        self._lock = threading.Lock()

    def __call__(self, *inputs: np.ndarray, streams: int = 1) -> Arrays:
        return self._runner(streams)(*inputs)

    def on_device(self, *inputs: Any, streams: int = 1) -> tuple[Any, ...]:
        """The same, but a GPU's outputs stay there as tensors. Hold `device_lock` while they are in use."""
        return self._runner(streams).on_device(*inputs)

    def preload(self, streams: int = 1) -> None:
        """Start to load a network that will be called soon. Loading uses one core, so other work can go on."""
        if self.device == "cpu" and streams not in self._runners and self.graph.folder.is_dir():
            load_meanwhile(lambda: self._runner(streams))

    def _runner(self, streams: int) -> Runner:
        streams = streams if self.device == "cpu" else 1
        with device_lock(self.device), self._lock:
            if streams not in self._runners:
                self._runners[streams] = self._load(streams)
            return self._runners[streams]

    def _load(self, streams: int) -> Runner:
        if self.device == "cpu":
            return _import_model(self.graph, streams)
        from foveal.perception.runtime.torch_runner import TorchRunner

        export = self.graph.build()
        return TorchRunner(export.module, self.device, **export.on_gpu)


def _import_model(graph: Graph, streams: int) -> "_OpenVinoRunner":
    """The compiled OpenVINO model, converted first if need be. If the cached one is damaged, it is made again."""
    threads = {"INFERENCE_NUM_THREADS": cores} if (cores := core_limit()) else {}

    def load() -> _OpenVinoRunner:
        prepare([graph])
        with _loading(graph):
            blob = _mapped(_compiled(graph))
            tensor = openvino().Tensor(np.frombuffer(blob, np.uint8), shared_memory=True)
            return _OpenVinoRunner(core().import_model(tensor, "CPU", _settings(graph, streams) | threads), blob)

    if graph.folder.is_dir():
        try:
            return load()
        except _UnloadableError:
            log.warning("The converted %s is damaged, and is made again", graph.title)
            for path in graph.folder.glob("*.blob"):
                _mappings.pop(path, None)
            shutil.rmtree(graph.folder, ignore_errors=True)
    return load()


def make_ready(graphs: Sequence[Graph], device: str) -> None:
    """Convert and compile, so that the networks' first use neither waits nor writes to the cache."""
    prepare(graphs, device)
    for graph in graphs if device == "cpu" else ():
        with _loading(graph):
            _compiled(graph)


def _settings(graph: Graph, streams: int = 1) -> dict[str, Any]:
    dynamic = graph.precision == "int8-weights"
    bf16 = cpu_kind() == "bf16" and (not dynamic if graph.bf16 is None else graph.bf16)
    return {
        "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",  # Arm's default, f16, overflows on some activations
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": "128" if dynamic and cpu_kind() != "x86" else "0",  # needs VNNI
        "NUM_STREAMS": streams,
        "ENABLE_CPU_PINNING": False,  # several networks, and the image decoders, share the cores
    } | ({} if graph.snippets else {"SNIPPETS_MODE": "DISABLE"})


def _compiled(graph: Graph) -> Path:
    """Compiling takes several times as long as loading its result, which serves one CPU with any number of streams."""
    settings = _settings(graph)
    target = graph.folder / f"{_digest((core().get_property('CPU', 'FULL_DEVICE_NAME'), settings))}.blob"
    if not target.exists():
        with FileLock(graph.folder.with_suffix(".lock"), mode=PRIVATE_FILE):  # of many workers, one compiles
            if not target.exists():
                with replacing(target) as temporary:
                    model = core().compile_model(str(graph.folder / "model.xml"), "CPU", settings)
                    temporary.write_bytes(model.export_model().getbuffer())
    return target


@contextmanager
def _loading(graph: Graph) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if "alloc" in str(error):
            raise ModelError(f"there is not enough memory to load the {graph.title}") from error
        cause = str(error).strip().splitlines()[-1]
        message = f"the converted {graph.title} cannot be loaded ({cause}); delete {graph.folder}"
        raise _UnloadableError(message) from error


def _mapped(path: Path) -> mmap.mmap:
    """A file in memory. A model imported from it reads its weights in place, so the mapping must stay."""
    # Of two threads that come at once, `functools.cache` would give each its own mapping, and keep only one.
    with path.open("rb") as file:
        return _mappings.setdefault(path, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))


def _release(blob: mmap.mmap) -> None:
    """OpenVINO repacks most weights into memory of its own. Those that it still reads in place come back on use."""
    if sys.platform != "win32":
        blob.madvise(mmap.MADV_DONTNEED)


def _digest(identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]


def prepare(graphs: Iterable[Graph], device: str = "cpu") -> None:
    """For the CPU, convert those networks that are not cached yet. The child process takes PyTorch's memory with it."""
    missing = [graph for graph in graphs if device == "cpu" and not graph.folder.is_dir()]
    if not missing:
        return
    log.info(
        "Converting for this CPU (once; it may take a few minutes): %s", ", ".join(graph.title for graph in missing)
    )
    from foveal.perception.runtime.convert import convert_offline
    from foveal.processes import Child, ChildError

    # A converted network would keep any damage to its weights for good.
    for checkpoint in {item for graph in missing for item in graph.arguments if isinstance(item, Checkpoint)}:
        checkpoint.repair()
    with Child() as child:
        for graph in track(missing, "Converting"):
            try:
                child.call(convert_offline, graph, graph.folder, cpu_kind())
            except ChildError as error:
                raise ModelError(f"converting the {graph.title} failed: {error}") from error


class _OpenVinoRunner:
    def __init__(self, compiled: Any, blob: mmap.mmap) -> None:
        self.compiled, self._blob = compiled, blob
        _release(blob)
        self._one_by_one = all(port.partial_shape[0] == 1 for port in compiled.inputs)
        self._idle: list[Any] = []  # an inference request serves one call at a time

    def __call__(self, *inputs: np.ndarray) -> Arrays:
        if self._one_by_one and len(inputs[0]) > 1:
            rows = [self(*(array[row : row + 1] for array in inputs)) for row in range(len(inputs[0]))]
            return tuple(map(np.concatenate, zip(*rows, strict=True)))
        try:
            request, first_use = self._idle.pop(), False
        except IndexError:
            request, first_use = self.compiled.create_infer_request(), True
        outputs = request.infer(inputs, share_inputs=True).to_tuple()
        if first_use:  # a network whose shapes vary repacks its weights only now
            _release(self._blob)
        self._idle.append(request)
        return outputs

    on_device = __call__
