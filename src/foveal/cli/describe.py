"""`foveal describe`."""

from pathlib import Path
from typing import Annotated

import typer

from foveal.cli.shared import NO_MATCH, Device, Json, Model, format_box, print_notice, print_result, printable


def describe(
    image: Annotated[Path, typer.Argument(help="An image file.")],
    box: Annotated[str | None, typer.Option("--box", metavar="BOX", help="Describe only x1,y1,x2,y2.")] = None,
    k: Annotated[int, typer.Option("-k", metavar="N", help="The most regions.")] = 10,
    draw: Annotated[Path | None, typer.Option(metavar="OUT.png", help="Draw the regions and their phrases.")] = None,
    model: Model = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Give each salient region a short phrase. Prints score, box and phrase, best first."""
    from foveal.boxes import parse_box
    from foveal.tasks.describe import describe

    found = describe(image, box=None if box is None else parse_box(box), k=k, draw=draw, model=model, device=device)
    for item in found:
        print_result(item, as_json, f"{item.score:.2f}\t{format_box(item.box)}\t{printable(item.text)}")
    if not found:
        print_notice(
            f"No region stands out{', so nothing is drawn' if draw else ''}. --box describes any part of the image."
        )
        raise typer.Exit(NO_MATCH)
