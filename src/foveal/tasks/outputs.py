"""The name of a file that a task is to write, checked before any work is done for it."""

import os
from collections.abc import Collection
from pathlib import Path

from foveal.disk import StrPath, user_path
from foveal.errors import InputError


def output_path(out: StrPath, what: str, suffixes: Collection[str] = (), *, new: bool = False) -> Path:
    """`what` is the kind of file, such as "a table". With no `suffixes`, any will do.

    The file must be `new` if a person may have corrected an earlier one.
    """
    path = user_path(out)
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the name of {what} must end in {' or '.join(suffixes)}")
    if path.is_dir():
        raise InputError(f"{path}: is a folder; expected a file name for {what}")
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist")
    if new and os.path.lexists(path):
        raise InputError(f"{path}: exists, and is kept; choose another name")
    return path
