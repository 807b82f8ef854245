"""One folder as a client may see it: images go by id and runs by name, so that no request can name a path."""

import hashlib
import io
import os
import re
import shutil
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, unquote_to_bytes

from cachetools import LRUCache

from foveal.boxes import to_box
from foveal.disk import StrPath, user_path
from foveal.errors import ImageError, InputError
from foveal.perception.image import Encoded, ImageSource, decode, read_file
from foveal.perception.pipeline import Pipeline
from foveal.perception.runtime.devices import resolve_device
from foveal.store.archive import Archive
from foveal.store.captions import CaptionTables
from foveal.store.catalogue import Catalogue, Filed, Scope
from foveal.store.database import open_store
from foveal.store.features import get_feature_store
from foveal.store.history import History
from foveal.store.reviews import Annotations
from foveal.store.tracking import Tracker
from foveal.tasks.caption.stored import captioner_key
from foveal.tasks.caption.vlm import Caption
from foveal.tasks.duplicates import fold_copies
from foveal.tasks.export.accepted import export_reviews
from foveal.tasks.export.edits import export_edits
from foveal.tasks.library import Library
from foveal.tasks.review import annotations
from foveal.tasks.search.hits import Hit, is_unchanged
from foveal.tasks.words import update_words
from foveal.training.run import Run, read_run
from foveal.web import learned
from foveal.web.jobs import MOST_FAILURES, Jobs
from foveal.web.results import Overview, Page, Photo, Region, Status, Subfolder
from foveal.web.uploads import NAME as UPLOAD
from foveal.web.uploads import Uploads
from foveal.web.workers import SearchWorkers

ID = r"[0-9a-f]{40}"
PAGE, LARGEST_PAGE = 60, 200
DEEPEST_HIT = 10_000
MOST_SUBFOLDERS = 2000
SIDES = {"thumbnail": 480, "large": 2048, "full": 6144}  # pixels, of the longer side
PICTURE_BYTES = 64 * 2**20  # of pictures kept in memory

Listing = Literal["all", "reviewed", "captions", "suggested"]


class NotFound(InputError):
    """No image, subfolder or run goes by this id or name."""


