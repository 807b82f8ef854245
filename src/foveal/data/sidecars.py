"""Caption files beside an image: XMP, with the IPTC alt-text and description fields, and plain text."""

import contextlib
import os
import shutil
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lxml import etree
from PIL import IptcImagePlugin

from foveal.data.headers import open_header
from foveal.data.rows import IMAGE_SUFFIXES
from foveal.data.source import Source, reading
from foveal.disk import replacing
from foveal.errors import InputError

FIELDS = {"xmp": ("alt text", "description"), "txt": ("text",)}
MAX_BYTES = 16 * 2**20

_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_PROPERTIES = {
    "alt text": ("Iptc4xmpCore", "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/", "AltTextAccessibility"),
    "description": ("dc", "http://purl.org/dc/elements/1.1/", "description"),
}
_EMPTY_PACKET = (
    '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">\n'
    f' <rdf:RDF xmlns:rdf="{_RDF[1:-1]}">\n </rdf:RDF>\n</x:xmpmeta><?xpacket end="w"?>'
).encode()
_IPTC_CAPTION = (2, 120)


class SidecarNames:
    """Says which sidecar is an image's own, so that no two images share one. It lists each folder once."""

    def __init__(self) -> None:
        self._folders: dict[Path, dict[str, list[Path]]] = {}

    def of(self, image: Path, kind: str) -> Path:
        """The sidecar that exists, or else the name for a new one.

        Photo managers look for `a.jpg.xmp` first, and training tools for `a.txt`. A short name is used only while
        no other file could claim it; for XMP that includes a raw file or a video.
        """
        if found := self._existing(image.parent, image.name, kind):
            exact = [path for path in found if path.stem == image.name]
            if exact or len(self._existing(image.parent, image.stem, image.suffix[1:])) == 1:
                return (exact or found)[0]
        rivals = [
            path
            for path in self._listing(image.parent).get(image.stem.casefold(), ())
            if path.name != image.name
            and (path.suffix.lower() in IMAGE_SUFFIXES if kind == "txt" else path.suffix[1:].lower() not in FIELDS)
        ]
        # The short name for `a.jpg.png` would be the long name for `a.jpg`.
        if not rivals and Path(image.stem).suffix.lower() not in IMAGE_SUFFIXES:
            if found := self._existing(image.parent, image.stem, kind):
                return found[0]
            if kind == "txt":
                return image.with_suffix(".txt")
        return image.with_name(f"{image.name}.{kind}")

    def _existing(self, folder: Path, stem: str, suffix: str) -> list[Path]:
        alike = self._listing(folder).get(stem.casefold(), ())
        return [path for path in alike if path.suffix[1:].lower() == suffix.lower()]

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._folders:
            by_stem = defaultdict(list)
            with reading(folder):
                for path in sorted(folder.iterdir()):
                    by_stem[path.stem.casefold()].append(path)
            self._folders[folder] = by_stem
        return self._folders[folder]


def read_sidecar(path: Path) -> dict[str, str]:
    """The words in each of a sidecar's caption fields. Empty fields, and a missing file, give nothing."""
    if not _exists(path):
        return {}
    if path.suffix.lower() == ".txt":
        return {"text": text} if (text := Source(path).text.strip()) else {}
    return _xmp_words(_load_xmp(path))


def write_sidecar(path: Path, words: Mapping[str, str]) -> None:
    """Set the given fields, and leave everything else in the file as it is."""
    exists = _exists(path)
    if path.is_symlink() or (exists and not os.access(path, os.W_OK)):
        raise InputError(f"{path}: is {'a link' if path.is_symlink() else 'read-only'}, so it is left alone")
    if path.suffix.lower() == ".txt":
        data = f"{words['text']}\n".encode()
    else:
        rdf = _load_xmp(path) if exists else _parse_xmp(_EMPTY_PACKET, path)
        try:
            for field, text in words.items():
                _set_property(rdf, field, text)
        except ValueError:
            raise InputError(f"{path}: the caption holds a control character, which XMP does not allow") from None
        data = etree.tostring(rdf.getroottree(), encoding="utf-8") + b"\n"
    with reading(path), replacing(path) as temporary:
        temporary.write_bytes(data)
        if exists:
            shutil.copymode(path, temporary)


