"""Trains the search models on COCO's captions and relation sentences, and scores them on pairs and on recall.

It takes about eight CPU-minutes, after the images are indexed. Runs that OUT already holds are kept.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import foveal
from foveal.data.read import read_rows
from foveal.data.rows import CaptionRow, PairRow
from foveal.data.write import write_jsonl

MODELS = ("two-branch", "masked-attention", "similarity-transformer", "relation-aware", "vilbert")


def without_full_stops(data, kind, out):
    """The default search encodes sentences so, and its cached vectors then serve here too."""

    def fields(row):
        if kind is CaptionRow:
            return {"captions": [caption.rstrip(". ") for caption in row.captions]}
        return {"caption": row.caption.rstrip(". "), "negative": row.negative.rstrip(". "), "kind": row.kind}

    copy = out / f"plain-{data.name}"
    write_jsonl(copy, [{"image": row.image, **fields(row)} for row in read_rows(data, kind)])
    return copy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds coco")
    parser.add_argument("out", type=Path, help="a folder for the runs")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    given = parser.parse_args()
    coco, out = given.data / "coco", given.out
    out.mkdir(parents=True, exist_ok=True)
    tool = Path(__file__).parents[1] / "tools/relation_pairs.py"
    subprocess.run([sys.executable, tool, coco / "boxes.val.jsonl", out / "sides.jsonl"], check=True)
    pairs = out / "sides.jsonl", coco / "relations.val.jsonl", coco / "pairs.val.jsonl"
    train = without_full_stops(coco / "captions-all.train.jsonl", CaptionRow, out)
    val = without_full_stops(coco / "captions.val.jsonl", CaptionRow, out)

    for name in given.models:
        unlabelled = None if name == "two-branch" else coco / "images.train.jsonl"
        settings = {} if name == "vilbert" else {"holdout": 0}  # it fits its weight on the held-out images
        run = foveal.train(name, train, out / name, unlabelled=unlabelled, settings=settings, resume=True).run
        figures = {
            path.stem: foveal.evaluate("search", without_full_stops(path, PairRow, out), model=run)["accuracy"]
            for path in pairs
        }
        recalls = foveal.evaluate("search", val, model=run, captions=2, rerank=10)
        figures |= {key: recalls[key] for key in ("text_to_image_r@1", "text_to_image_r@1_first_stage")}
        print(name, json.dumps({key: round(value, 1) for key, value in figures.items()}), flush=True)


if __name__ == "__main__":
    main()
