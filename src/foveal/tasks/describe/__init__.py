"""Phrases for an image's regions."""

from collections.abc import Sequence

from foveal.boxes import Box, check_box
from foveal.disk import StrPath
from foveal.perception.image import ImageSource, read_image
from foveal.store.features import get_feature_store
from foveal.tasks.arguments import check_image, check_k
from foveal.tasks.describe.regions import (
    COUNT,
    MIN_SCORE,
    Description,
    describe_box,
    describe_scene,
    describe_whole,
    told_apart,
)
from foveal.tasks.draw import check_drawing, draw_legend, save_drawing
from foveal.tasks.runs import loaded
from foveal.training.run import read_run


def describe(
    image: ImageSource,
    *,
    box: Box | None = None,
    k: int = COUNT,
    draw: StrPath | None = None,
    model: StrPath | None = None,
    device: str | None = None,
) -> list[Description]:
    """A short phrase for each of up to `k` salient regions, best first, or for the one `box`.

    `draw` is a picture to write. `model` is a trained DenseCap's folder.
    """
    image, k = check_image(image), check_k(k)
    if draw is not None:
        check_drawing(draw, image)
    describer = describer_for(model, device)
    if box is None:
        regions = describer.regions(image, k)
        found = told_apart(regions[:1] + [item for item in regions[1:] if item.score >= MIN_SCORE])
    else:
        found = [describer.box(image, box)]
    if draw is not None and found:
        save_drawing(draw_legend(image, [(item.box, item.text) for item in found]), draw)
    return found


class DefaultDescriber:
    def __init__(self, device: str | None) -> None:
        self.feature_store = get_feature_store(device)

    def regions(self, image: ImageSource, count: int | None) -> list[Description]:
        return describe_scene(self.feature_store, image, self.feature_store.scene(image), count)

    def box(self, image: ImageSource, box: Box) -> Description:
        scene = self.feature_store.scene(image)
        return describe_box(self.feature_store, image, scene, check_box(box, scene.size_wh))

    def whole(self, image: ImageSource) -> str:
        return describe_whole(self.feature_store.scene(image))


class TrainedDescriber:
    def __init__(self, run: StrPath, device: str | None) -> None:
        self.model = loaded(read_run(run, "describe"), device)

    def regions(self, image: ImageSource, count: int | None) -> list[Description]:
        return self._described(image, None)[:count]

    def box(self, image: ImageSource, box: Box) -> Description:
        return self._described(image, [box])[0]

    def whole(self, image: ImageSource) -> str:
        return self.box(image, (0, 0, *read_image(image, 1).size_wh)).text

    def _described(self, image: ImageSource, boxes: Sequence[Box] | None) -> list[Description]:
        return [Description(box, text, round(score, 4)) for box, text, score in self.model.describe(image, boxes)]


def describer_for(model: StrPath | None, device: str | None) -> DefaultDescriber | TrainedDescriber:
    return DefaultDescriber(device) if model is None else TrainedDescriber(model, device)
