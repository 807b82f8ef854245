"""The boxes that a phrase may mean: the scene's regions, detections of a thing outside the classes, and groups.

Boxes here are fractions of the image. G patches, R candidates, C classes of the detector, D features.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from foveal.boxes import Floats, area, as_boxes, grid_boxes, hull, intersection, to_unit
from foveal.data.rows import Object
from foveal.models.open_vocabulary import OpenVocabulary
from foveal.perception.image import ImageSource
from foveal.scenes import Grid, Scene
from foveal.store.closer_look import CloserLook
from foveal.text.grammar import Phrase, parse
from foveal.text.lexicon import COLOURS, FUNCTION_WORDS, NUMBER_OF, PEOPLE, PLACES, WORN, word_set
from foveal.text.phrases import noun_phrases
from foveal.text.words import singular

if TYPE_CHECKING:
    from foveal.store.features import FeatureStore

# With the detector's classes, these compete with a phrase for each patch.
BACKGROUND = (
    *("sky", "grass", "water", "ground", "floor", "wall", "road", "tree", "building", "sand", "snow", "rock", "fence"),
    *("field", "mountain", "window", "ceiling", "table", "cloth", "shirt", "pants", "hair", "face", "hand", "food"),
    "background",
)
SHARPNESS = 60.0  # of that competition, on cosines
SAME_MEANING = 0.9  # a word with this cosine to the phrase is no rival
BLUR = 0.6  # in patches
HOT = 0.45  # of the heat map's peak
MAX_DETECTIONS = 8  # of a thing outside the classes
PEER = 0.5  # the least score of a detection other than the best
CONFIDENT = 0.7
MIN_CROP = 0.015  # of the image's area
NEAR = word_set("by near next beside against closest nearest under below above behind front at")
VIEWPOINTS = word_set("camera frame viewer")  # "closest to the camera" names nothing in the picture
NEGATIONS = word_set("no not without away farthest furthest")


class Mention(NamedTuple):
    """A thing besides the subject, such as the window in "the chair by the window"."""

    query: "GroundingQuery"
    near: bool  # the subject is said to be near it


@dataclass(frozen=True, eq=False)
class GroundingQuery:
    """A phrase with its vectors."""

    phrase: Phrase
    vector: Floats  # D: the whole phrase
    thing: Floats  # D: its subject alone
    noun: Floats  # D
    words: Floats  # T x D
    classes: Floats  # C: how well its noun names each class, from 0 to 1
    word_classes: Floats  # T x C
    mentions: tuple[Mention, ...] = ()

    @property
    def names_class(self) -> bool:
        return bool(self.classes.max(initial=0) == 1)

    @property
    def negates(self) -> bool:
        return not NEGATIONS.isdisjoint(self.phrase.words)

    @property
    def is_plain(self) -> bool:
        """Whether it says no more than its subject and a place."""
        return set(self.phrase.words[self.phrase.subject_length :]) <= PLACES | FUNCTION_WORDS

    @property
    def is_placed(self) -> bool:
        return not PLACES.isdisjoint(self.phrase.words)

    @property
    def unknown(self) -> float:
        """From 0 to 1, how sure it is that the phrase names a thing for which the detector has no class."""
        return 1 - min(1.0, float(self.classes.sum())) if self.phrase.noun else 0.0


def read_queries(texts: Sequence[str], feature_store: "FeatureStore", max_words: int | None) -> list[GroundingQuery]:
    """Parse and encode phrases. All their new texts go through the encoder together."""
    names = {name.lower(): index for index, name in enumerate(feature_store.class_names)}
    endings = {name.split()[-1]: index for name, index in names.items()}  # a meter may be a parking meter
    phrases = [parse(text, names, max_words) for text in texts]
    short = list(dict.fromkeys(word for phrase in phrases for word in (*phrase.words, phrase.noun or phrase.words[0])))
    needed = list(dict.fromkeys([*short, *(text for phrase in phrases for text in (phrase.text, phrase.thing))]))
    vectors = dict(zip(needed, feature_store.phrases(needed), strict=True))
    matches = dict(zip(short, feature_store.label_match(short), strict=True))
    for word in short:
        name = "person" if PEOPLE & {word, singular(word)} else word if word in names else singular(word)
        if name in names:
            matches[word] = np.eye(len(names), dtype=np.float32)[names[name]]
        elif name in endings and name not in COLOURS:
            matches[word][endings[name]] = max(matches[word][endings[name]], 0.7)
    nothing = np.zeros(len(names), np.float32)
    return [
        GroundingQuery(
            phrase,
            vectors[phrase.text],
            vectors[phrase.thing],
            vectors[phrase.noun or phrase.text],
            np.stack([vectors[word] for word in phrase.words]),
            matches.get(phrase.noun, nothing),
            np.stack([matches[word] for word in phrase.words]),
        )
        for phrase in phrases
    ]


def with_mentions(queries: Sequence[GroundingQuery], feature_store: "FeatureStore") -> list[GroundingQuery]:
    """Each with the other things that it names. What is worn belongs to the subject."""
    named = [{} if query.negates else _other_things(query.phrase) for query in queries]
    texts = list(dict.fromkeys(text for things in named for text in things))
    read = dict(zip(texts, read_queries(texts, feature_store, None), strict=True)) if texts else {}
    return [
        replace(query, mentions=tuple(Mention(read[text], near) for text, near in things.items()))
        for query, things in zip(queries, named, strict=True)
    ]


def _other_things(phrase: Phrase) -> dict[str, bool]:
    """Each noun phrase after the subject, and whether a word of nearness comes just before it."""
    rest, things = " ".join(phrase.words[phrase.subject_length :]), {}
    for text in noun_phrases(rest):
        if (noun := parse(text).noun) and (WORN | VIEWPOINTS).isdisjoint((noun, singular(noun))):
            things[text] = not NEAR.isdisjoint(rest.partition(text)[0].split()[-3:])
    return things


class GroundingImage:
    """An image's regions and patches, ready for any number of phrases.

    With `given` objects, those are the only candidates, and the detector does not run. Up to `crops` objects
    get a closer look.
    """

    def __init__(
        self, image: ImageSource, feature_store: "FeatureStore", given: Scene | None = None, crops: int = 0
    ) -> None:
        self.image, self.crops = image, crops
        self.feature_store = feature_store
        self.scene = feature_store.scene(image) if given is None else given
        self.closed = given is not None
        self.grid = feature_store.grid(image)
        self.boxes = to_unit(self.scene.boxes, self.scene.size_wh)
        self.patches, self._rival_weights = _patches(self.grid, feature_store)
        names = {name: index for index, name in enumerate(feature_store.class_names)}
        self._detections: dict[str, tuple[Floats, Floats]] = {}
        self.classes = np.array([names.get(label or "", -1) for label in self.scene.labels], np.int64)

    @cached_property
    def people(self) -> np.ndarray:
        return np.array([label == "person" for label in self.scene.labels], bool)

    @cached_property
    def close_looks(self) -> tuple[list[int], Floats]:
        """The largest objects that have a look-alike, and the encoder's vector for a crop of each.

        They do not depend on the phrase, so a further phrase needs no new crop.
        """
        scene, sizes = self.scene, area(self.boxes)
        chosen = [i for i in np.argsort(-sizes).tolist() if scene.scores[i] >= CONFIDENT and sizes[i] >= MIN_CROP]
        for limit in (None, self.crops):
            counts = Counter(scene.labels[index] for index in chosen[:limit])
            chosen = [index for index in chosen[:limit] if counts[scene.labels[index]] > 1]
        return chosen, self.feature_store.crops(self.image, scene.boxes[chosen])

    def named(self, classes: Floats) -> Floats:
        """Matches with each class, ... x C, as matches with each region, ... x R."""
        return np.where(self.classes >= 0, classes[..., self.classes], np.float32(0))

    def best_label_match(self, query: GroundingQuery) -> float:
        """From 0 to 1, how surely the detector has found something that the phrase's noun names."""
        return float((self.named(query.classes) * self.scene.scores).max(initial=0))

    def means_wearer(self, phrase: Phrase) -> bool:
        """Among several people a bare "white shirt" is its wearer, while "the white shirt" is the shirt."""
        several = (self.people & (self.scene.scores >= CONFIDENT)).sum() > 1
        return bool(phrase.noun in WORN and not phrase.article and several)

    def means_worn(self, phrase: Phrase) -> bool:
        return phrase.noun in WORN and not self.closed and not self.means_wearer(phrase)

    def needs_detection(self, query: GroundingQuery) -> bool:
        """Whether the phrase's subject is a thing for which the scene has no class."""
        return bool(query.phrase.noun) and not (self.closed or query.names_class or self.means_wearer(query.phrase))

    def detections(self, query: GroundingQuery) -> tuple[Floats, Floats]:
        return self.detect(query.phrase.thing)

    def detect(self, thing: str) -> tuple[Floats, Floats]:
        """The best boxes that `foveal detect` has for a thing, with their scores. There is at least one."""
        if thing not in self._detections:
            boxes, scores = self._open_vocabulary.detect(thing)
            count = min(MAX_DETECTIONS, int((scores >= PEER).sum()) or 1)
            self._detections[thing] = boxes[:count], scores[:count]
        return self._detections[thing]

    @cached_property
    def _open_vocabulary(self) -> OpenVocabulary:
        return OpenVocabulary(CloserLook(self.feature_store, self.image, self.scene))

    def shares(self, vector: Floats) -> Floats:
        """For each patch, the probability that it shows the text and none of the rival words: G."""
        rivals = self._rival_weights @ (_rivals(self.feature_store) @ vector < SAME_MEANING)
        own = np.exp(SHARPNESS * (self.patches @ vector))
        return (own / (own + rivals)).astype(np.float32)

    def heat(self, vector: Floats) -> Floats:
        """Where the text is, smoothed and stretched to run from 0 to 1: G."""
        side = self.grid.side
        blur = np.exp(-(np.subtract.outer(np.arange(side), np.arange(side)) ** 2) / (2 * BLUR**2))
        blur /= blur.sum(axis=1, keepdims=True)
        smooth = (blur @ np.sqrt(self.shares(vector)).reshape(side, side) @ blur.T).ravel()
        return ((smooth - smooth.min()) / max(np.ptp(smooth), 1e-9)).astype(np.float32)

    def group_box(self, query: GroundingQuery) -> Floats:
        """For a plural, the box around the objects that it names: 1 x 4, or 0 x 4."""
        if self.closed or not query.phrase.plural:
            return as_boxes([])
        members = self.boxes[(self.named(query.classes) > 0.5) & (self.scene.scores >= CONFIDENT)]
        if len(members) < 2 and self.needs_detection(query):
            members = self.detections(query)[0]
        if len(members) < 2:
            return as_boxes([])
        sizes = area(members)
        count = next((NUMBER_OF[word] for word in query.phrase.words if word in NUMBER_OF), None)
        count = count or max(2, int((sizes >= sizes.max() / 8).sum()))
        return hull(members[np.argsort(-sizes)[:count]])[None]


