"""Captions for images and folders, people's edits to them, and their scores on labelled data."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np
from PIL import Image

from foveal.api.evaluate import seen_in_training
from foveal.data.folders import find_images
from foveal.data.rows import BoxRow, CaptionRow, ImageRow
from foveal.data.sidecars import FIELDS
from foveal.data.write import write_jsonl
from foveal.disk import StrPath
from foveal.errors import ImageError, InputError
from foveal.perception.image import ImageSource
from foveal.perception.vlm import DEFAULT_VLM, is_vlm
from foveal.progress import track
from foveal.store.captions import Edit
from foveal.store.database import file_key
from foveal.tasks.caption import TUNED_IMAGES, Caption, GeneralCaptioner
from foveal.tasks.caption_edits import Editor

log = logging.getLogger("foveal")

SCENES_AT_ONCE = 1024


class _RunCaptioner:
    """A trained run, over scenes from the store."""

    def __init__(self, run: StrPath, device: str | None, ray: str | None = None, **beam: int) -> None:
        from foveal.store.looker import get_looker
        from foveal.tasks.caption_trained import TrainedCaptioner

        self._captioner = TrainedCaptioner(run, device, **beam)
        self._looker = get_looker(device, self._captioner.pipeline)
        self._ray, self._device = ray, device

    def captions(self, images: Sequence[ImageSource]) -> Iterator[Caption | ImageError]:
        if self._ray:  # the cluster makes the scenes, which is nearly all of the work
            files = [file_key(image) for image in images if isinstance(image, Path) and image.is_file()]
            self._looker.look_ahead(files, self._ray, self._device)
        for start in range(0, len(images), SCENES_AT_ONCE):
            part = images[start : start + SCENES_AT_ONCE]
            try:
                yield from self._captioner.caption(self._looker.scenes(part))
            except ImageError:  # the good files' scenes are stored by now
                yield from map(self._one, part)

    def _one(self, image: ImageSource) -> Caption | ImageError:
        try:
            return self._captioner.caption([self._looker.scene(image)])[0]
        except ImageError as error:
            return error


def _captioner(
    model: StrPath | None, device: str | None, beam: int | None, ray: str | None = None
) -> GeneralCaptioner | _RunCaptioner:
    name = DEFAULT_VLM if model is None else os.path.expanduser(model)
    width = {} if beam is None else {"beam": beam}
    return (GeneralCaptioner if is_vlm(name) else _RunCaptioner)(name, device, ray=ray, **width)


@overload
def caption(images: list[Any] | tuple[Any, ...], **options: Any) -> list[Caption]: ...
@overload
def caption(images: ImageSource, **options: Any) -> Caption: ...
def caption(  # type: ignore[misc]
    images: ImageSource | Sequence[ImageSource],
    *,
    model: StrPath | None = None,
    write: str | None = None,
    overwrite: bool = False,
    draw: StrPath | None = None,
    beam: int | None = None,
    device: str | None = None,
) -> Caption | list[Caption]:
    """One sentence for an image, or a list of them for a list. A person's edit is given in place of the model's.

    `model` is a trained run's folder or a SmolVLM checkpoint. `write` is "xmp" or "txt"; words that Foveal did not
    put in a sidecar stay unless `overwrite` is set. `draw` names a picture of where a trained run looked for each
    word. A bad image raises ImageError; `caption_files` takes folders, and goes on past one.
    """
    single = isinstance(images, str | os.PathLike | Image.Image | np.ndarray)
    listed: list[Any] = [images] if single else list(images)  # type: ignore[arg-type]
    captions = []
    for result in _captions(listed, model, write, overwrite, draw, beam, device):
        if isinstance(result, InputError):
            raise result
        captions.append(result)
    return captions[0] if single else captions


def caption_files(
    paths: StrPath | Sequence[StrPath],
    *,
    model: StrPath | None = None,
    write: str | None = None,
    overwrite: bool = False,
    draw: StrPath | None = None,
    beam: int | None = None,
    device: str | None = None,
    ray: str | None = None,
) -> Iterator[Caption | InputError]:
    """As `caption`, for files and whole folders: yields each image's caption, or the error that names its fault.

    `ray` is the address of a Ray cluster to do the work, or "local" to start one.
    """
    return _captions(_files(paths), model, write, overwrite, draw, beam, device, ray)


def set_caption(path: StrPath, text: str | None) -> None:
    """Give an image file a person's caption, which no model replaces. None takes it back."""
    if text is None:
        Editor().revert(Path(path).expanduser())
    else:
        Editor().set(Path(path).expanduser(), text)


