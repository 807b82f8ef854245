"""Caption files beside an image: XMP, with the IPTC alt-text and description fields, and plain text."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lxml import etree

from foveal.data import xmp
from foveal.data.folders import PHOTO_LIBRARIES, PREVIEW_FOLDERS
from foveal.data.pictures import RAW_SUFFIXES, split_page
from foveal.data.rows import IMAGE_SUFFIXES
from foveal.data.source import Source, reading
from foveal.disk import replacing
from foveal.errors import InputError

FIELDS = {"xmp": ("alt text", "description"), "txt": ("text",)}
MAX_BYTES = 16 * 2**20

# Files that go with an image of the same name, and share its sidecar: a Live Photo's film, edits, sound and notes.
_COMPANIONS = frozenset({"xmp", "txt", "aae", "mov", "mp4", "json", "wav", "thm", "pp3", "dop", "on1", "acr", "xml"})
_PROPERTIES = {"alt text": "Iptc4xmpCore:AltTextAccessibility", "description": "dc:description"}
# Each repeats what a model wrote in its field, so that any later change to the field shows.
_MODEL_PROPERTIES = {"alt text": "foveal:ModelAltText", "description": "foveal:ModelDescription"}
_MODEL_KEYWORDS = "foveal:ModelKeywords"
_CONTROLS = re.compile("[\x00-\x1f\ufffe\uffff]")  # which XMP does not allow
_IMAGE_PROPERTY = "foveal:Image"
_ORIENTATION = "{http://ns.adobe.com/tiff/1.0/}Orientation"
_DEVELOP_SETTINGS = ("{http://ns.adobe.com/camera-raw-settings/", "{http://darktable.sf.net/", _ORIENTATION)


@dataclass(frozen=True)
class Sidecar:
    words: dict[str, str] = field(default_factory=dict)  # in each caption field that is not empty
    by_model: frozenset[str] = frozenset()  # the fields whose words it says are a model's
    image: str | None = None  # the key of the image for which Foveal last wrote it


class SidecarNames:
    """Says which sidecar is an image's own, so that no two images share one. It lists each folder once."""

    def __init__(self) -> None:
        self._folders: dict[Path, dict[str, list[Path]]] = {}

    def of(self, image: Path, kind: str, is_own: Callable[[Path], bool] = lambda sidecar: False) -> Path:
        """The sidecar that exists, or else the name for a new one.

        Photo managers look for `a.jpg.xmp` first, and training tools for `a.txt`. A short name is used while no
        other picture could claim it, or if the sidecar `is_own`, having been written for this one.
        """
        if found := self._existing(image.parent, image.name, kind):
            exact = [path for path in found if path.stem == image.name]
            if exact or len(self._existing(image.parent, image.stem, image.suffix[1:])) == 1:
                return (exact or found)[0]
        short = self.short(image, kind)
        rivals = [
            path
            for path in self._listing(image.parent).get(image.stem.casefold(), ())
            if path.name != image.name
            and (path.suffix.lower() in IMAGE_SUFFIXES if kind == "txt" else path.suffix[1:].lower() not in _COMPANIONS)
        ]
        is_raw = kind == "xmp" and image.suffix.lower() in RAW_SUFFIXES
        if is_raw:  # Lightroom reads only the short name, and gives it to the raw file of a pair
            rivals = [path for path in rivals if path.suffix.lower() in RAW_SUFFIXES]
        if kind == "txt" and image.suffix.lower() == ".pdf":  # `a.txt` is usually the document's whole text
            return image.with_name(f"{image.name}.txt")
        if short and (not rivals or is_own(short)):
            return short
        if (kind == "txt" or is_raw) and not rivals and not _has_image_stem(image):
            return image.with_suffix(f".{kind}")
        return image.with_name(f"{image.name}.{kind}")

    def short(self, image: Path, kind: str) -> Path | None:
        """The sidecar with the short name, if there is one, whichever picture it is for."""
        if _has_image_stem(image) or split_page(image)[1] > 1:
            return None
        found = self._existing(image.parent, image.stem, kind)
        return found[0] if found else None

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


def load_sidecar(path: Path) -> Sidecar:
    """A missing file is an empty sidecar."""
    if not _exists(path):
        return Sidecar()
    if path.suffix.lower() == ".txt":
        return Sidecar({"text": text} if (text := Source(path).text.strip()) else {})
    rdf = load_xmp(path)
    words = {name: found for name, tag in _PROPERTIES.items() if (found := xmp.first(rdf, tag))}
    by_model = frozenset(name for name, text in words.items() if text == xmp.first(rdf, _MODEL_PROPERTIES[name]))
    return Sidecar(words, by_model, xmp.first(rdf, _IMAGE_PROPERTY))


