"""Writing the boxes that people have accepted."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from foveal.data.export import Item
from foveal.disk import StrPath, user_path
from foveal.errors import InputError
from foveal.store.database import open_store
from foveal.tasks.export import ExportReport, check_out, export_items
from foveal.tasks.review.folder import folder_annotations, report_missing


def export_reviews(
    folder: StrPath, out: StrPath, format: str | None = None, *, only: Callable[[Path], bool] = lambda path: True
) -> ExportReport:
    """Write the accepted boxes of a folder's images as coco, yolo, csv or parquet.

    An image that is marked as complete is written even with no box. Copies that have the same boxes are written once.
    """
    check_out(out, format)
    root, store = user_path(folder).resolve(), open_store()
    found = folder_annotations(root, sidecars=False)
    items: dict[object, Item] = {}
    for image in sorted(found.images, key=lambda image: image.version):  # an original comes before its copies
        if (image.accepted or image.complete or image.complete_labels) and image.size_wh and only(image.path):
            pairs = dict.fromkeys((review.box, review.label) for review in image.accepted)
            item = Item(image.path, image.size_wh, [box for box, _ in pairs], [label for _, label in pairs])
            items.setdefault((store.identify(image.path), frozenset(pairs)), item)
    missing = [image for image in found.missing if image.accepted or image.complete or image.complete_labels]
    report_missing(missing, "reviews")
    if not any(item.boxes for item in items.values()):
        lost = f"; {len(missing)} reviewed images could not be found" if missing else ""
        raise InputError(f"no box has been accepted under {root}{lost}")
    report = export_items(sorted(items.values(), key=lambda item: item.path), out, root=root, format=format)
    return replace(report, missing=len(missing))
