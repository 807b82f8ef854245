"""Captions: the result type, and the general captioner."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from more_itertools import sliced
from safetensors.numpy import load_file

from foveal.boxes import Box
from foveal.disk import ASSETS
from foveal.errors import OUT_OF_MEMORY, ImageError, InputError
from foveal.perception.image import ImageSource, decode, read_file, read_image
from foveal.perception.runtime.devices import cpu_streams, resolve_device
from foveal.perception.vlm import DEFAULT_VLM, Vlm, get_vlm
from foveal.perception.vlm.context import Context
from foveal.perception.vlm.sentence import Sentence, Style, write_sentences
from foveal.progress import progress, track
from foveal.store.captions import CaptionTables
from foveal.store.database import open_store
from foveal.store.records import content_key, pixels_digest

PROMPT = "A short image caption:"
# The default checkpoint reads vectors that were trained from that prompt's; the folder holds their card.
TUNED_PROMPT = ASSETS / "caption_prompt" / "prompt.safetensors"
TUNED_IMAGES = TUNED_PROMPT.with_name("images.json")
STYLE = Style()
PLAIN_PULL = 0.03  # the plain prompt's sentences are longer by themselves
UNSURE = 0.36  # a score below which the tuned prompt is often wrong
BLANK = Sentence("A blank image.", 1.0)
BLANK_RANGE = 6  # of 255
VERSION = 1  # part of a stored caption's key: raise it when the prompt or the search changes
CPU_BATCH, GPU_BATCH = 8, 64  # on the CPU, each image of each core's batch takes about 50 MB
Written = tuple[tuple[bytes, bytes] | None, Sentence] | ImageError  # after a file's digest of pixels and content key


@dataclass(frozen=True)
class AttendedWord:
    """A word of a caption, with the region that the model attended to most as it chose that word."""

    word: str
    box: Box
    weight: float


@dataclass(frozen=True)
class Caption:
    """One sentence about an image. `score` is the geometric mean of its tokens' probabilities; a person's is 1."""

    text: str
    score: float
    path: Path | None = None
    edited: bool = False
    words: tuple[AttendedWord, ...] = ()
    keywords: tuple[str, ...] = ()  # if they were asked for


class GeneralCaptioner:
    """Captions any image with SmolVLM. A file's caption is stored; nothing is kept of an image in memory."""

    BEAM, WIDEST_BEAM = STYLE.beam, 16

    def __init__(
        self, name: str = DEFAULT_VLM, device: str | None = None, beam: int = BEAM, ray: str | None = None
    ) -> None:
        self.name, self.device, self.style = name, resolve_device("cpu" if ray else device), replace(STYLE, beam=beam)
        self._writer, self._ray, self._asked_device = _Writer(name, self.style), ray, device
        self.key = f"{name}@{get_vlm(name, self.device, 1).checkpoint.revision} version {VERSION} beam {beam}"
        self._store = open_store()
        self._tables = CaptionTables(self._store)

    def captions(self, images: Sequence[ImageSource]) -> Iterator[Caption | ImageError]:
        """Each image's caption or failure, in order, as soon as it is known."""
        known: dict[bytes | int, Caption | ImageError] = {}
        new: dict[bytes | int, ImageSource] = {}
        keys: list[bytes | int] = []  # a file's content, so that copies are captioned once; otherwise its place
        for place, image in enumerate(track(images, "Checking for stored captions")):
            try:
                key = self._store.identify(image) if isinstance(image, str | os.PathLike) else place
            except ImageError as error:
                key, known[place] = place, error
            keys.append(key)
            if isinstance(key, bytes) and (stored := self._tables.caption(key, self.key)):
                known[key] = Caption(*stored)
            elif key not in known:
                new.setdefault(key, image)
        with closing((self._make_on_ray if self._ray else self._make)(list(new.values()))) as made:
            for key, image in zip(keys, images, strict=True):
                if key not in known:
                    known[key] = next(made)
                result = known[key]
                if isinstance(result, ImageError) and isinstance(key, bytes):
                    result = ImageError(image, result.cause)  # each copy of a bad file is named
                yield result

    def _make(self, images: Sequence[ImageSource]) -> Generator[Caption | ImageError, None, None]:
        """On the CPU each core takes its own batches, from reading to storing. On a GPU two threads take turns."""
        on_cpu = self.device == "cpu"
        threads = cpu_streams() if on_cpu else 2
        if len(images) < 2 * threads:
            threads = 1
        vlm = get_vlm(self.name, self.device, threads if on_cpu else 1)
        rounds = math.ceil(len(images) / (threads * (CPU_BATCH if on_cpu else GPU_BATCH)))
        size = math.ceil(len(images) / (threads * rounds))
        known = partial(self._tables.caption_of_pixels, captioner=self.key)

        def work(part: Sequence[ImageSource]) -> list[Caption | ImageError]:
            return self._keep(self._writer.batch(vlm, part, known))

        pool = ThreadPoolExecutor(threads)
        running: deque[Future[list[Caption | ImageError]]] = deque()
        waiting = deque(sliced(images, size))
        try:
            with progress("Captioning", len(images)) as advance:
                while waiting or running:
                    while waiting and len(running) < 2 * threads:
                        running.append(pool.submit(work, waiting.popleft()))
                    results = running.popleft().result()
                    advance(len(results))
                    yield from results
        finally:
            pool.shutdown(cancel_futures=True)

    def _make_on_ray(self, images: Sequence[ImageSource]) -> Generator[Caption | ImageError, None, None]:
        from foveal.store.cluster import spread

        assert self._ray
        paths = [os.path.abspath(image) for image in images if isinstance(image, str | os.PathLike)]
        if len(paths) < len(images):
            raise InputError("Ray's workers read files, so they cannot caption an image in memory")
        with closing(spread(self._ray, self._writer.worker, paths, self._asked_device)) as results:
            for written in track(results, "Captioning", len(paths)):
                yield from self._keep([written])

    def _keep(self, written: list[Written]) -> list[Caption | ImageError]:
        made = [(result[0], result[1]) for result in written if not isinstance(result, ImageError) and result[0]]
        self._tables.add_captions(self.key, {keys[1]: sentence for keys, sentence in made}, [keys for keys, _ in made])
        return [result if isinstance(result, ImageError) else Caption(*result[1]) for result in written]


