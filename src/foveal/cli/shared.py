"""Options and printing that every command shares."""

import re
import sys
from typing import Annotated, Any

import typer

from foveal.errors import InputError

Json = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:N or mps. Default: a GPU if there is one.")]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Work on a Ray cluster: HOST:PORT, auto or local.")]
Detector = Annotated[
    str | None, typer.Option(metavar="NAME|RUN", help="A transformers detector, or a faster-rcnn run to add to it.")
]
Model = Annotated[str | None, typer.Option(metavar="RUN", help="A trained run's folder.")]

NO_MATCH = 1
BAD_INPUT = 2
# Controls, line separators, the marks that reorder text, and surrogates.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def read_settings(settings: list[str] | None) -> dict[str, str]:
    """The values of `--set KEY=VALUE`, by key."""
    for setting in settings or ():
        if "=" not in setting:
            raise InputError(f"--set takes KEY=VALUE; got {setting!r}")
    return {key.strip(): value for key, _, value in (setting.partition("=") for setting in settings or ())}


def printable(text: object) -> str:
    """Text for one terminal line: control characters and undecodable bytes appear as escapes."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def emit(result: Any, as_json: bool, line: str) -> None:
    """Print a result (a dataclass or a mapping) as JSON, or else its line. A line may hold tabs and line breaks."""
    from foveal.data.write import to_json

    print(to_json(result) if as_json else line, flush=True)


def say(message: object) -> None:
    print(printable(message), file=sys.stderr)
