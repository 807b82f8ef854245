"""Flickr30k Entities (Plummer et al. 2015): captions in Sentences/, whose marked phrases have boxes in Annotations/."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from foveal.boxes import Box
from foveal.data.folders import find_images
from foveal.data.formats.voc import SPLITS, parse_xml, stated_size, voc_box
from foveal.data.geometry import bounds
from foveal.data.locate import exported_images
from foveal.data.names import image_stem
from foveal.data.source import Record, Source
from foveal.data.splits import OTHER

_PHRASE = re.compile(r"\[/EN#(\d+)/([^\s/\]]+)\S* ([^\[\]]*)\]")  # its chain, its first type and its words
PARTS = ("Sentences", "Annotations")


def _root(source: Source) -> Path | None:
    path = source.path.absolute()
    folders = (path.parent,) if path.name in PARTS else (path, path / "annotations")
    return next((folder for folder in folders if all(os.path.isdir(folder / part) for part in PARTS)), None)


def is_entities(source: Source) -> bool:
    return _root(source) is not None


def read_entities(source: Source) -> Iterator[Record]:
    """Each record has captions, a region for each phrase that has a box, and each box as an object of its type.

    A phrase with several boxes has the one around them all, as in the paper's protocol.
    """
    root = _root(source) or source.path
    lists = [folder / f"{split}.txt" for folder in (root.parent, root) for split in SPLITS]
    splits = {image_stem(line): path.stem for path in lists if path.is_file() for _, line in Source(path).lines()}
    files = find_images(root / "Sentences", [".txt"])
    images = exported_images(
        Source(root / PARTS[0], source.images), [f"{file.stem}.jpg" for file in files], "flickr30k-images"
    )
    for file in files:
        annotation = parse_xml(xml := root / "Annotations" / f"{file.stem}.xml")
        chains, sentences = _chains(xml, annotation), Source(file)
        captions, regions, types = [], [], dict[Box, str]()
        for number, line in sentences.lines():
            captions.append(_PHRASE.sub(r"\3", line))
            for chain, kind, phrase in _PHRASE.findall(line):
                if boxes := chains.get(chain):
                    box = bounds(corner for one in boxes for corner in (one[:2], one[2:]))
                    regions.append(Record(sentences.at(number), {"phrase": phrase, "box": box, "type": kind}))
                    types = dict.fromkeys(boxes, kind) | types
        objects = [Record(str(xml), {"label": kind, "box": box}) for box, kind in types.items()]
        fields = {"image": images[f"{file.stem}.jpg"], "image_id": file.stem, **stated_size(annotation)}
        fields |= {"regions": regions, "captions": captions, "objects": objects}
        yield Record(str(file), fields | {"split": splits.get(file.stem, OTHER if splits else None)})


def _chains(file: Path, annotation: Any) -> dict[str, list[Box]]:
    """The boxes of each chain of phrases. An object may belong to several, and a scene has no box."""
    chains = defaultdict(list)
    for item in annotation.iterfind("object[bndbox]"):
        for name in item.iterfind("name"):
            chains[(name.text or "").strip()].append(voc_box(f"{file}, line {item.sourceline}", item))
    return chains
