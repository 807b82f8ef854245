"""`foveal ground`."""

from pathlib import Path
from typing import Annotated

import typer

from foveal.cli.shared import (
    NO_MATCH,
    Device,
    Json,
    MinScore,
    Model,
    check_order,
    format_box,
    print_notice,
    print_result,
    printable,
)


def ground(
    image: Annotated[Path, typer.Argument(help="An image file.")],
    text: Annotated[str, typer.Argument(help='What to find, such as "second person from the left".')],
    min_score: MinScore = None,
    draw: Annotated[Path | None, typer.Option(metavar="OUT.png", help="Draw the best match and its evidence.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Show each module's weight, score and words.")] = False,
    model: Model = None,
    detector: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="A trained detector. Default: the indexed folder's."),
    ] = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Find the box that a phrase refers to. Prints score, box and label, best first."""
    from foveal.tasks.ground import ground

    check_order(image, text, "ground IMAGE TEXT")
    matches = ground(image, text, min_score=min_score, draw=draw, model=model, detector=detector, device=device)
    for match in matches:
        lines = [f"{match.score:.2f}\t{format_box(match.box)}\t{printable(match.label or '')}".rstrip()]
        lines += [f"  {printable(line)}" for line in match.explain()] if explain else []
        print_result(match, as_json, "\n".join(lines))
    if not matches:
        print_notice(
            f"No match{', so nothing is drawn' if draw else ''}. --min-score 0 gives the best box, however weak."
        )
        raise typer.Exit(NO_MATCH)
