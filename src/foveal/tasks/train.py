"""Train a model on a user's data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foveal.data.read import DataSet, read_rows
from foveal.data.rows import BoxRow, CaptionRow, ExpressionRow, ImageRow, QuestionRow, RegionRow
from foveal.data.source import reading
from foveal.disk import ASSETS, StrPath, user_path
from foveal.errors import InputError
from foveal.models.registry import architecture, check_name
from foveal.models.settings import Preset
from foveal.perception.pipeline import Pipeline
from foveal.perception.runtime.devices import resolve_device
from foveal.perception.trained import hold
from foveal.store.features import get_feature_store, pipeline_of
from foveal.training.distributed import Distributed
from foveal.training.fit import TrainReport, check_out, fit
from foveal.training.run import CONFIG, Run, read_run

if TYPE_CHECKING:
    from foveal.models.base import Model

MODEL_LABELLED = "model-labelled"


def train(
    model: str,
    data: StrPath,
    out: StrPath,
    *,
    val: StrPath | None = None,
    unlabelled: StrPath | None = None,
    start: StrPath | None = None,
    preset: str = "small",
    settings: Mapping[str, object] | None = None,
    resume: bool = False,
    images: StrPath | None = None,
    split: str | None = None,
    val_split: str | None = None,
    detector: str | None = None,
    device: str | None = None,
) -> TrainReport:
    """Train `model` on `data` and write the run folder `out`.

    `model` is a name that `foveal models` lists, or your own class as "package.module:Class".
    Validation uses `val`, or the split `val_split` of `data`, or else images held out from `data`. `start` is a
    run, or "default" for the shipped weights, whose config, vocabulary and weights training begins with.
    `unlabelled` is a folder or list of further images, for an answerer or a model that synthesises rows of its own.
    `detector` is as for a `Library`.
    """
    # What can be refused without importing torch comes first.
    check_name(model)
    folder = user_path(out).absolute()
    check_out(folder, resume)
    for path in (user_path(given) for given in (data, val, unlabelled, images) if given is not None):
        with reading(path):
            path.stat()
    if start is not None and detector is not None:
        raise InputError("--from keeps the run's detector, so it takes no --detector")
    start_run = None if start is None else _start_run(model, start)

    model_class = architecture(model)
    is_answerer = model_class.reads is QuestionRow
    if unlabelled is not None and not (model_class.uses_unlabelled or is_answerer):
        raise InputError(f"--unlabelled: {model} does not synthesise rows, so it has no use for further images")

    # The settings are the preset's, then those of a run that is resumed, and then the user's.
    settings = settings or {}
    resumed_settings: dict[str, Any] = {}
    if resume:
        preset, resumed_settings = _resumed_settings(folder, model, preset)
    resolved = _preset(model, preset, start_run).changed(resumed_settings).changed(settings)
    if start_run:
        _check_same_shapes(start_run, resolved)
    _check_stages(resolved)
    device = resolve_device(Distributed.from_env().local_device(resolve_device(device)))

    data_set = DataSet(data, images)
    val_set = data_set if val_split is not None else None
    if val is not None:
        val_set = DataSet(val, images)
    row_type = _row_type(model_class, data_set, split)
    if row_type is BoxRow and user_path(data).is_dir():
        rows = _read_with_reviews(user_path(data), data_set, split, model_class.reads_partial_labels)
    else:
        rows = _read(data_set, row_type, split)
    rows = rows[: resolved.options.limit or None]
    resolved = model_class.resolve_preset(resolved, rows, {*resumed_settings, *settings}, start_run is None)
    _check_stages(resolved)  # the model may have skipped the only stage that was left
    val_rows = None if val_set is None else _read(val_set, row_type, val_split)
    about = {
        "data": Path(data).absolute().name,
        "preset": preset,
        "labels": MODEL_LABELLED if data_set.model_labelled else "given",
    }
    del data_set, val_set  # they hold the parsed files
    extra_rows = [] if unlabelled is None else read_rows(unlabelled, ImageRow, labelled=False)

    # Labels that the data lacks come from the default models, and the run records that.
    if type(rows[0]) is ImageRow:
        rows = _labelled(rows, row_type, device)
        about["labels"] = MODEL_LABELLED
    if val_rows and type(val_rows[0]) is ImageRow:
        val_rows = _labelled(val_rows, row_type, device)
        about["validation_labels"] = MODEL_LABELLED
    label = None
    if extra_rows and is_answerer:
        label = partial(_label_questions, like=rows, device=device)
        about["unlabelled"] = MODEL_LABELLED
    if model_class.needs_dense_captions(resolved.config):
        from foveal.tasks.interpret import with_dense_captions

        rows = with_dense_captions(rows, device)
        about["dense_captions"] = MODEL_LABELLED

    if start_run:
        pipeline = Pipeline.from_json(start_run.pipeline)
    else:
        pipeline = pipeline_of(rows[0].image).changed(detector=detector)
    if pipeline.trained:
        hold(pipeline.trained)
    feature_store = get_feature_store(device, pipeline)
    return fit(
        model,
        resolved,
        rows,
        val_rows,
        feature_store,
        folder,
        unlabelled=[row.image for row in extra_rows],
        label=label,
        start=start_run,
        resume=resume,
        about=about,
    )


def _row_type(model_class: "type[Model[Any, Any]]", data_set: DataSet, split: str | None) -> type[ImageRow]:
    """Which of a model's kinds of row to read the data as. Regions can be read as expressions."""
    if not model_class.also_reads:
        return model_class.reads
    kind = data_set.kind(split)
    if kind is RegionRow and kind not in model_class.also_reads:
        kind = ExpressionRow
    return kind if kind in model_class.also_reads else model_class.reads


