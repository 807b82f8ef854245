"""A whole search process, and a query in a running one, beside a minimal transformers script."""

import subprocess
import sys
import tempfile
from itertools import cycle

import numpy as np
from timing import arguments, compare, photos, seconds

import foveal
from foveal.perception.pipeline import Pipeline
from foveal.store.features import get_feature_store

QUERIES = ["red umbrella", "a dog asleep on a sofa", "giraffe", "two people skiing down a steep slope", "scarf"]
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


def per_query(search, count):
    queries = cycle(QUERIES)
    search(QUERIES[0])
    return seconds(lambda: search(next(queries)), count)


def main():
    options = arguments(__doc__, count=30).parse_args()
    folder = options.data / "coco" / "photos"
    library = foveal.Library(folder, device="cpu")
    library.update()
    with tempfile.NamedTemporaryFile(suffix=".npy") as saved:
        np.save(saved.name, [scene.vector for scene in get_feature_store("cpu").scenes(photos(options.data, 10**6))])
        script = BASELINE.replace("VECTORS", repr(saved.name))
        command = ("-m", "foveal", "search", QUERIES[0], folder, "--device", "cpu")
        baseline = seconds(process("-c", f"{script}\nprint(search({QUERIES[0]!r}))"), 3)
        compare(
            "search --no-update, whole process", "transformers", baseline, seconds(process(*command, "--no-update"), 7)
        )
        compare("search, whole process", "transformers", baseline, seconds(process(*command), 7))
        print(f"index with nothing new: {seconds(process('-m', 'foveal', 'index', folder), 7) * 1e3:.0f} ms")
        ours = per_query(library.search, options.count)
        running = {}
        exec(script, running)
        compare("a query in a running process", "transformers", per_query(running["search"], options.count), ours)


if __name__ == "__main__":
    main()
