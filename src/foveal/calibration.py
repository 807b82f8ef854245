"""The fitted numbers of the default models. `tools/calibrate.py` refits them."""

import json
from collections.abc import Callable
from typing import TypeVar

from foveal.disk import ASSETS

T = TypeVar("T")
FOLDER = ASSETS / "calibration"


def read_calibration(name: str, record: Callable[..., T]) -> T:
    """The file `assets/calibration/NAME.json`, as the dataclass that names and explains its numbers."""
    return record(**json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8")))
