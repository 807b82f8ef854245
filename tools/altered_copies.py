"""Copies of photos, altered as people and web sites alter them, for fitting and measuring `foveal duplicates`."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import foveal
from foveal.data.read import read_rows
from foveal.data.rows import ImageRow
from foveal.perception.pipeline import Pipeline
from foveal.store.database import open_store
from foveal.tasks.duplicates.candidates import whole_vectors

SMALLEST = 160  # pixels on the longer side: a thumbnail
HELD_OUT = 400  # pairs, on which the thresholds are fitted and the whitening is not


def resized(image, rng):
    scale = max(rng.uniform(0.25, 0.8), min(0.8, SMALLEST / max(image.size)))
    return image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.LANCZOS)


def recoloured(image, rng):
    hue, saturation, value = image.convert("HSV").split()
    shift = int(rng.integers(10, 60))
    choices = [
        image.convert("L"),
        ImageOps.colorize(image.convert("L"), "#2b1a08", "#fff0d0"),
        ImageEnhance.Brightness(image).enhance(rng.uniform(0.6, 1.4)),
        ImageEnhance.Contrast(ImageEnhance.Color(image).enhance(1.7)).enhance(1.3),
        Image.merge("HSV", (hue.point(lambda level: (level + shift) % 256), saturation, value)),
    ]
    return choices[rng.integers(len(choices))].convert("RGB")


def cropped(image, rng):
    """It keeps 65% to 95% of each side, anywhere in the picture."""
    kept = rng.uniform(0.65, 0.95, 2) * image.size
    corner = rng.uniform(0, 1, 2) * (image.size - kept)
    return image.crop((*corner, *(corner + kept)))


def combined(image, rng):
    return resized(recoloured(cropped(image, rng), rng), rng)


KINDS = {"exact": None, "resized": resized, "recoloured": recoloured, "cropped": cropped, "combined": combined}


def write_copies(photos: list[Path], folder: Path, seed: int = 0) -> dict[Path, tuple[Path, str]]:
    """One copy of each photo, of each kind in turn. Returns every copy's photo and kind."""
    rng, copies = np.random.default_rng(seed), {}
    folder.mkdir(parents=True, exist_ok=True)
    for index, photo in enumerate(photos):
        kind = list(KINDS)[index % len(KINDS)]
        copy = folder / f"{kind}-{photo.stem}.jpg"
        if alter := KINDS[kind]:
            alter(Image.open(photo).convert("RGB"), rng).save(copy, quality=int(rng.integers(50, 95)))
        else:
            shutil.copyfile(photo, copy)
        copies[copy] = photo, kind
    return copies


def training_pairs(data: Path, scratch: Path):
    """COCO's training photos, and altered copies of the first 2,000: their paths, and their whole-image vectors."""
    photos = sorted({row.image for row in read_rows(data / "coco" / "images.train.jsonl", ImageRow)})
    copies = write_copies(photos[:2000], scratch)
    for photo in photos:
        (scratch / photo.name).symlink_to(photo.resolve())
    foveal.Library(scratch).update(quick=True)
    store = open_store()
    scene_ids = {Path(file.path).name: file.scene_id for file in store.listing(scratch.resolve(), Pipeline())}
    scenes = store.packed_scenes(list(scene_ids.values()))
    vectors = {path: whole_vectors([scenes[scene_ids[path.name]]])[0] for path in (*photos, *copies)}
    pairs = [(photo, copy) for copy, (photo, kind) in copies.items() if kind != "exact"]
    return photos, pairs[:-HELD_OUT], pairs[-HELD_OUT:], vectors