def export_edits(out: StrPath, paths: StrPath | Sequence[StrPath] = ()) -> int:
    """Write people's captions, of the images under `paths` or else of all, as JSON Lines. Returns how many."""
    target = Path(out).expanduser()
    if target.suffix.lower() != ".jsonl":
        raise InputError(f"{target}: the name of an export of edits must end in .jsonl")
    editor = Editor()
    if paths:
        edits = [(edit, True) for path in _files(paths) if (edit := _edit_of(editor, path))]
    else:
        edits = editor.all_edits()
    # A picture that has gone gets no `image`, so that its words are never trained on with another's pixels.
    records = [
        {"image" if there else "last_seen": edit.path, "captions": [edit.text], "edited_at": edit.edited_at}
        for edit, there in edits
    ]
    write_jsonl(target, records)
    return len(records)


def label_images(rows: Sequence[ImageRow], device: str | None = None) -> list[CaptionRow]:
    """Model-labelled rows to train on, with people's edits where there are any. A bad image is left out."""
    labelled = []
    for row, result in zip(rows, _captions([row.image for row in rows], device=device), strict=True):
        if isinstance(result, InputError):
            log.warning("skipped %s", result)
        else:
            labelled.append(CaptionRow(row.image, (result.text,), image_id=row.image_id))
    if not labelled:
        raise InputError(f"none of the {len(rows)} images could be read")
    return labelled


def evaluate(
    data: StrPath,
    *,
    model: StrPath | None = None,
    images: StrPath | None = None,
    split: str | None = None,
    predictions: StrPath | None = None,
    save: StrPath | None = None,
    device: str | None = None,
    boxes: StrPath | None = None,
    beam: int | str | None = None,
    java: bool | str = True,
    **unknown: object,
) -> dict[str, Any]:
    """Score a model's captions, or saved `predictions`, against the data's. People's edits play no part.

    `boxes` is a file of the images' objects, and adds the share of captions that name an absent one.
    `java=False` leaves out METEOR and SPICE.
    """
    from foveal.data.predictions import predicted_captions, write_predictions
    from foveal.data.read import read_rows
    from foveal.metrics.absent import absent_share
    from foveal.metrics.caption import score_captions
    from foveal.metrics.java import runnable

    if unknown:
        raise InputError(f"caption scoring has the options beam, boxes and java; got {min(unknown)!r}")
    if predictions and (model or beam):
        raise InputError("--predictions scores a file of captions, so it takes no model and no beam")
    if not str(beam or 1).isdecimal() or str(java).lower() not in ("true", "false"):
        raise InputError(f"beam is a whole number, and java is true or false; got {beam!r} and {java!r}")
    rows = read_rows(data, CaptionRow, images=images, split=split, labelled=not save, need_images=not predictions)
    scored = [place for place, row in enumerate(rows) if row.captions]
    seen = seen_in_training(rows, scored, TUNED_IMAGES) if model in (None, DEFAULT_VLM) and not predictions else set()
    scored = [place for place in scored if place not in seen]
    labels = _labels(boxes, images, rows, scored) if boxes else {}
    extra = runnable() if scored and str(java).lower() == "true" else ()
    if predictions:
        texts = predicted_captions(predictions, rows)
    else:
        texts = []
        for result in _captioner(model, device, None if beam is None else int(beam)).captions([r.image for r in rows]):
            if isinstance(result, ImageError):
                raise result
            texts.append(result.text)
    if save:
        write_predictions(save, rows, [{"caption": text} for text in texts])
    if not scored:
        return {"images": len(rows), "note": "the data has no captions, so predictions were saved but not scored"}
    report = score_captions([texts[place] for place in scored], [rows[place].captions for place in scored], extra=extra)
    if seen:
        report["training images left out"] = len(seen)
    if labels:
        evidence = [(*names, *rows[place].captions) for place, names in labels.items()]
        report["absent object"] = absent_share([texts[place] for place in labels], evidence)
        report["images with boxes"] = len(labels)
    return report


