"""A folder of images that can be indexed and searched."""

import logging
import os
import threading
from collections.abc import Sequence
from datetime import date

from foveal.boxes import Box
from foveal.disk import StrPath, user_path
from foveal.errors import InputError
from foveal.perception.image import ImageSource
from foveal.perception.pipeline import Pipeline
from foveal.store.database import FolderSetting, open_store
from foveal.store.features import FeatureStore, get_feature_store
from foveal.store.moved import follow_move
from foveal.store.view import FolderView
from foveal.tasks.index import UpdateReport, update_folder
from foveal.tasks.search import Hit, SearchRequest, search
from foveal.tasks.words import update_printed_text, update_words

log = logging.getLogger("foveal")


class IndexedFolder:
    """`Library` without its `export`, so that exporting and the other tasks on a whole folder can import it."""

    def __init__(
        self,
        folder: StrPath,
        *,
        encoder: str | None = None,
        detector: str | None = None,
        detail: bool | None = None,
        device: str | None = None,
    ) -> None:
        self.folder = user_path(folder).resolve()
        if not self.folder.is_dir():
            raise InputError(f"{os.fspath(folder)} is not a folder")
        self._pipeline_options = encoder, detector, detail
        self._device = device
        self._store = open_store()
        self._view: tuple[FeatureStore, FolderView] | None = None
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({os.fspath(self.folder)!r})"

    def update(self, *, quick: bool = False, ray: str | None = None) -> UpdateReport:
        """Index whatever is new, changed or unfinished. With `quick`, new images get no regions yet.

        `ray` is the address of a Ray cluster to do the work, or "local" to start one.
        """
        return self._update(quick, thorough=True, ray=ray)

    def refresh(self) -> UpdateReport:
        """Index new and changed files only, the way the folder was last indexed. `failed` lists new failures."""
        return self._update(quick=False, thorough=False)

    def search(
        self,
        query: str | None = None,
        k: int | None = 10,
        *,
        like: ImageSource | None = None,
        like_box: Box | None = None,
        exclude: str | Sequence[str] = (),
        min_score: float | None = None,
        explain: bool = False,
        model: StrPath | None = None,
        within: StrPath | None = None,
        since: date | str | None = None,
        until: date | str | None = None,
        words: bool = True,
    ) -> list[Hit]:
        """The `k` best matches (with None, all) for a text, an example image or a box in it, or both.

        Images that show what `exclude` names are left out, as are those that score under `min_score`. `model` is a run
        that matches the text. `within` is a subfolder; `since` and `until` are the first and last day, month or year.
        Without `words`, only the pictures count, and not their names, metadata or printed text.
        """
        request = SearchRequest(query, k, like, like_box, exclude, min_score, explain, model, words)
        view = self._searchable().narrowed(within, since, until)
        if any(view.days) and view.undated:
            images = "image is" if view.undated == 1 else "images are"
            log.warning("%d undated %s left out.", view.undated, images)
        return search(view, request)

    def count_undated(self, within: StrPath | None = None) -> int:
        """How many images have no date, and so are left out by `since` and `until`."""
        return self._searchable().narrowed(within).undated

    def _pipeline(self, setting: FolderSetting | None) -> Pipeline:
        return (setting.pipeline if setting else Pipeline()).changed(*self._pipeline_options)

    def _searchable(self) -> FolderView:
        update_words(self._store, self.folder)  # for a caption that has been set since the last update
        return self.current_view()[1]

    def current_view(self) -> tuple[FeatureStore, FolderView]:
        with self._lock:
            if self._view is None or self._view[1].revision != self._store.revision():
                setting = self._store.setting_of(self.folder)
                pipeline = self._pipeline(setting)
                if setting is None or setting.pipeline != pipeline:
                    state = "has not been indexed" if setting is None else "was indexed with other models or options"
                    command = pipeline.index_command(self.folder, setting.pipeline if setting else Pipeline())
                    raise InputError(f"{self.folder} {state}; call Library.update() or run: {command}")
                feature_store = get_feature_store(self._device, pipeline)
                self._view = feature_store, FolderView(feature_store, self.folder)
            return self._view

    def _update(self, quick: bool, thorough: bool, ray: str | None = None) -> UpdateReport:
        """Unless it is `thorough`, a folder that has been indexed stays as quick as it was."""
        last = follow_move(self._store, self.folder)
        if last and not thorough:
            quick = last.quick
        setting = FolderSetting(self.folder, self._pipeline(last), quick)
        report = update_folder(self._store, setting, thorough=thorough, device=self._device, ray=ray)
        update_printed_text(self._store, setting, report.added, thorough)
        if report.added or thorough:
            # Preparing the view runs no network, and with `ray` the chosen device need not be on this machine.
            FolderView(get_feature_store("cpu", setting.pipeline), self.folder).prepare()
        return report
