"""What the benchmarks share: their arguments, a timer, a scratch store and the way a ratio is printed."""

import argparse
import os
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

CAPPED = "ONEDNN_MAX_CPU_ISA" in os.environ  # ONNX Runtime and PyTorch ignore it, so OpenVINO is then the baseline


def in_fp32(network):
    """The same network in OpenVINO, with no quantisation and no bf16."""
    from foveal.perception.runtime import Network

    return Network(replace(network.graph, precision="float", bf16=False), "cpu")


def quickest_dtype(device):
    """For a transformers baseline. A CPU that lacks bf16 emulates it, far more slowly than it runs fp32."""
    from foveal.perception.runtime.devices import cpu_kind

    return "float32" if device == "cpu" and cpu_kind() != "bf16" else "bfloat16"


def arguments(description, count):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds coco/photos and the labelled files")
    parser.add_argument("--count", type=int, default=count, help="how many images or rows to time")
    return parser


def photos(data, count, skip=0):
    return sorted((data / "coco" / "photos").glob("*.jpg"))[skip : skip + count]


def seconds(work, repeats=1, clock=time.perf_counter):
    """The median time of a call, by default on the wall clock."""
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return statistics.median(times)


core_seconds = partial(seconds, clock=time.process_time)


@contextmanager
def empty_store():
    """Point Foveal at a new store, and yield a scratch folder beside it. Converted models are still reused."""
    previous = os.environ.get("FOVEAL_HOME")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FOVEAL_HOME"] = os.path.join(scratch, "home")
        try:
            yield Path(scratch)
        finally:
            os.environ.pop("FOVEAL_HOME")
            if previous:
                os.environ["FOVEAL_HOME"] = previous


def empty_cache(scratch):
    """From now on, no array of an earlier run is found. Converted models are still reused."""
    from foveal.disk import cache_dir

    (cache_dir() / "models").mkdir(parents=True, exist_ok=True)
    (scratch / "cache").mkdir()
    (scratch / "cache" / "models").symlink_to(cache_dir() / "models")
    os.environ["FOVEAL_CACHE"] = str(scratch / "cache")


@contextmanager
def copied_store():
    """As `empty_store`, but with a copy of the user's store less its captions, so that those are all made anew."""
    from foveal.store.database import open_store

    indexed = open_store().path
    with empty_store() as scratch:
        home = Path(os.environ["FOVEAL_HOME"])
        home.mkdir()
        with closing(sqlite3.connect(indexed)) as source, closing(sqlite3.connect(home / indexed.name)) as copy:
            source.backup(copy)
            copy.executescript("DELETE FROM captions")
        yield scratch


def compare(title, baseline_name, baseline, ours):
    """Print two times, given in seconds, and how many times as fast Foveal is."""
    print(
        f"{title}: {baseline_name} {baseline * 1e3:.1f} ms, Foveal {ours * 1e3:.1f} ms, {baseline / ours:.2f}x",
        flush=True,
    )