def _read(data_set: DataSet, row_type: type[ImageRow], split: str | None) -> Sequence[ImageRow]:
    """In place of captions or questions, bare images will do."""
    bare = row_type in (CaptionRow, QuestionRow) and data_set.kind(split) is ImageRow
    return data_set.rows(ImageRow if bare else row_type, split)


def _read_with_reviews(folder: Path, data_set: DataSet, split: str | None, keep_partial: bool) -> Sequence[ImageRow]:
    """A folder's boxes are those of its label files, if it has any, and those that people have reviewed."""
    from foveal.tasks.review.apply import corrected_rows, reviewed_images, with_reviewed_rows

    reviewed = reviewed_images(folder)
    has_files = data_set.has_box_files() if reviewed else data_set.kind(split, boxes=True) is BoxRow
    if not (has_files or reviewed):
        raise InputError(f"{folder}: has no label files and no reviews; review some boxes with `foveal serve`")
    rows = corrected_rows(data_set.rows(BoxRow, split), reviewed) if has_files else []
    if not reviewed or (has_files and split):  # an image that the files do not list may belong to another split
        return rows
    return with_reviewed_rows(rows, reviewed, keep_partial)


def _resumed_settings(folder: Path, model: str, preset: str) -> tuple[str, dict[str, Any]]:
    """The preset and settings of a run that is resumed, so that they need not be given again."""
    if not (folder / CONFIG).exists():
        return preset, {}
    run = read_run(folder, trained=False)
    saved_preset = run.training.get("preset", preset)
    if run.model != model or preset not in ("small", saved_preset):
        return preset, {}  # `fit` names the difference
    config = run.config_as(architecture(model).config_class())
    return saved_preset, vars(config) | run.training["settings"]


def _start_run(model: str, start: StrPath) -> Run:
    if start == "default" and not (ASSETS / model).is_dir():
        raise InputError(f"--from default: Foveal ships no weights for {model}")
    run = read_run(ASSETS / model if start == "default" else start)
    if run.model != model:
        raise InputError(f"--from {start}: holds {run.model}, not {model}")
    return run


def _check_stages(preset: Preset[Any]) -> None:
    if not any(schedule.epochs for schedule in preset.stages.values()):
        raise InputError("every stage has 0 epochs, so there is nothing to train")


def _check_same_shapes(start_run: Run, preset: Preset[Any]) -> None:
    before = start_run.config_as(type(preset.config))
    changed = [key for key, value in vars(preset.config).items() if value != getattr(before, key)]
    if not changed:
        return
    model = architecture(start_run.model)(preset.config, start_run.spec)
    try:
        model.inherit(start_run.build())
    except RuntimeError:
        raise InputError(
            f"--from keeps the run's layers and their sizes, which these settings would change: {', '.join(changed)}"
        ) from None


def _preset(model: str, name: str, start_run: Run | None) -> Preset[Any]:
    presets = architecture(model).presets
    if name not in presets:
        raise InputError(f"the preset is {' or '.join(presets)}; got {name!r}")
    preset = presets[name]
    return replace(preset, config=start_run.config_as(type(preset.config))) if start_run else preset


def _labelled(rows: Sequence[ImageRow], row_type: type[ImageRow], device: str) -> Sequence[ImageRow]:
    from foveal.tasks.caption import label_images

    if row_type is QuestionRow:
        return _label_questions([row.image for row in rows], (), device)
    return label_images(rows, device)


def _label_questions(images: Sequence[Path], like: Sequence[ImageRow], device: str) -> Sequence[ImageRow]:
    from foveal.tasks.ask.labelling import label_questions

    return label_questions(images, [row.question for row in like if isinstance(row, QuestionRow)], device)
