"""Which device the networks run on, what its CPU can do, and how many callers share it."""

import ctypes
import logging
import math
import os
import platform
import re
import sys
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Literal

from foveal.errors import InputError

log = logging.getLogger("foveal")

CORES = "FOVEAL_CORES"  # the variable that limits how many cores the networks use
GPU_BYTES_NEEDED = 3 * 2**30  # for the default models, with room for a small batch
GPU_BYTES_PER_PROCESS = 5 * 2**30

CpuKind = Literal["bf16", "vnni", "x86", "other"]  # a CPU of the first kind has VNNI too; the last is not x86
# The values of oneDNN's ONEDNN_MAX_CPU_ISA that rule out VNNI, and those that rule out only bf16.
_CAPS_BELOW_VNNI = ("SSE41", "AVX", "AVX2", "AVX512_CORE")
_CAPS_BELOW_BF16 = ("AVX2_VNNI", "AVX2_VNNI_2", "AVX512_CORE_VNNI")
_CGROUP = Path("/sys/fs/cgroup")
_mps_lock = threading.RLock()


@cache
def cpu_kind() -> CpuKind:
    """Which instructions OpenVINO's kernels may use. It decides how a network is quantised."""
    import numkong

    if platform.machine().lower() not in ("x86_64", "amd64"):
        return "other"
    cap = (os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "").upper()
    has = numkong.get_capabilities()  # by the first CPU family with each set of instructions
    if cap in _CAPS_BELOW_VNNI or not (has["icelake"] or has["alder"]):
        return "x86"
    return "bf16" if has["genoa"] and cap not in _CAPS_BELOW_BF16 else "vnni"


def cpu_streams() -> int:
    """How many images the CPU works on at once. Each stream holds its own activations, hence the cap."""
    return min(core_limit() or _usable_cores(), 8)


def core_limit() -> int | None:
    """How many cores the networks may use, if the user or a container allows fewer than the machine has."""
    limit = os.environ.get(CORES)
    if limit and not (limit.isdecimal() and int(limit)):
        raise InputError(f"{CORES} must be a whole number, at least 1; got {limit!r}")
    if limit:
        return min(int(limit), _usable_cores())
    return _usable_cores() if _usable_cores() < (os.cpu_count() or 1) else None


@cache
def _usable_cores() -> int:
    """OpenVINO and `os` ignore a container's quota. joblib reads it, but importing that would slow every search."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # versions 2 and 1
        with suppress(OSError, ValueError):  # no quota is written as "max" or as -1
            quota, period = (int(number) for name in names for number in (_CGROUP / name).read_text().split())
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores


def device_lock(device: str) -> AbstractContextManager[object]:
    """To be held for any use of a device. Two threads that use MPS at once abort the process (pytorch#197805)."""
    return _mps_lock if device == "mps" else nullcontext()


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

    if not torch.cuda.is_available():
        return "mps" if torch.backends.mps.is_available() else "cpu"
    if fault := _cuda_fault():
        log.warning("Using the CPU, because %s", fault)
        return "cpu"
    return "cuda"


def _cuda_fault() -> str | None:
    """Why the default models cannot run on the GPU. PyTorch calls one available even if it has no kernels for it."""
    import torch

    try:
        torch.ones(1, device="cuda").add(1).item()
        free, _ = torch.cuda.mem_get_info()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        return f"PyTorch {torch.__version__} cannot use the GPU ({cause})"
    return f"the GPU has only {free / 2**30:.1f} GB of memory free" if free < GPU_BYTES_NEEDED else None
