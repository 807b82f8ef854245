"""Options and printing that every command shares."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from foveal.errors import InputError
from foveal.progress import above_bars

if TYPE_CHECKING:
    from foveal.tasks.index import Failure

Json = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]
Device = Annotated[
    str | None, typer.Option(metavar="NAME", help="cpu, cuda, cuda:N or mps. Default: a GPU if there is one.")
]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Work on a Ray cluster: HOST:PORT, auto or local.")]
Detector = Annotated[
    str | None, typer.Option(metavar="NAME|RUN", help="A transformers detector, or a trained one's run to add to it.")
]
Model = Annotated[str | None, typer.Option(metavar="RUN", help="A trained run's folder.")]
ModelOrVlm = Annotated[str | None, typer.Option(metavar="RUN|NAME", help="A trained run, or a SmolVLM checkpoint.")]
ModelOrDetector = Annotated[
    str | None, typer.Option(metavar="RUN|NAME", help="A trained run, or a transformers zero-shot detector.")
]
MinScore = Annotated[
    float | None,
    typer.Option(metavar="S", help="Leave out weaker matches. From 0, which keeps all, to 1. Default: 0.5."),
]
NoUpdate = Annotated[bool, typer.Option("--no-update", help="Do not look for new files first.")]
Images = Annotated[Path | None, typer.Option(metavar="DIR", help="Where the data's images are.")]
Facts = Annotated[Path | None, typer.Option(metavar="FILE", help="Facts to draw on, as TSV, CSV or N-Triples.")]
Articles = Annotated[
    Path | None, typer.Option(metavar="PATH", help="Articles to draw on: JSON Lines, or a folder of text or Markdown.")
]
Examples = Annotated[Path | None, typer.Option(metavar="FOLDER", help="Named pictures of things to recognise.")]

NO_MATCH = 1
BAD_INPUT = 2
INTERRUPTED = 130
# Controls, line separators, the marks that reorder text, and surrogates.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def read_settings(settings: list[str] | None) -> dict[str, str]:
    """The values of `--set KEY=VALUE`, by key."""
    values = {}
    for setting in settings or ():
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE; got {setting!r}")
        values[key.strip()] = value
    return values


def printable(text: object) -> str:
    """Text for one terminal line: control characters and undecodable bytes appear as escapes."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def format_count(count: int, singular: str, plural: str) -> str:
    return f"{count} {singular if count == 1 else plural}"


def tab_separated(fields: Iterable[object]) -> str:
    return "\t".join(map(printable, fields))


def check_order(path: Path, text: str, usage: str) -> None:
    """Refuse a path and a text that were given the wrong way round."""
    if os.path.exists(os.path.expanduser(text)) and not os.path.exists(os.path.expanduser(path)):
        raise InputError(f"{path}: no such file or folder. The order is: foveal {usage}")


def format_box(box: Iterable[float]) -> str:
    """A box as the command line takes it."""
    return ",".join(f"{value:.0f}" for value in box)


def print_result(result: Any, as_json: bool, line: str) -> None:
    """Print a result (a dataclass or a mapping) as JSON, or else its line. A line may hold tabs and line breaks."""
    from foveal.data.write import to_json

    with above_bars():
        print(to_json(result) if as_json else line, flush=True)


def print_notice(message: object) -> None:
    with above_bars():
        print(printable(message), file=sys.stderr)


def print_failures(failures: Iterable["Failure"]) -> None:
    for failure in failures:
        print_notice(f"failed: {failure.path}: {failure.cause}")
