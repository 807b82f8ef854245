"""Phrases for an image's regions, and their scores on labelled data."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from foveal.boxes import Box, inside, to_box
from foveal.disk import StrPath
from foveal.errors import InputError
from foveal.perception.image import ImageSource, read_image
from foveal.perception.runtime import resolve_device
from foveal.progress import track
from foveal.store.looker import get_looker
from foveal.tasks.describe import (
    COUNT,
    MIN_SCORE,
    Description,
    describe_box,
    describe_scene,
    describe_whole,
    told_apart,
)
from foveal.tasks.phrases import with_article
from foveal.training.run import read_run

Found = tuple[Box, str, float]


class _Default:
    def __init__(self, device: str | None) -> None:
        self.looker = get_looker(device)

    def regions(self, image: ImageSource, count: int) -> list[Description]:
        return describe_scene(self.looker, image, self.looker.scene(image), count)

    def box(self, image: ImageSource, box: Box) -> Description:
        scene = self.looker.scene(image)
        return describe_box(self.looker, image, scene, inside(box, scene.size_wh))

    def whole(self, image: ImageSource) -> str:
        return describe_whole(self.looker.scene(image))


class _Trained:
    def __init__(self, run: StrPath, device: str | None) -> None:
        self.model: Any = read_run(run, "describe").load(resolve_device(device))

    def regions(self, image: ImageSource, count: int) -> list[Description]:
        return self._described(image, None)[:count]

    def box(self, image: ImageSource, box: Box) -> Description:
        return self._described(image, [box])[0]

    def whole(self, image: ImageSource) -> str:
        return self.box(image, (0, 0, *read_image(image, 1).size_wh)).text

    def _described(self, image: ImageSource, boxes: Sequence[Box] | None) -> list[Description]:
        return [Description(box, text, round(score, 4)) for box, text, score in self.model.describe(image, boxes)]


def _describer(model: StrPath | None, device: str | None) -> _Default | _Trained:
    return _Default(device) if model is None else _Trained(model, device)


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
    if k < 1:
        raise InputError(f"k must be at least 1; got {k}")
    if draw is not None:
        from foveal.tasks.draw import check_target, draw_legend, save_drawing

        check_target(draw, image)
    describer = _describer(model, device)
    if box is None:
        regions = describer.regions(image, k)
        found = told_apart(regions[:1] + [item for item in regions[1:] if item.score >= MIN_SCORE])
    else:
        found = [describer.box(image, box)]
    if draw is not None and found:
        save_drawing(draw_legend(image, [(item.box, item.text) for item in found]), draw)
    return found


@dataclass(frozen=True)
class Options:
    k: int = 0  # regions for each image; 0 is ten of the default's, or all of a trained run's
    limit: int = 0  # score only the first images
    meteor: bool = False


def evaluate(
    data: StrPath,
    *,
    model: StrPath | None = None,
    images: StrPath | None = None,
    split: str | None = None,
    predictions: StrPath | None = None,
    save: StrPath | None = None,
    device: str | None = None,
    **options: object,
) -> dict[str, Any]:
    """DenseCap's mAP, beside that of the same boxes with the whole image's phrase and, for the default, of labels."""
    from foveal.api.evaluate import read_options
    from foveal.data.predictions import match_predictions, write_predictions
    from foveal.data.read import read_rows
    from foveal.data.rows import RegionRow
    from foveal.metrics import dense, java

    chosen = read_options(Options(), options)
    if chosen.meteor and (reason := java.unavailable().get("METEOR")):
        raise InputError(f"METEOR {reason}")
    if predictions is not None and (model is not None or save is not None or chosen.k):
        raise InputError("--predictions scores a file of regions, so it takes no --model, --save or k")
    rows = read_rows(data, RegionRow, images=images, split=split, labelled=save is None, need_images=not predictions)
    rows = rows[: chosen.limit or None]
    if predictions is not None:
        answers = {"": [_saved(record) if record else [] for record in match_predictions(predictions, rows)]}
    else:
        count = chosen.k or (COUNT if model is None else 1000)
        answers = _answers(_describer(model, device), [row.image for row in rows], count)
    if save is not None:
        saved = [[dict(zip(("box", "phrase", "score"), item, strict=True)) for item in found] for found in answers[""]]
        write_predictions(save, rows, [{"regions": regions} for regions in saved])
    truths = [[(region.box, region.phrase) for region in row.regions] for row in rows]
    if not any(truths):
        if save is None:
            raise InputError(f"{data}: has no regions to score against")
        return {"images": len(rows), "note": "no row could be scored; the predictions were saved"}
    score = partial(dense.dense_map, truths=truths, scorer=java.meteor_each if chosen.meteor else dense.stem_matches)
    return {
        "images": len(rows),
        "phrase score": "METEOR" if chosen.meteor else dense.STAND_IN,
        "regions per image": sum(map(len, answers[""])) / len(rows),
        **score(answers.pop("")),
        **{f"mAP, {name}": score(found)["mAP"] for name, found in answers.items()},
    }


def _answers(describer: _Default | _Trained, images: Sequence[Path], count: int) -> dict[str, list[list[Found]]]:
    """Each image's regions under "", and those of each baseline under its name."""
    labels: dict[str, list[list[Found]]] = {}
    if isinstance(describer, _Default):
        scenes = describer.looker.scenes(images)
        for name, phrase in (("labels only", str), ("labels with an article", with_article)):
            labels[name] = [
                [
                    (to_box(box), phrase(label), float(score))
                    for box, label, score in zip(scene.boxes, scene.labels, scene.scores, strict=True)
                    if label
                ]
                for scene in scenes
            ]
    ours, whole = [], []
    for image in track(images, "Describing"):
        found, text = describer.regions(image, count), describer.whole(image)
        ours.append([astuple(item) for item in (told_apart(found) if isinstance(describer, _Default) else found)])
        whole.append([(box, text, score) for box, _, score in ours[-1]])
    return {"": ours, "whole image's phrase": whole, **labels}


def _saved(record: Any) -> list[Found]:
    """The regions of one image's prediction. Where there are no scores, the order ranks them."""
    found = []
    for place, item in enumerate(record.records("regions")):
        score = item.fields.get("score", 1 / (1 + place))
        if type(score) not in (int, float) or score != score:
            raise item.error(f"'score' must be a number, got {score!r}")
        found.append((item.box(), str(item.value("text" if item.has("text") else "phrase")), score))
    return found
