"""DenseCap's mAP, beside that of the same boxes with the whole image's phrase and, for the default, of labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from foveal.boxes import Box
from foveal.data.box_forms import check_box_form
from foveal.data.predictions import match_predictions, write_predictions
from foveal.data.rows import RegionRow
from foveal.data.source import Record
from foveal.errors import InputError
from foveal.evaluation.request import Report, Request
from foveal.metrics import dense, java
from foveal.metrics.bootstrap import Estimate
from foveal.progress import track
from foveal.tasks.describe import DefaultDescriber, TrainedDescriber, describer_for
from foveal.tasks.describe.phrasebook import with_article
from foveal.tasks.describe.regions import COUNT, told_apart
from foveal.tasks.detect.classes import stored_boxes

MODEL_OPTIONS = ("k",)
Found = list[list[tuple[Box, str, float]]]  # each image's regions, with their phrases and scores


@dataclass(frozen=True)
class Options:
    k: int = 0  # regions for each image; 0 is ten of the default's, or all of a trained run's
    meteor: bool = False


def score(request: Request, options: Options) -> Report:
    if options.meteor and (reason := java.unavailable().get("METEOR")):
        raise InputError(f"METEOR {reason}")
    rows = request.rows(RegionRow)
    truths = [[(region.box, region.phrase) for region in row.regions] for row in rows]
    note = None if any(truths) else request.unscored("no image has a region")
    baselines: dict[str, Found] = {}
    if request.predictions is not None:
        found = [_saved(record) if record else [] for record in match_predictions(request.predictions, rows)]
        predicted, true = ([[region[0] for region in own] for own in side] for side in (found, truths))
        check_box_form(request.predictions, predicted, true)
    else:
        describer = describer_for(request.model, request.device)
        found, baselines = _described(describer, [row.image for row in rows], options.k)
    if request.save is not None:
        saved = [[dict(zip(("box", "phrase", "score"), item, strict=True)) for item in own] for own in found]
        write_predictions(request.save, rows, [{"regions": regions} for regions in saved])
    if note:
        return {"images": len(rows), **note}
    scorer = java.meteor_each if options.meteor else dense.stem_matches

    def figures(regions: Found) -> dict[str, Estimate]:
        statistics = dense.dense_statistics(regions, truths, scorer)
        return {name: Estimate([row.image for row in rows], statistic) for name, statistic in statistics.items()}

    own = figures(found)
    return {
        "images": len(rows),
        "phrase score": "METEOR" if options.meteor else dense.STAND_IN,
        "regions per image": sum(map(len, found)) / len(rows),
        "mAP": own["mAP"],
        "localisation mAP": own["localisation mAP"].value,
        **{f"mAP, {name}": figures(baseline)["mAP"].value for name, baseline in baselines.items()},
    }


def _described(
    describer: DefaultDescriber | TrainedDescriber, images: Sequence[Path], k: int
) -> tuple[Found, dict[str, Found]]:
    """The describer's regions, and those of each baseline."""
    labels: dict[str, Found] = {}
    if default := isinstance(describer, DefaultDescriber):
        detected = [stored_boxes(scene) for scene in describer.feature_store.scenes(images)]
        for name, phrase in (("labels only", str), ("labels with an article", with_article)):
            labels[name] = [[(box, phrase(label), score) for label, box, score in own] for own in detected]
    found, whole = [], []
    for image in track(images, "Describing"):
        regions = told_apart(describer.regions(image, k or COUNT)) if default else describer.regions(image, k or None)
        text = describer.whole(image)
        found.append([(region.box, region.text, region.score) for region in regions])
        whole.append([(region.box, text, region.score) for region in regions])
    return found, {"whole image's phrase": whole, **labels}


def _saved(record: Record) -> list[tuple[Box, str, float]]:
    """The regions of one image's prediction. Where there are no scores, the order ranks them."""
    return [
        (item.box(), str(item.value("text" if item.has("text") else "phrase")), item.number("score", 1 / (1 + place)))
        for place, item in enumerate(record.records("regions"))
    ]
