"""`foveal caption`."""

from pathlib import Path
from typing import Annotated

import typer

from foveal.cli.shared import (
    BAD_INPUT,
    NO_MATCH,
    Device,
    Json,
    ModelOrVlm,
    Ray,
    print_notice,
    print_result,
    tab_separated,
)
from foveal.disk import user_path
from foveal.errors import InputError


def caption(
    paths: Annotated[list[Path] | None, typer.Argument(help="Images, or folders of them.")] = None,
    write: Annotated[str | None, typer.Option(metavar="xmp|txt", help="Put each caption in a sidecar file.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace other people's words in sidecars.")] = False,
    keywords: Annotated[bool, typer.Option("--keywords", help="Write XMP sidecars, with keywords too.")] = False,
    text: Annotated[str | None, typer.Option("--set", metavar="TEXT", help="Give one image your own caption.")] = None,
    revert: Annotated[bool, typer.Option("--revert", help="Drop one image's edited caption.")] = False,
    export: Annotated[
        Path | None,
        typer.Option("--export-edits", metavar="OUT.jsonl", help="Only save edited captions: PATH's, or all."),
    ] = None,
    draw: Annotated[Path | None, typer.Option(metavar="OUT.png", help="Draw where a run looked for each word.")] = None,
    model: ModelOrVlm = None,
    beam: Annotated[int | None, typer.Option(metavar="N", help="How many sentences to search side by side.")] = None,
    ray: Ray = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Write one plain sentence about each image."""
    from foveal.tasks.caption import caption_files, check_write, set_caption
    from foveal.tasks.export.edits import export_edits

    write = write or ("xmp" if keywords else None)
    check_write(write, keywords)  # before --set stores anything
    if export:
        if write or revert or draw or text is not None:
            raise InputError("--export-edits only saves edits; run it without --write, --set, --revert and --draw")
        if not (count := export_edits(export, paths or ())):
            print_notice("No caption has been edited, so nothing is written.")
            raise typer.Exit(NO_MATCH)
        print_notice(f"Edited captions saved in {export}: {count}")
        return
    if not paths:
        raise InputError("name at least one image or folder")
    one_file = len(paths) == 1 and not user_path(paths[0]).is_dir()
    if revert or text is not None:
        if not one_file or (revert and text is not None):
            raise InputError("give either --set or --revert, and one image file")
        set_caption(paths[0], text)
    done = failed = 0
    for result in caption_files(
        paths,
        model=model,
        write=write,
        overwrite=overwrite,
        keywords=keywords,
        draw=draw,
        beam=beam,
        device=device,
        ray=ray,
    ):
        if not isinstance(result, InputError):
            done += 1
            fields = [result.text] if one_file else [str(result.path), result.text]
            if result.keywords:
                fields.append(", ".join(result.keywords))
            print_result(result, as_json, tab_separated(fields))
        elif one_file:
            raise result
        else:
            failed += 1
            print_notice(f"skipped {result}")
    if failed or write:
        sidecars = f", with their {write} sidecars" if write and done else ""
        skipped = f", {failed} skipped" if failed else ""
        print_notice(f"{done} captioned{sidecars}{skipped}")
    if not done:
        raise typer.Exit(BAD_INPUT)
