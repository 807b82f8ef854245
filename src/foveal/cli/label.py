"""`foveal import` and `foveal suggest`."""

from pathlib import Path
from typing import Annotated

import typer

from foveal.cli.shared import NO_MATCH, Device, Json, format_count, print_notice, print_result, printable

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
    added = f"{format_count(report.added, 'box', 'boxes')} added to {format_count(report.images, 'image', 'images')}"
    skipped = f", {format_count(report.skipped, 'image', 'images')} skipped" if report.skipped else ""
    print_result(report, as_json, f"{added}, {report.known} already there{skipped}")
    print_notice(f"To review them, run: foveal serve {folder}")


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
        print_result(one, as_json, f"{one.uncertainty:.2f}\t{one.novelty:.2f}\t{printable(one.path)}")
    if not suggestions:
        print_notice("No unlabelled image is left.")
        raise typer.Exit(NO_MATCH)
