"""The overlap of two masks, by pycocotools."""

from collections.abc import Sequence

Polygons = Sequence[Sequence[float]]


def mask_iou(first: Polygons, second: Polygons, size_wh: tuple[int, int]) -> float:
    """Each polygon is x1, y1, x2, y2, ... in pixels, and has at least three corners."""
    from pycocotools import mask

    encoded = [mask.merge(mask.frPyObjects([*map(list, polygons)], *size_wh[::-1])) for polygons in (first, second)]
    return float(mask.iou(encoded[:1], encoded[1:], [0])[0, 0])
