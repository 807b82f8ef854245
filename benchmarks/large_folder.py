"""A large folder beside one of a thousand images: queries, whole processes, recall, status and updates.

The store is synthetic: the real photos' scenes, each copied many times with noise added to its vectors, under empty
files. A million images take 25 GB; `--keep` leaves the store in a folder, for the next run to use again.
"""

import os
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from timing import arguments, compare, core_seconds, empty_store, seconds

import foveal
from foveal.data.folders import find_images
from foveal.perception.pipeline import Pipeline
from foveal.scenes import l2_normalise
from foveal.store.database import FolderSetting, NewScene, open_store
from foveal.store.features import get_feature_store
from foveal.store.index import index_folder
from foveal.store.printed import PrintedTable
from foveal.store.records import FileRecord, PackedScene, content_key
from foveal.store.view import FolderView
from foveal.tasks.search.scoring import Query, score_query, text_term
from foveal.tasks.search.shortlist import rough_scores
from foveal.tasks.words import update_words

NOISE = 0.5  # the length of what is added to each unit vector
LEVELS = 250  # of int8 for a length of 1, which leaves room for the noise
QUERIES = [
    "giraffe", "scarf", "cat", "pizza", "bicycle", "a lake", "yellow flowers", "a hat", "snow", "a wooden fence",
    "sunglasses", "a flag", "red umbrella", "a dog asleep on a sofa", "two people skiing down a steep slope",
    "a train at a station", "two children playing in a fountain", "a woman cutting a cake at a table",
]  # fmt: skip


class Copier:
    def __init__(self, scenes):
        self.rng = np.random.default_rng(0)
        self.packed = [PackedScene.of(scene) for scene in scenes]
        self.vectors = [self.rounded(np.vstack([scene.vector, scene.features]), 100) for scene in scenes]
        noise = NOISE * l2_normalise(self.rng.standard_normal((20_000, len(scenes[0].vector)), np.float32))
        self.noise = self.rounded(noise, 27).ravel()

    @staticmethod
    def rounded(vectors, limit):
        return np.round(LEVELS * vectors).clip(-limit, limit).astype(np.int8)

    def fill(self, folder, numbers):
        """Store an image for each number, a thousand to a subfolder."""
        store = open_store()
        for start in range(0, len(numbers), 1000):
            files, new = [], []
            for number in numbers[start : start + 1000]:
                path = f"{folder}/{number // 100_000}/{number // 1000}/{number}.jpg"
                content = content_key(b"%d" % number)
                if not files or not number % 1000:
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                os.close(os.open(path, os.O_CREAT))
                vectors = self.vectors[number % len(self.packed)].ravel()
                noisy = vectors + self.noise[self.rng.integers(len(self.noise) - len(vectors)) :][: len(vectors)]
                files.append(FileRecord(path, os.stat(path), content))
                packed = self.packed[number % len(self.packed)]._replace(vectors=noisy.tobytes())
                new.append(NewScene(content, False, packed))
            store.save(store.pipeline_id(Pipeline()), files, new)
        store.set_folder(FolderSetting(folder, Pipeline(), False))
        finish_words(store, folder)


def finish_words(store, folder):
    """Leave no words to be read. Every update would try the empty files' printed text again, so they get none."""
    table = PrintedTable(store)
    table.screen(Pipeline())
    for content, _ in table.unread(folder):
        table.put(content, [])
    update_words(store, folder)


def recall(folder, texts):
    """For each text, the share of the ten best by exact search that the shortlist holds. It reads every scene once."""
    feature_store = get_feature_store("cpu")
    view, queries = FolderView(feature_store, folder), [Query((text_term(feature_store, text),)) for text in texts]
    scores = np.hstack(
        [[score_query(gallery, query)[0] for query in queries] for gallery in view.galleries(None, None)]
    )
    shares = []
    for query, row in zip(queries, scores, strict=True):
        listed = view.galleries(10, lambda g, q=query: score_query(g, q)[0], lambda i, q=query: rough_scores(i, q))
        best = view.scene_ids[np.argsort(-row)[:10]]
        shares.append(np.isin(best, np.concatenate([gallery.scene_ids for gallery in listed])).mean())
    return shares


def bare_walk(folder):
    for entry in os.scandir(folder):
        bare_walk(entry.path) if entry.is_dir() else entry.stat()


def query_time(folder, texts):
    library = foveal.Library(folder, device="cpu")
    library.search("warm up")
    return statistics.median(seconds(lambda text=text: library.search(text, min_score=0)) for text in texts)


def command_time(*words):
    command = [sys.executable, "-m", "foveal", *words]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True), 3)


def peak_memory(folder):
    """Asked of the process itself, since a child's `ru_maxrss` starts from its parent's size."""
    search = f"import foveal; foveal.Library({str(folder)!r}, device='cpu').search('a cat on a sofa')"
    status = subprocess.check_output([sys.executable, "-c", f"{search}; print(open('/proc/self/status').read())"])
    return int(status.partition(b"VmHWM:")[2].split()[0]) / 1e6


def main():
    parser = arguments(__doc__, count=100_000)
    parser.add_argument("--keep", type=Path, help="a folder to keep the store in")
    parser.add_argument("--only", choices=["build", "recall", "time"])
    options = parser.parse_args()
    photos = find_images(options.data / "coco")
    copier = Copier(list(get_feature_store("cpu").scenes(photos)))
    with ExitStack() as stack:
        scratch = (options.keep or stack.enter_context(empty_store())).resolve()
        os.environ["FOVEAL_HOME"] = str(scratch / "home")
        large, texts = scratch / "photos", QUERIES
        if not large.exists():
            copier.fill(large, range(options.count))
            took = core_seconds(FolderView(get_feature_store("cpu"), large).prepare)
            print(f"{len(photos)} photos; building the index: {took:.0f} core-seconds")
        if options.only in (None, "recall"):
            shares = recall(large, texts)
            print(*(f"{text}: {share:.1f}" for text, share in zip(texts, shares, strict=True) if share < 1), sep="\n")
            print(f"recall@10 over {len(texts)} queries: {np.mean(shares):.3f}, the worst {min(shares):.1f}")
        if options.only in (None, "time"):
            time_it(copier, large, texts)


def time_it(copier, large, texts):
    small, count = large / "0" / "0", foveal.status(large).folders[0].images
    compare("a query", "1,000 images", query_time(small, texts), query_time(large, texts))
    searches = [command_time("search", "cat", folder, "--no-update", "--device", "cpu") for folder in (small, large)]
    compare("the search process", "1,000 images", *searches)
    print(f"its peak memory, with the mapped index: {peak_memory(large):.2f} GB")
    compare("the status process", "1,000 images", command_time("status", small), command_time("status", large))
    library = foveal.Library(large / "0", device="cpu")
    walk, update = seconds(lambda: bare_walk(library.folder), 3), seconds(library.update, 3)
    compare(f"an update of {min(count, 100_000)} unchanged files", "a bare walk", walk, update)

    def index_bytes():
        return sum(path.stat().st_size for path in index_folder(open_store()).iterdir())

    before = index_bytes()
    copier.fill(large, range(count, count + 100))
    took = seconds(FolderView(get_feature_store("cpu"), large).prepare)
    print(f"100 more images: {took * 1e3:.0f} ms, and the index grew by {(index_bytes() - before) / 1e3:.0f} kB")
    print(f"{count} images: {foveal.status().store_bytes / count:.0f} bytes each, {before / count:.0f} in the index")


if __name__ == "__main__":
    main()
