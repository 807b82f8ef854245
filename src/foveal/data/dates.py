"""Dates as EXIF, IPTC, XMP, PNG and PDF spell them, and as programs misspell them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

# The year comes first, so the order is never in doubt. What follows the time, such as a zone, is ignored.
_SEPARATED = re.compile(
    r"(\d{4})(?:[:/.-] ?(\d\d?)(?:[:/.-] ?(\d\d?)(?:[T :]+(\d\d?)[:.-] ?(\d\d?)(?:[:.-] ?(\d\d?))?)?)?)?(?![\d])"
)
_PACKED = re.compile(r"(\d{4})(\d\d)(\d\d)?(?:[T ]?(\d\d):?(\d\d):?(\d\d)?)?(?!\d)")
_NAMED_MONTH = re.compile(r"(?:[a-z]{3},? )?(?:(\d\d?) )?([a-z]{3})[a-z]*\.? +(?:(\d\d?),? )?(?:[\d:]+ )?(\d{4})\b")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_UNSET = ("1970-01-01T00:00:00", "1904-01-01T00:00:00")  # what clocks say that count from zero


def parse_date(written: object) -> str | None:
    """The local time in ISO form, or None for a blank or impossible one. A bare year or month stays bare."""
    text = (written.decode("latin-1") if isinstance(written, bytes) else str(written)).strip("\0 \t\r\n")
    text = text.removeprefix("D:")  # as in a PDF
    if found := _SEPARATED.match(text) or _PACKED.match(text):
        year, month, day, *time = (int(part or 0) for part in found.groups())
    elif (found := _NAMED_MONTH.match(text.lower())) and found[2] in _MONTHS:
        year, month, day, time = int(found[4]), _MONTHS.index(found[2]) + 1, int(found[1] or found[3] or 0), []
    else:
        return None
    for hour_minute_second in (time, []):  # a day is still a day if its time is 24:00:00
        with suppress(ValueError):
            parsed = datetime(year, month or 1, day or 1, *hour_minute_second).isoformat()  # type: ignore[arg-type]
            if year <= 1000 or (day and parsed in _UNSET):
                return None
            return parsed if month and day else parsed[: len("1962-05" if month else "1962")]
    return None


def first_date(written: Iterable[object]) -> str | None:
    return next(filter(None, map(parse_date, written)), None)
