"""Captions: the result type, and the general captioner, which reads files and stores what its writer makes."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from more_itertools import sliced

from foveal.boxes import Box
from foveal.errors import OUT_OF_MEMORY, ImageError, InputError
from foveal.perception.extractor import RegionExtractor
from foveal.perception.image import ImageSource, Picture, decode, read_file, read_image
from foveal.perception.pipeline import Pipeline
from foveal.perception.runtime.devices import cpu_streams, resolve_device
from foveal.perception.vlm import DEFAULT_VLM, get_vlm
from foveal.perception.vlm.sentence import DecodingOptions
from foveal.progress import progress, track
from foveal.scenes import Scene
from foveal.store.captions import DEFAULT_CAPTIONER, CaptionTables
from foveal.store.database import open_store
from foveal.store.features import get_feature_store
from foveal.store.records import content_key, pixels_digest
from foveal.tasks.caption.writer import ScoredCaption, Writer, WriterConfig

BLANK = "A blank image.", 1.0
BLANK_RANGE = 6  # of 255
VERSION = 1  # part of a named checkpoint's key. Raising it has whole archives captioned again
CPU_BATCH, GPU_BATCH = 8, 64  # a step of the search reads all the weights once, however many images it serves
MAX_THREADS = 2  # on the CPU, each holds a batch, so further cores help these and do not add more


@dataclass(frozen=True)
class AttendedWord:
    """A word of a caption, with the region that the model attended to most as it chose that word."""

    word: str
    box: Box
    weight: float


@dataclass(frozen=True)
class Caption:
    """One sentence about an image. `score` is how likely it is to be right; a person's is 1."""

    text: str
    score: float
    path: Path | None = None
    edited: bool = False
    words: tuple[AttendedWord, ...] = ()
    keywords: tuple[str, ...] = ()  # if they were asked for


class Written(NamedTuple):
    caption: ScoredCaption
    pixels: bytes  # their digest
    content: bytes | None  # None for an image in memory


class GeneralCaptioner:
    """Captions any image with SmolVLM. A file's caption is stored; nothing is kept of an image in memory.

    With no `name`, a stored caption serves whichever release's default wrote it. A named checkpoint has its own.
    """

    BEAM, WIDEST_BEAM = DecodingOptions.beam, 16

    def __init__(
        self, name: str | None = None, device: str | None = None, beam: int = BEAM, ray: str | None = None
    ) -> None:
        self.name, self.options = name or DEFAULT_VLM, DecodingOptions(beam=beam)
        self.device, self._ray, self._asked_device = resolve_device("cpu" if ray else device), ray, device
        if name is None:
            self.key = DEFAULT_CAPTIONER if beam == self.BEAM else f"{DEFAULT_CAPTIONER} beam {beam}"
        else:
            revision = get_vlm(self.name, self.device, 1).checkpoint.revision
            self.key = f"{self.name}@{revision} version {VERSION} beam {beam}"
        self._store = open_store()
        self._tables = CaptionTables(self._store)
        self._by_pixels: dict[bytes, ScoredCaption] = {}
        self._lock = threading.Lock()

    def captions(self, images: Sequence[ImageSource]) -> Iterator[Caption | ImageError]:
        """Each image's caption or failure, in order, as soon as it is known."""
        known: dict[bytes | int, Caption | ImageError] = {}
        new: dict[bytes | int, ImageSource] = {}
        keys: list[bytes | int] = []  # a file's content, so that copies are captioned once; otherwise its index
        for index, image in enumerate(track(images, "Checking for stored captions")):
            try:
                key = self._store.identify(image) if isinstance(image, str | os.PathLike) else index
            except ImageError as error:
                key, known[index] = index, error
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
        """Each thread takes its own batches, from reading to storing. They share the CPU's cores, or a GPU in turns."""
        on_cpu = self.device == "cpu"
        threads = min(cpu_streams(), MAX_THREADS) if on_cpu else MAX_THREADS
        if len(images) < 2 * threads:
            threads = 1
        rounds = math.ceil(len(images) / (threads * (CPU_BATCH if on_cpu else GPU_BATCH)))
        size = math.ceil(len(images) / (threads * rounds))
        writer = local_writer(self.name, self.options, self.device, threads if on_cpu else 1)
        scene_of = partial(self._store.scene, self._store.pipeline_id(Pipeline()))

        def work(part: Sequence[ImageSource]) -> list[Caption | ImageError]:
            return self._keep(write_batch(writer, part, self._known, scene_of))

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
        config = WriterConfig.of(self.name, self.options, get_feature_store(self.device))
        build = partial(_remote_writer, config, self._tables.captions_by_pixels(self.key))
        with closing(spread(self._ray, build, paths, self._asked_device)) as results:
            for written in track(results, "Captioning", len(paths)):
                yield from self._keep([written])

    def _known(self, pixels: bytes) -> ScoredCaption | None:
        return self._by_pixels.get(pixels) or self._tables.caption_of_pixels(pixels, self.key)

    def _keep(self, results: Sequence[Written | ImageError]) -> list[Caption | ImageError]:
        """Rounding differs from batch to batch, so of two captions for the same pixels, the first serves both."""
        written = [result for result in results if isinstance(result, Written)]
        with self._lock:
            for one in written:
                self._by_pixels[one.pixels] = self._known(one.pixels) or one.caption
        files = [(one.pixels, one.content) for one in written if one.content]
        self._tables.add_captions(self.key, {content: self._by_pixels[pixels] for pixels, content in files}, files)
        return [Caption(*self._by_pixels[one.pixels]) if isinstance(one, Written) else one for one in results]


