"""The files that the manual's examples name: the sample photos, and a few model-labelled rows about them."""

import base64
import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from support.manual import ROOT

# Each photo's main thing, its box, and what else a caption may mention.
THINGS = {
    "astronaut.png": ("person", [20, 15, 365, 510], "flag"),
    "chelsea.png": ("cat", [0, 0, 450, 298], "wall"),
    "coffee.png": ("cup", [172, 20, 412, 283], "table"),
    "motorcycle_left.png": ("motorcycle", [103, 75, 693, 455], "bench"),
    "rocket.jpg": ("rocket", [305, 125, 340, 410], "tower"),
}
FACTS = "".join(f"{name}\tmanufacturer\tSpaceX\n{name}\tcolour\twhite\n" for name in ("Falcon 9", "Dragon"))
ARTICLES = [{"title": "Rocket", "text": "The rocket was made by SpaceX. A cup holds coffee."}]


def rows(kind, photos):
    """One kind of labelled data. Words recur, so that they are common enough to be learned."""
    for name, (thing, box, other) in THINGS.items():
        captions = [f"A {thing} {word} a {other}." for word in ("by", "near", "beside")]
        questions = [
            {"question": "what is it?", "answers": [thing] * 10, "choices": [thing, other], "correct": 0},
            {"question": "who made it?", "answers": ["SpaceX"] * 10, "entities": ["Falcon 9"]},
        ]
        fields = {
            "captions": [{"captions": captions}],
            "pairs": [{"caption": captions[0], "negative": f"A {other}."}],
            "boxes": [{"objects": [{"label": label, "box": box} for label in (thing, "thing")]}],
            "regions": [{"regions": [{"phrase": "a big thing", "box": box, "type": "clothing"}] * 2}],
            "expressions": [{"expression": f"the {thing}", "box": box}] * 2,
            "questions": questions,
            "knowledge-questions": questions,
            "ads": [{"statements": [f"I should {verb} a {thing}" for verb in ("buy", "like", "want")]}],
        }
        yield from ({"image": str(photos / name), **row} for row in fields[kind])


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = content if isinstance(content, str) else "".join(json.dumps(row) + "\n" for row in content)
    path.write_text(lines, encoding="utf-8")


def furnish(folder, photo_folder):
    """`folder` stands for the working folder and for `~`."""
    for name in ("photos", "Pictures", "coco", "ads"):
        shutil.copytree(photo_folder, folder / name)
    shutil.copy(photo_folder / "coffee.png", folder / "photo.jpg")
    (folder / "val").mkdir()
    for name in THINGS:  # in other bytes, or a run would not be scored on them
        Image.open(photo_folder / name).save(folder / "val" / name, "PNG", compress_level=0)
    (folder / "tools").symlink_to(ROOT / "tools")
    labelled = {f"{kind}.jsonl": kind for kind in ("captions", "boxes", "regions", "expressions", "questions", "ads")}
    labelled["held-out.jsonl"] = "expressions"
    labelled["DATA/coco/relations.val.jsonl"] = "pairs"
    labelled["DATA/coco/things.val.jsonl"] = "boxes"
    labelled["DATA/domains/blood-cells/boxes.train.jsonl"] = "boxes"
    labelled |= {f"DATA/coco/fact-questions.{split}.jsonl": "questions" for split in ("train", "val")}
    for kind in ("captions", "pairs", "boxes", "regions", "expressions", "questions", "knowledge-questions"):
        for source in ("coco", "flickr8k"):
            labelled |= {f"DATA/{source}/{kind}.{split}.jsonl": kind for split in ("train", "val")}
    files = {name: rows(kind, folder / ("val" if ".val." in name else "photos")) for name, kind in labelled.items()}
    files |= dict.fromkeys(("facts.tsv", "DATA/knowledge/fvqa-facts.tsv"), FACTS)
    files |= dict.fromkeys(("articles.jsonl", "fvqa-articles.jsonl"), ARTICLES)
    files["statements.txt"] = "I should buy a cup\nI should like a cat\n"
    for name, content in (files | public_formats()).items():
        write(folder / name, content)
    np.save(folder / "f30k_precomp/train_ims.npy", features := np.random.default_rng(0).random((5, 3, 16), np.float32))
    np.save(folder / "f30k_precomp/dev_ims.npy", features)


def public_formats():
    captions = {row["image"]: row["captions"] for row in rows("captions", Path())}
    karpathy = [
        {"filename": name, "imgid": at, "split": split, "sentences": [{"raw": text} for text in captions[name]]}
        for at, (name, split) in enumerate(zip(THINGS, ["train", "train", "train", "val", "test"], strict=True))
    ]
    boxes, features = (base64.b64encode(np.float32(part)).decode() for part in ([0, 0, 9, 9] * 2, range(32)))
    return {
        "dataset_coco.json": [{"images": karpathy}],
        "QA_Combined_Action_Reason.json": [{row["image"]: row["statements"] for row in rows("ads", Path())}],
        "Symbols.json": [{name: [[100, 100, 400, 400, "fun"]] for name in THINGS}],
        "trainval_36.tsv": "".join(f"{Path(name).stem}\t10\t10\t2\t{boxes}\t{features}\n" for name in THINGS),
        **{
            f"f30k_precomp/{split}_caps.txt": "".join(f"{text}\n" for texts in captions.values() for text in texts)
            for split in ("train", "dev")
        },
    }
