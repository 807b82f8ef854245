"""`foveal detect`."""

from pathlib import Path
from typing import Annotated

import typer

from foveal.cli.shared import (
    NO_MATCH,
    Device,
    Json,
    MinScore,
    ModelOrDetector,
    check_order,
    format_box,
    print_notice,
    print_result,
    tab_separated,
)
from foveal.disk import user_path


def detect(
    path: Annotated[Path, typer.Argument(help="An image, or a folder of them.")],
    what: Annotated[list[str] | None, typer.Argument(help="The things to find. Default: the model's classes.")] = None,
    model: ModelOrDetector = None,
    min_score: MinScore = None,
    masks: Annotated[bool, typer.Option("--masks", help="Draw each thing's mask too.")] = False,
    draw: Annotated[Path | None, typer.Option(metavar="OUT.png", help="Draw the boxes on the image.")] = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Box every instance of a thing. Prints score, box and label, and for a folder the path."""
    from foveal.tasks.detect import detect_each

    for text in what or ():
        check_order(path, text, "detect PATH WHAT...")
    count, is_folder = 0, user_path(path).is_dir()
    masks = masks or as_json  # JSON has every field of the Python result
    for found in detect_each(path, what or (), model=model, min_score=min_score, masks=masks, draw=draw, device=device):
        count += 1
        fields = [f"{found.score:.2f}", format_box(found.box), found.label]
        if is_folder:
            fields.append(str(found.path))
        print_result(found, as_json, tab_separated(fields))
    if not count:
        print_notice(f"No match{', so nothing is drawn' if draw else ''}. A lower --min-score gives weaker boxes.")
        raise typer.Exit(NO_MATCH)