class Browser:
    """`runs` are trained runs to offer, each under its folder's name. The rest are as for `foveal.ask`."""

    def __init__(
        self,
        folder: StrPath,
        *,
        runs: Sequence[StrPath] = (),
        facts: StrPath | None = None,
        articles: StrPath | None = None,
        examples: StrPath | None = None,
        device: str | None = None,
    ) -> None:
        self.device = resolve_device(device)
        self.library = Library(folder, device=self.device)
        self.folder = self.library.folder
        self.jobs = Jobs(self.folder, self.device)
        self._runs = _by_name(runs)
        given = {"facts": facts, "articles": articles, "examples": examples}
        self._knowledge = {name: _existing(path) for name, path in given.items() if path is not None}
        self._store = open_store()
        self._catalogue = Catalogue(self._store, self.folder)
        self._uploads, self._workers = Uploads(), SearchWorkers(self.folder)
        self._pictures: LRUCache[tuple[str, int], bytes] = LRUCache(PICTURE_BYTES, getsizeof=len)
        self._shown: LRUCache[tuple[str, int], set[Path]] = LRUCache(10 * DEEPEST_HIT, getsizeof=len)
        self._lock = threading.Lock()

    def close(self) -> None:
        """End the jobs and the worker processes."""
        self.jobs.stop()
        self._workers.close()

    def overview(self) -> Overview:
        failed = [file for file in self._store.listing(self.folder, Pipeline(), troubled=True) if not file.missing]
        failures = tuple(f"{self._name(Path(file.path))}: {file.error}" for file in failed[:MOST_FAILURES])
        runs: dict[str, list[str]] = {}
        for name, run in self._runs.items():
            runs.setdefault(run.task, []).append(name)
        if learned.latest_run(self.folder):
            runs.setdefault("detect", []).append(learned.NAME)
        return Overview(self.folder.name, self._catalogue.count(), len(failed), failures, runs, bool(self._knowledge))

    def status(self, after: int | None = None) -> Status:
        """`after` is the `version` of the status before."""
        jobs, latest = self.jobs.states(), learned.latest_round(self.folder)  # first, so the rest is at least as new
        files, version = self._catalogue.worked_on(after, LARGEST_PAGE)
        changed = tuple(self._photo(file, work) for file in files if (work := self._annotations(file)))
        return Status(jobs, self._store.last_change(), latest.name if latest else None, version, changed)

    def count_unindexed(self) -> int:
        """How many files on the disk are new or changed, and so are in no list yet."""
        files = self._store.listing(self.folder, self._catalogue.pipeline() or Pipeline())
        read = {file.path: file for file in files if not file.missing and (file.scene_id or file.error)}
        return sum(
            not (path in read and is_unchanged(read[path])) for path, _ in Archive(self._store, self.folder).walk()
        )

    def run(self, task: str, name: str | None) -> Path | None:
        """The folder of the run that goes by this name. None chooses the task's default."""
        if name is None:
            return None
        if (task, name) == ("detect", learned.NAME) and (latest := learned.latest_run(self.folder)):
            return latest
        if name not in self._runs or self._runs[name].task != task:
            offered = ", ".join(repr(known) for known, run in self._runs.items() if run.task == task)
            cure = f"`foveal serve --model` offers {offered}" if offered else "offer one with: foveal serve --model RUN"
            raise NotFound(f"no run for {task} is called {name!r}; {cure}")
        return self._runs[name].folder

    def knowledge(self, wanted: bool) -> dict[str, Any]:
        """The arguments that give `foveal.ask` its sources."""
        if wanted and not self._knowledge:
            raise NotFound("no facts or articles were given; offer them with: foveal serve --facts FILE")
        return dict(self._knowledge) if wanted else {}

    def subfolder(self, within: str | None) -> Path:
        """Only a folder under which files are known can be chosen."""
        if not within:
            return self.folder
        path = self.folder / os.fsdecode(unquote_to_bytes(within.encode(errors="replace")))
        if not (path.is_relative_to(self.folder) and self._catalogue.holds(os.fspath(path))):
            raise NotFound(f"no indexed subfolder is called {within!r}")
        if not path.is_dir():
            raise NotFound(f"the subfolder {self._name(path)!r} is not there any more; it may have been renamed")
        return path

    def subfolders(self, within: str | None = None) -> list[Subfolder]:
        found = self._catalogue.subfolders(self.subfolder(within), MOST_SUBFOLDERS)
        return [Subfolder(path.name, re.sub("[%\udc80-\udcff]", _escape, self._name(path))) for path in found]

    def page(
        self,
        show: Listing = "all",
        *,
        within: str | None = None,
        since: date | None = None,
        until: date | None = None,
        model: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Page:
        """One page of a listing.

        It has every image, those with reviews, those whose captions by `model` are the least confident, or those that
        the learned detector suggests labelling next.
        """
        if since or until:
            update_words(open_store(), self.folder)  # an index that is under way reads the dates last
        scope, after = Scope(self.subfolder(within), since, until), self._filed(cursor) if cursor else None
        if show == "captions":
            return self._least_confident(captioner_key(self.run("caption", model)), scope, after, limit)
        if show == "reviewed":
            return self._reviewed(scope, after, limit)
        if show == "suggested":
            return self._suggested(scope, after, limit)
        return self._page(self._catalogue.page(scope, after, limit + 1), limit)

    def search(
        self,
        query: str | None = None,
        *,
        like: str | None = None,
        within: str | None = None,
        model: str | None = None,
        cursor: int = 0,
        limit: int = PAGE,
        copies: bool = False,
        crowded: bool = False,
        **options: Any,
    ) -> Page:
        """A page of `Library.search`, which takes the other options. `like` is an image's id.

        With `copies`, each result that is a copy of a better one says so in `copy_of`. `crowded` says that many
        searches are waiting, and gives one that needs only the text encoder to a worker process.
        """
        example, run = like and self.image(like), self.run("search", model)
        part = self.subfolder(within) if within else None
        if self._catalogue.pipeline() is None:
            if self.jobs.running("index"):
                return Page(())
            raise InputError("the folder has not been indexed yet")
        end = cursor + limit
        searcher = self._workers if crowded and self.device == "cpu" and not (like or model) else self.library
        found = searcher.search(query, end + 1, like=example, within=part, model=run, **options)
        originals = self._originals(found) if copies else {}
        # A deeper search re-ranks more images, and so may put new ones among those that earlier pages have shown.
        asked = repr((query, like, within, model, sorted(options.items())))
        with self._lock:
            shown = self._shown.get((asked, cursor)) or {hit.image for hit in found[:cursor]}
            found = [hit for hit in found if hit.image not in shown]
            if more := len(found) > limit and end < DEEPEST_HIT:
                self._shown[asked, end] = shown | {hit.image for hit in found[:limit]}
        hits = [hit for hit in found[:limit] if self._confined(hit.image)]
        outside = len(found[:limit]) - len(hits)
        files = self._catalogue.at([hit.image for hit in hits])
        photos = tuple(
            replace(
                self._photo(file, self._annotations(file)),
                score=hit.score,
                box=hit.box,
                label=hit.label,
                explanation=hit.explanation,
                matched=hit.matched,
                copy_of=originals.get(hit.image),
            )
            for hit in hits
            if (file := files.get(hit.image))
        )
        return Page(photos, str(end) if more else None, outside)

    def upload(self, data: bytes) -> Photo:
        """Hold an image in memory. Its id serves wherever an image's does, but nothing can be saved for it."""
        return self.photo(self._uploads.add(data))

    def photo(self, image_id: str, work: Annotations | None = None) -> Photo:
        """`work` is what a write has just left, which is then reported rather than anything later."""
        if held := self._uploads.get(image_id):
            return Photo(image_id, UPLOAD, held[1], uploaded=True)
        file = self._own(image_id)
        return self._photo(file, work or annotations(file.path))

    def image(self, image_id: str) -> ImageSource:
        """What a task takes: the file's path, or an upload's bytes."""
        held = self._uploads.get(image_id)
        return Encoded(held[0], UPLOAD) if held else self._current(image_id).path

    def file(self, image_id: str) -> Path:
        if self._uploads.get(image_id):
            raise InputError("nothing is saved for an uploaded image; put it in the folder to keep work on it")
        return self._own(image_id).path

    def picture(self, image_id: str, size: str = "thumbnail") -> bytes:
        """An upright sRGB JPEG with no metadata, so that boxes fit it whatever the file's format and orientation."""
        held, side = self._uploads.get(image_id), SIDES[size]
        source = held[0] if held else self._current(image_id).path
        with self._lock:
            if kept := self._pictures.get((image_id, side)):
                return kept
        data, name = (source, UPLOAD) if isinstance(source, bytes) else (read_file(source), source.name)
        image, buffer = decode(data, name, side * 2 // 3).image, io.BytesIO()
        image.thumbnail((side, side))
        image.save(buffer, "JPEG", quality=85)
        with self._lock:
            self._pictures[image_id, side] = buffer.getvalue()
        return buffer.getvalue()

    def regions(self, image_id: str, model: str | None = None) -> list[Region]:
        """The regions that the folder's own models find, or that a trained detector adds to them."""
        run, pipeline = self.run("detect", model), self._catalogue.pipeline()
        if run:
            pipeline = (pipeline or get_feature_store(self.device).pipeline).changed(detector=os.fspath(run))
        scene = get_feature_store(self.device, pipeline).scene(self.image(image_id))
        found = zip(scene.boxes, scene.labels, scene.scores, strict=True)
        return [Region(to_box(box), label, round(float(score), 4)) for box, label, score in found]

    def export_reviews(self, format: str, into: Path) -> Path:
        """Write the accepted boxes as one file in an empty folder. YOLO's folder is zipped."""
        suffix = {"coco": ".json", "yolo": ""}.get(format, f".{format}")
        out = export_reviews(self.folder, into / f"accepted{suffix}", format, only=self._confined, copies=False).path
        return Path(shutil.make_archive(os.fspath(out), "zip", out)) if out.is_dir() else out

    def export_captions(self, into: Path) -> Path:
        """Write people's captions of the folder's images as one file in an empty folder."""
        out = into / "captions.jsonl"
        if not export_edits(out, self.folder, only=self._confined):
            raise InputError("no caption has been saved yet")
        return out

    def _page(self, files: Sequence[Filed], limit: int, details: Callable[[Filed], dict] = lambda _: {}) -> Page:
        """Of `files`, one past the limit shows that there is another page. `details` gives a photo further fields."""
        shown = {file: self._annotations(file) for file in files[:limit] if self._confined(file.path)}
        photos = tuple(replace(self._photo(file, work), **details(file)) for file, work in shown.items())
        following = self._id(files[limit - 1]) if len(files) > limit else None
        return Page(photos, following, len(files[:limit]) - len(shown), sum(work is None for work in shown.values()))

    def _reviewed(self, scope: Scope, after: Filed | None, limit: int) -> Page:
        page = self._page(self._catalogue.reviewed(scope, after, limit + 1), limit)
        kept = (one for one in page.photos if one.reviews or one.proposals or one.complete or one.complete_labels)
        unlisted = 0 if after else self._catalogue.count_reviewed_unlisted(scope.folder)
        return replace(page, photos=tuple(kept), gone=page.gone + unlisted)

    def _least_confident(self, captioner: str | None, scope: Scope, after: Filed | None, limit: int) -> Page:
        if captioner is None:
            return Page(())
        files = self._catalogue.least_confident(captioner, scope, after, limit + 1)
        stored = CaptionTables(self._store).captions([file.content for file in files], captioner)
        captions = {content: Caption(*found) for content, found in stored.items()}
        return self._page(files, limit, lambda file: {"caption": captions.get(file.content)})

    def _suggested(self, scope: Scope, after: Filed | None, limit: int) -> Page:
        """An image leaves the list once it is complete."""
        found = learned.suggestions(self.folder)
        files = [file for content in found for file in self._catalogue.copies(content, scope)[:1]]
        start = files.index(after) + 1 if after in files else 0
        page = self._page(
            files[start:], limit, lambda file: {"detections": tuple(Region(**one) for one in found[file.content])}
        )
        return replace(page, photos=tuple(one for one in page.photos if not (one.complete or one.complete_labels)))

    def _originals(self, hits: Sequence[Hit]) -> dict[Path, str]:
        """For each hit that is a copy of a better one, that one's id."""
        groups = [group for group in fold_copies(hits, self.folder) if len(group) > 1]
        best = self._catalogue.at([group[0].image for group in groups])
        return {
            hit.image: self._id(best[first.image]) for first, *rest in groups if first.image in best for hit in rest
        }

    def _photo(self, file: Filed, work: Annotations | None) -> Photo:
        work = work or Annotations(file.path)
        return Photo(
            self._id(file),
            self._name(file.path),
            file.size_wh,
            file.taken,
            work.reviews,
            version=work.version,
            saved_caption=work.caption,
            proposals=work.proposals,
            complete_labels=work.complete_labels,
            complete=work.complete,
        )

    def _annotations(self, file: Filed) -> Annotations | None:
        """None if the file has gone since the folder was scanned."""
        try:
            tracked = Tracker(self._store).find(file.path)
        except ImageError:
            return None
        return History(self._store).annotations(tracked) if tracked else Annotations(file.path)

    def _name(self, path: Path) -> str:
        return os.fspath(path).removeprefix(os.path.join(self.folder, "")).replace(os.sep, "/")

    def _id(self, file: Filed) -> str:
        """The content's key, then a digest of the name to tell copies apart."""
        return file.content.hex() + hashlib.sha256(os.fsencode(self._name(file.path))).hexdigest()[:8]

    def _copies(self, image_id: str) -> list[Filed]:
        """The file with this id first. If it has moved, any other with its content serves."""
        copies = self._catalogue.copies(bytes.fromhex(image_id[:32])) if re.fullmatch(ID, image_id) else []
        return sorted(copies, key=lambda file: self._id(file) != image_id)

    def _filed(self, cursor: str) -> Filed:
        if not (copies := self._copies(cursor)):
            raise NotFound("the list has changed since its last page; start from the first")
        return copies[0]

    def _current(self, image_id: str, among: Sequence[Filed] | None = None) -> Filed:
        for file in self._copies(image_id) if among is None else among:
            with suppress(ImageError):
                if self._confined(file.path) and self._store.identify(file.path) == file.content:
                    return file
        raise NotFound("no image has this id; its file may have changed or gone since the folder was scanned")

    def _own(self, image_id: str) -> Filed:
        """The very file, even after a rename. People's work belongs to one file, so no copy will do in its place."""
        files = self._copies(image_id)
        if not files or self._id(files[0]) == image_id:
            return self._current(image_id, files[:1])
        inodes = self._catalogue.inodes(files[0].content)
        own = {inode for path, inode in inodes.items() if self._id(files[0]._replace(path=path)) == image_id}
        return self._current(image_id, [file for file in files if inodes[file.path] in own])

    def _confined(self, path: Path) -> bool:
        return os.path.realpath(path).startswith(os.path.join(self.folder, ""))


def _by_name(folders: Sequence[StrPath]) -> dict[str, Run]:
    """Runs whose folders share a name are numbered."""
    runs: dict[str, Run] = {}
    for folder in dict.fromkeys(user_path(folder).resolve() for folder in folders):
        name, number = folder.name, 1
        while name in runs:
            number += 1
            name = f"{folder.name} ({number})"
        runs[name] = read_run(folder)
    return runs


def _existing(path: StrPath) -> Path:
    if not (found := user_path(path).resolve()).exists():
        raise InputError(f"{os.fspath(path)}: no such file or folder")
    return found


def _escape(found: re.Match[str]) -> str:
    return quote(os.fsencode(found[0]))
