"""The table of data formats."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from foveal.data import precomputed
from foveal.data.formats import (
    captioned_folder,
    coco,
    cvat,
    flickr,
    flickr_entities,
    label_folder,
    label_studio,
    pitt_ads,
    refcoco,
    shapes,
    sugarcrepe,
    visual_genome,
    voc,
    vqa,
    yolo,
    yolo_layout,
)
from foveal.data.formats import csv_rows as table
from foveal.data.rows import IMAGE_SUFFIXES
from foveal.data.source import Record, Source, reading
from foveal.errors import InputError


class Format(NamedTuple):
    """A reader turns its format into records with the fields of Foveal's own rows."""

    name: str
    matches: Callable[[Source], bool]
    read: Callable[[Source], Iterable[Record]]


# The first match reads the file, so a format comes before any more general one that it also fits.
FORMATS = (
    Format("SCAN's folder of features", precomputed.is_scan, precomputed.read_scan),
    Format("Flickr30k Entities", flickr_entities.is_entities, flickr_entities.read_entities),
    Format("YOLO's data.yaml, obj.data or classes.txt", yolo_layout.is_plainly_described, yolo.read_yolo),
    Format("CVAT's XML", cvat.is_cvat, cvat.read_cvat),
    Format("a Pascal VOC folder", voc.has_voc_files, voc.read_voc),
    Format("a labelling tool's folder", label_folder.is_label_folder, label_folder.read_label_folder),
    Format("a folder of YOLO labels", yolo.is_yolo, yolo.read_yolo),
    Format("Pascal VOC XML", voc.is_voc, voc.read_voc),
    Format("a folder of images", lambda source: os.path.isdir(source.path), captioned_folder.read_folder),
    Format("RefCOCO's refs pickle", refcoco.is_refcoco, refcoco.read_refcoco),
    Format("VQA v2 and OK-VQA", vqa.is_vqa, vqa.read_vqa),
    Format("A-OKVQA", vqa.is_aokvqa, vqa.read_aokvqa),
    Format("KVQA's dataset.json", vqa.is_kvqa, vqa.read_kvqa),
    Format("Visual Genome's region descriptions", visual_genome.is_regions, visual_genome.read_regions),
    Format("Pitt Ads", pitt_ads.is_pitt, pitt_ads.read_pitt),
    Format("SugarCrepe", sugarcrepe.is_sugarcrepe, sugarcrepe.read_sugarcrepe),
    Format("Label Studio's JSON", label_studio.is_label_studio, label_studio.read_label_studio),
    Format("LabelMe", shapes.is_labelme, shapes.read_labelme),
    Format("Create ML", shapes.is_create_ml, shapes.read_create_ml),
    Format("Karpathy splits", coco.is_karpathy, coco.read_karpathy),
    Format("COCO JSON", coco.is_coco, coco.read_coco),
    Format("JSON Lines", lambda source: bool(source.json_values), Source.records),
    Format("Flickr token files", flickr.is_tokens, flickr.read_tokens),
    Format("Flickr30k's results.csv", flickr.is_bars, flickr.read_bars),
    Format("CSV with a header row that names an 'image' column", table.is_table, table.read_table),
)
_NOT_TEXT = IMAGE_SUFFIXES | {".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".npy", ".h5"}
_ARCHIVES = (".zip", ".tar", ".tgz")


@contextmanager
def building(path: Path) -> Iterator[None]:
    """For making millions of objects from a file. None is in a cycle, so looking for cycles would only cost time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        with reading(path):
            yield
    finally:
        if collecting:
            gc.enable()


def has_label_files(folder: Source) -> bool:
    """Captions beside the images do not count, nor does XML of some other kind, which cameras leave."""
    specific = takewhile(lambda entry: entry.matches is not voc.is_voc, FORMATS)
    with reading(folder.path):
        return any(entry.matches(folder) for entry in specific)


def read_records(source: Source) -> list[Record]:
    """Every record of a file or folder; there is at least one."""
    if source.suffix in _ARCHIVES and os.path.isfile(source.path):
        raise InputError(f"{source.path}: is an archive; unpack it, and give its folder")
    readable = source.suffix not in _NOT_TEXT or not os.path.isfile(source.path)
    with building(source.path):
        entry = next((entry for entry in FORMATS if readable and entry.matches(source)), None)
        records = list(entry.read(source)) if entry else []
    if entry is None and (not readable or any(source.lines())):
        raise InputError(f"{source.path}: not a format that Foveal reads: {'; '.join(entry.name for entry in FORMATS)}")
    if not records:
        raise InputError(f"{source.path}: holds no {'images' if source.path.is_dir() else 'rows'}")
    return records
