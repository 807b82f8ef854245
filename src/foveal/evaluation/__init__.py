"""Scores any task on labelled data.

Each task is a module here with `Options`, the frozen dataclass of what `--set` takes; `MODEL_OPTIONS`, those of them
that only concern a model; and `score(request, options)`, which gives the report. A headline score is
an `Estimate` in it, which becomes a number with an interval here.
"""

import importlib
from dataclasses import dataclass, replace
from typing import Any

from foveal.data.rows import IMAGE_SUFFIXES
from foveal.disk import StrPath, user_path
from foveal.errors import InputError
from foveal.evaluation.held_out import HeldOut
from foveal.evaluation.intervals import with_intervals
from foveal.evaluation.request import ALL_SEEN, LEFT_OUT, Report, Request
from foveal.models.settings import change
from foveal.tasks.outputs import output_path

TASKS = ("search", "ground", "caption", "describe", "detect", "ask", "interpret")
# These options make another model of the one that is named, so the baseline of a comparison is scored without them.
MODEL_VARIANTS = frozenset({"encoder", "detector", "detail", "svd_rank", "plain", "beam"})


@dataclass(frozen=True)
class _SharedOptions:
    """The options that every task has."""

    limit: int = 0  # how many rows are scored, from the first; 0 is all
    training_images: bool = False  # whether the images that the model was trained on are scored too


def evaluate(
    task: str,
    data: StrPath,
    *,
    model: StrPath | None = None,
    images: StrPath | None = None,
    split: str | None = None,
    predictions: StrPath | None = None,
    save: StrPath | None = None,
    against: StrPath | None = None,
    device: str | None = None,
    **options: Any,
) -> Report:
    """A flat report of the task's metrics. `options` are the task's own, as on its page of the docs.

    `predictions` scores a saved file in place of a model, and `save` writes the model's predictions to a new file.
    `against` is a run, "default" or a file of predictions. It is scored too, and the paired differences are reported.
    """
    if task not in TASKS:
        raise InputError(f"the task is one of {', '.join(TASKS)}; got {task!r}")
    scorer = importlib.import_module(f"{__name__}.{task}")
    known = [*vars(scorer.Options()), *vars(_SharedOptions())]
    if unknown := options.keys() - known:
        raise InputError(f"there is no option {min(unknown)!r}; this task has {', '.join(known)}")
    given = {key: value for key, value in options.items() if value is not None}
    if predictions is not None:
        for_model = {"--model": model, "--save": save} | {key: given.get(key) for key in scorer.MODEL_OPTIONS}
        if needless := [name for name, value in for_model.items() if value is not None]:
            raise InputError(f"--predictions scores a file in place of a model, so it takes no {needless[0]}")
    if save is not None and output_path(save, "predictions", new=True).suffix.lower() in IMAGE_SUFFIXES:
        raise InputError(f"{save}: predictions are saved as .jsonl or .json, never under an image's name")
    common = change(_SharedOptions(), given)
    held_out = HeldOut() if common.training_images else HeldOut(model, against, given.get("detector"))
    request = Request(
        data,
        model,
        images,
        split,
        predictions,
        save,
        device,
        limit=common.limit or None,
        given=frozenset(given),
        training_images=common.training_images,
        held_out=held_out,
        must_score=save is None,
    )
    own_options, baseline = change(scorer.Options(), given), None
    if against is not None:  # first, so that nothing is saved if it is refused
        shared = {key: value for key, value in given.items() if key not in MODEL_VARIANTS}
        baseline = scorer.score(
            _baseline_request(request, against, frozenset(shared)), change(scorer.Options(), shared)
        )
    report = scorer.score(request, own_options)
    if save is not None and held_out.left_out:  # every row's prediction has been saved, but not every row may count
        if not held_out.kept:
            return {LEFT_OUT: held_out.left_out, "note": f"the predictions were saved, but {ALL_SEEN}"}
        report = scorer.score(replace(request, save=None), own_options)
    if held_out.left_out:
        report[LEFT_OUT] = report.get(LEFT_OUT, 0) + held_out.left_out
    return with_intervals(report, baseline)


def _baseline_request(request: Request, against: StrPath, given: frozenset[str]) -> Request:
    request = replace(request, model=None, predictions=None, save=None, given=given, must_score=True)
    if against == "default":
        return request
    return replace(request, predictions=against) if user_path(against).is_file() else replace(request, model=against)
