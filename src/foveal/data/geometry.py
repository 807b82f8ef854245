"""The upright boxes around the shapes that labelling tools draw. Angles are in degrees, clockwise on the screen."""

import math
from collections.abc import Iterable

from foveal.boxes import Box
from foveal.data.source import Record, brief

Point = tuple[float, float]

FRACTION_LIMIT = 1.05  # a fraction of the image may run a little beyond its edge
UNCLEAR_ANGLES = ("angle", "theta")  # tools disagree on their unit


def bounds(points: Iterable[Point]) -> Box:
    xs, ys = zip(*points, strict=True)
    return round(min(xs), 3), round(min(ys), 3), round(max(xs), 3), round(max(ys), 3)


def around(x: float, y: float, width: float, height: float) -> Box:
    """The box with this centre and size."""
    return bounds([(x - width / 2, y - height / 2), (x + width / 2, y + height / 2)])


def turned(box: Box, degrees: float, pivot: Point | None = None) -> Box:
    """The bounds of a box that is turned about a pivot, which is its centre by default."""
    if not degrees:
        return box
    x1, y1, x2, y2 = box
    x0, y0 = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    corners = [(x - x0, y - y0) for x in (x1, x2) for y in (y1, y2)]
    return bounds((x0 + x * cos - y * sin, y0 + x * sin + y * cos) for x, y in corners)


def ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float) -> Box:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return around(x, y, 2 * math.hypot(radius_x * cos, radius_y * sin), 2 * math.hypot(radius_x * sin, radius_y * cos))


def outline(record: Record, numbers: Iterable[object]) -> Box:
    """The bounds of the points x, y, x, y and so on."""
    try:
        values = [float(number) for number in numbers]  # type: ignore[arg-type]
        if all(map(math.isfinite, values)):
            return bounds(zip(values[::2], values[1::2], strict=True))
    except (TypeError, ValueError, OverflowError):
        pass
    raise record.error("an outline must be pairs of finite numbers")


def stated_rotation(record: Record) -> float:
    """A box's `rotation` about its centre, as CVAT writes it. An angle under another name is refused, not dropped."""
    for key in UNCLEAR_ANGLES:
        if (value := record.fields.get(key)) and str(value).strip("-0.,"):
            raise record.error(
                f"the box has the {key} {brief(value)}, whose meaning is unclear; name it 'rotation' if it turns the "
                "box about its centre in degrees, or else give it another name"
            )
    return record.number("rotation", 0) if record.fields.get("rotation") else 0
