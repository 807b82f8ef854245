"""`foveal export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from foveal.cli.shared import (
    NO_MATCH,
    Device,
    Json,
    MinScore,
    ModelOrDetector,
    NoUpdate,
    check_order,
    format_count,
    print_failures,
    print_notice,
    print_result,
    printable,
)
from foveal.errors import InputError

if TYPE_CHECKING:
    from foveal.tasks.export import ExportReport


def export(
    folder: Annotated[Path, typer.Argument(help="The folder to export, with its subfolders.")],
    out: Annotated[Path, typer.Argument(help="A new .json, .csv or .parquet file, or a new folder for YOLO.")],
    query: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Only this thing. Repeat it for more classes.")
    ] = None,
    format: Annotated[
        str | None, typer.Option(metavar="NAME", help="coco, yolo, csv or parquet. Default: by OUT's ending.")
    ] = None,
    model: ModelOrDetector = None,
    min_score: MinScore = None,
    masks: Annotated[bool, typer.Option("--masks", help="Write COCO polygons or YOLO segments too.")] = False,
    captions: Annotated[bool, typer.Option("--captions", help="First caption the images that have none.")] = False,
    vectors: Annotated[bool | None, typer.Option(help="Include vectors. Default: in Parquet only.")] = None,
    reviewed: Annotated[bool, typer.Option("--reviewed", help="Only accepted boxes and complete images.")] = False,
    no_update: NoUpdate = False,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Write a folder's boxes as COCO, YOLO, CSV or Parquet. Captions and vectors can go with them."""
    from foveal.tasks.export import check_export, export
    from foveal.tasks.export.accepted import export_reviews
    from foveal.tasks.library import Library

    check_order(folder, str(out), "export FOLDER OUT")
    library = Library(folder, device=device)
    if reviewed:
        if query or model or min_score is not None or masks or captions or vectors:
            raise InputError("--reviewed writes people's boxes as they are, so it goes only with --format")
        return _report(export_reviews(folder, out, format), library.folder, as_json)
    check_export(library.folder, out, format, query, min_score, captions or bool(vectors), masks)
    if not no_update:
        print_failures(library.refresh().failed)
    report = export(
        library,
        out,
        query=query,
        format=format,
        model=model,
        min_score=min_score,
        masks=masks,
        captions=captions,
        vectors=vectors,
    )
    if not report.images:
        print_notice(f"{'no match' if query else 'no images'}, so nothing is written")
        raise typer.Exit(NO_MATCH)
    return _report(report, library.folder, as_json)


def _report(report: "ExportReport", folder: Path, as_json: bool) -> None:
    counts = f"{format_count(report.images, 'image', 'images')}, {format_count(report.boxes, 'box', 'boxes')}"
    print_result(report, as_json, printable(f"{counts}: {report.path}"))
    if report.unfinished:
        effect = "are in unfinished.txt, and not trained on" if report.format == "yolo" else "may lack boxes"
        print_notice(f"{report.unfinished} images that are not marked as complete {effect}.")
    if report.copies:
        print_notice(f"It names copies of the pictures that other tools cannot open. Keep them in {report.copies}")
    if report.path.suffix.lower() in (".json", ".csv"):
        print_notice(f"Its image names are relative. To train or score on it, give --images {folder}")
