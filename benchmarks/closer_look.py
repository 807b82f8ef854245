"""`foveal.detect` for a thing outside the classes, against a full index of the same image; then a second noun."""

import statistics
from functools import partial

from timing import arguments, core_seconds, empty_cache, empty_store, photos

import foveal


def main():
    args = arguments(__doc__, count=10).parse_args()
    warm_up, *paths = photos(args.data, args.count + 1)
    detect = partial(foveal.detect, device="cpu")

    def steps(path):
        index = partial(foveal.scene, path, device="cpu")
        return [core_seconds(work) for work in (index, partial(detect, path, "wheel"), partial(detect, path, "shoe"))]

    with empty_store() as scratch:
        empty_cache(scratch)
        steps(warm_up)
        index, first, second = map(statistics.mean, zip(*map(steps, paths), strict=True))
    print(f"A full index: {index * 1e3:.0f} core-ms")
    print(f"A closer look with its first noun: {first * 1e3:.0f} core-ms, {first / index:.1f} times the index")
    print(f"A second noun: {second * 1e3:.0f} core-ms, {second / first:.2f} of the first")


if __name__ == "__main__":
    main()
