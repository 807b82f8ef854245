"""Choosing a device and sharing it, with stand-ins for GPUs and containers."""

import ctypes
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from foveal.perception.runtime import devices
from foveal.perception.runtime.torch_runner import TorchRunner


@pytest.mark.parametrize(
    ("fault", "free_gb", "device", "notice"),
    [
        (None, 8, "cuda", ""),
        (None, 0.5, "cpu", "only 0.5 GB"),
        (RuntimeError("CUDA error: no kernel image is available\nmore"), 8, "cpu", "no kernel image is available)"),
        (torch.OutOfMemoryError("out of memory"), 0, "cpu", "out of memory"),
    ],
)
def test_a_gpu_that_cannot_run_the_models_is_passed_over(fault, free_gb, device, notice, monkeypatch, caplog):
    def ones(size, device):
        if fault:
            raise fault
        return torch.zeros(size)

    monkeypatch.setattr(ctypes, "CDLL", lambda name: None)
    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free_gb * 2**30, 8 * 2**30))
    assert devices._best_device.__wrapped__() == device
    assert notice in caplog.text and bool(caplog.text) == bool(notice)


@pytest.mark.parametrize(
    ("files", "wanted", "limit"),
    [
        ({}, "", None),
        ({"cpu.max": "max 100000"}, "", None),
        ({"cpu.max": "250000 100000"}, "", 3),
        ({"cpu.max": "300000 100000"}, "2", 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, "", None),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, "16", 3),
    ],
)
def test_a_containers_quota_limits_the_cores(files, wanted, limit, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64), raising=False)
    monkeypatch.setattr(devices, "_CGROUP", tmp_path)
    monkeypatch.setattr(devices, "_usable_cores", devices._usable_cores.__wrapped__)
    monkeypatch.setenv("FOVEAL_CORES", wanted)
    assert (devices.core_limit(), devices.cpu_streams()) == (limit, limit or 8)


def test_every_use_of_mps_holds_one_lock(monkeypatch):
    def note():
        with ThreadPoolExecutor(1) as other_thread:
            free.append(other_thread.submit(devices.device_lock("mps").acquire, blocking=False).result())

    class Watched(torch.nn.Module):
        def to(self, device):
            note()
            return self

        def forward(self, values):
            note()
            return values, values

    free = []
    monkeypatch.setattr(devices, "_mps_lock", threading.RLock())
    outputs = TorchRunner(Watched(), "mps", half=None, resident=True)(torch.ones(2))
    assert free == [False, False] and not any(map(torch.is_tensor, outputs))
