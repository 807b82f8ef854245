"""`foveal train` and `foveal models`."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from foveal.cli.shared import Detector, Device, Images, Json, print_notice, print_result, printable, read_settings


def train(
    model: Annotated[str, typer.Argument(help="One that `foveal models` lists, or package.module:Class.")],
    data: Annotated[Path, typer.Argument(help="A labelled data file or folder.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder to write the run to.")],
    val: Annotated[Path | None, typer.Option(metavar="DATA", help="Validate on this, not on held-out images.")] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="RUN", help="Start from a run; `default` is the shipped one.")
    ] = None,
    preset: Annotated[str, typer.Option(metavar="small|paper", help="The sizes and schedule.")] = "small",
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with a run that was cut short.")] = False,
    images: Images = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="The split to train on.")] = None,
    val_split: Annotated[str | None, typer.Option(metavar="NAME", help="The split to validate on.")] = None,
    unlabelled: Annotated[Path | None, typer.Option(metavar="DATA", help="More images, for a model to label.")] = None,
    detector: Detector = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Train a model on your own data."""
    from foveal.tasks.train import train
    from foveal.training.distributed import Distributed
    from foveal.training.run import read_run

    report = train(
        model,
        data,
        out,
        val=val,
        unlabelled=unlabelled,
        start=start,
        preset=preset,
        settings=read_settings(settings),
        resume=resume,
        images=images,
        split=split,
        val_split=val_split,
        detector=detector,
        device=device,
    )
    if Distributed.from_env().is_main:
        kept = ", ".join(f"{key} {_format_value(value, digits=4)}" for key, value in report.best.items())
        print_result(report, as_json, printable(f"{report.run}: kept {kept}"))
        print_notice(f"To use it, give --model {report.run}")
        if read_run(report.run).task == "detect":
            print_notice("To search for its classes, give it to `foveal index` as --detector.")


def models(
    name: Annotated[str | None, typer.Argument(help="Show this one, with its settings.")] = None,
    as_json: Json = False,
) -> None:
    """List the models that can be trained. Name one to see its settings."""
    from foveal.tasks.architectures import models

    for info in models(name):
        lines = [f"{info.name}: {info.summary}", f"  task   {info.task}", f"  data   {info.data}"]
        presets = info.settings if name else {}
        for preset, settings in presets.items():
            values = " ".join(f"{key}={_format_value(value)}" for key, value in settings.items())
            lines += textwrap.wrap(
                values, 100, initial_indent=f"  {preset:7}", subsequent_indent=" " * 9, break_on_hyphens=False
            )
        print_result(info, as_json, "\n".join(lines))


def _format_value(value: object, digits: int = 6) -> str:
    """As `--set` takes it."""
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return str(value).lower() if isinstance(value, bool) else str(value)