@dataclass(frozen=True)
class _Writer:
    """The captioner without the store, so that another machine can run it."""

    name: str
    style: Style

    def worker(self, device: str) -> Callable[[Sequence[str]], list[Written]]:
        return partial(self.batch, get_vlm(self.name, device, 1))

    def batch(
        self,
        vlm: Vlm,
        images: Sequence[ImageSource],
        caption_of_pixels: Callable[[bytes], tuple[str, float] | None] = lambda pixels: None,
    ) -> list[Written]:
        results: dict[int, Written] = {}
        pixels: dict[int, np.ndarray] = {}
        keys: dict[int, tuple[bytes, bytes]] = {}
        for place, image in enumerate(images):
            try:
                if isinstance(image, str | os.PathLike):
                    data = read_file(image)  # read once, so that the key and the pixels are of the same bytes
                    picture = decode(data, image, vlm.side)
                    keys[place] = pixels_digest(picture), content_key(data)
                    if known := caption_of_pixels(keys[place][0]):  # only the metadata is new
                        results[place] = keys[place], Sentence(*known)
                        continue
                else:
                    picture = read_image(image, vlm.side)
                pixels[place] = vlm.pixels(picture.image)
            except ImageError as error:
                results[place] = error
            except MemoryError:
                results[place] = ImageError(image, OUT_OF_MEMORY)
        # The model invents a scene for an empty picture.
        sentences = {place: BLANK for place, array in pixels.items() if _is_blank(array)}
        if rest := {place: array for place, array in pixels.items() if place not in sentences}:
            sentences |= zip(rest, self._describe(vlm, vlm.prefill(vlm.encode(list(rest.values())))), strict=True)
        results |= {place: (keys.get(place), sentence) for place, sentence in sentences.items()}
        return [results[place] for place in range(len(images))]

    def _describe(self, vlm: Vlm, seen: Context) -> list[Sentence]:
        """With the tuned prompt, which knows only photographs, and where that is unsure with the plain one too."""

        def plainly(context: Context) -> list[Sentence]:
            asked = vlm.prompt(context, [PROMPT] * len(context.seen))
            return write_sentences(vlm, asked, replace(self.style, pull=PLAIN_PULL))

        if self.name != DEFAULT_VLM:
            return plainly(seen)
        sentences = write_sentences(vlm, vlm.tuned_prompt(seen, load_file(TUNED_PROMPT)["prompt"]), self.style)
        if unsure := [row for row, sentence in enumerate(sentences) if sentence.score < UNSURE]:
            for row, second in zip(unsure, plainly(seen.rows(unsure)), strict=True):
                sentences[row] = max(sentences[row], second, key=lambda sentence: sentence.score)
        return sentences


def _is_blank(pixels: np.ndarray) -> bool:
    return all(np.ptp(pixels[..., channel]) <= BLANK_RANGE for channel in range(3))
