"""The words that people have put in an image file or its XMP sidecar, from EXIF, IPTC and XMP alike.

Pillow finds those three blocks in each format. Exiv2 would read more, but its licence is the GPL.
"""

import hashlib
import io
import re
import struct
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image, IptcImagePlugin, PngImagePlugin
from PIL.ImageFile import ImageFile

from foveal.data import xmp
from foveal.data.headers import RAW_HEADER_BYTES, open_header, raw_tags
from foveal.data.pictures import PDFIUM_LOCK, RAW_SUFFIXES, suffix_of
from foveal.data.sidecars import load_xmp
from foveal.errors import InputError

SCANNED_BYTES = 2**20  # at each end of a file in whose format Pillow finds no XMP

_Tag = ExifTags.Base
_IPTC_TITLE, _IPTC_KEYWORDS, _IPTC_HEADLINE, _IPTC_CAPTION = (2, 5), (2, 25), (2, 105), (2, 120)
_PHOTOSHOP_IPTC = b"8BIM\x04\x04\0\0"
_IPTC_RESOURCE, _IPTC_DIGEST_RESOURCE = 0x0404, 0x0425
_PNG_METADATA = (b"tEXt", b"zTXt", b"iTXt", b"eXIf")
_JP2_EXIF, _JP2_IPTC = b"JpgTiffExif->JP2", bytes.fromhex("33c7a4d2b81d4723a0baf1a3e097ad38")
_PACKET = re.compile(rb"<x:xmpmeta\b.*?</x:xmpmeta>", re.DOTALL)
# What cameras and programs write where a caption belongs.
_FILLER = re.compile(
    r"(.* )?digital (still )?camera|sony dsc|default|untitled|screenshot|(jpeg|camera|dcim)([\\/].*)?|cof|dav|mde|rbt"
    r"|ptr|sdr|hdr(pl)?|smart|edf|fbt|nor|oznor|bmd|bsh|rpt|created with (the )?gimp|processed with .*|exif_jpeg_\w+"
    r"|<.*>|\{.*\}|\w+\s?[=:]\s?[\d.-]+\s?;.*|(imagej|shape)=.*|[\W_0]*",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True)
class Metadata:
    title: str | None = None
    description: str | None = None
    alt_text: str | None = None
    keywords: tuple[str, ...] = ()

    def over(self, other: "Metadata") -> "Metadata":
        """These values, and the other's where these are empty."""
        return Metadata(**{each.name: getattr(self, each.name) or getattr(other, each.name) for each in fields(self)})


@dataclass
class Blocks:
    """A file's metadata as it is stored. What is damaged is left out."""

    exif: dict[int, Any] = field(default_factory=dict)  # the main tags, and those of the EXIF directory
    iptc: dict[tuple[int, int], Any] = field(default_factory=dict)
    xmp: Any = field(default_factory=xmp.empty)
    text: dict[str, str] = field(default_factory=dict)  # a PNG's or a PDF's own fields
    iptc_is_newer: bool = False  # a program that knew no XMP has changed the IPTC block


def read_metadata(path: Path, sidecar: Path | None = None) -> Metadata:
    """An image file's metadata, under that of its XMP `sidecar`."""
    embedded = words_in(embedded_blocks(path))
    with suppress(InputError):  # a damaged sidecar is reported when it is to be written
        return words_in(Blocks(xmp=load_xmp(sidecar))).over(embedded) if sidecar else embedded
    return embedded


def embedded_blocks(path: Path) -> Blocks:
    with suppress(Exception), open_header(path) as opened:  # decoders raise many kinds of error
        return _blocks(path, opened)
    blocks = Blocks()
    with suppress(OSError, InputError):  # a raw file or a PDF, which Pillow cannot open
        if suffix_of(path) == ".pdf":
            blocks.text = _pdf_fields(path)
        elif suffix_of(path) in RAW_SUFFIXES:
            with path.open("rb") as file:
                blocks.exif = raw_tags(file.read(RAW_HEADER_BYTES))
        blocks.xmp = xmp.parse(_scan_for_packet(path), path)
    return blocks


