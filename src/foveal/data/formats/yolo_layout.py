"""What describes a YOLO data set: Ultralytics' YAML file, Darknet's obj.data, or just a list of classes."""

import logging
import os
import re
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePath, PurePosixPath

from foveal.data.folders import find_images, walk_images
from foveal.data.locate import Locator
from foveal.data.names import as_posix
from foveal.data.pairing import data_root
from foveal.data.source import Record, Source, brief
from foveal.data.splits import split_named
from foveal.disk import user_path
from foveal.errors import InputError

log = logging.getLogger("foveal")

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
YAML = (".yaml", ".yml")
_YAML_CLASSES = re.compile(rb"^(?:\xef\xbb\xbf)?(?:names|nc) *:", re.MULTILINE)
_NOT_SPLITS = {"path", "names", "nc", "download", "backup", "classes", "labels", "eval"}


@dataclass(frozen=True)
class Layout:
    described: Path
    folder: Path  # the data set's own
    images_folder: Path  # where its images were looked for
    images: list[Path]
    splits: dict[str | None, list[Path]]  # empty if the description lists none
    names: dict[int, str] | None
    keypoints: bool = False
    model_labelled: bool = False

    @property
    def is_yaml(self) -> bool:
        return self.described.suffix.lower() in YAML

    def relative(self, folder: Path) -> PurePath:
        top = next(filter(folder.is_relative_to, (self.folder, self.images_folder)), folder.parent)
        return folder.relative_to(top)


def description(source: Source) -> Path | None:
    """The file that describes the data set, or else its `labels` folder.

    A folder is a YOLO data set only to one who asks it for boxes.
    """
    path = source.path
    if not os.path.isdir(path):
        return path if source.suffix in (*YAML, ".names", ".data") or path.name in NAME_FILES else None
    if not source.for_boxes:
        return None
    if usual := next(filter(os.path.isfile, (path / "data.yaml", path / "dataset.yaml")), None):
        return usual
    others = [file for file in sorted(path.glob("[!.]*.y*ml")) if _YAML_CLASSES.search(Source(file).start())]
    if len(others) > 1:
        raise InputError(f"{path}: is described by {others[0].name} and by {others[1].name}; give one of them")
    lists = (sorted(path.glob(depth + name)) for depth in ("", "*/", "*/*/") for name in NAME_FILES)
    labels = (file.parent for place in ("labels", "labels/*", "*/labels") for file in path.glob(f"{place}/*.txt"))
    return next(chain(others, path.glob("obj.data"), chain.from_iterable(lists), labels), None)


def is_plainly_described(source: Source) -> bool:
    """As against a folder with a stray list of classes, or with converted labels beside its own."""
    described = description(source)
    if described is None or not source.path.is_dir() or described.suffix in (*YAML, ".data"):
        return described is not None
    near = described.is_file() and described.parent in (source.path, source.path / "labels")
    return near and any(os.path.basename(path) != described.name for path, _ in walk_images(source.path, [".txt"]))


def class_list(folder: Path) -> dict[int, str] | None:
    file = next(filter(os.path.isfile, (folder / name for name in NAME_FILES)), None)
    return None if file is None else _listed_names(Source(file))


def read_layout(source: Source) -> Layout:
    described = Path(os.path.abspath(description(source) or source.path))
    folder = Path(os.path.abspath(source.path)) if source.path.is_dir() else described.parent
    given = None if source.images is None else user_path(source.images).resolve()
    names: dict[int, str] | None
    if described.suffix.lower() in YAML:
        document = _yaml(Source(described))
        names = _yaml_names(document, folder)
    else:
        folder = data_root(folder)
        document, names = _darknet(described, folder)
    splits = _splits(document, folder, given)
    images = [image for own in splits.values() for image in own] or find_images(given or folder)
    marks = document.has("kpt_shape"), document.fields.get("model_labelled") == "true"
    return Layout(described, folder, given or folder, images, splits, names, *marks)


