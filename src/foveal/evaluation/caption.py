"""A model's captions, or saved ones, against the data's. People's edits play no part."""

from collections.abc import Sequence
from dataclasses import dataclass

from foveal.data.predictions import predicted_captions, write_predictions
from foveal.data.read import read_rows
from foveal.data.rows import BoxRow, CaptionRow
from foveal.disk import StrPath
from foveal.errors import ImageError, InputError
from foveal.evaluation.request import Report, Request
from foveal.metrics.absent import absent_share
from foveal.metrics.bootstrap import Estimate
from foveal.metrics.caption import caption_report
from foveal.metrics.java import runnable
from foveal.perception.vlm.prompts import CAPTION_PROMPTS
from foveal.tasks.caption import captioner_for
from foveal.tasks.runs import vlm_named

MODEL_OPTIONS = ("beam",)


@dataclass(frozen=True)
class Options:
    beam: int = 0  # the captioner's own, unless it is given
    boxes: str = ""  # a file of the images' objects, for the share of captions that name an absent one
    java: bool = True  # METEOR and SPICE


def score(request: Request, options: Options) -> Report:
    rows = request.rows(CaptionRow)
    scored = [index for index, row in enumerate(rows) if row.captions]
    seen: set[int] = set()
    if request.predictions is None and vlm_named(request.model) in CAPTION_PROMPTS.vectors:
        seen = request.seen_in_training(rows, scored, CAPTION_PROMPTS.images)
    scored = [index for index in scored if index not in seen]
    labels = _labels(options.boxes, request.images, rows, scored) if options.boxes else {}
    extra = runnable() if scored and options.java else ()
    if request.predictions is not None:
        texts = predicted_captions(request.predictions, rows)
    else:
        texts = _captions(request, rows, options.beam if "beam" in request.given else None)
    if request.save is not None:
        write_predictions(request.save, rows, [{"caption": text} for text in texts])
    if not scored:
        return {"images": len(rows), **request.unscored("no image has a caption")}
    report, headlines = caption_report([texts[at] for at in scored], [rows[at].captions for at in scored], extra)
    report |= {name: Estimate([rows[at].image for at in scored], statistic) for name, statistic in headlines.items()}
    if seen:
        report["training images left out"] = len(seen)
    if labels:
        evidence = [(*names, *rows[index].captions) for index, names in labels.items()]
        report["absent object"] = absent_share([texts[index] for index in labels], evidence)
        report["images with boxes"] = len(labels)
    return report


def _captions(request: Request, rows: Sequence[CaptionRow], beam: int | None) -> list[str]:
    texts = []
    model = request.model or vlm_named(None)  # by name, so that no earlier default's stored caption is scored
    for result in captioner_for(model, request.device, beam).captions([row.image for row in rows]):
        if isinstance(result, ImageError):
            raise result
        texts.append(result.text)
    return texts


def _labels(
    boxes: str, images: StrPath | None, rows: Sequence[CaptionRow], indices: Sequence[int]
) -> dict[int, list[str]]:
    """The labels of the objects in those rows' images that the boxes file covers, by the row's index."""
    boxed = read_rows(boxes, BoxRow, images=images, split="all", need_images=False)
    by_name = {name: row for row in boxed for name in (row.image_id, row.image) if name}
    found = {index: by_name.get(rows[index].image) or by_name.get(rows[index].image_id or "") for index in indices}
    labels = {index: [thing.label for thing in row.objects] for index, row in found.items() if row}
    if not labels:
        raise InputError(f"{boxes}: none of its images is among those with captions")
    return labels
