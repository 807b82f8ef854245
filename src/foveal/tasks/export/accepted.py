"""Writing the boxes that people have accepted."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from foveal.data.export import Item
from foveal.disk import StrPath, user_path
from foveal.errors import InputError
from foveal.store.database import open_store
from foveal.store.reviews import Annotations
from foveal.tasks.export import ExportReport, check_out, export_items
from foveal.tasks.review.folder import folder_annotations, report_missing


def export_reviews(
    folder: StrPath,
    out: StrPath,
    format: str | None = None,
    *,
    only: Callable[[Path], bool] = lambda path: True,
    copies: bool = True,
) -> ExportReport:
    """Write the accepted boxes of a folder's images as coco, yolo, csv or parquet.

    An image that is marked as complete is written even with no box. Copies that have the same boxes are written once.
    Once some boxes are marked as complete, the images whose boxes are not are written as unfinished.
    """
    check_out(out, format)
    root, store = user_path(folder).resolve(), open_store()
    found = folder_annotations(root, sidecars=False)
    uses_marks = any(image.accepted and not _unfinished(image) for image in found.images)
    items: dict[object, Item] = {}
    for image in sorted(found.images, key=lambda image: image.version):  # an original comes before its copies
        if (image.accepted or image.complete or image.complete_labels) and image.size_wh and only(image.path):
            pairs = dict.fromkeys((review.box, review.label) for review in image.accepted)
            boxes, labels = [box for box, _ in pairs], [label for _, label in pairs]
            item = Item(image.path, image.size_wh, boxes, labels, unfinished=_unfinished(image) if uses_marks else ())
            items.setdefault((store.identify(image.path), frozenset(pairs)), item)
    missing = [image for image in found.missing if image.accepted or image.complete or image.complete_labels]
    report_missing(missing, "reviews")
    if not any(item.boxes for item in items.values()):
        lost = f"; {len(missing)} reviewed images could not be found" if missing else ""
        raise InputError(f"no box has been accepted under {root}{lost}")
    written = sorted(items.values(), key=lambda item: item.path)
    report = export_items(written, out, root=root, format=format, copies=copies)
    return replace(report, missing=len(missing), unfinished=sum(bool(item.unfinished) for item in written))


def _unfinished(image: Annotations) -> list[str]:
    """The labels that it has boxes of, but perhaps not for every instance."""
    return sorted({review.label for review in image.accepted if not image.is_complete(review.label)})