def local_writer(name: str, options: DecodingOptions, device: str, streams: int) -> Writer:
    feature_store = get_feature_store(device)
    return Writer(WriterConfig.of(name, options, feature_store), feature_store.extractor, streams)


def _remote_writer(
    config: WriterConfig, stored: dict[bytes, ScoredCaption], device: str
) -> Callable[[Sequence[str]], list[Written | ImageError]]:
    """A worker has no store. So it is sent the `stored` captions, by the digests of their pixels."""
    writer = Writer(config, RegionExtractor(Pipeline(), device), 1)
    return partial(write_batch, writer, caption_of=stored.get)


def write_batch(
    writer: Writer,
    images: Sequence[ImageSource],
    caption_of: Callable[[bytes], ScoredCaption | None] = lambda pixels: None,
    scene_of: Callable[[bytes], Scene | None] = lambda content: None,
) -> list[Written | ImageError]:
    """The two functions look up what is stored, by the digest of the pixels and by the content key."""
    keys: list[tuple[bytes, bytes | None] | ImageError] = []
    captions: dict[bytes, ScoredCaption] = {}
    new: dict[bytes, tuple[Picture, Scene | None]] = {}
    for image in images:
        try:
            picture, content = _read(image, writer.side)
            pixels = pixels_digest(picture)
            if caption := BLANK if _is_blank(picture) else caption_of(pixels):  # the model invents a scene for a blank
                captions[pixels] = caption
            else:
                new.setdefault(pixels, (picture, scene_of(content) if content else None))
            keys.append((pixels, content))
        except ImageError as error:
            keys.append(error)
        except MemoryError:
            keys.append(ImageError(image, OUT_OF_MEMORY))
    if new:
        pictures, scenes = zip(*new.values(), strict=True)
        try:
            captions |= zip(new, writer.write(pictures, scenes), strict=True)
        except MemoryError:
            if len(images) == 1:
                return [ImageError(images[0], OUT_OF_MEMORY)]
            return [write_batch(writer, [image], caption_of, scene_of)[0] for image in images]
    return [key if isinstance(key, ImageError) else Written(captions[key[0]], *key) for key in keys]


def _read(image: ImageSource, side: int) -> tuple[Picture, bytes | None]:
    if not isinstance(image, str | os.PathLike):
        return read_image(image, side), None
    data = read_file(image)  # read once, so that the key and the pixels are of the same bytes
    return decode(data, image, side), content_key(data)


def _is_blank(picture: Picture) -> bool:
    return bool(np.ptp(picture.image.getextrema(), axis=1).max() <= BLANK_RANGE)
