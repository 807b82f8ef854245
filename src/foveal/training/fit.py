"""From checked rows to a finished run folder."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from filelock import FileLock, Timeout

from foveal.data.rows import ExpressionRow, ImageRow, PairRow, QuestionRow, Row
from foveal.errors import InputError, ModelError
from foveal.models.registry import architecture
from foveal.models.settings import Preset, RunOptions, recorded
from foveal.training.distributed import Distributed
from foveal.training.run import (
    CHECKPOINT,
    CONFIG,
    FORMAT,
    IMAGES,
    METRICS,
    WEIGHTS,
    Run,
    read_json,
    read_run,
)
from foveal.training.seen import SeenImages, image_digests

if TYPE_CHECKING:
    from foveal.store.features import FeatureStore

log = logging.getLogger("foveal")
LOCK = ".lock"
MAY_CHANGE = ("workers", "micro_batch_size")  # on resuming, since they suit a run to its machine
FEW_IMAGES = 10  # fewer held-out images than this earn a warning
# How PyTorch reports a lack of memory, for which only CUDA has an exception of its own.
_NO_MEMORY = ("out of memory", "allocate memory", "not enough memory", "size calculation overflowed")


@dataclass(frozen=True)
class TrainReport:
    """Where the run is, and the point of training whose weights it keeps."""

    run: Path
    model: str
    best: Mapping[str, Any]  # its stage, step, epoch, loss and validation scores


def check_out(out: Path, resume: bool) -> None:
    """Refuse a folder in which training would overwrite something, or could not write."""
    if (out / CONFIG).exists():
        if not resume:
            raise InputError(f"{out}: already holds a run; add --resume to go on with it, or choose another --out")
    elif out.exists() and (not out.is_dir() or any(not entry.name.startswith(".") for entry in out.iterdir())):
        raise InputError(f"{out}: exists and is not an empty folder; choose another --out")
    nearest = next(folder for folder in (out, *out.parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{out}: cannot be written, since {nearest} is not a folder that you may write to")


def first_copies(images: Sequence[Path], digests: Mapping[Path, str]) -> dict[Path, Path]:
    """For each image, the first that has its content. One with no digest stands for itself."""
    first: dict[str | Path, Path] = {}
    return {image: first.setdefault(digests.get(image, image), image) for image in images}


def hold_out(rows: Sequence[Row], options: RunOptions, originals: Mapping[Path, Path]) -> tuple[list[Row], list[Row]]:
    """Split rows by image into those to train on and those to validate on. Copies of an image stay together."""
    images = list(dict.fromkeys(originals[row.image] for row in rows))
    count = min(int(options.holdout * len(images)), options.max_holdout)
    val_images = {images[index] for index in np.random.default_rng(0).permutation(len(images))[:count]}
    kept = [row for row in rows if originals[row.image] not in val_images]
    return kept, [row for row in rows if originals[row.image] in val_images]


def without_validation(rows: Sequence[Row], val_rows: Sequence[Row], originals: Mapping[Path, Path]) -> Sequence[Row]:
    """The rows that are not also validated on, unless all are. Other questions about the same image may stay."""

    def identity(row: Row) -> object:
        image = originals[row.image]
        return replace(row, image=image) if isinstance(row, ExpressionRow | PairRow | QuestionRow) else image

    validated = set(map(identity, val_rows))
    return [row for row in rows if identity(row) not in validated] or rows


def fit(
    name: str,
    preset: Preset[Any],
    rows: Sequence[ImageRow],
    val_rows: Sequence[ImageRow] | None,
    feature_store: "FeatureStore",
    out: Path,
    *,
    unlabelled: Sequence[Path] = (),
    label: Callable[[Sequence[Path]], Sequence[ImageRow]] | None = None,
    start: Run | None = None,
    resume: bool = False,
    device: str | None = None,
    about: Mapping[str, Any] | None = None,
) -> TrainReport:
    """Train the model `name` into `out`. `about` describes the data, for the run's record.

    `label` makes rows for the `unlabelled` images that have none, for a model that does not synthesise its own.
    """
    from foveal.training.loader import check_workers
    from foveal.training.loop import Trainer, seed_torch

    check_out(out, resume)
    check_workers(preset.options.workers)
    model_class, config, device = architecture(name), preset.config, device or feature_store.device
    dist = Distributed.from_env()
    dist.init(device)  # by now every process has seen `out` as it was
    saved = read_run(out, trained=False) if (out / CONFIG).exists() else None

    # Split the rows, and add those that are made from images alone. A resumed run keeps the split that it began with.
    split_by = saved.training.get("split_by", "path") if saved else "content"
    images = [*(row.image for row in (*rows, *(val_rows or ()))), *unlabelled]
    digests = image_digests(images)
    originals = first_copies(images, digests if split_by == "content" else {})
    holds_out = val_rows is None
    if val_rows is None:
        rows, val_rows = hold_out(rows, preset.options, originals)
    train_rows = without_validation(rows, val_rows, originals)
    labelled_images, val_images = ({originals[row.image] for row in part} for part in (train_rows, val_rows))
    if dist.is_main:
        _log_split(labelled_images, val_images, len(rows) - len(train_rows), holds_out)
    all_images = dict.fromkeys([*(row.image for row in train_rows), *unlabelled])
    train_images = [image for image in all_images if originals[image] not in val_images]
    with dist.main_first():
        if label is None:
            synthetic = model_class.synthesise(config, train_images, feature_store)
        else:
            synthetic = label([image for image in train_images if originals[image] not in labelled_images])
    record = {
        **(about or {}),
        "from": start.folder.name if start else None,
        "rows": len(train_rows),
        "synthesised_rows": len(synthetic),
        "validation_rows": len(val_rows),
        "split_by": split_by,
        "fingerprint": _fingerprint([*rows, *val_rows, *map(ImageRow, train_images)]),
        "settings": {key: value for key, value in preset.flat().items() if key not in vars(config)},
    }
    train_rows = [*train_rows, *synthetic]

    # Describe the run, and compare it with the one that is resumed.
    pretrained = start.load() if start else None
    with dist.main_first():
        if pretrained is None:
            spec = model_class.build_spec(config, train_rows, feature_store)
        else:
            spec = model_class.spec_from_run(config, train_rows, feature_store, pretrained)
    run = Run(out, name, model_class.serves(config), recorded(config), spec, feature_store.pipeline.to_json(), record)
    if saved:
        _check_same(saved, run, type(config))
        if report := _finished_report(saved):
            return report

    seed_torch(preset.options.seed)
    with _explaining_oom():
        model = model_class(config, spec)
    if pretrained is not None:
        model.inherit(pretrained)
    del pretrained  # its weights would take memory for the whole run
    with _locked(out) if dist.is_main else nullcontext(), _explaining_oom():
        with dist.main_first():
            if dist.is_main:
                check_out(out, resume)  # another training may have used the folder before the lock was taken
            train = model.examples(train_rows, feature_store, True)
            val = model.examples(val_rows, feature_store, False) if val_rows else []
        if not train:
            raise InputError("no row of the data can be trained on")
        model.init_from_data(train_rows, train, feature_store, start is None)
        if dist.is_main:
            if not val and (preset.options.holdout or not holds_out):
                log.warning("There is nothing to validate on, so the run keeps its last weights.")
            if saved and saved.format < FORMAT and (out / WEIGHTS).exists():
                run.write_weights(saved.read_weights())  # since the new config promises today's keys
            run.write_config()
            _seen_images(train_rows, val_rows, digests, start).write(out / IMAGES)
        trainer = Trainer(model, preset, run, train, val, device)
        return TrainReport(out, name, trainer.fit(lambda: model.calibrate_on_validation(val_rows, feature_store)))


def _finished_report(saved: Run) -> TrainReport | None:
    """None unless the run was trained to its end."""
    path = saved.folder / METRICS
    if not path.exists() or not (metrics := read_json(path))["finished"]:
        return None
    log.info("%s is already finished.", saved.folder)
    (saved.folder / CHECKPOINT).unlink(missing_ok=True)  # it is left if the run was killed at its very end
    return TrainReport(saved.folder, saved.model, metrics["best"])


def _seen_images(
    rows: Sequence[ImageRow], val_rows: Sequence[ImageRow], digests: Mapping[Path, str], start: Run | None
) -> SeenImages:
    trained, validated = (
        frozenset(digests[row.image] for row in part if row.image in digests) for part in (rows, val_rows)
    )
    inherited = SeenImages.read(start.folder / IMAGES) if start else SeenImages()
    return inherited | SeenImages(trained, validated)


def _log_split(train_images: set[Path], val_images: set[Path], left_out: int, holds_out: bool) -> None:
    log.info("Images to train on: %d; to validate on: %d.", len(train_images), len(val_images))
    if left_out:
        log.warning("Training rows that are left out, since they are validated on: %d.", left_out)
    if shared := len(train_images & val_images):
        log.warning("Validation images that are also trained on: %d. Their scores will be too high.", shared)
    if holds_out and 0 < len(val_images) < FEW_IMAGES:
        log.warning(
            "Scores on so few images say little, yet they choose the weights. "
            "Give more with --val, or keep the last weights with --set holdout=0."
        )


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    """Make the folder, keep a second process from training in it, and clear what a killed one had half written."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock = FileLock(out / LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(f"{out}: another process is training in this folder") from None
    except OSError as error:
        raise InputError(f"{out}: cannot be written: {error.strerror}") from error
    with lock:
        for temporary in out.glob(".foveal-*"):  # as `disk.replacing` names them
            temporary.unlink()
        try:
            yield
        finally:
            with suppress(OSError):  # Windows refuses while it is held, and filelock deletes it there
                (out / LOCK).unlink()


