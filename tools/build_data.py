"""Build the manual's DATA folder from the official downloads: python tools/build_data.py DOWNLOADS DATA

DOWNLOADS holds the unpacked archives, in any arrangement but for RefCOCO's, whose folders must keep their names. A file
whose sources are not there is left out with a notice. docs/benchmarks.md says how the result differs from the folder
that was measured.
"""

import argparse
import shutil
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from foveal.boxes import clip, from_unit, to_box, to_unit
from foveal.data.folders import find_images
from foveal.data.formats.voc import parse_xml, stated_size
from foveal.data.headers import upright_size
from foveal.data.names import COCO_PREFIX
from foveal.data.read import read_rows
from foveal.data.rows import BoxRow, CaptionRow, ExpressionRow, ImageRow, PairRow, QuestionRow, RegionRow
from foveal.data.write import write_jsonl
from foveal.errors import InputError

IDS = Path(__file__).with_name("data_ids.toml")
FLICKR_CLASSES = ("people", "animals", "clothing", "vehicles", "instruments")
Fields = dict[str, Any]


class Origin(NamedTuple):
    """Where the rows of a kind of file come from: a pattern for each source's path, and the splits to take of it."""

    kind: type[ImageRow]
    patterns: Mapping[str, str | None]


_REFS = {"refcoco/refs(unc).p": "val,testA,testB", "refcoco+/refs(unc).p": "val,testA,testB"}
_SUGARCREPE = ("add_att", "add_obj", "replace_att", "replace_obj", "replace_rel", "swap_att", "swap_obj")
COCO = {
    "captions": Origin(CaptionRow, {"captions_train2017.json": None, "captions_val2017.json": None}),
    "boxes": Origin(BoxRow, {"instances_train2017.json": None, "instances_val2017.json": None}),
    "expressions": Origin(ExpressionRow, _REFS | {"refcocog/refs(umd).p": "val,test"}),
    "pairs": Origin(PairRow, {f"{kind}.json": None for kind in _SUGARCREPE}),
    "questions": Origin(QuestionRow, {"v2_mscoco_*2014_annotations.json": None}),
    "knowledge-questions": Origin(
        QuestionRow, dict.fromkeys(("mscoco_*2014_annotations.json", "aokvqa_v1p0_train.json", "aokvqa_v1p0_val.json"))
    ),
}


def read_ids(path: Path) -> dict[str, list[int]]:
    lists = tomllib.loads(path.read_text(encoding="ascii"))
    return {name: list(accumulate(map(int, steps.split()))) for name, steps in lists.items()}


def image_key(image: Path) -> tuple[str, int] | None:
    """The data set and id of 000000000139.jpg, of COCO_val2014_000000000139.jpg or of 1022454332_6af2c1449a.jpg."""
    number, _, secret = COCO_PREFIX.sub("", image.stem).partition("_")
    if not number.isdecimal() or not (secret or len(number) == 12):
        return None
    return "flickr8k" if secret else "coco", int(number)


