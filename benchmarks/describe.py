"""Ten described regions against one default caption, from new files to text, with models loaded."""

import numpy as np
from timing import arguments, compare, empty_cache, empty_store, photos, seconds

from foveal.perception.runtime.devices import cpu_streams
from foveal.store.features import get_feature_store
from foveal.tasks.caption import caption
from foveal.tasks.describe import describe

SIZE = np.array([0, 0, 100, 100])


def main():
    options = arguments(__doc__, count=16).parse_args()
    paths = photos(options.data, options.count)
    others = photos(options.data, min(options.count, 2 * cpu_streams()), skip=options.count)
    with empty_store() as scratch:
        empty_cache(scratch)
        caption(others, device="cpu")
        describe(others[0], device="cpu")
        captioned = seconds(lambda: caption(paths, device="cpu")) / len(paths)
        found = []
        described = seconds(lambda: found.extend(len(describe(path, device="cpu")) for path in paths)) / len(paths)
        # The dearest case is ten detections, each of which is cut out and encoded. These come on top of the above.
        corners = iter(np.random.default_rng(0).uniform(0, 100, (3, 10, 2)))
        ten = seconds(lambda: get_feature_store("cpu").crops(paths[0], np.tile(next(corners), 2) + SIZE), repeats=3)
    for title, ours in ((f"{np.mean(found):.1f} regions", described), ("ten more close looks", described + ten)):
        compare(f"Describe, per image of {len(paths)}, {title}", "one batched caption", captioned, ours)
        print(f"  which costs {ours / captioned:.2f} captions")


if __name__ == "__main__":
    main()
