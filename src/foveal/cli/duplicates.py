"""`foveal duplicates`."""

from pathlib import Path
from typing import Annotated

import typer

from foveal.cli.shared import NO_MATCH, Device, Json, NoUpdate, print_failures, print_notice, print_result, printable


def duplicates(
    folder: Annotated[Path, typer.Argument(help="The folder to look through, with its subfolders.")],
    no_update: NoUpdate = False,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Group exact, resized, recoloured and cropped copies, with the best first. It deletes nothing."""
    from foveal.tasks.duplicates import duplicates
    from foveal.tasks.library import Library

    if not no_update:
        print_failures(Library(folder, device=device).refresh().failed)
    groups = duplicates(folder, update=False)
    if not groups:
        print_notice("no duplicates")
        raise typer.Exit(NO_MATCH)
    for number, group in enumerate(groups, 1):
        for copy in group:
            line = f"{number}\t{copy.kind}\t{copy.size_wh[0]}x{copy.size_wh[1]}\t{printable(copy.path)}"
            print_result({"group": number, **vars(copy)}, as_json, line)
    print_notice(f"{len(groups):,} groups, with {sum(len(group) - 1 for group in groups):,} files besides their best")
