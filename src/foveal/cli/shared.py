"""Options and printing that every command shares."""

import dataclasses
import json
import os
import sys
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:N or mps. Default: a GPU if there is one.")]
Model = Annotated[str | None, typer.Option(metavar="RUN", help="A trained run's folder.")]

NO_MATCH = 1
BAD_INPUT = 2


def printable(text: object) -> str:
    """Text for one terminal line: control characters and undecodable bytes appear as escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def emit(result: Any, as_json: bool, line: str) -> None:
    """Print a result (a dataclass or a mapping) as JSON, or else its line. A line may hold tabs and line breaks."""
    print(json.dumps(result, default=_plain) if as_json else line, flush=True)


def say(message: object) -> None:
    print(printable(message), file=sys.stderr)


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)