def write_sidecar(
    path: Path,
    words: Mapping[str, str | None],
    *,
    by_model: bool = False,
    image: str | None = None,
    start_from: Path | None = None,
) -> None:
    """Set the given fields, or clear them with None, and leave everything else in the file as it is.

    XMP also records whether the words are `by_model`, and the key of their `image`. A new XMP sidecar that would hide
    another can `start_from` a copy of it.
    """
    exists = _check_writable(path)
    if path.suffix.lower() == ".txt":
        data = f"{words['text']}\n".encode()
    else:
        rdf = load_xmp(path) if exists else _without_develop_settings(start_from) if start_from else xmp.empty()
        try:
            for name, text in words.items():
                xmp.set_translated(rdf, _PROPERTIES[name], text)
                if image:
                    xmp.set_plain(rdf, _MODEL_PROPERTIES[name], text if by_model else None)
                    xmp.set_plain(rdf, _IMAGE_PROPERTY, image)
        except ValueError:
            raise InputError(f"{path}: the caption holds a control character, which XMP does not allow") from None
        data = etree.tostring(rdf.getroottree(), encoding="utf-8") + b"\n"
    with reading(path):
        _save(path, data, exists)


def add_keywords(path: Path, keywords: Sequence[str], hidden: Sequence[str], start_from: Path | None = None) -> None:
    """Add a model's keywords to an XMP sidecar, but for any that were added before and have since been deleted.

    `hidden` are people's keywords elsewhere, which a first list in this sidecar would hide. That list repeats them.
    """
    exists = _check_writable(path)
    rdf = load_xmp(path) if exists else _without_develop_settings(start_from) if start_from else xmp.empty()
    listed = xmp.values(rdf, "dc:subject") or [_CONTROLS.sub(" ", keyword) for keyword in hidden]
    added = xmp.values(rdf, _MODEL_KEYWORDS)
    known = {keyword.casefold() for keyword in (*listed, *added)}
    if new := [keyword for keyword in keywords if keyword.casefold() not in known]:
        xmp.set_bag(rdf, "dc:subject", [*listed, *new])
        xmp.set_bag(rdf, _MODEL_KEYWORDS, [*added, *new])
        with reading(path):
            _save(path, etree.tostring(rdf.getroottree(), encoding="utf-8") + b"\n", exists)


def load_xmp(path: Path) -> Any:
    """An XMP sidecar's rdf:RDF element."""
    data = Source(path).read_bytes() if _exists(path) else b""
    return xmp.parse(data, path) if data.strip() else xmp.empty()


def _check_writable(path: Path) -> bool:
    """Returns whether the sidecar exists."""
    exists = _exists(path)
    if path.is_symlink() or (exists and not os.access(path, os.W_OK)):
        raise InputError(f"{path}: is {'a link' if path.is_symlink() else 'read-only'}, so it is left alone")
    for folder in path.resolve().parents:
        if folder.suffix.lower() in PHOTO_LIBRARIES + PREVIEW_FOLDERS:
            raise InputError(f"{path}: is not written, since {folder.name} belongs to another program")
    return exists


def _save(path: Path, data: bytes, exists: bool) -> None:
    """In one step, and with the owner and the permissions that the file had."""
    before = path.stat() if exists else None
    try:
        with replacing(path) as temporary:
            temporary.write_bytes(data)
            if before:
                shutil.copystat(path, temporary)  # which takes access lists too
                os.utime(temporary)
                if (before.st_uid, before.st_gid) != (temporary.stat().st_uid, temporary.stat().st_gid):
                    os.chown(temporary, before.st_uid, before.st_gid)
    except PermissionError:
        if not before:
            raise
        _rewrite_in_place(path, data)  # only root can give a new file to another account


def _rewrite_in_place(path: Path, data: bytes) -> None:
    """The file is whole after each step, since white space at its end means nothing. A full disk stops the first."""
    with path.open("r+b") as file:
        size = file.seek(0, os.SEEK_END)
        file.write(b"\n" * (len(data) - size))
        file.seek(0)
        file.write(data.ljust(size, b"\n"))
        file.truncate(len(data))


def _without_develop_settings(path: Path) -> Any:
    """A sidecar's fields, but for those that say how to develop and turn the raw file that it may be for."""
    rdf = load_xmp(path)
    for block in rdf.iterfind("*"):
        for name in [name for name in block.attrib if name.startswith(_DEVELOP_SETTINGS)]:
            del block.attrib[name]
        for element in [element for element in block.iterfind("*") if element.tag.startswith(_DEVELOP_SETTINGS)]:
            block.remove(element)
    return rdf


def _has_image_stem(image: Path) -> bool:
    """The short name for `a.jpg.png` would be the long name for `a.jpg`."""
    return Path(image.stem).suffix.lower() in IMAGE_SUFFIXES


def _exists(path: Path) -> bool:
    with reading(path):
        if not path.exists():
            return False
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: a sidecar must be a file of at most {MAX_BYTES >> 20} MB")
    return True
