"""`foveal duplicates`: recall and precision on altered copies among COCO photos, then its time on many scenes.

The further scenes are synthetic, under empty files. Their vectors have the mean and covariance of the real ones.
"""

import itertools
import os
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
from timing import arguments, empty_cache, photos

import foveal
from foveal.disk import cache_dir
from foveal.perception.pipeline import Pipeline
from foveal.scenes import l2_normalise
from foveal.store.cache import ArrayCache
from foveal.store.database import NewScene, open_store
from foveal.store.records import FileRecord, content_key, to_int8
from foveal.tasks.duplicates import duplicates, verify
from foveal.tasks.duplicates.candidates import whole_vectors

sys.path.append(str(Path(__file__).parents[1] / "tools"))
from altered_copies import write_copies

REGIONS = 24


def add_scenes(folder, count):
    """Vectors with the photos' own mean and covariance, in scenes of the full size."""
    store, random = open_store(), np.random.default_rng(0)
    ids = [file.scene_id for file in store.listing(folder, Pipeline()) if "photos" in Path(file.path).parts[-2:]]
    scenes = list(store.packed_scenes(ids).values())
    real, model = whole_vectors(scenes), max(scenes, key=lambda scene: len(scene.scores))
    mean = real.mean(axis=0)
    for start in range(0, count, 1000):
        (part := folder / "synthetic" / str(start)).mkdir(parents=True)
        weights = random.standard_normal((min(1000, count - start), len(real)), np.float32) / len(real) ** 0.5
        files, new = [], []
        for number, vector in enumerate(to_int8(l2_normalise(mean + weights @ (real - mean))), start):
            (path := part / f"{number}.jpg").touch()
            files.append(FileRecord(str(path), os.stat(path), content := content_key(b"%d" % number)))
            blobs = {"vectors": vector.tobytes() * (1 + REGIONS), "scores": bytes(4 * REGIONS)}
            new.append(NewScene(content, False, model._replace(**blobs)))
        store.save(store.pipeline_id(Pipeline()), files, new)


def report(folder, copies):
    ArrayCache(cache_dir()).clear()
    verify.match.cache_clear()
    verify.differ_in_detail.cache_clear()
    verify.sketch_of.cache_clear()
    wall, core = time.perf_counter(), time.process_time()
    groups = duplicates(folder, update=False)
    wall, core = time.perf_counter() - wall, time.process_time() - core
    found = {frozenset(pair) for group in groups for pair in itertools.combinations([c.path.name for c in group], 2)}
    true = {frozenset((copy.name, photo.name)): kind for copy, (photo, kind) in copies.items()}
    right, total = Counter(true[pair] for pair in found & true.keys()), Counter(true.values())
    print(f"  recall {right.total() / len(true):.1%}, precision {right.total() / len(found):.1%}")
    print("  " + ", ".join(f"{kind} {right[kind]} of {total[kind]}" for kind in total))
    print(f"  an original or its exact copy is first in {sum(map(has_original_first, groups))} of {len(groups)} groups")
    print(f"  {wall:.1f} s, {core:.1f} core-s, {len(verify.match.cache):,} pairs compared")
    for pair in found - true.keys():
        print("  also grouped:", *sorted(pair))


def has_original_first(group):
    return group[0].path.parent.name == "photos" or group[0].path.name.startswith("exact")


def main():
    parser = arguments(__doc__, 300)
    parser.add_argument("folder", type=Path, help="a new scratch folder; set FOVEAL_HOME to a scratch store too")
    parser.add_argument("--scenes", type=int, default=100_000, help="how many scenes to time it on")
    options = parser.parse_args()
    folder, originals = options.folder.resolve() / "archive", photos(options.data, 10**6)
    (folder / "photos").mkdir(parents=True)
    empty_cache(folder.parent)
    for photo in originals:
        (folder / "photos" / photo.name).symlink_to(photo.resolve())
    copies = write_copies(originals[: options.count], folder / "copies")
    foveal.Library(folder).update(quick=True)
    print(f"{len(copies)} copies among {len(originals)} photos")
    report(folder, copies)
    if (more := options.scenes - len(copies) - len(originals)) > 0:
        add_scenes(folder, more)
        print(f"the same among {options.scenes:,} scenes")
        report(folder, copies)


if __name__ == "__main__":
    main()
