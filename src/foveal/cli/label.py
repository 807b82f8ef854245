"""`foveal import` and `foveal suggest`."""

from pathlib import Path
from typing import Annotated

import typer

from foveal.cli.shared import NO_MATCH, Device, Json, emit, printable, say

Folder = Annotated[Path, typer.Argument(help="A folder of images.")]


def import_boxes(
    folder: Folder,
    data: Annotated[Path, typer.Argument(help="Their boxes, in any box format.")],
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Only this split. Default: all.")] = None,
    as_json: Json = False,
) -> None:
    """Bring in another tool's boxes to be reviewed."""
    from foveal.tasks.review.imports import import_boxes

    report = import_boxes(folder, data, split=split)
    counts = f"{report.added} boxes added to {report.images} images, {report.known} already there"
    emit(report, as_json, counts + (f", {report.skipped} images skipped" if report.skipped else ""))
    say(f"To review them, run: foveal serve {folder}")


def suggest(
    folder: Folder,
    model: Annotated[Path, typer.Option(metavar="RUN", help="A trained detector's run.")],
    k: Annotated[int, typer.Option("-k", metavar="N", help="How many images to list.")] = 10,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """List the images to label next, the most useful first."""
    from foveal.tasks.review.suggest import suggest

    suggestions = suggest(folder, model, k, device=device)
    for one in suggestions:
        emit(one, as_json, f"{one.uncertainty:.2f}\t{one.novelty:.2f}\t{printable(one.path)}")
    if not suggestions:
        say("No unlabelled image is left.")
        raise typer.Exit(NO_MATCH)
