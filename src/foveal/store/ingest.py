"""From files on disk to stored scenes, on every core, keeping what is finished whenever it stops."""

import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import islice

from threadpoolctl import threadpool_limits

from foveal.errors import ImageError
from foveal.perception.image import Picture, decode, read_file
from foveal.perception.perceiver import Perceiver
from foveal.perception.runtime import cpu_streams
from foveal.progress import progress
from foveal.store.database import NewScene, Store
from foveal.store.records import FileRecord, PackedScene, content_key

Entry = tuple[str, os.stat_result]
GPU_BATCH = 32
COMMIT_SECONDS = 1.0


@dataclass(frozen=True)
class _Done:
    file: FileRecord
    scene: NewScene | None = None


class Ingest:
    """Gives each file a scene, unless its content has one already.

    Each thread takes its own files from reading to pooling, so one image's decoding overlaps another's inference.
    """

    def __init__(self, store: Store, perceiver: Perceiver, regions: bool) -> None:
        self.store = store
        self.perceiver = perceiver
        self.regions = regions
        self.pipeline_id = store.pipeline_id(perceiver.pipeline)

    def run(self, entries: Sequence[Entry], description: str = "Indexing") -> list[FileRecord]:
        """Returns what was stored of each file, in no order."""
        files: list[FileRecord] = []
        unsaved: list[_Done] = []
        if not entries:
            return files
        self.perceiver.prepare(self.regions)  # this loads nothing: a network loads when an image needs it
        saved_at = time.monotonic()
        # BLAS threads would spin between the small products made here, on cores that the networks need.
        with progress(description, len(entries)) as advance, threadpool_limits(1, "blas"):
            try:
                for batch in self._batches(entries):
                    unsaved += batch
                    files += [done.file for done in batch]
                    advance(len(batch))
                    if time.monotonic() - saved_at > COMMIT_SECONDS:
                        self._save(unsaved)
                        saved_at = time.monotonic()
            finally:
                self._save(unsaved)
        return files

    def _save(self, unsaved: list[_Done]) -> None:
        self.store.save(self.pipeline_id, [d.file for d in unsaved], [d.scene for d in unsaved if d.scene])
        unsaved.clear()

    def _batches(self, entries: Sequence[Entry]) -> Iterator[list[_Done]]:
        threads = cpu_streams() if len(entries) >= cpu_streams() else 1
        size = 1 if self.perceiver.device == "cpu" else min(GPU_BATCH, -(-len(entries) // threads))
        chunks = (entries[start : start + size] for start in range(0, len(entries), size))
        pool = ThreadPoolExecutor(threads)
        running: set[Future[list[_Done]]] = set()
        try:
            while True:
                running |= {
                    pool.submit(self._work, chunk, threads) for chunk in islice(chunks, 2 * threads - len(running))
                }
                if not running:
                    return
                finished, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in finished)
        finally:
            pool.shutdown(cancel_futures=True)

    def _work(self, entries: Sequence[Entry], streams: int) -> list[_Done]:
        read = [self._read(*entry) for entry in entries]
        done = [_Done(file) for file, picture in read if picture is None]
        if new := [(file, picture) for file, picture in read if picture]:
            looks = self.perceiver.look([picture for _, picture in new], self.regions, streams)
            for (file, picture), (scene, _) in zip(new, looks, strict=True):
                assert file.content
                done.append(_Done(file, NewScene(file.content, not self.regions, picture.taken, PackedScene.of(scene))))
        return done

    def _read(self, path: str, status: os.stat_result) -> tuple[FileRecord, Picture | None]:
        """The file's record, and its picture if that still has to be looked at."""
        content = self.store.known_content(path, status)
        if content and self.store.find_scene(self.pipeline_id, content, self.regions):
            return FileRecord(path, status, content), None
        try:
            data = read_file(path)  # read once, so that the key and the pixels are of the same bytes
            content = content_key(data)
            stored = self.store.find_scene(self.pipeline_id, content, self.regions)
            return FileRecord(path, status, content), None if stored else decode(data, path, self.perceiver.min_side)
        except ImageError as error:
            return FileRecord(path, status, content, error.cause), None
