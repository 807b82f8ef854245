"""An export's captions and vectors, and copies of images that any tool reads the way Foveal does."""

import contextlib
import io
import os
from collections.abc import Sequence
from pathlib import Path

from PIL.PngImagePlugin import PngInfo

from foveal.boxes import Box, Floats, iou, to_unit
from foveal.data.headers import UNREADABLE, exif_orientation, open_header
from foveal.data.pictures import RAW_SUFFIXES, sidecar_orientation, split_page, suffix_of
from foveal.data.strip import without_metadata
from foveal.errors import ImageError
from foveal.perception.image import read_file, read_image
from foveal.perception.image.colour import code_points
from foveal.scenes import Scene
from foveal.store.captions import CaptionTables
from foveal.store.database import Listed
from foveal.store.features import FeatureStore
from foveal.store.words import WordIndex
from foveal.tasks.review.folder import folder_annotations
from foveal.tasks.words import update_words
from foveal.training.seen import origin_note

SAME_BOX = 0.95  # an IoU, which allows for rounding
REDUCED_SIDE = 2048
_NOT_PORTABLE = RAW_SUFFIXES | {".pdf", ".heic", ".heif", ".hif"}
_SUFFIXES = {"JPEG": ".jpg", "PNG": ".png"}


class StoredCaptions:
    """For the files under a folder: people's edits, or else the captions in their metadata, or else a captioner's."""

    def __init__(self, feature_store: FeatureStore, folder: Path, captioner: str | None) -> None:
        self._tables, self._captioner = CaptionTables(feature_store.store), captioner
        images = folder_annotations(folder).images
        self._edited = {os.fspath(image.path): image.caption for image in images if image.caption}
        update_words(feature_store.store, folder)
        self._words = WordIndex(feature_store.store)

    def of(self, files: list[Listed]) -> dict[str, str]:
        """By path, for the files that have one."""
        contents = {file.path: file.content for file in files if file.content}
        stored = self._tables.captions(list(contents.values()), self._captioner) if self._captioner else {}
        texts = {path: stored[content][0] for path, content in contents.items() if content in stored}
        for path, words in self._words.words_of(list(contents)).items():
            if written := next((text.text for text in words.texts if text.source == "caption"), None):
                texts[path] = written
        return texts | {path: self._edited[path] for path in contents if path in self._edited}


def box_vectors(feature_store: FeatureStore, image: Path, scene: Scene, boxes: Sequence[Box]) -> Floats:
    """The scene's own vectors if the boxes are among its regions, and otherwise vectors pooled from the patches."""
    overlaps = iou(boxes, scene.boxes)
    if not boxes:
        return scene.features[:0]
    if (overlaps.max(axis=1, initial=0) > SAME_BOX).all():
        return scene.features[overlaps.argmax(axis=1)]
    return feature_store.pool(feature_store.grid(image), to_unit(boxes, scene.size_wh))


def needs_copy(image: Path) -> bool:
    """Whether OpenCV and Pillow cannot open a picture by its path, or would not see a turn that its sidecar gives."""
    file, page = split_page(image)
    if page > 1 or suffix_of(file) in _NOT_PORTABLE:
        return True
    return bool(sidecar_orientation(file) and read_file(image).turns)


def upright_copy(source: Path, stem: Path) -> Path:
    """Copy an image without its metadata, which may tell of a place or a person.

    A plain JPEG or PNG keeps its encoded pixels. Any other is written as upright 8-bit RGB, since tools differ over
    those. It is never a link: some trainers mend a file in place.
    """
    encoded, kind, bare = read_file(source), None, None
    with contextlib.suppress(*UNREADABLE), open_header(io.BytesIO(encoded.data)) as image:
        kind = image.format
        if kind in _SUFFIXES and image.mode in ("RGB", "L") and not image.has_transparency_data:
            image.getexif()  # a PNG's may follow its pixels
            if exif_orientation(image) == 1 and not encoded.turns and not code_points(image, encoded.data):
                bare = without_metadata(encoded.data)
    target = stem.with_name(stem.name + _SUFFIXES.get(kind or "", ".jpg"))
    if bare:
        target.write_bytes(bare)
        return target
    try:
        picture = read_image(encoded)
    except ImageError:  # a JPEG may be too large to decode whole; YOLO's fractions hold for a reduced copy too
        picture = read_image(encoded, REDUCED_SIDE)
    picture.image.info.clear()
    note, text = origin_note(source), PngInfo()  # so that no run is scored on the copy of a training image
    text.add_text("Comment", note)
    picture.image.save(target, quality=95, comment=note, pnginfo=text)
    return target
