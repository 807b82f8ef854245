"""The vector index, for shortlisting in large folders: every whole-image vector, and one bit per dimension of regions.

A region's vector is standardised, and only its signs are kept, with a scale that makes products unbiased, as in RaBitQ
(Gao and Long, 2024). The index is derived from the store: it is only ever appended to, and is rebuilt if it is lost.
Readers keep its files mapped. So none is ever cut short, and none has to be deleted: Windows would refuse both.
"""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numkong
import numpy as np
from filelock import FileLock
from more_itertools import sliced

from foveal.boxes import Floats
from foveal.disk import DIGEST, PRIVATE_FILE, empty_own, make_private, private_folder, replacing
from foveal.progress import track
from foveal.scenes import l2_normalise
from foveal.store.database import Store
from foveal.store.gallery import NO_LABEL, Gallery, inverse_lengths, products, stack_scenes
from foveal.store.sqlite import Ids

FORMAT = 2
CHUNK = 250  # scenes read from the store at a time
QUERY_PLANES = 3  # the query is a weighted sum of this many sign vectors
CLASSES = 8  # of a scene's classes, the surest are noted beside its whole-image vector


class Parts(NamedTuple):
    """The index's three files, in the order of writing. A scene counts once its row of `scenes` is there."""

    regions: np.ndarray
    wholes: np.ndarray
    scenes: np.ndarray


@dataclass(frozen=True)
class IndexedScenes:
    """The index as it stood at one moment."""

    parts: Parts
    basis: Floats  # each dimension's mean and spread

    @cached_property
    def scene_ids(self) -> Ids:
        return self.parts.scenes["id"].astype(np.int64)

    def whole_products(self, vector: Floats, indices: np.ndarray | slice = slice(None)) -> Floats:
        """The vector's product with each whole image's."""
        return products(self.parts.wholes[indices], self._scales[indices], vector)

    def confidences(self, class_index: int) -> Floats:
        """For each scene, the detector's highest confidence in one class."""
        scenes, slots = np.divmod(np.flatnonzero(self.parts.scenes["classes"] == class_index), CLASSES)
        found = np.zeros(len(self.scene_ids), np.float32)
        found[scenes] = self.parts.scenes["confidences"][scenes, slots]
        return found

    def gallery(self, indices: np.ndarray) -> Gallery:
        """Some of the scenes, with estimated products for their regions."""
        scenes = self.parts.scenes[indices]
        counts = scenes["count"].astype(np.int64)
        rows = self.parts.regions.take(np.repeat(scenes["end"] - np.cumsum(counts), counts) + np.arange(counts.sum()))
        return Gallery.of(
            self.scene_ids[indices],
            counts,
            rows["class"],
            rows["score"].astype(np.float32),
            lambda vector: self.whole_products(vector, indices),
            lambda vector: self._estimate(rows, vector),
        )

    @cached_property
    def _scales(self) -> Floats:
        return self.parts.scenes["scale"].copy()

    def _estimate(self, rows: np.ndarray, vector: Floats) -> Floats:
        if not len(rows):
            return np.zeros(0, np.float32)
        mean, spread = self.basis
        rest, planes, weights = vector * spread, [], []
        for _ in range(QUERY_PLANES):
            planes.append(rest > 0)
            weights.append(np.abs(rest).mean())
            rest = rest - weights[-1] * np.where(planes[-1], 1, -1)
        signs = np.packbits(planes, axis=1)
        differing = np.asarray(numkong.cdist(signs, rows["signs"], "hamming", dtype="uint1", out_dtype="float32"))
        return vector @ mean + rows["scale"] * (np.array(weights, np.float32) @ (len(vector) - 2 * differing))


