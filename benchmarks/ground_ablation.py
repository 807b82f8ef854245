"""Trains MAttNet once for each switch and variant, on one short schedule, and prints its accuracy on val."""

import argparse
import tempfile
from functools import lru_cache
from pathlib import Path

from foveal.data.read import read_rows
from foveal.data.rows import ExpressionRow
from foveal.metrics.grounding import accuracy
from foveal.models.grounding.mattnet import MAttNet
from foveal.store.features import get_feature_store
from foveal.training.loop import Trainer, batches, seed_torch
from foveal.training.run import Run

# These change the examples. Runs that agree in them share one set.
INPUT_SETTINGS = (
    "offsets",
    "offset_scale",
    "shared_neighbours",
    "merge_synonyms",
    "close_looks",
    "synthetic",
    "mirror",
)
CHANGES = (
    "",
    "seed=1",
    "subject=false",
    "attributes=false",
    "patch_attention=false",
    "location=false",
    "relationship=false",
    "word_attention=false",
    "hard_negatives=true",
    "listwise_weight=0",
    "zero_shot=false",
    "offsets=false",
    "offset_scale=image",
    "shared_neighbours=false",
    "merge_synonyms=true",
    "close_looks=0",
    "synthetic=0",
    "mirror=false",
)


def region_cosine(rows, feature_store):
    """The baseline: of the confident detections, the one whose vector is nearest to the phrase's."""
    scenes, vectors = (
        feature_store.scenes([row.image for row in rows]),
        feature_store.phrases([row.expression for row in rows]),
    )
    boxes = [
        s.boxes[(s.features @ v + (s.scores >= 0.9)).argmax()] if len(s) else None
        for s, v in zip(scenes, vectors, strict=True)
    ]
    return accuracy(boxes, [row.box for row in rows])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds coco and flickr8k")
    parser.add_argument("changes", nargs="*", default=CHANGES, help="KEY=VALUE, one for each run")
    args = parser.parse_args()
    train, val = (read_rows(args.data / f"coco/expressions.{name}.jsonl", ExpressionRow) for name in ("train", "val"))
    feature_store, base = get_feature_store(), MAttNet.presets["small"].changed({"members": 1})
    for name in ("coco/expressions.val", "flickr8k/regions.val"):
        rows = read_rows(args.data / f"{name}.jsonl", ExpressionRow)
        print(f"region cosine on {name}: {region_cosine(rows, feature_store):.1f}", flush=True)
    images = list(dict.fromkeys(row.image for row in train))
    made = MAttNet.synthesise(base.config, images, feature_store)

    @lru_cache(maxsize=1)
    def examples(*values):
        config = base.changed(dict(zip(INPUT_SETTINGS, values, strict=True))).config
        rows = [*train, *made] if config.synthetic else train
        model = MAttNet(config, MAttNet.build_spec(config, rows, feature_store))
        return rows, model.spec, model.examples(rows, feature_store, True), model.examples(val, feature_store, False)

    for change in args.changes:
        preset = base.changed(dict([change.split("=")] if change else []))
        rows, spec, taught, asked = examples(*(getattr(preset.config, key) for key in INPUT_SETTINGS))
        seed_torch(preset.options.seed)
        model = MAttNet(preset.config, spec)
        model.init_from_data(rows, taught, feature_store, fresh=True)
        with tempfile.TemporaryDirectory() as folder:
            # Without validation data the last weights are kept, so val chooses nothing.
            Trainer(model, preset, Run(Path(folder), "mattnet", "ground", {}, spec, {}, {}), taught, [], "cpu").fit()
        score = model.eval().requires_grad_(False).validate(batches(asked, 8))["accuracy"]
        print(f"{change or 'everything on':25}{score:.1f}", flush=True)


if __name__ == "__main__":
    main()
