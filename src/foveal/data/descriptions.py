"""All that a file and its sidecars say of a picture: its titles, captions, keywords and date."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from foveal.data import xmp
from foveal.data.dates import first_date
from foveal.data.metadata import Blocks, decode_text, embedded_blocks, words_in
from foveal.data.sidecars import SidecarNames, load_sidecar, load_xmp
from foveal.data.takeout import Takeout, read_takeout, takeout_names
from foveal.errors import InputError

log = logging.getLogger("foveal")

MAX_CHARACTERS = 10_000  # of one text
MAX_TEXTS = 1000  # of one kind

_EXIF_MODIFIED, _EXIF_ORIGINAL, _EXIF_DIGITISED = 0x0132, 0x9003, 0x9004
_IPTC_CREATED, _IPTC_DIGITISED = ((2, 55), (2, 60)), ((2, 62), (2, 63))  # a date, and its time
_IPTC_TITLES = (2, 5), (2, 105)
_IPTC_NAMES = (2, 80), (2, 90), (2, 92), (2, 95), (2, 101)  # the photographer, and the place from city to country
_XMP_NAMES = (
    "Iptc4xmpExt:PersonInImage", "lr:hierarchicalSubject", "digiKam:TagsList", "dc:creator", "Iptc4xmpCore:Location",
    "photoshop:City", "photoshop:State", "photoshop:Country",
)  # fmt: skip
_FACE_NAMES = "mwg-rs:Name", "MPReg:PersonDisplayName"


@dataclass(frozen=True)
class FileDescription:
    titles: tuple[str, ...] = ()
    captions: tuple[str, ...] = ()  # the one that a photo manager would show comes first
    keywords: tuple[str, ...] = ()  # with the names of people and places
    taken: str | None = None  # in ISO form


class DescriptionReader:
    """For one pass over some files, since it lists each folder once. A sidecar that cannot be read is reported."""

    def __init__(self) -> None:
        self._names = SidecarNames()
        self._json_names = lru_cache(16)(_json_names)

    def read(self, image: Path, raw_twins: Sequence[Path] = ()) -> FileDescription:
        """A JPEG's own words and date come before those of the raw files that it stands for."""
        files, takeout = (image, *raw_twins), self._takeout(image)
        sidecars = [blocks for file in files for blocks in self._xmp_sidecars(file)]
        embedded = list(map(embedded_blocks, files))
        every = [*sidecars, *embedded]
        words = [words_in(blocks) for blocks in every]
        titles = [one.title for one in words] + _found(every, ("dc:title", "photoshop:Headline"), _IPTC_TITLES)
        captions = [*(one.description for one in words), takeout.description, *self._plain_caption(image)]
        captions += [one.alt_text for one in words]
        captions += [text for blocks in every for text in xmp.values(blocks.xmp, "dc:description")[1:]]  # translations
        by_model = {text for blocks in sidecars for text in xmp.values(blocks.xmp, "foveal:ModelDescription")}
        keywords = [keyword for one in words for keyword in one.keywords] + _found(every, _XMP_NAMES, _IPTC_NAMES)
        keywords += [name for blocks in every for tag in _FACE_NAMES for name in xmp.nested(blocks.xmp, tag)]
        return FileDescription(
            _distinct(titles),
            _distinct(sorted(captions, key=by_model.__contains__)),
            _distinct([*keywords, *takeout.people]),
            first_date(_dates(every, embedded[0], takeout)),
        )

    def _xmp_sidecars(self, image: Path) -> Iterator[Blocks]:
        """Its own, and the one with the short name, which a raw file shares with its JPEG."""
        with suppress(InputError):
            for path in dict.fromkeys([self._names.of(image, "xmp"), self._names.short(image, "xmp")]):
                with _reported():
                    if path and path.exists():
                        yield Blocks(xmp=load_xmp(path))

    def _plain_caption(self, image: Path) -> list[str]:
        """A text file that is mostly numbers holds boxes, as YOLO's and KITTI's do."""
        with _reported():
            text = load_sidecar(self._names.of(image, "txt")).words.get("text", "")[:MAX_CHARACTERS]
            if sum(map(str.isalpha, text)) > sum(map(str.isdigit, text)):
                return [text]
        return []

    def _takeout(self, image: Path) -> Takeout:
        if present := self._json_names(image.parent):
            for name in takeout_names(image.name):
                if name.lower() in present and (found := read_takeout(image.with_name(present[name.lower()]))):
                    return found
        return Takeout()


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        log.warning("a sidecar's words are not searched: %s", error)


def _dates(every: list[Blocks], own: Blocks, takeout: Takeout) -> Iterator[object]:
    """When the picture was taken, or else digitised, or else last changed. Sidecars come first for each.

    Within a file the order is the Metadata Working Group's: EXIF, then XMP, then IPTC. IPTC goes before XMP if a
    program that knew no XMP has changed it, which its stored digest shows.
    """
    for exif_tag, (day, time), properties in (
        (_EXIF_ORIGINAL, _IPTC_CREATED, ("photoshop:DateCreated", "exif:DateTimeOriginal")),
        (_EXIF_DIGITISED, _IPTC_DIGITISED, ("xmp:CreateDate", "exif:DateTimeDigitized", "dc:date")),
    ):
        for blocks in every:
            iptc = " ".join(decode_text(blocks.iptc.get(key)) for key in (day, time))
            in_xmp = [xmp.first(blocks.xmp, name) for name in properties]
            yield blocks.exif.get(exif_tag)
            yield from (iptc, *in_xmp) if blocks.iptc_is_newer else (*in_xmp, iptc)
    yield own.text.get("Creation Time")
    yield takeout.taken
    yield own.exif.get(_EXIF_MODIFIED)
    yield xmp.first(own.xmp, "xmp:ModifyDate")  # a sidecar's is only when the sidecar was written


def _found(every: list[Blocks], properties: Iterable[str], keys: Iterable[tuple[int, int]]) -> list[str]:
    in_xmp = [text for blocks in every for name in properties for text in xmp.values(blocks.xmp, name)]
    return in_xmp + [decode_text(blocks.iptc.get(key)) for blocks in every for key in keys]


def _distinct(texts: Iterable[str | None]) -> tuple[str, ...]:
    cut = (text[:MAX_CHARACTERS].encode(errors="replace").decode() for text in texts if text)  # JSON allows surrogates
    return tuple(dict.fromkeys(cut))[:MAX_TEXTS]


def _json_names(folder: Path) -> dict[str, str]:
    """By their lower case."""
    with suppress(OSError):
        return {name.lower(): name for name in os.listdir(folder) if name.lower().endswith(".json")}
    return {}
