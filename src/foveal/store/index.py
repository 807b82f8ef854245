"""The vector index: one bit per dimension of every stored vector, for shortlisting in large folders.

As in RaBitQ (Gao and Long, 2024), vectors are centred and randomly rotated before only their signs are kept. The
index is derived from the store: it is only ever appended to, and is rebuilt if it is lost.
"""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numkong
import numpy as np
from filelock import FileLock

from foveal.boxes import Floats
from foveal.disk import replacing
from foveal.progress import track
from foveal.scenes import unit
from foveal.store.database import Store
from foveal.store.gallery import NO_LABEL, Gallery, Products, stack_scenes

FORMAT = 1
CHUNK = 1000  # scenes read from the store at a time
QUERY_PLANES = 3  # the query is a weighted sum of this many sign vectors


class VectorIndex:
    def __init__(self, store: Store, pipeline_id: int, class_names: Sequence[str], width: int) -> None:
        self._store = store
        self._pipeline_id = pipeline_id
        self._class_names = class_names
        name = index_folder(store) / f"{store.uuid}-{pipeline_id}-{FORMAT}"
        self._rows_path, self._basis_path = name.with_suffix(".rows"), name.with_suffix(".npy")
        # `left` counts the scene's rows still to come, which shows where a kill has cut the file.
        fields = [("scene", "<u4"), ("left", "<u2"), ("class", "<i2"), ("score", "<f2"), ("scale", "<f2")]
        self._row = np.dtype([*fields, ("signs", np.uint8, (-(-width // 8),))])

    def gallery(self) -> Gallery:
        """Every scene of the pipeline, with estimated products. Scenes stored since the last call are added first."""
        self._rows_path.parent.mkdir(exist_ok=True)
        with FileLock(self._rows_path.with_suffix(".lock")):
            self._catch_up()
            rows, basis = self._rows(), np.load(self._basis_path)
        ends = np.flatnonzero(rows["left"] == 0)
        starts = np.concatenate([[0], ends[:-1] + 1])
        classes, scores = (np.delete(rows[field], starts) for field in ("class", "score"))
        estimate = _estimator(rows, basis)
        return Gallery.of(
            rows["scene"][starts].astype(np.int64),
            ends - starts,
            classes,
            scores.astype(np.float32),
            _estimator(rows[starts], basis),
            lambda vector: np.delete(estimate(vector), starts),
        )

    def _rows(self) -> np.ndarray:
        """The rows of complete scenes."""
        count = self._rows_path.stat().st_size // self._row.itemsize if self._rows_path.exists() else 0
        if not count or not self._basis_path.exists():
            return np.zeros(0, self._row)
        rows = np.memmap(self._rows_path, self._row, "r", shape=(count,))
        while count and (rows[count - 1]["left"] or not rows[count - 1]["scene"]):
            count -= 1
        return np.asarray(rows[:count])

    def _catch_up(self) -> None:
        rows = self._rows()
        new = self._store.scene_ids_after(self._pipeline_id, int(rows[-1]["scene"]) if len(rows) else 0)
        if not new:
            return
        with self._rows_path.open("ab") as file:
            if file.tell() != rows.nbytes:
                file.truncate(rows.nbytes)
            for start in track(range(0, len(new), CHUNK), "Extending the vector index"):
                file.write(self._encode(new[start : start + CHUNK]).tobytes())
            file.flush()
            os.fsync(file.fileno())

    def _encode(self, ids: Sequence[int]) -> np.ndarray:
        scenes = dict(sorted(self._store.packed_scenes(ids).items()))
        if not scenes:
            return np.zeros(0, self._row)
        counts, classes, scores, packed = stack_scenes(list(scenes.values()), self._class_names)
        vectors = unit(packed.astype(np.float32))
        basis = self._basis(vectors)
        rotated = (vectors - basis[0]) @ basis[1:]

        rows = np.zeros(len(vectors), self._row)
        ends = np.cumsum(counts + 1) - 1
        rows["scene"] = np.repeat(list(scenes), counts + 1)
        rows["left"] = np.repeat(ends, counts + 1) - np.arange(len(rows))
        rows["class"] = np.insert(classes, np.cumsum(counts) - counts, NO_LABEL)
        rows["score"] = np.insert(scores, np.cumsum(counts) - counts, 0)
        rows["scale"] = (rotated**2).sum(axis=1) / np.maximum(np.abs(rotated).sum(axis=1), 1e-12)  # unbiased
        rows["signs"] = np.packbits(rotated > 0, axis=1)
        return rows

    def _basis(self, vectors: Floats) -> Floats:
        """The centre, then the rotation's rows. The first vectors to be indexed fix it."""
        if not self._basis_path.exists():
            rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(vectors.shape[1],) * 2))[0]
            with replacing(self._basis_path) as temporary:
                np.save(temporary, np.vstack([vectors.mean(axis=0), rotation]).astype(np.float32))
        return np.load(self._basis_path)


def _estimator(rows: np.ndarray, basis: Floats) -> Products:
    scales = rows["scale"].astype(np.float32)

    def products(vector: Floats) -> Floats:
        rest, planes, weights = vector @ basis[1:], [], []
        for _ in range(QUERY_PLANES):
            planes.append(rest > 0)
            weights.append(np.abs(rest).mean())
            rest = rest - weights[-1] * np.where(planes[-1], 1, -1)
        signs = np.packbits(planes, axis=1)
        differing = np.asarray(numkong.cdist(rows["signs"], signs, "hamming", dtype="uint1", out_dtype="float32"))
        return vector @ basis[0] + scales * ((len(vector) - 2 * differing) @ np.array(weights, np.float32))

    return products


def index_folder(store: Store) -> Path:
    return store.path.with_name("index")


def drop_indexes(store: Store) -> None:
    shutil.rmtree(index_folder(store), ignore_errors=True)
