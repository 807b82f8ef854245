"""Queries in a running process, and a whole search process, beside a minimal fp32 search of whole-image vectors.

The baseline is transformers. With ONEDNN_MAX_CPU_ISA=AVX2, which plays a CPU without VNNI, it is OpenVINO.
"""

import subprocess
import sys
import tempfile

import numpy as np
from timing import CAPPED, arguments, compare, in_fp32, photos, seconds

import foveal
from foveal.data.read import read_rows
from foveal.data.rows import CaptionRow
from foveal.perception.phrase_table import phrase_table
from foveal.perception.pipeline import Pipeline
from foveal.store.features import get_feature_store

COMMON_WORDS = ["giraffe", "scarf", "tree", "bicycle", "window"]
SHORT_QUERIES = ["striped umbrella", "accordion", "blue motorcycle", "xylophone", "sleeping puppy"]
# The least that such a script can do: the text tower alone, offline, against saved whole-image vectors.
BASELINE = f"""
import os, sys
os.environ["HF_HUB_OFFLINE"] = "1"
import numpy as np, torch
from transformers import AutoTokenizer, SiglipTextModel
tokenizer = AutoTokenizer.from_pretrained({Pipeline.encoder!r}, revision={Pipeline.encoder_revision!r})
model = SiglipTextModel.from_pretrained({Pipeline.encoder!r}, revision={Pipeline.encoder_revision!r})
vectors = np.load(VECTORS)

@torch.inference_mode()
def search(query):
    ids = tokenizer([query], padding="max_length", max_length=64, return_tensors="pt").input_ids
    return np.argsort(-(vectors @ model(ids).pooler_output[0].numpy()))[:10]
"""


def process(*command):
    def run():
        subprocess.run([sys.executable, *map(str, command)], check=True, capture_output=True)

    run()  # fills the disk cache
    return run


def per_query(search, queries):
    search("a grey cat asleep on two cushions")
    return seconds(lambda: [search(query) for query in queries]) / len(queries)


def baseline_search(script, encoder, vectors):
    if CAPPED:
        tower = in_fp32(encoder.tower)
        return "OpenVINO fp32", lambda query: np.argsort(-(vectors @ tower(encoder.embed_tokens([query]))[0][0]))[:10]
    running = {}
    exec(script, running)
    return "transformers", running["search"]


def time_processes(script, folder):
    query = SHORT_QUERIES[0]
    command = ("-m", "foveal", "search", query, folder, "--device", "cpu")
    baseline = seconds(process("-c", f"{script}\nprint(search({query!r}))"), 3)
    compare("search --no-update, whole process", "transformers", baseline, seconds(process(*command, "--no-update"), 7))
    compare("search, whole process", "transformers", baseline, seconds(process(*command), 7))
    print(f"index with nothing new: {seconds(process('-m', 'foveal', 'index', folder), 7) * 1e3:.0f} ms")


def main():
    parser = arguments(__doc__, count=40)
    parser.add_argument("--all", action="store_true", help="also whole processes")
    options = parser.parse_args()
    library, feature_store = foveal.Library(options.data / "coco" / "photos", device="cpu"), get_feature_store("cpu")
    library.update()
    vectors = np.array([scene.vector for scene in feature_store.scenes(photos(options.data, 10**6))])
    captions = [row.captions[0] for row in read_rows(options.data / "coco" / "captions.val.jsonl", CaptionRow)]
    assert not any(query in phrase_table(Pipeline.encoder_revision) for query in SHORT_QUERIES)
    repeats = -(-options.count // len(SHORT_QUERIES))
    cases = [
        ("a word in the shipped table", COMMON_WORDS * repeats, library.search),
        ("a short query", SHORT_QUERIES * repeats, library.search),
        # The 100 best are re-ranked, however weak they are.
        ("a caption, re-ranked", captions[: options.count], lambda caption: library.search(caption, min_score=0)),
    ]
    ours = [per_query(search, queries) for _, queries, search in cases]  # first, while no other library's threads spin
    with tempfile.NamedTemporaryFile(suffix=".npy") as saved:
        np.save(saved.name, vectors)
        script = BASELINE.replace("VECTORS", repr(saved.name))
        name, search = baseline_search(script, feature_store.extractor.text, vectors)
        for (title, queries, _), time in zip(cases, ours, strict=True):
            compare(title, name, per_query(search, queries), time)
        if options.all:
            time_processes(script, library.folder)


if __name__ == "__main__":
    main()
