"""Indexing through Ray beside indexing in one process, on the same cores. Start-up is timed apart."""

import statistics
import time

from timing import arguments, compare, empty_store, photos

import foveal
from foveal import progress


def timed(files, **options):
    """The seconds for each image once the first tenth is done, and those until the first image."""
    ticks = {}

    def watch(description, count, total):
        if description == "Indexing":
            ticks[count] = time.perf_counter()

    progress.watchers[:] = [watch]
    with empty_store() as scratch:
        (scratch / "photos").mkdir()
        for file in files:
            (scratch / "photos" / file.name).symlink_to(file.resolve())
        foveal.Library(scratch / "photos", device="cpu").update(**options)
    counts = range(len(files) // 10, len(files) + 1)  # results arrive in bursts, so a line is fitted through them
    return statistics.linear_regression(counts, [ticks[count] for count in counts]).slope, ticks[1] - ticks[0]


def main():
    options = arguments(__doc__, count=320).parse_args()
    files = photos(options.data, options.count)
    (local, _), (spread, start_up) = timed(files), timed(files, ray="local")
    compare("an image, through Ray", "one process", local, spread)
    print(f"Ray's first result came after {start_up:.0f} s")


if __name__ == "__main__":
    main()