def _yaml(source: Source) -> Record:
    import yaml

    try:
        # This loader builds only text, lists and maps, so a class named "no" keeps its name.
        return Record.of(str(source.path), yaml.load(source.text, yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{source.path}: not valid YAML: {' '.join(str(error).split())}") from None


def _yaml_names(document: Record, folder: Path) -> dict[int, str]:
    """With only their number, the classes are class_0 and so on, as Ultralytics names them."""
    if not document.fields.get("names") and (count := str(document.fields.get("nc"))).isdecimal() and len(count) < 7:
        return class_list(folder) or {number: f"class_{number}" for number in range(int(count))}
    given = document.value("names")
    if isinstance(given, str) and os.path.isfile(file := _place(as_posix(given), [folder])):
        return _listed_names(Source(file))
    pairs = list(given.items() if isinstance(given, dict) else enumerate(document.items("names")))
    if not all(str(number).isdecimal() and isinstance(name, str) for number, name in pairs):
        raise document.error(f"'names' must be a list of names, or give each class number a name; got {brief(given)}")
    return {int(number): name for number, name in pairs}


def _listed_names(source: Source) -> dict[int, str]:
    names = {number - 1: line.strip() for number, line in source.lines()}
    if blank := set(range(len(names))) - names.keys():
        raise InputError(f"{source.at(min(blank) + 1)}: is blank, so the class numbers after it are unclear")
    return names


def _darknet(described: Path, folder: Path) -> tuple[Record, dict[int, str] | None]:
    """The settings of an obj.data file, with lists such as train.txt that it does not name, and the classes."""
    settings = described if described.suffix == ".data" else folder / "obj.data"
    lines = (line.partition("=") for _, line in Source(settings).lines()) if settings.is_file() else ()
    fields = {key.strip(): value.strip() for key, _, value in lines if value and not key.startswith("#")}
    named = {split_named(key) for key, value in fields.items() if _place(as_posix(value), [folder]).exists()}
    for file in sorted(folder.glob("*.txt")):
        if (split := split_named(file.stem)) and split not in (*named, "trainval") and _lists_images(file):
            fields = {key: value for key, value in fields.items() if split_named(key) != split} | {split: file.name}
    document = Record(str(described), fields)
    if described.suffix == ".data":
        return document, _listed_names(Source(_place(as_posix(document.name("names")), [folder], any_last=True)))
    return document, _listed_names(Source(described)) if described.is_file() else None


def _lists_images(file: Path) -> bool:
    return bool(re.search(rb"(?im)\.(jpe?g|png|bmp|tiff?|webp)\s*$", Source(file).start(2000)))


def _roots(document: Record, folder: Path, given: Path | None) -> list[Path]:
    """Where the description's paths may start. Ultralytics' own files give `path` from a folder named datasets."""
    path = as_posix(document.optional_name("path") or ".")
    roots = [given / path, given / path.name, given, *given.parents[:2]] if given else []
    downloads = [parent / "datasets" / path.name for parent in (folder, folder.parent) if path.name]
    return [*roots, folder / path, folder / path.name, *downloads, folder]


def _splits(document: Record, folder: Path, given: Path | None) -> dict[str | None, list[Path]]:
    """A key is a split if it is named like one. So is any other that leads to images: CVAT uses the task's subset."""
    roots = _roots(document, folder, given)
    locator = Locator(given, search=True, any_suffix=False) if given and given.is_dir() else None
    splits: dict[str | None, list[Path]] = {}
    lost = []
    for key, value in document.fields.items():
        split, entries = split_named(str(key)), value if isinstance(value, list) else [value]
        for entry in () if key in _NOT_SPLITS else entries:
            if split and not isinstance(entry, str):
                raise document.error(f"{key!r} must be a path or a list of paths; got {brief(value)}")
            if not isinstance(entry, str) or entry in ("", "null", "~"):
                continue
            place = _place(as_posix(entry), roots)
            if os.path.isdir(place) and (split or "images" in place.parts[-2:]):
                splits.setdefault(split or key, []).extend(find_images(place))
            elif os.path.isfile(place) and (split or (place.suffix == ".txt" and _lists_images(place))):
                splits.setdefault(split or key, []).extend(_listed_images(place, folder, locator))
            elif split:
                lost.append((split, place))
    for split, place in lost:
        if split == "train" or not any(splits.values()):
            raise document.error(f"the {split} images are not at {place}; if they are elsewhere, give --images")
        log.warning("%s: skipped: the %s images are not at %s", document.where, split, place)
    return {split: images for split, images in splits.items() if images}


def _listed_images(listing: Path, folder: Path, locator: Locator | None) -> list[Path]:
    images = []
    for number, line in Source(listing).lines():
        image = _place(as_posix(line), [listing.parent, folder])
        if locator and not image.exists():
            image = locator.find(Record(f"{listing}, line {number}", {"image": line})) or image
        images.append(image)
    return images


def _place(written: PurePosixPath, roots: list[Path], any_last: bool = False) -> Path:
    """Where a path leads: under one of the roots, or else by its longest ending that lies under one.

    Roboflow writes ../train/images for a folder beside the file, CVAT puts data/ in front, and others name the
    machine that they were made on. One last name, such as images, could be another split's, so it is not enough.
    """
    parts = written.parts
    last_will_do = any_last or parts[:-1] in (("..",), ("data",)) or split_named(written.stem)
    endings = [parts[start:] for start in range(len(parts) if last_will_do else max(len(parts) - 1, 1))]
    places = (root.joinpath(*ending) for ending in endings or [()] for root in roots)
    return Path(os.path.normpath(next(filter(os.path.exists, places), roots[0] / written)))
