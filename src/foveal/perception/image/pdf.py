"""The pages of a PDF, drawn by PDFium."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from PIL import Image

DPI = 200  # a page's pixels, in which its boxes are given
MAX_SIDE = 4096  # a poster is drawn at less
_POINTS_PER_INCH = 72
_pdfium = threading.Lock()  # it must never be called from two threads at once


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
        document.init_forms()  # or what has been filled in would be left out
        with closing(document[number - 1]) as page:
            points = page.get_size()
            scale = min(DPI / _POINTS_PER_INCH, MAX_SIDE / max(points))
            width, height = (max(1, round(side * scale)) for side in points)
            factor = max(1, min(width, height) // min_side) if min_side else 1
            with closing(page.render(scale / factor * (1 - 1e-6))) as bitmap:  # it rounds the size up
                return bitmap.to_pil().crop((0, 0, width // factor, height // factor)), (width, height)


@contextmanager
def _opened(source: str | bytes) -> Iterator[Any]:
    import pypdfium2

    with _pdfium:
        try:
            with closing(pypdfium2.PdfDocument(source)) as document:
                yield document
        except pypdfium2.PdfiumError as error:
            locked = error.err_code == pypdfium2.raw.FPDF_ERR_PASSWORD
            raise ValueError("the PDF needs a password" if locked else "the PDF is damaged") from error