def _labels(
    boxes: StrPath, images: StrPath | None, rows: Sequence[CaptionRow], places: Sequence[int]
) -> dict[int, list[str]]:
    """The labels of the objects in those rows' images that the boxes file covers, by the row's place."""
    from foveal.data.read import read_rows

    boxed = read_rows(boxes, BoxRow, images=images, need_images=False)
    by_name = {name: row for row in boxed for name in (row.image_id, row.image) if name}
    found = {place: by_name.get(rows[place].image) or by_name.get(rows[place].image_id or "") for place in places}
    labels = {place: [thing.label for thing in row.objects] for place, row in found.items() if row}
    if not labels:
        raise InputError(f"{os.fspath(boxes)}: none of its images is among those with captions")
    return labels


def _files(paths: StrPath | Sequence[StrPath]) -> list[Path]:
    """The files named, and the images under the folders named, each once."""
    named = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    files: dict[str, Path] = {}
    for path in named:
        if not os.path.lexists(path):
            raise InputError(f"{path}: no such file or folder")
        for file in find_images(path) if path.is_dir() else [path]:
            files.setdefault(file_key(file), file)
    if not files:
        raise InputError(f"there are no images in {', '.join(map(str, named)) or 'an empty list of paths'}")
    return list(files.values())


def _edit_of(editor: Editor, path: Path) -> Edit | None:
    try:
        return editor.edit_of(path)
    except ImageError:  # the captioner meets the same fault, and reports it
        return None


def _captions(
    images: Sequence[ImageSource],
    model: StrPath | None = None,
    write: str | None = None,
    overwrite: bool = False,
    draw: StrPath | None = None,
    beam: int | None = None,
    device: str | None = None,
    ray: str | None = None,
) -> Iterator[Caption | InputError]:
    paths = {
        place: Path(image).expanduser() for place, image in enumerate(images) if isinstance(image, str | os.PathLike)
    }
    if write not in (None, *FIELDS) or (overwrite and not write):
        raise InputError(f"--write is {' or '.join(FIELDS)}; got {write!r}" if write else "--overwrite needs --write")
    if write and len(paths) < len(images):
        raise InputError("a sidecar needs an image file; an image in memory has no place for one")
    sources = [paths.get(place, image) for place, image in enumerate(images)]
    if draw:
        _draw(sources, draw, model, device, beam)
    editor = Editor()
    edits = {place: edit for place in track(paths, "Reading files") if (edit := _edit_of(editor, paths[place]))}
    rest = [source for place, source in enumerate(sources) if place not in edits]
    made = _captioner(model, device, beam, ray).captions(rest) if rest else iter(())
    for place in range(len(images)):
        result = Caption(edits[place].text, 1.0, edited=True) if place in edits else next(made)
        if isinstance(result, Caption) and place in paths:
            result = replace(result, path=paths[place])
            if write:
                try:
                    editor.write(paths[place], result, write, overwrite=overwrite)
                except InputError as error:
                    yield error
                    continue
        yield result
    next(made, None)  # lets the captioner close its progress bar


def _draw(
    images: Sequence[ImageSource], out: StrPath, model: StrPath | None, device: str | None, beam: int | None
) -> None:
    if model is None or is_vlm(os.path.expanduser(model)):
        raise InputError("--draw shows the regions that a trained captioner attends to, so it needs --model RUN")
    if len(images) != 1:
        raise InputError(f"--draw takes one image; got {len(images)}")
    from foveal.tasks.caption_trained import draw_attention
    from foveal.tasks.draw import check_target

    check_target(out)
    [result] = _captioner(model, device, beam).captions(images)
    if isinstance(result, ImageError):
        raise result
    draw_attention(images[0], result, out)
