"""Writes JSON and JSON Lines: the whole file, or nothing."""

import dataclasses
import json
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from foveal.disk import StrPath, replacing, user_path
from foveal.errors import InputError


def _plain(value: object) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")


_ENCODER = json.JSONEncoder(default=_plain)  # its ASCII escapes keep a file name that is not valid UTF-8 intact


def to_json(record: object) -> str:
    """A dictionary or dataclass on one line. Paths become text, and arrays lists."""
    return _ENCODER.encode(record)


def write_jsonl(path: StrPath, records: Iterable[object]) -> None:
    lines = [to_json(record) + "\n" for record in records]
    target = user_path(path)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as temporary, temporary.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(lines)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror or error}") from None
