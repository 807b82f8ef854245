"""What the benchmarks share: their arguments, a timer, a scratch store and the way a ratio is printed."""

import argparse
import os
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path


def arguments(description, count):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds coco/photos and the labelled files")
    parser.add_argument("--count", type=int, default=count, help="how many images or rows to time")
    return parser


def photos(data, count, skip=0):
    return sorted((data / "coco" / "photos").glob("*.jpg"))[skip : skip + count]


def seconds(work, repeats=1):
    """The median wall time of a call."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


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


def compare(title, baseline_name, baseline, ours):
    """Print two times, given in seconds, and how many times as fast Foveal is."""
    print(
        f"{title}: {baseline_name} {baseline * 1e3:.1f} ms, Foveal {ours * 1e3:.1f} ms, {baseline / ours:.2f}x",
        flush=True,
    )
