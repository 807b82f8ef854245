"""From files on disk to stored scenes, on every core, keeping what is finished whenever it stops."""

import os
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from operator import itemgetter
from typing import NamedTuple, TypeVar

from more_itertools import sliced
from threadpoolctl import threadpool_limits

from foveal.errors import OUT_OF_MEMORY, ImageError
from foveal.perception.extractor import RegionExtractor
from foveal.perception.image import Picture, decode, read_file
from foveal.perception.pipeline import Pipeline
from foveal.perception.runtime.devices import cpu_streams, gpu_processes
from foveal.processes import ChildPool
from foveal.progress import progress
from foveal.scenes import Scene
from foveal.store.database import NewScene, Store
from foveal.store.records import Entry, FileRecord, PackedScene, content_key, pixels_digest

GPU_BATCH = 32
PROCESSES_FROM = 2000  # files; fewer do not repay starting PyTorch in several processes
COMMIT_SECONDS = 1.0

Result = TypeVar("Result")


class Seen(NamedTuple):
    """What became of one file. It has no scene if it failed, or if its content has one already."""

    content: bytes | None
    error: str | None = None
    scene: NewScene | None = None
    default_scene: NewScene | None = None  # the same without a trained detector's boxes, for the next such detector


def look_at(
    extractor: RegionExtractor,
    regions: bool,
    paths: Sequence[str],
    streams: int = 1,
    is_stored: Callable[[bytes], object] = lambda content: False,
    scene_of_pixels: Callable[[bytes], tuple[bool, PackedScene] | None] = lambda pixels: None,
    default_scene: Callable[[bytes], Scene | None] = lambda content: None,
) -> list[Seen]:
    """Read files and look at them. It needs no store, so any process or machine can do it."""
    seen: list[Seen] = []
    pictures: dict[int, tuple[bytes, bytes, Callable[[int], Picture], Picture]] = {}
    for index, path in enumerate(paths):
        content = scene = None
        try:
            data = read_file(path)  # read once, so that the key and the pixels are of the same bytes
            content = content_key(data)
            if not is_stored(content):
                read: Callable[[int], Picture] = partial(decode, data, path)
                picture = read(extractor.min_side)
                pixels = pixels_digest(picture)
                if known := scene_of_pixels(pixels):  # only the metadata is new
                    scene = NewScene(content, known[0], known[1], pixels)
                elif default := default_scene(content):
                    packed = PackedScene.of(extractor.add_trained(default, read, streams))
                    scene = NewScene(content, False, packed, pixels)
                else:
                    pictures[index] = content, pixels, read, picture
            seen.append(Seen(content, None, scene))
        except ImageError as error:
            seen.append(Seen(content, error.cause))
        except MemoryError:
            seen.append(Seen(content, OUT_OF_MEMORY))
    try:
        looks = extractor.extract([picture for *_, picture in pictures.values()], regions, streams) if pictures else []
    except MemoryError:
        if len(paths) == 1:
            return [Seen(seen[0].content, OUT_OF_MEMORY)]
        lookups = is_stored, scene_of_pixels, default_scene
        return [look_at(extractor, regions, [path], streams, *lookups)[0] for path in paths]
    for (index, (content, pixels, read, _)), (made, _) in zip(pictures.items(), looks, strict=True):
        new = NewScene(content, not regions, PackedScene.of(made), pixels)
        seen[index] = Seen(content, None, new)
        if regions and extractor.pipeline.trained:
            packed = PackedScene.of(extractor.add_trained(new.packed.unpack(), read, streams))
            seen[index] = Seen(content, None, new._replace(packed=packed), new)
    return seen


@cache
def worker(pipeline: Pipeline, regions: bool, device: str) -> Callable[[Sequence[str]], list[Seen]]:
    """What another process does with its share of the files. Its models are loaded once."""
    extractor = RegionExtractor(pipeline, device)
    extractor.prepare(regions)
    threadpool_limits(1, "blas")
    size = 1 if device == "cpu" else GPU_BATCH
    return lambda paths: [seen for part in sliced(paths, size) for seen in look_at(extractor, regions, part)]


def _in_process(pipeline: Pipeline, regions: bool, device: str, paths: Sequence[str]) -> list[Seen]:
    return worker(pipeline, regions, device)(paths)


