"""The default detector: the pipeline's own for its classes, and the box head on a closer look for any other thing."""

from collections.abc import Collection, Sequence

from foveal.boxes import ScoredBox, from_unit, to_boxes
from foveal.models.open_vocabulary import OpenVocabulary
from foveal.models.open_vocabulary.colours import colour_probs, split_colour
from foveal.perception.detector import MIN_SCORE
from foveal.store.closer_look import CloserLook
from foveal.store.features import FeatureStore
from foveal.tasks.detect.base import Detector
from foveal.tasks.detect.classes import class_boxes
from foveal.tasks.search.scoring import text_term
from foveal.threads import unlocked_property


class DefaultDetector(Detector):
    def __init__(self, feature_store: FeatureStore) -> None:
        super().__init__(feature_store)
        self.classes = feature_store.class_names
        self._labels: dict[str, str] = {}

    def label(self, text: str) -> str:
        """A name for one of its classes, such as "people" or "sofa", gives the class's own name."""
        if text in self.classes:
            return text
        if text not in self._labels:
            term = text_term(self.feature_store, text)
            index = term.class_index if term.trained_index is None else term.trained_index
            self._labels[text] = text if index is None else self.classes[index]
        return self._labels[text]

    def scene_classes(self, label: str) -> Collection[str]:
        _, noun = self._colour_and_noun(label)
        trained = self.feature_store.extractor.trained_labels.values()
        if noun in trained:
            return trained  # the others may have filled the scene
        return [noun] if noun in self.classes else []

    def find(self, look: CloserLook, labels: Sequence[str] | None, min_score: float) -> list[ScoredBox]:
        image = _Image(look)
        if labels is None:
            return image.class_boxes
        found = []
        for label in labels:
            colour, noun = self._colour_and_noun(label)
            boxes = [one for one in self._boxes(image, noun, min_score) if one[2] >= min_score]
            found += [(label, box, score) for _, box, score in (_of_colour(look, boxes, colour) if colour else boxes)]
        return found

    def _colour_and_noun(self, label: str) -> tuple[str | None, str]:
        """A red car is a car that is red, but a white blood cell need not be white."""
        colour, rest = split_colour(label)
        if colour is None or label in self.classes:
            return None, label
        if (noun := self.label(rest)) in self.classes:
            return colour, noun
        return None if " " in rest else colour, label

    def _boxes(self, image: "_Image", label: str, min_score: float) -> list[ScoredBox]:
        if label not in self.classes:
            return image.open_boxes(label)
        found = [box for box in image.class_boxes if box[0] == label]
        if found or min_score > 0:
            return found
        return [(label, box, score * MIN_SCORE) for _, box, score in image.open_boxes(label)[:1]]  # however weak


class _Image:
    """What several labels share, each part made when the first of them needs it."""

    def __init__(self, look: CloserLook) -> None:
        self.look = look

    @unlocked_property
    def class_boxes(self) -> list[ScoredBox]:
        return class_boxes(self.look)

    @unlocked_property
    def _open(self) -> OpenVocabulary:
        return OpenVocabulary(self.look)

    def open_boxes(self, label: str) -> list[ScoredBox]:
        unit_boxes, scores = self._open.detect(label)
        boxes = to_boxes(from_unit(unit_boxes, self.look.size_wh))
        return [(label, box, score) for box, score in zip(boxes, scores.tolist(), strict=True)]


def _of_colour(look: CloserLook, found: list[ScoredBox], colour: str) -> list[ScoredBox]:
    probs = colour_probs(look.features, look.image, [box for _, box, _ in found], colour).tolist()
    return [(label, box, min(score, prob)) for (label, box, score), prob in zip(found, probs, strict=True)]
