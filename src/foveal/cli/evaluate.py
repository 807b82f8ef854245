"""`foveal eval`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from foveal.cli.shared import Device, Images, Json, Model, print_result, printable, read_settings
from foveal.errors import InputError


def evaluate(
    task: Annotated[str, typer.Argument(help="search, ground, caption, describe, detect, ask or interpret.")],
    data: Annotated[Path, typer.Argument(help="A labelled data file or folder.")],
    model: Model = None,
    images: Images = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Which of the data's splits.")] = None,
    predictions: Annotated[Path | None, typer.Option(metavar="FILE", help="Score these, in place of a model.")] = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the predictions to this new file.")] = None,
    against: Annotated[
        str | None, typer.Option(metavar="RUN|default", help="Also score this, or a file of predictions, and compare.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="An option from the task's page.")
    ] = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Score a task on labelled data."""
    from foveal.evaluation import evaluate

    given = {
        "model": model,
        "images": images,
        "split": split,
        "predictions": predictions,
        "save": save,
        "against": against,
        "device": device,
    }
    options = read_settings(settings)
    if taken := options.keys() & {*given, "task", "data"}:
        raise InputError(f"{min(taken)} is an argument of the command itself, and cannot be given with --set")
    report = evaluate(task, data, **given, **options)  # type: ignore[arg-type]
    print_result(report, as_json, "\n".join(map(printable, _lines(report))))


def _lines(report: dict[str, Any]) -> list[str]:
    """An interval goes on the line of its score."""
    from foveal.evaluation.intervals import INTERVAL

    figures = {name: value for name, value in report.items() if not name.endswith(INTERVAL)}
    width, lines = max(map(len, figures)), []
    for name, value in figures.items():
        line = f"{name:{width}}  " + (f"{value:.2f}" if isinstance(value, float) else str(value))
        if interval := report.get(name + INTERVAL):
            line += f"  (95% interval {interval[0]:.2f} to {interval[1]:.2f})"
        lines.append(line)
    return lines