class Ingest:
    """Gives each file a scene, unless its content has one already.

    Each thread takes its own files from reading to pooling, so one image's decoding overlaps another's inference.
    A GPU is fed by several processes, since one interpreter cannot keep it busy. With `ray`, a cluster does the work.
    """

    def __init__(self, store: Store, extractor: RegionExtractor, regions: bool) -> None:
        self.store = store
        self.extractor = extractor
        self.regions = regions
        self.pipeline_id = store.pipeline_id(extractor.pipeline)
        self.default_pipeline_id = store.pipeline_id(replace(extractor.pipeline, trained=None))

    def run(
        self, entries: Sequence[Entry], description: str = "Indexing", ray: str | None = None, device: str | None = None
    ) -> list[FileRecord]:
        """Returns what became of each file, in no order. `device` is for the workers of `ray`."""
        done: list[FileRecord] = []
        files: list[FileRecord] = []  # these two are not stored yet
        unsaved: list[Seen] = []
        if not entries:
            return done
        saved_at = time.monotonic()
        # BLAS threads would spin between the small products made here, on cores that the networks need.
        with (
            progress(description, len(entries)) as advance,
            threadpool_limits(1, "blas"),
            closing(self._results(entries, ray, device)) as results,
        ):
            try:
                for (path, status), seen in results:
                    done.append(FileRecord(path, status, seen.content, seen.error))
                    # A drive that is unplugged meanwhile must not leave its files marked as bad.
                    files += done[-1:] if seen.content or os.path.exists(path) else []
                    unsaved.append(seen)
                    advance(1)
                    if time.monotonic() - saved_at > COMMIT_SECONDS:
                        self._save(files, unsaved)
                        saved_at, files, unsaved = time.monotonic(), [], []
            finally:
                self._save(files, unsaved)
        return done

    def _save(self, files: Sequence[FileRecord], results: Sequence[Seen]) -> None:
        self.store.save(self.pipeline_id, files, [seen.scene for seen in results if seen.scene])
        if defaults := [seen.default_scene for seen in results if seen.default_scene]:
            self.store.save(self.default_pipeline_id, [], defaults)

    def _results(
        self, entries: Sequence[Entry], ray: str | None, device: str | None
    ) -> Generator[tuple[Entry, Seen], None, None]:
        new: list[Entry] = []
        unknown: set[str] = set()
        for entry in entries:
            if not (content := self.store.known_content(*entry)):
                unknown.add(entry[0])
            elif self._is_stored(content):
                yield entry, Seen(content)
                continue
            new.append(entry)
        if not new:
            return
        if not ray:
            self.extractor.prepare(self.regions)  # this loads nothing: a network loads when an image needs it
        processes = gpu_processes(self.extractor.device) if len(new) >= PROCESSES_FROM and not ray else 1
        if not ray and (processes == 1 or self._default_scene(self.store.known_content(*new[0]))):
            yield from self._in_threads(new)
            return
        rest = []
        for entry, seen in self._recognised(new, unknown):
            if seen:
                yield entry, seen
            else:
                rest.append(entry)
        rest.sort(key=itemgetter(0))  # so that a document's pages stay together
        if rest and ray:
            from foveal.store.cluster import spread

            build = partial(worker, self.extractor.pipeline, self.regions)
            with closing(spread(ray, build, [path for path, _ in rest], device)) as results:
                yield from zip(rest, results, strict=True)
        elif rest:
            work = partial(_in_process, self.extractor.pipeline, self.regions, self.extractor.device)
            yield from _side_by_side(ChildPool(processes), processes, work, sliced(rest, GPU_BATCH))

    def _in_threads(self, entries: Sequence[Entry]) -> Iterator[tuple[Entry, Seen]]:
        threads = cpu_streams() if len(entries) >= cpu_streams() else 1
        size = 1 if self.extractor.device == "cpu" else max(1, min(GPU_BATCH, -(-len(entries) // threads)))
        alike = partial(self.store.scene_of_pixels, self.pipeline_id, self.regions)
        work = partial(
            look_at,
            self.extractor,
            self.regions,
            streams=threads,
            is_stored=self._is_stored,
            scene_of_pixels=alike,
            default_scene=self._default_scene,
        )
        return _side_by_side(ThreadPoolExecutor(threads), threads, work, sliced(entries, size))

    def _default_scene(self, content: bytes | None) -> Scene | None:
        """The stored scene that a trained detector's boxes can be added to, so that no other model runs."""
        if content and self.regions and self.extractor.pipeline.trained:
            return self.store.scene(self.default_pipeline_id, content)
        return None

    def _is_stored(self, content: bytes) -> bool:
        return bool(self.store.find_scene(self.pipeline_id, content, self.regions))

    def _recognised(self, entries: Sequence[Entry], unknown: set[str]) -> Iterator[tuple[Entry, Seen | None]]:
        """Other processes cannot ask the store, so copies and files with new metadata are recognised here."""
        sizes = set(self.store.ids("SELECT DISTINCT size AS id FROM files WHERE content IS NOT NULL").tolist())
        rewritten = {path for path, status in entries if self.store.was_rewritten(path, status)}
        copied = {path for path, status in entries if path in unknown and status.st_size in sizes}
        suspects = rewritten | copied
        yield from ((entry, None) for entry in entries if entry[0] not in suspects)

        def recognise(paths: list[str]) -> list[Seen | None]:
            return [self._recognise(path, by_pixels=path in rewritten) for path in paths]

        parts = ([entry] for entry in entries if entry[0] in suspects)
        yield from _side_by_side(ThreadPoolExecutor(cpu_streams()), cpu_streams(), recognise, parts)

    def _recognise(self, path: str, by_pixels: bool) -> Seen | None:
        with suppress(ImageError):  # the worker meets the same fault, and reports it
            content = content_key(data := read_file(path))
            if self._is_stored(content):
                return Seen(content)
            if by_pixels:
                pixels = pixels_digest(decode(data, path, self.extractor.min_side))
                if known := self.store.scene_of_pixels(self.pipeline_id, self.regions, pixels):
                    return Seen(content, None, NewScene(content, *known, pixels))
        return None


def _side_by_side(
    pool: Executor, workers: int, work: Callable[[list[str]], list[Result]], parts: Iterator[Sequence[Entry]]
) -> Iterator[tuple[Entry, Result]]:
    """Results as they come, with few parts under way at a time, so that stopping is quick."""
    running: dict[Future[list[Result]], Sequence[Entry]] = {}
    with pool:
        try:
            while True:
                for part in islice(parts, 2 * workers - len(running)):
                    running[pool.submit(work, [path for path, _ in part])] = part
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield from zip(running.pop(future), future.result(), strict=True)
        finally:
            for future in running:
                future.cancel()