def given_scene(
    image: ImageSource, size_wh: tuple[int, int], objects: Sequence[Object], feature_store: "FeatureStore"
) -> Scene:
    """A scene whose regions are annotated objects."""
    boxes = as_boxes([found.box for found in objects])
    whole, *_ = vectors = feature_store.pool(
        feature_store.grid(image), np.vstack([(0, 0, 1, 1), to_unit(boxes, size_wh)])
    )
    labels = tuple(found.label for found in objects)
    return Scene(size_wh, whole, boxes, labels, np.ones(len(boxes), np.float32), vectors[1:])


def fit(heat: Floats, boxes: Floats) -> Floats:
    """How well each box frames the hot part of a map, as a soft intersection over union."""
    hot = np.clip((heat - HOT) * 3 + 0.5, 0, 1) * np.sqrt(heat) / len(heat)
    inside = intersection(boxes, grid_boxes(round(len(heat) ** 0.5))) @ hot * len(heat)
    return inside / np.maximum(area(boxes) + hot.sum() - inside, 1e-9)


@lru_cache(maxsize=4)
def _rivals(feature_store: "FeatureStore") -> Floats:
    return feature_store.phrases([*feature_store.class_names, *BACKGROUND])


@lru_cache(maxsize=2)
def _patches(grid: Grid, feature_store: "FeatureStore") -> tuple[Floats, Floats]:
    """Each patch as a vector in the text space, and each rival word's weight there."""
    patches = feature_store.pool(grid, grid_boxes(grid.side))
    return patches, np.exp(SHARPNESS * (patches @ _rivals(feature_store).T))
