"""How well named example pictures are matched: python benchmarks/examples.py BOXES.jsonl [--count N]

Each example is an annotated thing, cut out, tilted, skewed and relit. It should be found in its own image and in no
other. That is easier than matching another photograph of the same thing, for which there are no labels here.
"""

import argparse
import random
from pathlib import Path

from PIL import Image, ImageEnhance
from timing import empty_store

from foveal.boxes import area
from foveal.data.read import read_rows
from foveal.data.rows import BoxRow
from foveal.knowledge.entities import Examples
from foveal.store.features import get_feature_store


def altered(image, box, rng):
    x1, y1, x2, y2 = box
    reach = (x2 - x1) / 8, (y2 - y1) / 8
    corners = [x1, y1, x1, y2, x2, y2, x2, y1]
    moved = [value + reach[at % 2] * rng.uniform(-1, 1) for at, value in enumerate(corners)]
    cut = image.transform((int(x2 - x1), int(y2 - y1)), Image.Transform.QUAD, moved, Image.Resampling.BICUBIC)
    recoloured = ImageEnhance.Color(cut).enhance(rng.uniform(0.6, 1.4))
    return ImageEnhance.Brightness(recoloured).enhance(rng.uniform(0.7, 1.3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("boxes", type=Path)
    parser.add_argument("--count", type=int, default=40, help="examples; as many further images have none")
    arguments, rng, things = parser.parse_args(), random.Random(0), []
    for row in read_rows(arguments.boxes, BoxRow):
        image = Image.open(row.image).convert("RGB")
        own = [thing for thing in row.objects if thing.label != "person"]
        if own := [thing for thing in own if 0.05 < area(thing.box)[0] / image.width / image.height < 0.7]:
            things.append((row.image, image, own[0].box))
        if len(things) == 2 * arguments.count:
            break
    with empty_store() as scratch:
        (folder := scratch / "examples").mkdir()
        for path, image, box in things[::2]:
            altered(image, box, rng).save(folder / f"{path.stem}.png")
        examples = Examples(folder, get_feature_store())
        found = [(path.stem, {entity.name for entity in examples.match(path)}) for path, _, _ in things]
    print(f"{len(examples.names)} examples kept; {sum(own in names for own, names in found)} found in their own image")
    print(f"{sum(bool(names - {own}) for own, names in found)} of {len(found)} images were given a wrong name")


if __name__ == "__main__":
    main()
