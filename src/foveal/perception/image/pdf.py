"""The pages of a PDF, drawn by PDFium."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from PIL import Image

from foveal.boxes import Box, to_box
from foveal.data.pictures import PDFIUM_LOCK

DPI = 200  # a page's pixels, in which its boxes are given
MAX_PAGES = 10_000
MAX_SIDE = 4096  # a poster is drawn at less
MAX_CHARACTERS = 100_000  # of a page's text
_POINTS_PER_INCH = 72


def is_pdf(data: bytes) -> bool:
    return data[:1024].lstrip(b"\xef\xbb\xbf\0\t\n\r ").startswith(b"%PDF-")


def count_pdf_pages(source: str | bytes) -> int:
    with _opened(source) as document:
        return len(document)


def draw_page(data: bytes, number: int, min_side: int | None) -> tuple[Image.Image, tuple[int, int]]:
    """A page, perhaps reduced, and its full size."""
    with _opened(data) as document:
        if number > len(document):
            raise ValueError(f"it has no page {number}")
        if number > MAX_PAGES:
            raise ValueError(f"this and the later pages are over the limit of {MAX_PAGES:,}; divide the file")
        document.init_forms()  # or what has been filled in would be left out
        with closing(document[number - 1]) as page:
            scale, (width, height) = _scale_and_size(page)
            factor = max(1, min(width, height) // min_side) if min_side else 1
            with closing(page.render(scale / factor * (1 - 1e-6))) as bitmap:  # it rounds the size up
                return bitmap.to_pil().crop((0, 0, width // factor, height // factor)), (width, height)


def text_layer(source: str | bytes, numbers: Iterable[int]) -> dict[int, list[tuple[str, Box]]]:
    """For each of these pages that exists, its lines of text, with their boxes on the page as it is drawn."""
    layers = {}
    with _opened(source) as document:
        for number in numbers:
            if number <= len(document):
                with closing(document[number - 1]) as page, closing(page.get_textpage()) as layer:
                    layers[number] = list(_lines(page, layer))
    return layers


def _lines(page: Any, layer: Any) -> Iterator[tuple[str, Box]]:
    import pypdfium2

    size_wh = _scale_and_size(page)[1]
    to_pixels = pypdfium2.PdfPosConv(page, (0, 0, *size_wh, 0)).to_bitmap
    codes = (
        pypdfium2.raw.FPDFText_GetUnicode(layer, index) for index in range(min(layer.count_chars(), MAX_CHARACTERS))
    )
    text = "".join(chr(code) if code <= sys.maxunicode else " " for code in codes)
    for line in re.finditer(r"[^\r\n]+", text):
        rectangles = map(layer.get_rect, range(layer.count_rects(line.start(), len(line[0]))))
        corners = np.array([to_pixels(*corner) for edges in rectangles for corner in (edges[:2], edges[2:])])
        # PDFium gives UTF-16 units, and marks a hyphen at the end of a line with U+0002.
        words = line[0].encode("utf-16", "surrogatepass").decode("utf-16", "replace").replace("\x02", "").strip()
        if words and len(corners):
            yield words, to_box(np.clip([*corners.min(axis=0), *corners.max(axis=0)], 0, size_wh * 2))


def _scale_and_size(page: Any) -> tuple[float, tuple[int, int]]:
    width, height = page.get_size()
    scale = min(DPI / _POINTS_PER_INCH, MAX_SIDE / max(width, height))
    return scale, (max(1, round(width * scale)), max(1, round(height * scale)))


@contextmanager
def _opened(source: str | bytes) -> Iterator[Any]:
    import pypdfium2

    with PDFIUM_LOCK:
        try:
            with closing(pypdfium2.PdfDocument(source)) as document:
                yield document
        except pypdfium2.PdfiumError as error:
            locked = error.err_code == pypdfium2.raw.FPDF_ERR_PASSWORD
            raise ValueError("the PDF needs a password" if locked else "the PDF is damaged") from error
