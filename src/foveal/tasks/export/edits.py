"""Writing the captions that people have given."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path

from foveal.data.write import write_jsonl
from foveal.disk import StrPath, user_path
from foveal.errors import ImageError
from foveal.store.database import Store
from foveal.store.history import History
from foveal.store.rescue import read_store
from foveal.store.reviews import Annotations
from foveal.tasks.arguments import image_files
from foveal.tasks.caption.edits import Editor
from foveal.tasks.outputs import output_path
from foveal.tasks.review.folder import folder_annotations, report_missing


def export_edits(
    out: StrPath, paths: StrPath | Sequence[StrPath] = (), *, only: Callable[[Path], bool] = lambda path: True
) -> int:
    """Write people's captions, of the images under `paths` or else of all, to a new file of JSON Lines.

    Returns how many; none makes no file.
    """
    target = output_path(out, "an export of edits", [".jsonl"], new=True)
    named = [user_path(path) for path in ([paths] if isinstance(paths, str | PathLike) else paths)]
    found, missing = read_store(lambda store: _captioned(store, named))
    report_missing(missing, "captions")
    # A picture that has gone gets no `image`, so that its words are never trained on with another's pixels.
    rows = [("image", each) for each in found if only(each.path)]
    if not named:
        rows += [("last_seen", each) for each in missing]
    if rows:
        records = ({key: each.path, "captions": [each.caption], "edited_at": each.captioned_at} for key, each in rows)
        write_jsonl(target, records)
    return len(rows)


def _captioned(store: Store, named: list[Path]) -> tuple[list[Annotations], list[Annotations]]:
    """The images that have a person's caption, and the captions whose images are missing."""
    folders: Sequence[Path | None] = [path for path in named if path.is_dir()] if named else [None]
    searched = [folder_annotations(folder, store=store) for folder in folders]
    found = [image for folder in searched for image in folder.images]
    if files := [path for path in named if not path.is_dir()]:
        editor = Editor(store)
        for path in image_files(files):
            with suppress(ImageError):
                found += [History(store).annotations(file)] if (file := editor.find(path)) else []
    missing = [image for folder in searched for image in folder.missing]
    return [image for image in dict.fromkeys(found) if image.caption], [image for image in missing if image.caption]