def embedded_fields(image: Path) -> set[str]:
    """The caption fields filled inside the image file itself. A sidecar's would hide them in a photo manager."""
    fields: set[str] = set()
    with contextlib.suppress(Exception), open_header(image) as opened:  # damaged metadata holds no words to hide
        caption = (IptcImagePlugin.getiptcinfo(opened) or {}).get(_IPTC_CAPTION)
        if isinstance(caption, bytes) and caption.strip(b"\0 "):
            fields.add("description")
        if packet := opened.info.get("xmp"):
            fields.update(_xmp_words(_parse_xmp(packet.rstrip(b"\0 "), image)))  # some cameras pad it with zeros
    return fields


def _exists(path: Path) -> bool:
    with reading(path):
        if not path.exists():
            return False
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: a sidecar must be a file of at most {MAX_BYTES >> 20} MB")
    return True


def _load_xmp(path: Path) -> Any:
    data = Source(path).read_bytes()
    return _parse_xmp(data if data.strip() else _EMPTY_PACKET, path)


def _parse_xmp(data: bytes, path: Path) -> Any:
    """The packet's rdf:RDF element."""
    try:
        root = etree.fromstring(data.lstrip(), etree.XMLParser(resolve_entities=False, no_network=True))
    except etree.XMLSyntaxError as error:
        raise InputError(f"{path}: not valid XMP: {error.msg}") from None
    rdf = next(root.iter(f"{_RDF}RDF"), None)
    if rdf is None or root.getroottree().docinfo.doctype:
        raise InputError(f"{path}: not valid XMP: it has {'no rdf:RDF element' if rdf is None else 'a DOCTYPE'}")
    return rdf


def _tag(field: str) -> str:
    _, namespace, name = _PROPERTIES[field]
    return f"{{{namespace}}}{name}"


def _text(element: Any) -> str:
    return "".join(element.itertext()).strip()


def _xmp_words(rdf: Any) -> dict[str, str]:
    words = {}
    for field in _PROPERTIES:
        # The standard form is a list of translations, but some programs write an attribute or bare text.
        texts = [block.get(_tag(field), "").strip() for block in rdf.iterfind("*")]
        for element in rdf.iterfind(f"*/{_tag(field)}"):
            items = sorted(element.iter(f"{_RDF}li"), key=lambda item: item.get(_LANGUAGE) != "x-default")
            texts += map(_text, items or [element])
        if text := next(filter(None, texts), None):
            words[field] = text
    return words


def _set_property(rdf: Any, field: str, text: str) -> None:
    """Set a field's default language, and the item that repeats it. Other translations stay."""
    tag = _tag(field)
    for block in rdf.iterfind("*"):
        block.attrib.pop(tag, None)
        for element in block.findall(tag):
            if element.find(f"{_RDF}Alt") is None:
                block.remove(element)
    choices = rdf.find(f"*/{tag}/{_RDF}Alt")
    if choices is None:
        prefix, namespace, _ = _PROPERTIES[field]
        about = next((block.get(f"{_RDF}about", "") for block in rdf.iterfind("*")), "")  # all blocks must agree
        block = etree.SubElement(rdf, f"{_RDF}Description", {f"{_RDF}about": about}, nsmap={prefix: namespace})
        choices = etree.SubElement(etree.SubElement(block, tag), f"{_RDF}Alt")
        block.tail = "\n "
    items = choices.findall(f"{_RDF}li")
    default = next((item for item in items if item.get(_LANGUAGE, "x-default") == "x-default"), None)
    if default is None:
        default = etree.SubElement(choices, f"{_RDF}li", {_LANGUAGE: "x-default"})
        choices.insert(0, default)
    old = _text(default)
    for item in [default, *(item for item in items if old and _text(item) == old)]:
        item.text = text
