"""Finding the copies of a picture: exact, resized, recoloured or cropped. Nothing is deleted."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from threadpoolctl import threadpool_limits

from foveal.data.pictures import RAW_SUFFIXES, page_of, page_path, split_page, suffix_of
from foveal.disk import StrPath, user_path
from foveal.errors import InputError
from foveal.perception.pipeline import Pipeline
from foveal.perception.runtime.devices import cpu_streams
from foveal.progress import track
from foveal.store.database import Listed, Store, open_store
from foveal.store.members import members
from foveal.tasks.duplicates.candidates import descriptors, similar_pairs
from foveal.tasks.duplicates.verify import AlignedPair, differ_in_detail, is_enlargement, match, sketch_of, thresholds
from foveal.tasks.library import Library
from foveal.tasks.search.hits import Hit, is_unchanged
from foveal.threads import thread_map

Item = TypeVar("Item")
Result = TypeVar("Result")

COMPRESSED = 0.5  # of the bytes of a copy with as many pixels: such a file has probably lost detail


@dataclass(frozen=True)
class Copy:
    path: Path
    kind: Literal["best", "exact", "cropped", "altered"]  # exact: the same bytes as a file before it in the group
    size_wh: tuple[int, int]
    bytes: int


class _Grouping(NamedTuple):
    groups: DisjointSet  # of scene ids
    crops: set[int]  # the scenes that are a part of another


def duplicates(folder: StrPath, *, update: bool = True, device: str | None = None) -> list[list[Copy]]:
    """The groups of copies under a folder, each with its best file first. `update` indexes new files beforehand."""
    library, store = Library(folder, device=device), open_store()
    if update:
        library.refresh()
    pipeline = _pipeline(store, library.folder)

    # Files with the same bytes share a scene. Other copies have scenes that are near, and pixels that line up.
    scene_ids, counts = np.unique(members(store, store.pipeline_id(pipeline), library.folder), return_counts=True)
    groups, crops = _group(store, pipeline, library.folder, scene_ids.tolist(), strict=True)
    for scene_id in scene_ids[counts > 1].tolist():
        groups.add(scene_id)

    subsets = groups.subsets()
    ranked = _in_threads(lambda group: _best_first(store, library.folder, group, crops), subsets, "Choosing the best")
    return sorted((group for group in ranked if len(group) > 1), key=lambda group: group[0].path)


def fold_copies(hits: Sequence[Hit], folder: StrPath) -> list[list[Hit]]:
    """A search's hits in their order, each followed in its list by the later hits that are copies of it."""
    store, root = open_store(), user_path(folder).resolve()
    pipeline = _pipeline(store, root)
    scene_ids = [_scene_at(store, pipeline, os.fspath(hit.image)) for hit in hits]
    groups, _ = _group(store, pipeline, root, sorted({scene_id for scene_id in scene_ids if scene_id}), strict=False)
    folded = defaultdict(list)
    for index, (hit, scene_id) in enumerate(zip(hits, scene_ids, strict=True)):
        folded[groups[scene_id] if scene_id in groups else scene_id or -1 - index].append(hit)
    return list(folded.values())


def _pipeline(store: Store, folder: Path) -> Pipeline:
    if (setting := store.setting_of(folder)) is None:
        raise InputError(f"{folder} has not been indexed; run: {Pipeline().index_command(folder, Pipeline())}")
    return setting.pipeline


def _scene_at(store: Store, pipeline: Pipeline, path: str) -> int | None:
    sql = "SELECT id FROM files JOIN scenes USING (content) WHERE path = ? AND pipeline = ?"
    rows = store.query(sql, [os.fsencode(path), store.pipeline_id(pipeline)])
    return rows[0][0] if rows else None


