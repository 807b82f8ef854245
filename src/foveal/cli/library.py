"""`foveal index`, `status`, `prune`, `download`, `undo` and `reattach`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from foveal.cli.shared import (
    Detector,
    Device,
    Json,
    Ray,
    print_failures,
    print_notice,
    print_result,
    printable,
    tab_separated,
)
from foveal.errors import InputError

if TYPE_CHECKING:
    from foveal.store.reviews import Annotations
    from foveal.tasks.maintenance import FolderStatus

MOST_LISTED = 20
OneFolder = Annotated[Path | None, typer.Argument(help="Only this folder. Default: all.")]


def index(
    folder: Annotated[Path, typer.Argument(help="The folder to index, with its subfolders.")],
    quick: Annotated[bool, typer.Option("--quick", help="Whole images only; a later index adds regions.")] = False,
    detail: Annotated[
        bool | None, typer.Option(help="Also look at tiles, for small objects. Five times the work.")
    ] = None,
    encoder: Annotated[str | None, typer.Option(metavar="NAME", help="A SigLIP checkpoint or its folder.")] = None,
    detector: Detector = None,
    ray: Ray = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Index a folder's new and changed images. The folder remembers --detail, --encoder and --detector."""
    from foveal.tasks.library import Library

    if quick and detail:
        raise InputError("choose --quick or --detail, not both")
    library = Library(folder, encoder=encoder, detector=detector, detail=detail, device=device)
    report = library.update(quick=quick, ray=ray)
    print_failures(report.failed)
    counts = f"{report.added} added, {report.unchanged} unchanged, {report.missing} missing"
    print_result(report, as_json, "\n".join([f"{counts}, {len(report.failed)} failed", *_not_read(report.unreadable)]))


def status(folder: OneFolder = None, as_json: Json = False) -> None:
    """Show what is stored, how large it is, and which files failed."""
    from foveal.tasks import maintenance

    state = maintenance.status(folder)
    lines = [
        f"store: {state.home} ({state.scenes} scenes, {state.store_bytes / 1e6:.1f} MB)",
        f"  your own work: {state.edits} edited captions, {state.reviews} reviewed boxes",
        *(f"  not where it was last seen: {path}" for path in state.lost[:MOST_LISTED]),
    ]
    if len(state.lost) > MOST_LISTED:
        lines.append(f"  and {len(state.lost) - MOST_LISTED} more, which --json lists")
    lines.append(f"cache: {state.cache} ({state.cache_bytes / 1e6:.1f} MB)")
    for known in state.folders:
        lines += _folder_lines(known)
    if not state.folders:
        lines.append("nothing is indexed")
    print_result(state, as_json, "\n".join(map(printable, lines)))


def _folder_lines(folder: "FolderStatus") -> list[str]:
    images = f"{folder.path}: {folder.images} images"
    if not folder.present:
        return [f"{images} (not there now; `foveal prune FOLDER` forgets them)"]
    pipeline = [folder.pipeline.encoder, folder.pipeline.detector]
    if folder.pipeline.detail:
        pipeline.append("detail")
    if folder.pipeline.trained:
        pipeline.append(f"trained detector {folder.pipeline.trained} ({', '.join(folder.trained_classes)})")
    return [
        f"{images} ({folder.without_regions} without regions), {folder.missing} missing, {len(folder.failed)} failed",
        f"  {', '.join(pipeline)}",
        *(f"  {line}" for line in _not_read(folder.unreadable)),
        *(f"  failed: {failure.path}: {failure.cause}" for failure in folder.failed),
    ]


def prune(
    folder: OneFolder = None,
    cache: Annotated[bool, typer.Option("--cache", help="Also empty the cache, but for models in use.")] = False,
    as_json: Json = False,
) -> None:
    """Forget files that are gone. A folder that cannot be reached is left alone, unless you name it."""
    from foveal.tasks import maintenance

    report = maintenance.prune(folder, cache=cache)
    for away in report.unreachable:
        print_notice(f"left alone, since it may be on an unplugged drive: {away}; name it to forget its files")
    freed = f", and deleted {report.model_bytes / 1e6:.1f} MB of unused models" if report.model_bytes else ""
    print_result(report, as_json, f"forgot {report.files} files and {report.scenes} scenes{freed}")


def download(device: Device = None) -> None:
    """Fetch every default model, for use offline. For the CPU, it converts them too."""
    from foveal.tasks import maintenance

    maintenance.download(device)
    print_notice("every default model is ready")


def _not_read(unreadable: dict[str, int]) -> list[str]:
    """One line, or none."""
    counts = ", ".join(f"{count} {suffix}" for suffix, count in unreadable.items())
    return [f"not read: {counts}"] if counts else []


def undo(
    path: Annotated[Path, typer.Argument(help="An image, or a folder of them.")],
    as_json: Json = False,
) -> None:
    """Take back the latest change to a caption or to reviews. Repeat it to go further back."""
    from foveal.tasks import review

    _show_work(review.undo(path), as_json)


def reattach(
    image: Annotated[Path, typer.Argument(help="The image as it is now.")],
    last_seen: Annotated[Path | None, typer.Argument(help="Its earlier path, if it has moved.")] = None,
    as_json: Json = False,
) -> None:
    """Give a retouched or moved image the caption and reviews that Foveal could not be sure were its own."""
    from foveal.tasks import review

    _show_work(review.reattach(image, last_seen), as_json)


def _show_work(work: "Annotations", as_json: bool) -> None:
    parts = [work.path, f"{len(work.reviews)} reviewed boxes", work.caption or "no edited caption"]
    print_result(work, as_json, tab_separated(parts))
