"""The command line: a thin caller of the Python API. Commands import it late, so that `--help` is quick."""

import atexit
import gc
import io
import logging
import os
import sys
from typing import Annotated

import typer

from foveal import __version__
from foveal.cli import (
    ask,
    caption,
    describe,
    detect,
    duplicates,
    evaluate,
    export,
    ground,
    interpret,
    label,
    library,
    search,
    serve,
    train,
)
from foveal.cli.shared import BAD_INPUT, INTERRUPTED, print_notice
from foveal.errors import FovealError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
# These two commands' names are taken in Python.
_RENAMED: dict[object, str] = {evaluate.evaluate: "eval", label.import_boxes: "import"}
for _command in (
    search.search,
    library.index,
    duplicates.duplicates,
    detect.detect,
    ground.ground,
    caption.caption,
    describe.describe,
    ask.ask,
    search.rank,
    interpret.interpret,
    export.export,
    label.import_boxes,
    label.suggest,
    serve.serve,
    train.train,
    evaluate.evaluate,
    train.models,
    library.status,
    library.undo,
    library.reattach,
    library.prune,
    library.download,
    search.demo,
):
    app.command(_RENAMED.get(_command))(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Search, point at, caption and question your own images, region by region, on your own machine."""


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_notice(record.getMessage())


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    log = logging.getLogger("foveal")
    log.handlers, log.propagate = [_Notices()], False
    log.setLevel(logging.INFO)
    # NumPy's products here are small. Idle BLAS threads spin, on cores that the networks need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(50_000)  # at the default of 700, collections take a tenth of the imports' time
    atexit.register(gc.freeze)  # a last collection of PyTorch's objects would take half a second
    try:
        app()
    except (FovealError, OSError) as error:
        print_notice(f"error: {error}")
        sys.exit(BAD_INPUT)
    except SystemExit as stop:
        if stop.code == INTERRUPTED:
            print_notice("Stopped. What was finished is kept.")
        raise
