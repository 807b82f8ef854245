"""Which scenes a folder's files have. For a large folder the answer is kept, and mended from the log of changes."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from foveal.disk import private_folder, replacing
from foveal.store.database import Store, path_range
from foveal.store.index import index_folder
from foveal.store.sqlite import Ids

FORMAT = 1
KEEP_FROM = 2000  # files; a smaller folder is asked of the store each time
KEEP_EVERY = 1000  # changes
# `path` is "+path" where the index of paths is not the one to use.
_SELECT = (
    "SELECT id FROM files CROSS JOIN scenes INDEXED BY scenes_by_pipeline"
    " ON pipeline = ? AND scenes.content = files.content WHERE {path} >= ? AND {path} < ? AND NOT missing"
)


def members(store: Store, pipeline_id: int, folder: Path) -> Ids:
    """A scene's id for each file under the folder that has one and is not missing, in no order."""
    digest = hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
    path = index_folder(store) / f"{store.uuid}-{pipeline_id}-{digest}-{FORMAT}.npy"
    place = [pipeline_id, *path_range(folder)]
    # A change that is stored while this runs is numbered after `latest`, so the next call takes it up.
    latest = store.last_change()
    seen, ids = (-1, np.zeros(0, np.int64)) if store.in_memory else _kept(path)
    if 0 <= seen < latest:
        contents = "SELECT content FROM changes WHERE id > ?"
        touched = store.ids(
            f"SELECT id FROM scenes WHERE pipeline = ? AND content IN ({contents})"
            " UNION ALL SELECT scene FROM changes WHERE id > ? AND scene IS NOT NULL",
            [pipeline_id, seen, seen],
        )
        now = store.ids(f"{_SELECT.format(path='+path')} AND files.content IN ({contents})", [*place, seen])
        ids = np.concatenate([ids[~np.isin(ids, np.concatenate([touched, now]))], now])
        # Asked last, since another process may trim the log at any moment before.
        if not store.query("SELECT 1 FROM changes WHERE id = ?", [seen + 1]):
            seen = -1  # the log no longer reaches back that far
    if not 0 <= seen <= latest:
        seen, ids = -KEEP_EVERY, store.ids(_SELECT.format(path="path"), place)
    if len(ids) > KEEP_FROM and latest - seen >= KEEP_EVERY and not store.in_memory:
        with suppress(OSError), replacing(private_folder(path.parent) / path.name) as temporary:  # it only saves time
            np.save(temporary, np.append(ids, latest))
    return ids


def _kept(path: Path) -> tuple[int, Ids]:
    """The last change that the kept answer has seen, or -1, and that answer."""
    with suppress(OSError, ValueError, EOFError):
        kept = np.load(path)
        return int(kept[-1]), kept[:-1]
    return -1, np.zeros(0, np.int64)