def _group(store: Store, pipeline: Pipeline, folder: Path, scene_ids: list[int], *, strict: bool) -> _Grouping:
    """Join the scenes that are altered copies of one another. Unless `strict`, only pages are compared in detail."""
    grouping = _Grouping(DisjointSet(), set())
    if len(scene_ids) < 2:
        return grouping
    ids, vectors = descriptors(store, pipeline, scene_ids)
    with threadpool_limits(1, "blas"):  # the work is shared out among threads of our own
        candidates = ids[similar_pairs(vectors, thresholds().cosine, thresholds().margin)]
    files = {}
    for scene_id, listed in store.files_of(np.unique(candidates).tolist(), folder).items():
        if (file := next(filter(is_unchanged, listed), None)) and not _is_document(store, pipeline, file):
            files[scene_id] = file
    pairs = [(first, second) for first, second in candidates.tolist() if first in files and second in files]

    def compare(pair: tuple[int, int]) -> tuple[AlignedPair | None, bool]:
        found = match(files[pair[0]], files[pair[1]])
        return found, found is not None and (strict or found.are_pages) and differ_in_detail(found)

    results = list(zip(pairs, _in_threads(compare, pairs, "Comparing pictures"), strict=True))
    unlike = defaultdict(set)
    for (first, second), (_, differs) in results:
        if differs:
            unlike[first].add(second)
            unlike[second].add(first)
    for (first, second), (found, differs) in results:
        if found and not differs:
            grouping.groups.add(first)
            grouping.groups.add(second)
            # A thumbnail may match two shots that differ, and must not join them.
            others = grouping.groups.subset(second)
            if not any(unlike[member] & others for member in grouping.groups.subset(first)):
                grouping.groups.merge(first, second)
                if found.is_crop:
                    grouping.crops.add(first if found.inner.content == files[first].content else second)
    return grouping


def _in_threads(work: Callable[[Item], Result], items: Sequence[Item], title: str) -> list[Result]:
    return list(track(thread_map(work, items, cpu_streams()), title, len(items)))


def _is_document(store: Store, pipeline: Pipeline, file: Listed) -> bool:
    """One page says too little about a document, which is therefore a copy only of the same bytes."""
    name, page = split_page(file.path)
    if page_of(name) is None:
        return False
    return page > 1 or suffix_of(name) == ".pdf" or bool(_scene_at(store, pipeline, page_path(name, 2)))


def _best_first(store: Store, folder: Path, scene_ids: set[int], crops: set[int]) -> list[Copy]:
    """A raw file wins, and then the most pixels, unless they are an enlargement's.

    A tie goes against a crop, grey, far fewer bytes and a newer file.
    """
    scenes, ranked = store.packed_scenes(list(scene_ids), vectors=False), []
    files_of = {scene_id: _distinct_files(files) for scene_id, files in store.files_of(list(scenes), folder).items()}
    pixels = {scene_id: scene.width * scene.height for scene_id, scene in scenes.items()}
    largest: dict[int, int] = defaultdict(int)  # the bytes of the largest file with each number of pixels
    for scene_id, files in files_of.items():
        largest[pixels[scene_id]] = max([largest[pixels[scene_id]], *(file.stamp.size for file in files)])
    enlarged = _enlargements({scene_id: files[0] for scene_id, files in files_of.items() if files}, pixels)
    for scene_id, files in files_of.items():
        sketch = sketch_of(files[0]) if files and len(scenes) > 1 else None
        for file in files:
            is_compressed = file.stamp.size < COMPRESSED * largest[pixels[scene_id]]
            is_developed = suffix_of(file.path) not in RAW_SUFFIXES  # a raw file's pixels are only its preview's
            size = is_developed, scene_id in enlarged, -pixels[scene_id]
            losses = scene_id in crops, bool(sketch and sketch.is_grey), is_compressed
            ranked.append(((*size, *losses, file.stamp.modified_ns, len(file.path), file.path), scene_id, file))

    copies: list[Copy] = []
    seen: set[int] = set()
    for _, scene_id, file in sorted(ranked):
        size_wh = scenes[scene_id].width, scenes[scene_id].height
        copies.append(Copy(Path(file.path), _kind(scene_id, seen, crops), size_wh, file.stamp.size))
        seen.add(scene_id)
    return copies


def _enlargements(files: dict[int, Listed], pixels: dict[int, int]) -> set[int]:
    """The scenes that were scaled up from another, from the largest down to the first that was not."""
    enlarged = set()
    for large in sorted(files, key=pixels.__getitem__, reverse=True):
        if not any(is_enlargement(files[large], files[small]) for small in files if pixels[small] < pixels[large]):
            break
        enlarged.add(large)
    return enlarged


def _kind(scene_id: int, seen: set[int], crops: set[int]) -> Literal["best", "exact", "cropped", "altered"]:
    if not seen:
        return "best"
    if scene_id in seen:
        return "exact"
    return "cropped" if scene_id in crops else "altered"


def _distinct_files(files: list[Listed]) -> list[Listed]:
    """Without later pages, and each real file once: whoever kept a link and deleted its target would lose both."""
    by_target: dict[str, Listed] = {}
    for file in sorted(files, key=lambda file: os.path.islink(file.path)):
        if split_page(file.path)[1] == 1 and is_unchanged(file):
            by_target.setdefault(os.path.realpath(file.path), file)
    return list(by_target.values())
