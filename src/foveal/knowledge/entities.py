"""Who or what is in an image: named by the user, or matched against example pictures unless it is a person."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from foveal.boxes import Floats, area, as_boxes, intersection, nms, parse_box, to_box
from foveal.data.folders import find_images
from foveal.data.rows import NamedEntity
from foveal.errors import ImageError, InputError
from foveal.perception.image import ImageSource
from foveal.progress import track
from foveal.scenes import Scene
from foveal.store.features import FeatureStore

log = logging.getLogger("foveal")

EntityLike = str | NamedEntity | tuple[str, Sequence[float] | None]
MIN_COSINE = 0.86  # of an example and a crop of the image
MAX_CROPS = 8  # each costs as much to encode as an image
MIN_AREA = 0.01  # of the image, for a region to be tried
PERSON_SHARE = 0.2  # of a picture or region; where one person fills more, it counts as a picture of that person
PERSON_SCORE = 0.5


def parse_entity(text: str) -> NamedEntity:
    """Read `NAME` or `NAME:x1,y1,x2,y2`. A name may hold colons, as in "2001: A Space Odyssey"."""
    name, colon, box = text.rpartition(":")
    if colon and "," in box and re.fullmatch(r"[-+\d.,\s]+", box):
        return as_named((name, parse_box(box)))
    return as_named((text, None))


def as_named(item: EntityLike) -> NamedEntity:
    if isinstance(item, str):
        return parse_entity(item)
    try:
        name, box = (item.name, item.box) if isinstance(item, NamedEntity) else item
        named = NamedEntity(" ".join(name.split()), None if box is None else to_box(box))
    except (TypeError, ValueError, AttributeError):
        raise InputError(f"an entity is a name, or a name and a box of four numbers; got {item!r}") from None
    if not named.name:
        raise InputError("an entity's name is empty")
    return named


def _is_person(scene: Scene) -> np.ndarray:
    return np.array([label == "person" for label in scene.labels], bool)


def shows_person(scene: Scene, boxes: Floats) -> np.ndarray:
    """For each box, whether it is largely a person, or lies on a person's head and shoulders."""
    people = scene.boxes[_is_person(scene) & (scene.scores >= PERSON_SCORE)]
    heads = people.copy()
    heads[:, 3] = (2 * people[:, 1] + people[:, 3]) / 3  # the top third
    shared = intersection(boxes, heads)
    # A product in someone's hands lies within their box, but leaves out their head.
    with_head = (shared >= 0.3 * area(heads)) | (shared >= 0.5 * area(boxes)[:, None])
    filled = intersection(boxes, people) >= PERSON_SHARE * area(boxes)[:, None]
    return np.any(with_head & filled, axis=1)


class Examples:
    """A folder of pictures, each named by its subfolder or else by its own file name."""

    def __init__(self, folder: Path, feature_store: FeatureStore) -> None:
        self.feature_store = feature_store
        self.names: list[str] = []
        vectors = []
        for path in track(find_images(folder), "Looking at examples"):
            try:
                scene = feature_store.scene(path)
            except ImageError as error:
                log.warning("skipped the example %s", error)
                continue
            if shows_person(scene, as_boxes((0, 0, *scene.size_wh)))[0]:
                log.warning("skipped the example %s: it shows a person, and only --entity names people", path)
                continue
            first, *below = path.relative_to(folder).parts
            self.names.append((first if below else path.stem).replace("_", " "))
            vectors.append(scene.vector)
        if not vectors:
            raise InputError(f"{folder}: holds no example picture of a thing")
        self.vectors = np.stack(vectors)

    def match(self, image: ImageSource) -> list[NamedEntity]:
        """The examples that the image or one of its regions looks like, each at its best place."""
        scene = self.feature_store.scene(image)
        whole = as_boxes((0, 0, *scene.size_wh))
        is_large = area(scene.boxes) >= MIN_AREA * area(whole)
        usable = is_large & ~_is_person(scene) & ~shows_person(scene, scene.boxes)
        # Region vectors tell the kind of thing. Telling one such thing from another takes the region's own pixels.
        likeliest = np.argsort(-(scene.features[usable] @ self.vectors.T).max(axis=1))
        boxes = scene.boxes[usable][likeliest]
        boxes = boxes[nms(boxes, 0.7)[:MAX_CROPS]]
        vectors = self.feature_store.crops(image, boxes)
        if not shows_person(scene, whole)[0]:
            boxes, vectors = np.vstack([boxes, whole]), np.vstack([vectors, scene.vector])
        cosines = vectors @ self.vectors.T
        order = np.argsort(-cosines.max(axis=1))
        order = order[cosines[order].max(axis=1) >= MIN_COSINE]
        found: dict[str, NamedEntity] = {}
        for index in order[nms(boxes[order], 0.5)]:
            name = self.names[cosines[index].argmax()]
            found.setdefault(name, NamedEntity(name, to_box(boxes[index])))
        return list(found.values())
