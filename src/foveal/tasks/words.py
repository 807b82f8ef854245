"""Keeping each file's words and date up to date: its metadata, its sidecars and the text that is printed in it."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from more_itertools import chunked

from foveal.data.pictures import split_page, suffix_of
from foveal.errors import ImageError, ModelError
from foveal.perception import ocr
from foveal.perception.image import read_file
from foveal.perception.image.pdf import text_layer
from foveal.progress import track
from foveal.store.database import FolderSetting, Store
from foveal.store.printed import PrintedTable
from foveal.store.records import content_key
from foveal.store.words import Stale, Text, WordIndex

if TYPE_CHECKING:
    from foveal.data.descriptions import FileDescription

log = logging.getLogger("foveal")

FILES_AT_ONCE = 500
FEW_UNREAD = 20  # a search waits for the printed text of this many images, beyond those that it has just indexed
WHOLE_LAYER = 50  # characters; a PDF page's text that is shorter may be only a stamp on a scan


def update_words(store: Store, folder: Path) -> None:
    """Read the words of the files that have been queued as stale. No model runs."""
    index = WordIndex(store)
    if not (stale := index.stale(folder)):
        return
    from foveal.data.descriptions import DescriptionReader  # which most searches need not wait for

    reader = DescriptionReader()
    if documents := [file for file in stale if suffix_of(split_page(file.path)[0]) == ".pdf"]:
        _read_text_layers(PrintedTable(store), documents)
        stale = index.stale(folder)  # new printed text queues its files anew
    for files in chunked(track(stale, "Reading names and metadata"), FILES_AT_ONCE):
        pages = [split_page(file.path) for file in files]
        present = filter(os.path.exists, dict(pages))
        described = {path: reader.read(Path(path), index.raw_twins(path)) for path in present}
        index.put(
            # A document's date is that of all its pages, and its words are those of the first.
            (file, described[path].taken, _texts(described[path]) if page == 1 else [])
            for file, (path, page) in zip(files, pages, strict=True)
            if path in described  # a file on an unplugged drive stays in the queue
        )


def update_printed_text(store: Store, setting: FolderSetting, added: int, thorough: bool) -> None:
    """Read the images that seem to hold words, or else say how many there are."""
    table = PrintedTable(store)
    table.screen(setting.pipeline)
    update_words(store, setting.path)  # first, since this is quick, and since a PDF may have its text already
    may_read = ocr.available() and not setting.quick
    if not (thorough or added or may_read) or not (unread := table.unread(setting.path)):
        return
    waiting = "1 image seems" if len(unread) == 1 else f"{len(unread):,} images seem"
    if not ocr.available():
        log.warning("%s to hold printed text. To search it: %s", waiting, ocr.INSTALL)
    elif setting.quick or (not thorough and len(unread) > added + FEW_UNREAD):
        log.warning("%s to hold printed text. To search it, run `foveal index` on the folder.", waiting)
    else:
        try:
            _read_printed_text(table, unread)
        except (ImportError, ModelError) as error:  # an extra that is broken must not stop indexing and search
            log.warning("Printed text is not read, since the ocr extra cannot be loaded: %s", error)
        update_words(store, setting.path)


def _read_printed_text(table: PrintedTable, unread: Sequence[tuple[bytes, str]]) -> None:
    for content, path in track(unread, "Reading printed text"):
        if (lines := table.lines_of_same_pixels(content)) is not None:  # only the metadata is new
            table.put(content, lines)
            continue
        with suppress(ImageError):  # the file has just gone or changed, which the next update sees
            if content_key(encoded := read_file(path)) == content:
                table.put(content, ocr.read_text(encoded))


def _texts(described: "FileDescription") -> list[Text]:
    texts = [Text("title", title) for title in described.titles]
    texts += [Text("caption", caption) for caption in described.captions]
    return texts + [Text("keyword", keyword) for keyword in described.keywords]


def _read_text_layers(table: PrintedTable, pages: Sequence[Stale]) -> None:
    """A page that has no text of its own is queued for OCR."""
    new = [page for page in pages if table.lines(page.content) is None]
    for file, group in groupby(track(new, "Reading PDF text"), lambda page: split_page(page.path)[0]):
        contents = {split_page(page.path)[1]: page.content for page in group}
        with suppress(OSError, ValueError):  # the file has just gone or changed
            for number, lines in text_layer(file, contents).items():
                if sum(len(text) for text, _ in lines) >= (WHOLE_LAYER if ocr.available() else 1):
                    table.put(contents[number], [ocr.TextLine(*line) for line in lines])
                else:
                    table.queue([contents[number]])
