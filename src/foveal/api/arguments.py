"""Checks on the arguments that several tasks take, so that each task refuses the same things in the same words."""

import os
import unicodedata
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path

import numpy as np
from PIL import Image

from foveal.data.source import brief
from foveal.errors import InputError
from foveal.perception.image import ImageSource


def check_image(image: ImageSource) -> ImageSource:
    """One image. A path comes back as a Path, with `~` expanded."""
    if isinstance(image, str | os.PathLike):
        return Path(os.path.expanduser(image))
    if not isinstance(image, Image.Image | np.ndarray):
        raise InputError(f"expected one image, as a path, a PIL image or an array; got {type(image).__name__}")
    return image


def check_k(k: int) -> int:
    if not isinstance(k, Integral) or k < 1:
        raise InputError(f"k must be at least 1, and a whole number; got {brief(k)}")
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


def check_list(items: Iterable, what: str, limit: int) -> list:
    """Up to `limit` items. One text is refused, since it would be taken as a list of its letters."""
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise InputError(f"{what} must be a list, even of one; got {brief(items)}")
    if len(listed := list(items)) > limit:
        raise InputError(f"{len(listed):,} {what} are over the limit of {limit:,}")
    return listed
