"""The toy data of every model."""

from importlib import import_module
from pathlib import Path

CASES = {
    name: case
    for file in Path(__file__).parent.glob("toy*.py")
    for name, case in import_module(f"support.{file.stem}").CASES.items()
}
