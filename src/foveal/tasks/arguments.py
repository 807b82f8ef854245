"""Checks on the arguments that several tasks take, so that each task refuses the same things in the same words."""

import math
import os
import unicodedata
from collections.abc import Iterable, Sequence
from numbers import Integral
from pathlib import Path

import numpy as np
from PIL import Image

from foveal.data.pictures import file_of, split_page
from foveal.data.source import brief
from foveal.disk import StrPath, user_path
from foveal.errors import ImageError, InputError
from foveal.perception.image import Encoded, ImageSource
from foveal.store.archive import Archive
from foveal.store.database import file_key, open_store


def check_image(image: ImageSource) -> ImageSource:
    """One image. A path comes back as a Path, with `~` expanded."""
    if isinstance(image, str | os.PathLike):
        if os.path.isdir(path := user_path(image)):
            raise ImageError(path, "is a folder; expected one image")
        return path
    if not isinstance(image, Image.Image | np.ndarray | Encoded):
        raise InputError(f"expected one image, as a path, a PIL image or an array; got {type(image).__name__}")
    return image


def image_files(paths: StrPath | Sequence[StrPath], *, paired_raws: bool = True) -> list[Path]:
    """The files named, and the pictures under the folders named, each once. A document's pages are pictures."""
    named = [user_path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    files: dict[str, Path] = {}
    for path in named:
        if not os.path.lexists(file_of(path)):
            raise InputError(f"{path}: No such file or directory")
        for file in _pictures_under(path, paired_raws) if os.path.isdir(path) else [path]:
            files.setdefault(file_key(file), file)
    if not files:
        raise InputError(f"there are no images in {', '.join(map(str, named)) or 'an empty list of paths'}")
    return list(files.values())


def _pictures_under(folder: Path, paired_raws: bool) -> list[Path]:
    root = folder.resolve()
    paths = [path for path, _ in Archive(open_store(), root).walk(paired_raws=paired_raws)]
    return [folder / Path(path).relative_to(root) for path in sorted(paths, key=split_page)]


def check_k(k: int, name: str = "k", most: float = math.inf) -> int:
    """How many to keep, of results or of anything else with a `name`."""
    if not isinstance(k, Integral) or not 1 <= k <= most:
        allowed = "at least 1" if most == math.inf else f"from 1 to {most}"
        raise InputError(f"{name} must be {allowed}, and a whole number; got {brief(k)}")
    return k


def check_text(text: str, what: str, limit: int) -> str:
    """A text of up to `limit` characters, on one line. Bytes that could not be decoded become question marks."""
    if not isinstance(text, str):
        raise InputError(f"{what} must be text; got {brief(text)}")
    if len(text) > limit:
        raise InputError(f"{what} has {len(text):,} characters, which is over the limit of {limit:,}")
    if not (words := text.encode(errors="replace").decode().split()):
        raise InputError(f"{what} is empty")
    return " ".join(words)


def check_stored_text(text: str, what: str, limit: int) -> str:
    """As `check_text`, for a person's words, which must come out of the store and its exports unchanged."""
    line = check_text(text, what, limit)
    if unfit := [char for char in text if unicodedata.category(char) in ("Cc", "Cs") and not char.isspace()]:
        raise InputError(f"{what} cannot hold the character {unfit[0]!a}")
    return line


def check_list(items: Iterable, what: str) -> list:
    """One text is refused, since it would be taken as a list of its letters."""
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise InputError(f"{what} must be a list, even of one; got {brief(items)}")
    return list(items)


def check_texts(texts: Iterable[str], what: str, fewest: int, most: int, limit: int) -> list[str]:
    """The different ones among some texts of up to `limit` characters, in their order."""
    different = list(dict.fromkeys(check_text(text, f"one of the {what}", limit) for text in texts))
    if not fewest <= len(different) <= most:
        raise InputError(f"expected {fewest} to {most:,} different {what}; got {len(different):,}")
    return different