class Builder:
    def __init__(self, downloads: Path, out: Path, ids: dict[str, list[int]]) -> None:
        self.out, self.ids = out, ids
        self.images = {image_key(image): image for image in find_images(downloads, [".jpg"])}
        self.files = find_images(downloads, [".json", ".p", ".txt"])
        self.timed = set(ids.get("coco/photos", ()))  # the photos that speed is measured on have a folder to themselves

    def build(self) -> None:
        for number in self.timed:
            self.copy("coco", number)
        made = {"coco/photos", "flickr8k/train", "flickr8k/val"}
        for kind, origin in COCO.items():
            names = [name for name in self.ids if name.partition(".")[0].removesuffix("-all") == f"coco/{kind}"]
            rows = self.read(origin, {number for name in names for number in self.ids[name]})
            for name in names:
                self.write(name, self.ids[name], rows)
            made.update(names)
        if numbers := self.ids.get("coco/images.train"):
            self.write("coco/images.train", numbers, {number: [{}] for number in numbers})
        self.build_flickr()
        for name in sorted(self.ids.keys() - made - {"coco/images.train"}):
            print(f"{name}.jsonl: left out, since this script cannot rebuild it")

    def build_flickr(self) -> None:
        splits = {split: self.ids.get(f"flickr8k/{split}", []) for split in ("train", "val")}
        wanted = {number for numbers in splits.values() for number in numbers}
        kinds = {"captions": self.read(Origin(CaptionRow, {"Flickr8k.token.txt": None}), wanted)}
        kinds |= {"regions": {}, "boxes": {}}
        if root := next((file.parents[1] for file in self.files if file.parent.name == "Sentences"), None):
            for kind, number, fields in self.entities(root, wanted):
                kinds[kind][number] = [fields]
        for kind, rows in kinds.items():
            for split, numbers in splits.items():
                self.write(f"flickr8k/{kind}.{split}", numbers, rows)

    def read(self, origin: Origin, wanted: set[int]) -> dict[int, list[Fields]]:
        """The fields of each wanted image's rows."""
        found = defaultdict(list)
        for pattern, split in origin.patterns.items():
            for file in (file for file in self.files if file.match(pattern)):
                for row in read_rows(file, origin.kind, split=split or "all", need_images=False):
                    if (key := image_key(row.image)) and key[1] in wanted:
                        found[key[1]].append(_fields(row))
        return found

    def entities(self, root: Path, wanted: set[int]) -> Iterator[tuple[str, int, Fields]]:
        """Flickr30k's boxes, scaled to Flickr8k's copy of each photo. Each phrase and box is given once."""
        regions, boxes = (read_rows(root, kind, split="all", need_images=False) for kind in (RegionRow, BoxRow))
        for with_regions, with_boxes in zip(regions, boxes, strict=True):
            number = int(with_regions.image.stem)
            if number not in wanted or not (image := self.images.get(("flickr8k", number))):
                continue
            size = upright_size(image)
            drawn_on = stated_size(parse_xml(root / "Annotations" / f"{number}.xml")).get("size_wh", size)

            def scaled(box: Any, size: Any = size, drawn_on: Any = drawn_on) -> Any:
                return to_box(clip(from_unit(to_unit(box, drawn_on), size), size)[0])

            phrases = {(one.phrase.lower(), scaled(one.box)): one.type for one in with_regions.regions}
            listed = [{"phrase": phrase, "box": box, "type": kind} for (phrase, box), kind in phrases.items()]
            yield "regions", number, {"regions": listed}
            things = [one for one in with_boxes.objects if one.label in FLICKR_CLASSES]
            yield "boxes", number, {"objects": [{"label": one.label, "box": scaled(one.box)} for one in things]}

    def copy(self, source: str, number: int) -> str | None:
        """The copy's path from the data set's folder, or None if the image was not downloaded."""
        if (image := self.images.get((source, number))) is None:
            return None
        folder = "photos" if source != "coco" or number in self.timed else "more"
        name = f"{folder}/{COCO_PREFIX.sub('', image.stem)}.jpg"
        if not (target := self.out / source / name).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(image, target)
        return name

    def write(self, name: str, numbers: list[int], rows: Mapping[int, list[Fields]]) -> None:
        source = name.partition("/")[0]
        images = {number: image for number in numbers if number in rows and (image := self.copy(source, number))}
        if images:
            lines = [{"image": image, **fields} for number, image in images.items() for fields in rows[number]]
            write_jsonl(self.out / f"{name}.jsonl", lines)
            print(f"{name}.jsonl: {len(lines)} rows, on {len(images)} of its {len(numbers)} images")
        elif numbers:
            print(f"{name}.jsonl: left out, since its labels or its images are not among the downloads")


def _fields(row: ImageRow) -> Fields:
    """As DATA has them: without ids, crowds or candidates, and with boxes to a tenth of a pixel."""
    fields = {key: value for key, value in asdict(row).items() if value not in (None, ())}
    for key in ("image", "image_id", "question_id", "ignored", "candidates"):
        fields.pop(key, None)
    if isinstance(row, BoxRow):
        fields["objects"] = [{"label": one.label, "box": to_box(one.box)} for one in row.objects]
    return fields


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("downloads", type=Path)
    parser.add_argument("out", type=Path, help="a new or empty folder")
    parser.add_argument("--ids", type=Path, default=IDS)
    arguments = parser.parse_args()
    if arguments.out.exists() and any(arguments.out.iterdir()):
        sys.exit(f"{arguments.out}: is not empty")
    try:
        Builder(arguments.downloads, arguments.out, read_ids(arguments.ids)).build()
    except InputError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
