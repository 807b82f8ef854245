"""`foveal interpret`."""

from pathlib import Path
from typing import Annotated

import typer

from foveal.cli.shared import Device, Json, Model, format_box, print_result, tab_separated


def interpret(
    image: Annotated[Path, typer.Argument(help="An advertisement's image file.")],
    statements: Annotated[
        list[str], typer.Argument(help="A text file with one on each line, or two or more in quotes.")
    ],
    ocr: Annotated[bool | None, typer.Option(help="Read the printed text. Default: if the ocr extra is there.")] = None,
    draw: Annotated[Path | None, typer.Option(metavar="OUT.png", help="Draw the first three's regions.")] = None,
    model: Model = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Rank statements about an advertisement. Each comes with the region, symbols and print behind it."""
    from foveal.data.sentences import read_sentences
    from foveal.tasks.interpret import interpret

    texts = read_sentences(statements[0]) if len(statements) == 1 else statements
    for one in interpret(image, texts, ocr=ocr, draw=draw, model=model, device=device):
        box = format_box(one.box or ())
        fields = [f"{one.score:.2f}", one.text, box or "-", ",".join(one.symbols) or "-", one.printed or "-"]
        print_result(one, as_json, tab_separated(fields))
