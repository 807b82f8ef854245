"""Another tool's boxes, brought in to be reviewed."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from foveal.data.read import read_rows
from foveal.data.rows import BoxRow
from foveal.disk import StrPath, user_path
from foveal.errors import ImageError, InputError
from foveal.progress import track
from foveal.store.database import file_key
from foveal.tasks.review import label_spellings, propose_boxes

log = logging.getLogger("foveal")


@dataclass(frozen=True)
class ImportReport:
    images: int  # of the folder, that the data gives boxes for
    added: int  # boxes that now await a review
    known: int  # boxes that their image had already, with or without a verdict
    skipped: int  # images that lie outside the folder, cannot be read, or have a box that cannot be stored


def import_boxes(folder: StrPath, data: StrPath, *, split: str | None = None) -> ImportReport:
    """Propose the boxes of `data`, in any box format, for the images under `folder`. No verdict is changed."""
    root = user_path(folder).resolve()
    if not root.is_dir():
        raise InputError(f"{os.fspath(folder)} is not a folder")
    rows = [row for row in read_rows(data, BoxRow, images=root, split=split or "all") if row.objects]
    inside = [row for row in rows if row.image.is_relative_to(root) or Path(file_key(row.image)).is_relative_to(root)]
    if not inside:
        raise InputError(f"{os.fspath(data)}: has no box for an image under {root}")
    if len(inside) < len(rows):
        log.warning("Skipped images that are not under %s: %d.", root, len(rows) - len(inside))

    spellings, images, added, known = label_spellings(root), 0, 0, 0
    for row in track(inside, "Importing"):
        try:
            new = propose_boxes(row.image, [(item.label, item.box, None) for item in row.objects], spellings)
        except ImageError as error:
            log.warning("skipped %s", error)
        except InputError as error:
            log.warning("skipped %s: %s", row.image, error)
        else:
            images, added, known = images + 1, added + new, known + len(row.objects) - new
    return ImportReport(images, added, known, len(rows) - images)
