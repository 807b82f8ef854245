"""Doubles a file of referring expressions: each image is also mirrored, with "left" and "right" exchanged."""

import argparse
import re
from dataclasses import replace
from pathlib import Path

from PIL import ImageOps

from foveal.data.read import read_rows
from foveal.data.rows import ExpressionRow
from foveal.data.write import write_jsonl
from foveal.perception.image import read_image

SIDE = re.compile(r"(?<![a-z])(far|top|bottom)?(left|right)(?=most|hand|\b)", re.IGNORECASE)
# A mirror reverses print and clock faces, and abbreviated sides would be missed.
UNSAFE = re.compile(r"\d|clock|\b(l|r|rt|lft|rite|says?|word|letter|number)\b", re.IGNORECASE)


def mirrored(text: str) -> str:
    return SIDE.sub(lambda found: (found[1] or "") + ("right" if found[2].lower() == "left" else "left"), text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path, help="a new folder, for the mirrored images and expressions.jsonl")
    options = parser.parse_args()
    rows = read_rows(options.data, ExpressionRow)
    options.out.mkdir()
    copies = {}
    for path in dict.fromkeys(row.image for row in rows):
        image = read_image(path).image
        copies[path] = options.out.resolve() / f"{path.stem}.png", image.width
        ImageOps.mirror(image).save(copies[path][0])
    for row in [row for row in rows if row.box and not UNSAFE.search(row.expression)]:
        (path, width), (x1, y1, x2, y2) = copies[row.image], row.box
        rows.append(replace(row, image=path, expression=mirrored(row.expression), box=(width - x2, y1, width - x1, y2)))
    fields = ("image", "expression", "box", "source")
    write_jsonl(options.out / "expressions.jsonl", ({field: getattr(row, field) for field in fields} for row in rows))


if __name__ == "__main__":
    main()
