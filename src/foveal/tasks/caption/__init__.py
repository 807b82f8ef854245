"""Captions for images and folders, and people's edits to them."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np

from foveal.data.rows import CaptionRow, ImageRow
from foveal.data.sidecars import FIELDS
from foveal.disk import StrPath, user_path
from foveal.errors import ImageError, InputError
from foveal.perception.image import ImageSource
from foveal.progress import track
from foveal.store.captions import CaptionTables
from foveal.store.database import open_store
from foveal.store.history import History
from foveal.store.reviews import Annotations
from foveal.tasks.arguments import check_image, check_k, check_stored_text, image_files
from foveal.tasks.caption.edits import MAX_CHARACTERS, Editor
from foveal.tasks.caption.keywords import with_keywords
from foveal.tasks.caption.stored import captioner_key
from foveal.tasks.caption.trained import TrainedCaptioner, draw_attention
from foveal.tasks.caption.vlm import Caption, GeneralCaptioner
from foveal.tasks.draw import check_drawing
from foveal.tasks.runs import vlm_named

log = logging.getLogger("foveal")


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
    keywords: bool = False,
    draw: StrPath | None = None,
    beam: int | None = None,
    device: str | None = None,
) -> Caption | list[Caption]:
    """One sentence for an image, or a list of them for a list. A person's edit is given in place of the model's.

    `model` is a trained run's folder or a SmolVLM checkpoint. `write` is "xmp" or "txt"; words that Foveal did not
    put in a sidecar stay unless `overwrite` is set. `draw` names a picture of where a trained run looked for each
    word. `keywords` finds sure keywords too, and adds them to an XMP sidecar that is written. A bad image raises
    ImageError; `caption_files` takes folders, and goes on past one.
    """
    single = isinstance(images, str | bytes | np.ndarray) or not isinstance(images, Iterable)
    listed: Any = [images] if single else images
    captions = []
    checked = [check_image(image) for image in listed]
    for result in _captions(checked, model, write, overwrite, draw, beam, device, keywords=keywords):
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
    keywords: bool = False,
    draw: StrPath | None = None,
    beam: int | None = None,
    device: str | None = None,
    ray: str | None = None,
) -> Iterator[Caption | InputError]:
    """As `caption`, for files and whole folders: yields each image's caption, or the error that names its fault.

    The work, sidecars included, is done as the results are taken. `ray` is the address of a Ray cluster to do it,
    or "local" to start one.
    """
    return _captions(image_files(paths), model, write, overwrite, draw, beam, device, ray, keywords)


def set_caption(path: StrPath, text: str | None, *, replaces: int | None = None) -> Annotations:
    """Give an image file a person's caption, which no model replaces. None takes it back.

    With the version that it `replaces`, ConflictError is raised if the caption has changed since.
    """
    words = None if text is None else check_stored_text(text, "a caption", MAX_CHARACTERS)
    return History(open_store()).annotations(Editor().set(user_path(path), words, replaces))


def store_captions(
    folder: Path, model: StrPath | None = None, device: str | None = None
) -> tuple[int, list[InputError]]:
    """Caption a folder for checking, which keeps a trained run's captions too. Returns how many, and the failures."""
    store, key, done, failed = open_store(), model and captioner_key(model), 0, []
    for result in caption_files(folder, model=model, device=device):
        if isinstance(result, InputError):
            log.warning("skipped %s", result)
            failed.append(result)
            continue
        done += 1
        if key and result.path and not result.edited:
            CaptionTables(store).add_captions(key, {store.identify(result.path): (result.text, result.score)})
    return done, failed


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


def check_write(write: str | None, keywords: bool = False) -> None:
    if keywords and write == "txt":
        raise InputError("a text sidecar has no place for keywords; use --write xmp")
    if write not in (None, *FIELDS):
        raise InputError(f"--write is {' or '.join(FIELDS)}; got {write!r}")


def captioner_for(
    model: StrPath | None, device: str | None, beam: int | None, ray: str | None = None
) -> GeneralCaptioner | TrainedCaptioner:
    vlm = vlm_named(model)
    kind = GeneralCaptioner if vlm else TrainedCaptioner
    width = kind.BEAM if beam is None else check_k(beam, "beam", kind.WIDEST_BEAM)
    if model is None:
        return GeneralCaptioner(None, device, width, ray)
    return kind(vlm or os.fspath(model), device, width, ray)


def _edit_of(editor: Editor, path: Path, track: bool) -> str | None:
    try:
        return editor.caption_of(path, track=track)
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
    keywords: bool = False,
) -> Iterator[Caption | InputError]:
    """The options are checked at once, and the captions are made as they are asked for."""
    check_write(write, keywords)
    if overwrite and not write:
        raise InputError("--overwrite needs --write")
    paths = {index: image for index, image in enumerate(images) if isinstance(image, Path)}
    if write and len(paths) < len(images):
        raise InputError("a sidecar needs an image file; an image in memory has no place for one")
    if draw is not None:
        _draw(images, draw, model, device, beam)

    def results() -> Iterator[Caption | InputError]:
        editor = Editor()
        found = {index: _edit_of(editor, paths[index], bool(write)) for index in track(paths, "Reading files")}
        edits = {index: text for index, text in found.items() if text}
        rest = [image for index, image in enumerate(images) if index not in edits]
        made = captioner_for(model, device, beam, ray).captions(rest) if rest else iter(())
        for index in range(len(images)):
            result: Caption | InputError
            result = Caption(edits[index], 1.0, edited=True) if index in edits else next(made)
            if isinstance(result, Caption) and keywords:
                result = with_keywords(result, images[index], device)
            if isinstance(result, Caption) and index in paths:
                result = replace(result, path=paths[index])
                try:
                    if write:
                        editor.write(paths[index], result, write, overwrite=overwrite)
                        editor.write_keywords(paths[index], result.keywords)
                    editor.report_outdated(paths[index], result)
                except InputError as error:
                    result = error
            yield result
        next(made, None)  # lets the captioner close its progress bar

    return results()


def _draw(
    images: Sequence[ImageSource], out: StrPath, model: StrPath | None, device: str | None, beam: int | None
) -> None:
    if vlm_named(model):
        raise InputError("--draw shows the regions that a trained captioner attends to, so it needs --model RUN")
    if len(images) != 1:
        raise InputError(f"--draw takes one image; got {len(images)}")
    check_drawing(out, images[0])
    [result] = captioner_for(model, device, beam).captions(images)
    if isinstance(result, ImageError):
        raise result
    draw_attention(images[0], result, out)
