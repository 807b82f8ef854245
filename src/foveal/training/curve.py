"""The picture of a run's loss and validation score."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from foveal.disk import replacing


def draw_curve(history: Sequence[Mapping[str, Any]], metric: str, best: Mapping[str, Any], path: Path) -> None:
    """One column for each stage, since their losses have different scales. A ring marks the `best` point."""
    from matplotlib.figure import Figure

    stages = list(dict.fromkeys(point["stage"] for point in history))
    keys = [key for key in ("loss", metric) if any(key in point for point in history)]
    figure = Figure(figsize=(1 + 5 * len(stages), 1 + 2.4 * len(keys)), layout="constrained")
    panels = figure.subplots(len(keys), len(stages), sharex="col", squeeze=False)
    for column, stage in enumerate(stages):
        for row, key in enumerate(keys):
            points = [point for point in history if point["stage"] == stage and key in point]
            panel = panels[row, column]
            panel.plot([point["epoch"] for point in points], [point[key] for point in points], f"C{row}.-")
            if key == metric:
                if column:
                    panel.sharey(panels[row, 0])
                if best.get("stage") == stage and metric in best:
                    panel.plot(best["epoch"], best[metric], "ko", markersize=10, fillstyle="none")
            panel.set_ylabel("training loss" if key == "loss" else f"validation {key}")
            panel.grid(alpha=0.3)
        panels[0, column].set_title(stage)
        panels[-1, column].set_xlabel("epoch")
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=100)
