"""Refit the default models' numbers, and rewrite their files in `assets/calibration`."""

import argparse
import json
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from foveal.calibration import FOLDER

NAMES = sorted(path.stem for path in FOLDER.glob("*.json"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of labelled data that docs/benchmarks.md describes")
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES, help="the files to refit")
    arguments = parser.parse_args()
    for name in arguments.only:
        fitted = asdict(import_module(f"calibration.{name}").fit(arguments.data))
        # Through JSON and back, which rounds every number at any depth to four digits.
        rounded = json.loads(json.dumps(fitted, default=float), parse_float=lambda text: float(f"{float(text):.4g}"))
        (FOLDER / f"{name}.json").write_text(json.dumps(rounded, indent=2) + "\n", encoding="utf-8")
        print(name, rounded)


if __name__ == "__main__":
    main()