@contextmanager
def _explaining_oom() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(words in str(error) for words in _NO_MEMORY):
            raise
        raise ModelError(
            "there is not enough memory; set micro_batch_size, or lower batch_size or the model's sizes with --set"
        ) from error


def _fingerprint(rows: Sequence[ImageRow]) -> str:
    """A digest of the rows that stays the same when their folder moves."""
    digest = hashlib.sha256()
    for row in rows:
        digest.update(ascii(replace(row, image=Path(row.image.name))).encode())
    return digest.hexdigest()[:16]


def _check_same(saved: Run, requested: Run, config_type: type) -> None:
    """Refuse to resume with anything changed."""

    def identity(run: Run) -> dict[str, Any]:
        named = {"the model": run.model, "the data": run.training["fingerprint"], "--from": run.training["from"]}
        config = recorded(run.config_as(config_type)) if run.model == requested.model else {}
        pipeline = dict(run.pipeline)
        if signature := pipeline.pop("feature_signature", None):  # which earlier releases did not record
            named["the features' signature"] = hashlib.sha256(signature.encode()).hexdigest()[:16]
        return {**named, "the pipeline": pipeline, **config, **run.training["settings"]}

    before, now = identity(saved), identity(requested)
    for key, value in before.items():
        if now.get(key) != value and key.rpartition(".")[2] not in MAY_CHANGE:
            raise InputError(
                f"{saved.folder}: cannot resume, since {key} was {value} and is now {now.get(key)}; "
                "repeat the first command, or choose another --out"
            )
