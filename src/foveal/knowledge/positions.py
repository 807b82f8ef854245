"""Where named entities stand among one another, in words. This does not import torch."""

from collections.abc import Sequence

from foveal.boxes import centres
from foveal.data.rows import NamedEntity

ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
SIDES = {"left": (0, 1), "right": (0, -1), "top": (1, 1), "bottom": (1, -1)}  # the axis, and which way it counts


def distance_from(side: str, entity: NamedEntity) -> float:
    """How far a box's centre is from a side, up to a constant."""
    assert entity.box
    axis, sign = SIDES[side]
    return sign * float(centres(entity.box)[0, axis])


def positions(entities: Sequence[NamedEntity]) -> dict[str, NamedEntity]:
    """Who is at `left`, `second from left`, `middle` and so on. A position that two share is left out."""
    boxed = [entity for entity in dict.fromkeys(entities) if entity.box]
    found = {}
    for side in SIDES:
        distances = [distance_from(side, entity) for entity in boxed]
        for entity, distance in zip(boxed, distances, strict=True):
            rank = sum(other < distance for other in distances)
            if rank < len(ORDINALS) and distances.count(distance) == 1:
                found[f"{ORDINALS[rank]} from {side}" if rank else side] = entity
                if side == "left" and 2 * rank + 1 == len(boxed):
                    found["middle"] = entity
    return found
