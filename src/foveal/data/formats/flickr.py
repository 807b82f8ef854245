"""The caption files of Flickr8k and Flickr30k. Kaggle's `captions.txt` is ordinary CSV, and is read as such."""

import logging
import re
from collections.abc import Callable, Iterator
from itertools import islice

from foveal.data.source import HEADER_WITHIN, Record, Source, brief
from foveal.errors import InputError

_TOKEN_START = re.compile(r'[^\t#,;|]+\.\w+ *#\d+"? *\t')
_TOKEN_LINE = re.compile(r'"?([^\t#]+\.\w+) *#\d+"?(?: *\t| |$)([^\t]*)\s*')
_BARS_HEADER = re.compile(r"\s*image_name\s*\| +comment_number\s*\|\s*comment[\s|]*", re.IGNORECASE)
# One row of the published file lacks its second bar.
_BARS_LINE = re.compile(r"([^|]+)\|\s*\d+(?:\s*\||\s)(.*?)\|?")
_SPREADSHEET_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_SPLIT_LISTS = {
    "train": "Flickr_8k.trainImages.txt",
    "val": "Flickr_8k.devImages.txt",
    "test": "Flickr_8k.testImages.txt",
}
# Flickr8k.token.txt has captions for this name, and the data set has no such image.
_NOT_AN_IMAGE = "2258277193_586949ec62.jpg.1"

log = logging.getLogger("foveal")


def _first_match(source: Source, matches: Callable[[str], object]) -> int | None:
    return next((number for number, line in islice(source.lines(), HEADER_WITHIN) if matches(line)), None)


def _captions(source: Source, pattern: re.Pattern[str], form: str, after: int) -> Iterator[Record]:
    for number, line in source.lines():
        if number <= after or not line.strip("| \t") or _BARS_HEADER.fullmatch(line):
            continue
        if not (match := pattern.fullmatch(line)):
            raise InputError(f"{source.at(number)}: expected {form}, got {brief(line)}")
        quoted = _SPREADSHEET_QUOTED.fullmatch(match[2].strip())
        caption = quoted[1].replace('""', '"') if quoted else match[2]
        yield Record(source.at(number), {"image": match[1].strip(), "caption": caption})


def is_tokens(source: Source) -> bool:
    return _first_match(source, _TOKEN_START.match) is not None


def read_tokens(source: Source) -> Iterator[Record]:
    """The split lists of Flickr8k are used if they lie beside the file."""
    lists = {split: listing for split, name in _SPLIT_LISTS.items() if (listing := source.beside(name))}
    splits = {line.strip(): split for split, listing in lists.items() for _, line in listing.lines()}
    first = next(number for number, line in source.lines() if re.search(r"\.\w+ *#\d", line))  # below any title
    stray = None
    for record in _captions(source, _TOKEN_LINE, "name.jpg#0, one tab and a caption", after=first - 1):
        if record.fields["image"] == _NOT_AN_IMAGE:
            stray = stray or record
        else:
            yield Record(record.where, {**record.fields, "split": splits.get(record.fields["image"])})
    if stray:
        log.warning("%s: skipped: %s, which Flickr8k lists but does not have", stray.where, _NOT_AN_IMAGE)


def is_bars(source: Source) -> bool:
    return _first_match(source, _BARS_HEADER.fullmatch) is not None


def read_bars(source: Source) -> Iterator[Record]:
    """Kaggle's `results.csv`. Its quote marks are part of the captions, so a CSV reader would misread it."""
    header = _first_match(source, _BARS_HEADER.fullmatch) or 0
    return _captions(source, _BARS_LINE, "name.jpg| 0| caption", after=header)
