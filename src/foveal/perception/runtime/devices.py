"""Which device the networks run on, and how many callers share it."""

import ctypes
import os
import platform
import re
import sys
from functools import cache

from foveal.errors import InputError

CORES = "FOVEAL_CORES"  # the variable that limits how many cores the networks use
GPU_BYTES_PER_PROCESS = 5 * 2**30


def cpu_streams() -> int:
    """How many images the CPU works on at once. Each stream holds its own activations, hence the cap."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, core_limit() or cores, 8)


def core_limit() -> int | None:
    limit = os.environ.get(CORES)
    if limit and not (limit.isdecimal() and int(limit)):
        raise InputError(f"{CORES} must be a whole number, at least 1; got {limit!r}")
    return int(limit) if limit else None


def gpu_processes(device: str) -> int:
    """How many processes should share a device: one for each core, as far as its free memory goes."""
    if not device.startswith("cuda"):
        return 1
    import torch

    return max(1, min(cpu_streams(), torch.cuda.mem_get_info(device)[0] // GPU_BYTES_PER_PROCESS))


def resolve_device(name: str | None = None) -> str:
    """`cpu`, `cuda[:N]` or `mps`. With no name or `auto`, a GPU that PyTorch can use, or else the CPU."""
    name = (name or "auto").lower()
    if name == "cpu":
        return name
    if name == "auto":
        return _best_device()
    if not re.fullmatch(r"cuda(:\d+)?|mps", name):
        raise InputError(f"the device is auto, cpu, cuda, cuda:N or mps; got {name!r}")
    import torch

    count = int(torch.backends.mps.is_available()) if name == "mps" else torch.cuda.device_count()
    if int(name.partition(":")[2] or 0) >= count:
        raise InputError(f"the device {name} is not available to PyTorch on this machine; use --device cpu")
    return name


@cache
def _best_device() -> str:
    # PyTorch takes seconds to import, so it is asked only where there may be a GPU.
    if (sys.platform, platform.machine()) != ("darwin", "arm64"):
        try:
            ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        except OSError:
            return "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
