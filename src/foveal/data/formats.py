"""The table of data formats."""

import os

from foveal.data import (
    captioned_folder,
    coco,
    flickr,
    jsonl,
    pitt_ads,
    precomputed,
    refcoco,
    table,
    visual_genome,
    voc,
    vqa,
    yolo,
)
from foveal.data.rows import IMAGE_SUFFIXES
from foveal.data.source import Format, Record, Source
from foveal.errors import InputError

# The first match reads the file, so a format comes before any more general one that it also fits.
FORMATS = (
    *precomputed.FORMATS,
    *yolo.FORMATS,
    *voc.FORMATS,
    Format("a folder of images", lambda source: os.path.isdir(source.path), captioned_folder.read_folder),
    Format("RefCOCO's refs pickle", lambda source: source.suffix in (".p", ".pkl", ".pickle"), refcoco.read_refcoco),
    *vqa.FORMATS,
    *visual_genome.FORMATS,
    *pitt_ads.FORMATS,
    Format("Karpathy splits", coco.is_karpathy, coco.read_karpathy),
    Format("COCO JSON", coco.is_coco, coco.read_coco),
    Format("JSON Lines", lambda source: source.is_json, jsonl.read_json_rows),
    Format("Flickr token files", flickr.is_tokens, flickr.read_tokens),
    Format("Flickr30k's results.csv", flickr.is_bars, flickr.read_bars),
    Format("CSV with a header row that names an 'image' column", table.is_table, table.read_table),
)
_NOT_TEXT = IMAGE_SUFFIXES | {".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".zip", ".gz"}


def read_records(source: Source) -> list[Record]:
    """Every record of a file or folder; there is at least one."""
    readable = source.suffix not in _NOT_TEXT or not os.path.isfile(source.path)
    entry = next((entry for entry in FORMATS if readable and entry.matches(source)), None)
    if entry is None and (not readable or source.text.strip()):
        raise InputError(f"{source.path}: not a format that Foveal reads: {'; '.join(entry.name for entry in FORMATS)}")
    records = list(entry.read(source)) if entry else []
    if not records:
        raise InputError(f"{source.path}: holds no {'images' if source.path.is_dir() else 'rows'}")
    return records
