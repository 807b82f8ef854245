"""Which files are pictures, how a page of one is named, and what the file system says of them.

Page 1 of a document is the file itself. A later page has a path of its own, `scan.pdf#page=2`, which works wherever
an image's path does. So a stored path goes through `picture_status` or `file_of`, never straight to `os.stat`.
"""

import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from foveal.data.rows import IMAGE_SUFFIXES
from foveal.disk import StrPath


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


RAW_SUFFIXES = _suffixes(
    "3fr arw cr2 cr3 crw dcr dng erf fff iiq k25 kdc mef mos mrw nef nrw orf pef raf rw2 rwl sr2 srf srw"
)
PAGED_SUFFIXES = _suffixes("pdf tif tiff")
# What an archive is searched for. In labelled data, only IMAGE_SUFFIXES are images: a PDF there is its manual.
PICTURE_SUFFIXES = IMAGE_SUFFIXES | RAW_SUFFIXES | PAGED_SUFFIXES
SIDECAR_SUFFIXES = _suffixes("json txt xmp")
UNREADABLE_SUFFIXES = _suffixes(
    "afphoto ai avifs bay bpg cap cdr dcm dds djv djvu dpx eip emf eps exr fit fits gpr hdp hdr heics icns ico jng jpm"
    " jxl jxr kra mdc ora ori pam pbm pcd pct pcx pfm pgm pict pnm ppm psb psd psp pspimage qoi raw sid svg svgz tga"
    " wdp wmf x3f xcf"
)

PDFIUM_LOCK = threading.Lock()  # PDFium must never be called from two threads at once

_PAGE = re.compile(r"(.*\.(?:pdf|tiff?))#page=([1-9][0-9]{0,8})", re.IGNORECASE | re.DOTALL)
_XMP_ORIENTATION = re.compile(rb"""tiff:Orientation\s*(?:=\s*["']|>)\s*([1-8])""")
_SIDECAR_BYTES = 2**16  # programs write the camera's fields before their own history of edits


def suffix_of(path: StrPath) -> str:
    return os.path.splitext(path)[1].lower()


def page_path(file: StrPath, page: int | None) -> str:
    return f"{os.fspath(file)}#page={page}" if page and page > 1 else os.fspath(file)


def split_page(path: StrPath) -> tuple[str, int]:
    """The file and the page, from 1, that a path names."""
    text = os.fspath(path)
    if "#" in text and (found := _PAGE.fullmatch(text)):
        return found[1], int(found[2])
    return text, 1


def file_of(path: StrPath) -> Path:
    return Path(split_page(path)[0])


def page_of(path: StrPath) -> int | None:
    """The page's number, or None in a format that has no pages."""
    file, page = split_page(path)
    return page if suffix_of(file) in PAGED_SUFFIXES else None


def xmp_orientation(sidecar: str) -> int | None:
    if os.path.isfile(sidecar):
        with suppress(OSError), open(sidecar, "rb", buffering=0) as opened:
            if found := _XMP_ORIENTATION.search(opened.read(_SIDECAR_BYTES)):
                return int(found[1])
    return None


def sidecar_orientation(file: str, read: Callable[[str], int | None] = xmp_orientation) -> int | None:
    """The EXIF orientation that a photo manager keeps in a file's XMP sidecar.

    `a.xmp` speaks only for a raw file, since the `a.jpg` that was developed from it has been turned already.
    """
    if orientation := read(f"{file}.xmp") or read(f"{file}.XMP"):
        return orientation
    stem, _, suffix = file.rpartition(".")
    return (read(f"{stem}.xmp") or read(f"{stem}.XMP")) if f".{suffix.lower()}" in RAW_SUFFIXES else None


def picture_status(path: StrPath) -> os.stat_result:
    """As `os.stat`, for a picture rather than its file: see `page_status` and `turned_status`."""
    file, page = split_page(path)
    return page_status(turned_status(os.stat(file), sidecar_orientation(file)), page)


def page_status(status: os.stat_result, page: int) -> os.stat_result:
    """Each page has an inode number of its own, by which it is recognised after a rename."""
    return _replaced(status, status.st_ino and status.st_ino ^ ((page - 1) << 48), 0) if page > 1 else status


def turned_status(status: os.stat_result, orientation: int | None) -> os.stat_result:
    """A sidecar's orientation is added to the time of change, so that a new turn counts as a change of the file."""
    return _replaced(status, status.st_ino, orientation) if orientation else status


def _replaced(status: os.stat_result, inode: int, later_ns: int) -> os.stat_result:
    times = {"st_mtime": status.st_mtime, "st_mtime_ns": status.st_mtime_ns}
    return os.stat_result((status.st_mode, inode, *status[2:]), times | {"st_ctime_ns": status.st_ctime_ns + later_ns})
