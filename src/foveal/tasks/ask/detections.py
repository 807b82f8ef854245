"""What the detector knows better than the language model: where things are."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from foveal.answers import Evidence
from foveal.boxes import centres, to_box, to_unit
from foveal.scenes import Scene
from foveal.text.mentions import classes_of, detections
from foveal.text.words import split_words

SURE = 0.9  # the confidence of a detection that a position may rest on
RIVAL = 0.5  # and of a second one, which makes "the cup" ambiguous
CLEAR = 0.05  # how far apart two centres must be, as a share of the image

_THING = r"(?:the|this|that|a|an) (?P<{}>\w+(?: \w+)??)"
_SUBJECT, _OTHER = _THING.format("subject"), _THING.format("other")
_PICTURE = r"(?: (?:of|in) (?:the|this) (?:picture|photo|photograph|image|frame))?"
_SIDE = r"(?:(?:on|to|at|in) the )?(?:left|right)(?: side| half)?"
_WAYS = rf"(?P<ways>{_SIDE}(?: or (?:the )?{_SIDE})?|(?:above|below)(?: or (?:above|below))?)"
_POSITIONS = [
    re.compile(pattern)
    for pattern in (
        rf"(?:on )?(?:which|what) side{_PICTURE} is {_SUBJECT}(?: on)?{_PICTURE}",
        rf"(?:on )?(?:which|what) side of {_OTHER} is {_SUBJECT}(?: on)?",
        rf"is {_SUBJECT} {_WAYS}{_PICTURE}",
        rf"is {_SUBJECT} {_WAYS}(?: of)? {_OTHER}",
    )
]


@dataclass(frozen=True)
class Position:
    """A question about where one thing is in the picture, or relative to another, as the viewer sees them."""

    things: tuple[frozenset[str], ...]  # the classes that each may have
    ways: tuple[str, ...]  # one for a yes-or-no question, and otherwise two

    @classmethod
    def parse(cls, question: str, class_names: Collection[str]) -> "Position | None":
        text = " ".join(split_words(question))
        for pattern in _POSITIONS:
            parts = found.groupdict() if (found := pattern.fullmatch(text)) else {}
            things = tuple(classes_of(parts[key], class_names) for key in ("subject", "other") if key in parts)
            ways = tuple(re.findall("left|right|above|below", parts.get("ways", "left or right")))
            if things and all(things) and (len(things) == 2 or ways[0] in ("left", "right")):
                return cls(things, ways)
        return None

    def answer(self, scene: Scene) -> tuple[str, float, list[Evidence]] | None:
        """None unless each thing is found once and surely, and the two are clearly apart."""
        found = [
            [index for index in detections(scene, classes) if scene.scores[index] >= RIVAL] for classes in self.things
        ]
        if any(len(own) != 1 or scene.scores[own[0]] < SURE for own in found):
            return None
        regions, axis = [own[0] for own in found], int(self.ways[0] in ("above", "below"))
        first, second, *_ = *centres(to_unit(scene.boxes[regions], scene.size_wh))[:, axis], 0.5
        if abs(first - second) < CLEAR:
            return None
        way = (("left", "right"), ("above", "below"))[axis][int(first > second)]
        text = way if len(self.ways) == 2 else "yes" if way in self.ways else "no"
        return text, float(scene.scores[regions].prod()), shown(scene, regions)


def counted_regions(scene: Scene, classes: Collection[str], count: int) -> list[Evidence]:
    """The surest detections, up to as many as the language model counted."""
    return shown(scene, [index for index in detections(scene, classes)[:count] if scene.scores[index] >= RIVAL])


def shown(scene: Scene, regions: Sequence[int]) -> list[Evidence]:
    return [
        Evidence("region", scene.labels[index] or "", to_box(scene.boxes[index]), round(float(scene.scores[index]), 3))
        for index in regions
    ]
