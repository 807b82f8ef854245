"""The few-shot detector: its time from new files to a run, its accuracy, and its choice of the next images."""

import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from timing import arguments, empty_cache, empty_store, seconds

import foveal
from foveal.data.read import read_rows
from foveal.data.rows import BoxRow, Object
from foveal.data.write import write_jsonl

DOMAINS = ("raccoons", "blood-cells", "cards as one class", "cards")
SHOWN = ("AP50", "boxes at", "right at")


def rows_of(data, domain, split):
    """`domain` is one of DOMAINS, or a COCO class, whose rows are the images that have it."""
    if domain in DOMAINS:
        rows = read_rows(data / "domains" / domain.split()[0] / f"boxes.{split}.jsonl", BoxRow)
        if domain == "cards as one class":
            return [replace(row, objects=tuple(Object("card", item.box) for item in row.objects)) for row in rows]
        return rows
    rows = read_rows(data / "coco" / ("boxes-all.train.jsonl" if split == "train" else "boxes.val.jsonl"), BoxRow)
    rows = [replace(row, objects=tuple(item for item in row.objects if item.label == domain)) for row in rows]
    return [row for row in rows if row.objects]


def written(rows, scratch):
    path = Path(tempfile.mkdtemp(dir=scratch)) / "boxes.jsonl"
    objects = [[{"label": item.label, "box": item.box} for item in row.objects] for row in rows]
    write_jsonl(path, [{"image": row.image, "objects": own} for row, own in zip(rows, objects, strict=True)])
    return path


def trained(rows, scratch, seed=0):
    data = written(rows, scratch)
    return foveal.train("few-shot", data, data.parent / "run", settings={"seed": seed}).run


def speed(options, domain, scratch):
    """Whole commands, with no patch cached before the first."""
    rows = rows_of(options.data, domain, "train")
    empty_cache(Path(tempfile.mkdtemp(dir=scratch)))
    for title, count in ((f"{options.count} new images", options.count), ("one more image", options.count + 1)):
        data = written(rows[:count], scratch)
        command = [sys.executable, "-m", "foveal", "train", "few-shot", data, "--out", data.parent / "run"]
        took = seconds(lambda command=command: subprocess.run(command, check=True, capture_output=True))
        print(f"{domain}, {title}: {took:.1f} s", flush=True)


def accuracy(options, domain, scratch):
    rows, val = rows_of(options.data, domain, "train"), written(rows_of(options.data, domain, "val"), scratch)
    for count in options.images:
        report = foveal.evaluate("detect", val, model=trained(rows[:count], scratch, options.seed))
        shown = {key: np.round(value, 1).tolist() for key, value in report.items() if key.startswith(SHOWN)}
        print(f"{domain}, {count} images: {shown}", flush=True)


def suggestions(options, domain, scratch):
    """Three random images, and then as many suggested or random ones as make up `count`."""
    val, folder = written(rows_of(options.data, domain, "val"), scratch), Path(tempfile.mkdtemp(dir=scratch))
    rows = {row.image.name: row for row in rows_of(options.data, domain, "train")}
    for row in rows.values():
        shutil.copy(row.image, folder)
    for seed in range(3):
        names = np.random.default_rng(seed).permutation(list(rows)).tolist()
        first = trained([rows[name] for name in names[:3]], scratch, seed)
        suggested = [one.path.name for one in foveal.suggest(folder, first, options.count - 3)]
        for title, chosen in (("suggested", names[:3] + suggested), ("random", names[: options.count])):
            run = trained([rows[name] for name in chosen], scratch, seed)
            score = foveal.evaluate("detect", val, model=run)["AP50"]
            print(f"{domain}, seed {seed}, {title}: AP50 {score:.1f}", flush=True)


def main():
    measures = {measure.__name__: measure for measure in (speed, accuracy, suggestions)}
    parser = arguments(__doc__, count=10)
    parser.add_argument("--measure", choices=measures, default="speed")
    parser.add_argument("--domains", nargs="+", default=DOMAINS, help="or COCO classes")
    parser.add_argument("--images", type=int, nargs="+", default=[1, 3, 10, 30], help="to train on, for accuracy")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with empty_store() as scratch:
        for domain in options.domains:
            measures[options.measure](options, domain, scratch)


if __name__ == "__main__":
    main()
