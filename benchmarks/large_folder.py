"""Search in a large folder: the vector index beside exact search.

The store is synthetic: the real photos' scenes, each copied many times with noise added to its vectors.
"""

import os
import statistics
import subprocess
import sys
from dataclasses import replace

import numpy as np
from search import QUERIES
from timing import arguments, compare, empty_store, photos, seconds

import foveal
from foveal.perception.pipeline import Pipeline
from foveal.scenes import unit
from foveal.store.database import FolderSetting, NewScene, open_store
from foveal.store.looker import get_looker
from foveal.store.records import FileRecord, PackedScene

NOISE = 0.5  # the length of what is added to each unit vector


def fill(folder, scenes, count):
    store, random = open_store(), np.random.default_rng(0)
    noise = NOISE * unit(random.standard_normal((50_000, len(scenes[0].vector)), np.float32))
    for start in range(0, count, 1000):
        files, new = [], []
        for index in range(start, min(start + 1000, count)):
            scene, path, content = scenes[index % len(scenes)], folder / f"{index}.jpg", b"%016d" % index
            vectors = (
                np.vstack([scene.vector, scene.features]) + noise[random.integers(len(noise), size=1 + len(scene))]
            )
            path.touch()
            files.append(FileRecord(str(path), os.stat(path), content))
            new.append(
                NewScene(content, False, None, PackedScene.of(replace(scene, vector=vectors[0], features=vectors[1:])))
            )
        store.save(store.pipeline_id(Pipeline()), files, new)
    store.set_folder(FolderSetting(folder, Pipeline(), False))


def trial(library, query):
    """The time with the index, the time of an exact search for every match, and the index's recall@10."""
    found, exact = [], []
    took = seconds(lambda: found.extend(library.search(query, min_score=0)))
    exact_took = seconds(lambda: exact.extend(library.search(query, None, min_score=max(0, found[-1].score - 1e-4))))
    return took, exact_took, len({hit.path for hit in found} & {hit.path for hit in exact[:10]}) / 10


def main():
    options = arguments(__doc__, count=50_000).parse_args()
    scenes = get_looker("cpu").scenes(photos(options.data, 10**6))
    with empty_store() as scratch:
        folder = scratch.resolve() / "photos"
        folder.mkdir()
        fill(folder, scenes, options.count)
        library = foveal.Library(folder, device="cpu")
        print(f"first search, which builds the index: {seconds(lambda: library.search('cat')):.1f} s")
        queries = [*QUERIES, "cat", "a lake", "pizza", "a train at a station", "yellow flowers"]
        times, exact_times, recalls = zip(*(trial(library, query) for query in queries), strict=True)
        compare(f"a query in {options.count} images", "exact", statistics.median(exact_times), statistics.median(times))
        print(f"recall@10 {statistics.mean(recalls):.2f}; {foveal.status().store_bytes / options.count:.0f} bytes each")
        for extra in (["--no-update"], []):
            command = [sys.executable, "-m", "foveal", "search", "cat", folder, "--device", "cpu", *extra]
            took = seconds(lambda command=command: subprocess.run(command, check=True, capture_output=True), 3)
            print(f"{' '.join(['search', *extra])}, whole process: {took:.2f} s")


if __name__ == "__main__":
    main()