class VectorIndex:
    def __init__(self, store: Store, pipeline_id: int, class_names: Sequence[str], width: int) -> None:
        self._store = store
        self._pipeline_id = pipeline_id
        self._class_names = class_names
        self._name = index_folder(store) / f"{store.uuid}-{pipeline_id}-{FORMAT}"
        self._generation_path = self._name.with_suffix(".generation")  # counts the times that it was made again
        self._basis_path = self._name.with_suffix(".npy")
        summary = [("classes", "<i2", (CLASSES,)), ("confidences", "<f2", (CLASSES,))]
        self._types = (
            np.dtype([("class", "<i2"), ("score", "<f2"), ("scale", "<f4"), ("signs", np.uint8, (-(-width // 8),))]),
            np.dtype((np.int8, (width,))),
            # `end` is where the scene's regions end. The id comes last, so a row that a crash left half zero has none.
            np.dtype([("end", "<i8"), ("count", "<u4"), ("scale", "<f4"), *summary, ("id", "<i8")]),
        )

    def current(self) -> IndexedScenes:
        """Every scene of the pipeline. Those stored since the last call are added first."""
        private_folder(self._name.parent)
        with FileLock(self._name.with_suffix(".lock"), mode=PRIVATE_FILE):
            self._catch_up()
            return IndexedScenes(self._complete(), np.load(self._basis_path))

    def _generation(self) -> int:
        with suppress(FileNotFoundError, ValueError):
            return int(self._generation_path.read_text())
        return 0

    def _paths(self) -> list[Path]:
        generation = self._generation()
        prefix = f".{generation}" if generation else ""
        return [self._name.with_suffix(f"{prefix}.{part}") for part in Parts._fields]

    def _start_again(self) -> None:
        old_paths = self._paths()
        with replacing(self._generation_path) as temporary:
            temporary.write_text(str(self._generation() + 1))
        for path in (*old_paths, *self._paths()):
            with suppress(OSError):  # on Windows a reader may have it; it then stays until `drop_indexes`
                path.unlink()

    def _complete(self) -> Parts:
        """What the files hold of whole scenes."""
        regions, wholes, scenes = map(_mapped, self._paths(), self._types)
        count = min(len(wholes), len(scenes)) * self._basis_path.exists()
        while count and (not scenes[count - 1]["id"] or scenes[count - 1]["end"] > len(regions)):
            count -= 1
        return Parts(regions[: scenes[count - 1]["end"] if count else 0], wholes[:count], scenes[:count])

    def _has_whole_basis(self) -> bool:
        try:
            return np.load(self._basis_path).ndim == 2
        except (OSError, ValueError, EOFError):
            return False

    def _fits_store(self, parts: Parts) -> bool:
        """False once a backup of the store has been put back, which gives the index's last ids to other scenes."""
        last = int(parts.scenes[-1]["id"])
        if packed := self._store.packed_scenes([last]).get(last):
            return packed.vectors.startswith(parts.wholes[-1].tobytes())
        return bool(self._store.scene_ids_after(self._pipeline_id, last))  # a quick scene that was replaced

    def _catch_up(self) -> None:
        if self._basis_path.exists() and not self._has_whole_basis():
            self._start_again()
            self._basis_path.unlink()
        parts = self._complete()
        if len(parts.scenes) and not self._fits_store(parts):
            del parts  # which unmaps the files
            self._start_again()
            parts = self._complete()
        new = self._store.scene_ids_after(self._pipeline_id, int(parts.scenes[-1]["id"]) if len(parts.scenes) else 0)
        if not new:
            return
        for older in self._name.parent.glob(f"{DIGEST}*.rows"):  # an index of format 1
            older.unlink(missing_ok=True)
        end = len(parts.regions)
        with ExitStack() as stack:
            files = [
                stack.enter_context(_opened_at(path, part.nbytes))
                for path, part in zip(self._paths(), parts, strict=True)
            ]
            make_private(*self._paths())
            for ids in track(list(sliced(new, CHUNK)), "Extending the vector index"):
                added = self._encode(ids, end)
                end += len(added.regions)
                for file, part in zip(files, added, strict=True):
                    file.write(part.tobytes())
                    file.flush()
            for file in files:
                os.fsync(file.fileno())

    def _encode(self, ids: Sequence[int], regions_before: int) -> Parts:
        packed = dict(sorted(self._store.packed_scenes(ids).items()))
        if not packed:
            return Parts(*(np.zeros(0, kind) for kind in self._types))
        counts, classes, scores, vectors = stack_scenes(list(packed.values()), self._class_names)
        starts = np.cumsum(counts + 1) - counts - 1
        mean, spread = self._basis(vectors)
        scales = inverse_lengths(vectors)
        values = vectors * scales[:, None]
        values -= mean
        values /= spread
        signs, squares = np.packbits(values > 0, axis=1), np.vecdot(values, values)
        unbiased = squares / np.maximum(np.abs(values, out=values).sum(axis=1), 1e-12)

        regions = np.zeros(len(classes), self._types[0])
        regions["class"], regions["score"] = classes, scores
        regions["scale"], regions["signs"] = np.delete(unbiased, starts), np.delete(signs, starts, axis=0)

        # The last column takes the regions without a label. Spare ones make up for a detector with few classes.
        best = np.zeros((len(packed), len(self._class_names) + CLASSES), np.float32)
        np.maximum.at(best, (np.repeat(np.arange(len(packed)), counts), classes), scores * (classes != NO_LABEL))
        scenes = np.zeros(len(packed), self._types[2])
        scenes["id"], scenes["count"], scenes["end"] = list(packed), counts, regions_before + np.cumsum(counts)
        scenes["scale"] = scales[starts]
        scenes["classes"] = surest = np.argsort(-best, axis=1)[:, :CLASSES]
        scenes["confidences"] = np.take_along_axis(best, surest, axis=1)
        return Parts(regions, vectors[starts], scenes)

    def _basis(self, vectors: np.ndarray) -> Floats:
        """The first vectors to be indexed fix it."""
        if not self._basis_path.exists():
            first = l2_normalise(vectors.astype(np.float32))
            with replacing(self._basis_path) as temporary:
                np.save(temporary, np.stack([first.mean(axis=0), first.std(axis=0) + 0.1 / first.shape[1] ** 0.5]))
        return np.load(self._basis_path)


def _mapped(path: Path, kind: np.dtype) -> np.ndarray:
    count = path.stat().st_size // kind.itemsize if path.exists() else 0
    return np.asarray(np.memmap(path, kind, "r", shape=(count,))) if count else np.zeros(0, kind)


def _opened_at(path: Path, position: int) -> BinaryIO:
    """A file to write to from a position on. What a crash left beyond it is zeroed, so that it counts for nothing."""
    path.touch()
    file = path.open("r+b")
    file.seek(position)
    file.write(bytes(path.stat().st_size - position))
    file.seek(position)
    return file


def index_folder(store: Store) -> Path:
    return store.path.with_name("index")


def drop_indexes(store: Store) -> None:
    empty_own(index_folder(store))