def _blocks(path: Path, image: ImageFile) -> Blocks:
    blocks = Blocks()
    with suppress(Exception):
        if image.format == "PNG":
            _read_png_chunks(path, image, blocks)
        elif image.format == "JPEG2000":
            _read_jp2_boxes(path, image, blocks)
    with suppress(Exception):
        exif = Image.Image.getexif(image) if image.format == "PNG" else image.getexif()  # a PNG's own would decode it
        blocks.exif |= exif
        blocks.exif |= exif.get_ifd(ExifTags.IFD.Exif)
    with suppress(Exception):
        blocks.iptc = IptcImagePlugin.getiptcinfo(image) or blocks.iptc or _iptc_of_png(blocks.text)
        resources = image.info.get("photoshop", {})
        if digest := resources.get(_IPTC_DIGEST_RESOURCE):
            blocks.iptc_is_newer = digest != hashlib.md5(resources[_IPTC_RESOURCE], usedforsecurity=False).digest()
    with suppress(Exception):
        packet = image.info.get("xmp") or _raw_profile(blocks.text, "xmp")
        if not packet and image.format in ("GIF", "JPEG2000"):
            packet = _scan_for_packet(path)
        if packet:
            data = packet.encode() if isinstance(packet, str) else packet
            blocks.xmp = xmp.parse(data.rstrip(b"\0 "), path)  # some cameras pad it with zeros
    return blocks


def words_in(blocks: Blocks) -> Metadata:
    """XMP comes before IPTC, and that before EXIF, where cameras leave their fillers."""
    camera = {decode_text(blocks.exif.get(tag)).casefold() for tag in (_Tag.Make, _Tag.Model, _Tag.Software)}

    def first(*texts: object) -> str | None:
        decoded = (text for text in map(decode_text, texts) if text and text.casefold() not in camera)
        return next((text for text in decoded if not _FILLER.fullmatch(text)), None)

    def windows(tag: int) -> str:
        return bytes(blocks.exif.get(tag) or b"").decode("utf-16-le", "replace").strip("\0")

    title = xmp.first(blocks.xmp, "dc:title") or first(
        xmp.first(blocks.xmp, "photoshop:Headline"),
        *map(blocks.iptc.get, (_IPTC_TITLE, _IPTC_HEADLINE)),
        windows(_Tag.XPTitle),
        blocks.text.get("Title"),
    )
    description = first(
        xmp.first(blocks.xmp, "dc:description"),
        blocks.iptc.get(_IPTC_CAPTION),
        blocks.exif.get(_Tag.ImageDescription),
        *(xmp.first(blocks.xmp, name) for name in ("tiff:ImageDescription", "exif:UserComment")),
        _user_comment(blocks.exif.get(_Tag.UserComment)),
        windows(_Tag.XPComment),
        blocks.text.get("Description"),
    )
    listed = blocks.iptc.get(_IPTC_KEYWORDS) or []
    keywords = [*xmp.values(blocks.xmp, "dc:subject"), *(listed if isinstance(listed, list) else [listed])]
    keywords += [*windows(_Tag.XPKeywords).split(";"), *re.split("[,;]", blocks.text.get("Keywords", ""))]
    alt_text = xmp.first(blocks.xmp, "Iptc4xmpCore:AltTextAccessibility")
    return Metadata(title, description, alt_text, tuple(dict.fromkeys(filter(None, map(decode_text, keywords)))))


def decode_text(value: object) -> str:
    """Programs write UTF-8 or Latin-1 where the standards ask for ASCII, and Pillow takes EXIF's for Latin-1."""
    if isinstance(value, list | tuple):
        return " ".join(map(decode_text, value)).strip()
    if not isinstance(value, str | bytes):
        return ""
    text = value.decode("latin-1") if isinstance(value, bytes) else value
    with suppress(UnicodeError):
        text = text.encode("latin-1").decode()
    return text.replace("\0", " ").strip()


