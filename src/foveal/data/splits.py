"""Finds the splits that data states by the names of its folders and files, and chooses among a data set's splits."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path, PurePath

from foveal.data.source import Record, brief
from foveal.errors import InputError

SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}
OTHER = "other"  # the split of what lies in none
ALL = "all"
_FILLER = r"obj|images?|imgs?|labels?|annotations?|data|dataset|set|split|\d+"
_SPLIT = re.compile(rf"(?:(?:{_FILLER})[ _-]?){{0,2}}({'|'.join(SPELLINGS)})(?:[ _-]?(?:{_FILLER})){{0,2}}")
OTHER_SPLIT_FIELDS = ("subset", "set", "partition")


def split_named(name: str) -> str | None:
    """`val` for Validation, val2017 or obj_valid_data, and so on; None for a name such as "train station"."""
    match = _SPLIT.fullmatch(name.casefold()) if len(name) < 40 else None
    return SPELLINGS[match[1]] if match else None


def split_within(name: str) -> str | None:
    """The one split that a longer name mentions, as instances_val2017 does."""
    found = {SPELLINGS[word] for word in re.findall("[a-z]+", name.casefold()) if word in SPELLINGS}
    return found.pop() if len(found) == 1 else None


def folder_splits(folders: Collection[PurePath], least: int = 1) -> dict[PurePath, str]:
    """The split of each relative folder; nothing unless `least` splits are named, or every folder is in one.

    A folder beside a known split is a split too, under its own name, so that `holdout` is never taken for `train`.
    """
    splits: dict[PurePath, str] = {}
    holders = set()  # of the folders that are named after splits
    names = {name for folder in folders for name in folder.parts}
    meanings = {name: split_named(name) or split_within(name) for name in names}
    if len(set(meanings.values()) - {None}) < 2:  # a longer name, such as cats_train, counts only beside its like
        meanings = {name: split_named(name) for name in names}
    for folder in folders:
        for part in (*reversed(folder.parents), folder):
            if split := meanings.get(part.name):
                splits[folder] = split
                holders.add(part.parent)
                break
    if not splits or (len(set(splits.values())) < least and len(splits) < len(folders)):
        return {}
    for folder in set(folders) - splits.keys():
        beside = (part.name for part in (folder, *folder.parents) if part.name and part.parent in holders)
        splits[folder] = next(beside, OTHER)
    return splits


def splits_below(root: Path, files: Sequence[Path], least: int = 1) -> list[str | None]:
    """Each file's split, by its folders below `root`."""
    relative = {folder: folder.relative_to(root) for folder in {file.parent for file in files}}
    splits = folder_splits(relative.values(), least)
    return [splits.get(relative[file.parent]) for file in files]


def in_split(records: list[Record], split: str | None, path: Path, labelled: bool = True) -> list[Record]:
    """The records of the splits that `split` names. Data with several splits must be told which.

    Unless the data is `labelled`, the folders of its images alone do not count as several.
    """
    names = _stated(records)
    if split == ALL and ALL not in names:
        return records
    if not any(names):
        if split is None and (path.is_dir() or not labelled):
            return records
        names = _implied(records)
    present = dict.fromkeys(name for name in names if name)
    if split is None:
        if len({name and name.casefold() for name in names}) > 1:
            rest = " and rows with no split" if None in names else ""
            meant = {split_named(name) for name in present}
            cure = ", or to train give --split train --val-split val" if meant >= {"train", "val"} else ""
            cure += "; --split all joins them"
            raise InputError(f"{path}: holds the splits {_listed(present)}{rest}; choose one with --split{cure}")
        return records
    if not present:
        raise InputError(f"{path}: has no splits, so --split {brief(split)} cannot be applied; leave it out")
    wanted: set[str | None] = set()
    for asked in map(str.strip, split.split(",")):
        alike = [name for name in present if split_named(name) and split_named(name) == split_named(asked)]
        if exact := [name for name in present if name.casefold() == asked.casefold()]:
            wanted.update(exact)
        elif len(alike) == 1:
            wanted.update(alike)
        else:
            raise InputError(f"{path}: has no split {brief(asked)}; it has {_listed(present)}")
    return [record for record, name in zip(records, names, strict=True) if name in wanted]


def _listed(names: Collection[str | None]) -> str:
    return ", ".join(map(brief, names))


def _stated(records: list[Record]) -> list[str | None]:
    """In a field named `split`, or in one of a like name that holds nothing but names of splits."""
    for key in OTHER_SPLIT_FIELDS if not records[0].has("split") else ():
        if all(split_named(str(record.fields.get(key))) for record in records):
            return [record.name(key) for record in records]
    return [record.optional_name("split") for record in records]


def _implied(records: list[Record]) -> list[str | None]:
    """By the folders in the images' paths, below those that they all share."""
    folders = [str(record.fields.get("image")).replace("\\", "/").rpartition("/")[0] for record in records]
    parts = {folder: folder.split("/") for folder in set(folders)}
    levels = zip(*parts.values(), strict=False)
    shared = next((depth for depth, names in enumerate(levels) if len(set(names)) > 1), None)
    if shared is None:
        return [None] * len(records)
    relative = {folder: PurePath(*own[shared:]) for folder, own in parts.items()}
    splits = folder_splits(relative.values(), least=2)
    return [splits.get(relative[folder]) for folder in folders]
