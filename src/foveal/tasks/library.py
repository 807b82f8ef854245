"""`Library`, the public class for a folder of images."""

from typing import TYPE_CHECKING, Any

from foveal.disk import StrPath
from foveal.tasks.indexed_folder import IndexedFolder

if TYPE_CHECKING:
    from foveal.tasks.export import ExportReport


class Library(IndexedFolder):
    """The images under a folder, to index, search and export.

    `encoder`, `detector` and `detail` choose the pipeline. What is left out stays as the folder was last indexed.
    """

    def export(self, out: StrPath, **options: Any) -> "ExportReport":
        """Write the images with their boxes as COCO, YOLO, CSV or Parquet. docs/export.md has the options."""
        from foveal.tasks.export import export  # late, since a search needs none of its imports

        return export(self, out, **options)
