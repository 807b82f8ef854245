"""The vector index beside FAISS, on distinct photos: how much of the exact top ten a shortlist holds, and its cost.

The shortlists are cut to a share of the folder that a far larger one would have. FAISS cannot mix a whole image's score
with its regions', so it holds both kinds of vector, and each gives half of its shortlist.
"""

import json
import time

import faiss
import numpy as np
from timing import arguments

from foveal.store import view as views
from foveal.store.features import get_feature_store
from foveal.store.index import index_folder
from foveal.tasks.search.scoring import Query, score_query, text_term
from foveal.tasks.search.shortlist import rough_scores

NOUNS = ["lake", "yellow flowers", "hat", "snow", "wooden fence", "sunglasses", "flag", "helmet", "candle", "bridge"]
NOUNS += ["ladder", "pillow"]
FAISS_INDEXES = ("SQ8", "RaBitQ")


def ours(view, size):
    views.SHORTLIST, views.SHORTLIST_PER_HIT = size, 0

    def shortlist(query):
        galleries = view.galleries(10, lambda some: score_query(some, query)[0], lambda all: rough_scores(all, query))
        return np.concatenate([gallery.scene_ids for gallery in galleries])

    return shortlist, sum(path.stat().st_size for path in index_folder(view.feature_store.store).iterdir())


def with_faiss(view, size, description):
    scenes = view.feature_store.store.scenes(view.scene_ids.tolist())
    ids = np.array(list(scenes))
    owners = np.repeat(ids, [len(scene) for scene in scenes.values()])
    indexes = []
    for vectors in ([scene.vector[None] for scene in scenes.values()], [scene.features for scene in scenes.values()]):
        vectors = np.concatenate(vectors)
        indexes.append(faiss.index_factory(vectors.shape[1], description, faiss.METRIC_INNER_PRODUCT))
        indexes[-1].train(vectors[:20_000])
        indexes[-1].add(vectors)

    def shortlist(query):
        [term] = query.wanted
        by_whole = ids[indexes[0].search(term.vector[None], size // 2)[1][0]]
        by_region = owners[indexes[1].search(term.region_vector[None], 10 * size)[1][0]]
        found = np.array(list(dict.fromkeys([*by_whole, *by_region]))[:size])
        return np.concatenate([gallery.scene_ids for gallery in view.galleries(None, None, only=np.sort(found))])

    return shortlist, sum(len(faiss.serialize_index(index)) for index in indexes)


def main():
    parser = arguments(__doc__, count=40)
    parser.add_argument("--indexes", nargs="*", default=FAISS_INDEXES, help="FAISS's index factory strings")
    options = parser.parse_args()
    faiss.omp_set_num_threads(1)
    feature_store, folder = get_feature_store("cpu"), (options.data / "coco").resolve()
    view = views.FolderView(feature_store, folder)
    view.prepare()
    lines = (folder / "captions.val.jsonl").read_text().splitlines()[:40]
    texts = [*feature_store.class_names[::2], *NOUNS, *(json.loads(line)["captions"][0] for line in lines)]
    vectors = feature_store.phrases(texts)
    queries = [Query((text_term(feature_store, *both),)) for both in zip(texts, vectors, strict=True)]
    galleries = list(view.galleries(None, None))
    ids = np.concatenate([gallery.scene_ids for gallery in galleries])
    best = [ids[np.argsort(-np.hstack([score_query(g, query)[0] for g in galleries]))[:10]] for query in queries]

    print(f"{len(ids)} photos, {len(queries)} queries, shortlists of {options.count}")
    for name in ("Foveal", *options.indexes):
        shortlist, size = ours(view, options.count) if name == "Foveal" else with_faiss(view, options.count, name)
        started = time.process_time()
        recall = np.mean(
            [np.isin(wanted, shortlist(query)).mean() for query, wanted in zip(queries, best, strict=True)]
        )
        each = (time.process_time() - started) / len(queries)
        print(f"{name}: recall@10 {recall:.3f}, {each * 1e3:.1f} ms, {size / len(ids) / 1e3:.1f} kB for each image")


if __name__ == "__main__":
    main()