def _user_comment(value: object) -> object:
    """Its first eight bytes name its encoding. Unicode's byte order is not stated, so the likelier one is taken."""
    if not isinstance(value, bytes):
        return value
    if not value.startswith(b"UNICODE\0"):
        return value[8:] if value.startswith(b"ASCII\0") else None
    big_endian = value[8::2].count(0) > value[9::2].count(0)
    return value[8:].decode("utf-16-be" if big_endian else "utf-16-le", "replace")


def _read_png_chunks(path: Path, image: ImageFile, blocks: Blocks) -> None:
    """Metadata may follow the pixels, which Pillow would decode on its way there."""
    with path.open("rb") as file:
        stream = PngImagePlugin.PngStream(file)
        blocks.text = stream.im_text
        file.seek(8)
        while (chunk := stream.read())[0] != b"IEND":
            if chunk[0] in _PNG_METADATA:
                stream.call(*chunk)
                image.info.update(stream.im_info)
            file.seek(chunk[1] + chunk[2] + 4)


def _read_jp2_boxes(path: Path, image: ImageFile, blocks: Blocks) -> None:
    """Each block is in a box of the type `uuid`, which Pillow passes over."""
    with path.open("rb") as file:
        while (header := struct.unpack(">I4s", file.read(8)))[0] >= 8:
            end = file.tell() + header[0] - 8
            if header[1] == b"uuid":
                uuid, data = file.read(16), file.read(min(max(header[0] - 24, 0), SCANNED_BYTES))
                if uuid == _JP2_EXIF:
                    image.info["exif"] = data
                elif uuid == _JP2_IPTC:
                    blocks.iptc = _parse_iptc(data)
            file.seek(end)


def _pdf_fields(path: Path) -> dict[str, str]:
    """Under the names that a PNG has for them."""
    import pypdfium2

    names = {"Title": "Title", "Subject": "Description", "Keywords": "Keywords", "CreationDate": "Creation Time"}
    with PDFIUM_LOCK, suppress(pypdfium2.PdfiumError, UnicodeError), closing(pypdfium2.PdfDocument(path)) as document:
        return {name: document.get_metadata_value(key) for key, name in names.items()}
    return {}


def _raw_profile(text: dict[str, str], name: str) -> bytes:
    """ImageMagick and ExifTool put a block in a PNG as hexadecimal text, after its name and its length."""
    return bytes.fromhex("".join(text.get(f"Raw profile type {name}", "").split()[2:]))


def _iptc_of_png(text: dict[str, str]) -> dict[tuple[int, int], Any]:
    return _parse_iptc(_raw_profile(text, "iptc") or _raw_profile(text, "8bim"))


def _parse_iptc(data: bytes) -> dict[tuple[int, int], Any]:
    if _PHOTOSHOP_IPTC in data:
        data = data.partition(_PHOTOSHOP_IPTC)[2][4:]
    found: dict[tuple[int, int], Any] = {}
    for key, value in _iptc_records(io.BytesIO(data)):
        found.setdefault(key, []).append(value)
    return found


def _iptc_records(stream: io.BytesIO) -> Iterator[tuple[tuple[int, int], bytes]]:
    while len(header := stream.read(5)) == 5 and header[0] == 0x1C:
        record, number, size = struct.unpack(">xBBH", header)
        yield (record, number), stream.read(size)


def _scan_for_packet(path: Path) -> bytes:
    with path.open("rb") as file:
        start = file.read(SCANNED_BYTES)
        file.seek(max(file.tell(), path.stat().st_size - SCANNED_BYTES))
        data = start + file.read()
    found = _PACKET.match(data, max(0, data.find(b"<x:xmpmeta")))
    return found[0] if found else b""
