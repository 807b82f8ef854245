"""Region features that were computed elsewhere: SCAN's folders, and bottom-up attention's TSV files.

There is no image file, so a row names its features as if their file were a folder: `dev_ims.npy/dev-7`, `a.tsv/391895`.
"""

import base64
import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from foveal.boxes import Floats, as_boxes, clip
from foveal.data.names import as_posix, plain_id, same_tail
from foveal.data.source import Record, Source, brief, reading
from foveal.data.write import write_jsonl
from foveal.disk import cache_dir
from foveal.errors import InputError
from foveal.progress import progress
from foveal.scenes import Scene, l2_normalise

FEATURES, CAPTIONS, BOXES = "_ims.npy", "_caps.txt", "_ims_bbx.npy"
COPIES = 5  # some of SCAN's splits hold each image once for each of its captions
MAX_LINE = 64 * 2**20
SIGNATURE_IMAGES, MIN_SIGNATURE_WIDTH = 64, 128
MIN_HALVES_AGREE = 0.75  # the share of a signature's bits on which two halves of its images must agree
CHANCE_DEVIATIONS = 3  # so about one other extractor in 700 passes
_TSV = re.compile(r"\.tsv(\.\d+)?$", re.IGNORECASE)
# By the number of columns: where the width, height, count, boxes and features are. Ten is LXMERT's layout.
_COLUMNS = {6: (1, 2, 3, 4, 5), 7: (1, 2, 3, 4, 5), 10: (2, 1, 7, 8, 9)}


def is_precomputed(image: object) -> bool:
    if not isinstance(image, Path):
        return False
    return (image.parent.name.endswith(FEATURES) or bool(_TSV.search(image.parent.name))) and image.parent.is_file()


def read_scene(image: Path) -> Scene:
    """The whole-image vector is the mean of the regions'. Without boxes, every region covers the whole image."""
    read = _scan_regions if image.parent.name.endswith(FEATURES) else _tsv_regions
    size_wh, boxes, features = read(image)
    if not (np.isfinite(features).all() and np.isfinite(boxes).all()):
        raise InputError(f"{image.parent}: the features of {image.name} hold something that is not a finite number")
    count, features = len(features), l2_normalise(features.astype(np.float32))
    whole = l2_normalise(features.sum(axis=0))
    return Scene(size_wh, whole, clip(boxes, size_wh), (None,) * count, np.zeros(count, np.float32), features)


def features_name(scene: Scene) -> str:
    """As much as one scene tells about the extractor that made it."""
    return f"{len(scene.vector)} wide, {'without' if scene.size_wh == (1, 1) else 'with'} boxes"


def feature_signature(file: Path) -> str | None:
    """A bit for each channel, which says whether its mean is above the median channel's.

    Every extractor has its own strong and weak channels, whatever the images. None if the file shows no such pattern.
    """
    return _signature(file, _stamp(file))


def are_unrelated(signature: str | None, other: str | None) -> bool:
    """Whether two signatures of one width agree no more than chance allows."""
    if signature is None or other is None:
        return False
    first, second = (np.unpackbits(np.frombuffer(base64.b64decode(text), np.uint8)) for text in (signature, other))
    return bool((first == second).mean() < 0.5 + CHANCE_DEVIATIONS * 0.5 / np.sqrt(len(first)))


@lru_cache(1024)
def _signature(file: Path, version: tuple[int, int]) -> str | None:
    is_array = file.name.endswith(FEATURES)
    names = [f"row-{row}" for row in range(len(_array(file, version)))] if is_array else [*_offsets(file, version)]
    vectors = []
    for name in names[:: -(-len(names) // SIGNATURE_IMAGES)]:
        with suppress(InputError):  # a damaged line is reported if the data uses it
            vectors.append(read_scene(file / name).vector)
    if len(vectors) < 2 or len({len(vector) for vector in vectors}) > 1 or len(vectors[0]) < MIN_SIGNATURE_WIDTH:
        return None

    def bits(part: list[Floats]) -> np.ndarray:
        means = np.mean(part, axis=0)[: len(part[0]) // 8 * 8]
        return means > np.median(means)

    half = len(vectors) // 2
    if (bits(vectors[:half]) == bits(vectors[half:])).mean() < MIN_HALVES_AGREE:
        return None
    return base64.b64encode(np.packbits(bits(vectors)).tobytes()).decode()


def _stamp(path: Path) -> tuple[int, int]:
    with reading(path):
        status = path.stat()
    return status.st_size, status.st_mtime_ns


@lru_cache(16)
def _array(path: Path, _version: tuple[int, int]) -> np.ndarray:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path}: not a whole NumPy array of numbers ({error})") from None
    if not isinstance(array, np.ndarray) or array.ndim not in (2, 3) or array.dtype.kind not in "fiu" or not array.size:
        raise InputError(f"{path}: expected numbers, shaped images x regions x width")
    return array if array.ndim == 3 else array[:, None]


def _scan_regions(image: Path) -> tuple[tuple[int, int], Floats, Floats]:
    path, row = image.parent, image.name.rpartition("-")[2]
    array = _array(path, _stamp(path))
    if not row.isdecimal() or int(row) >= len(array):
        raise InputError(f"{path}: has no row {brief(row)}")
    box_path = path.with_name(path.name.removesuffix(FEATURES) + BOXES)
    if not box_path.exists():
        return (1, 1), as_boxes([(0, 0, 1, 1)] * array.shape[1]), array[int(row)]
    every = _array(box_path, _stamp(box_path))
    if every.shape != (*array.shape[:2], 4):
        raise InputError(f"{box_path}: its shape is {every.shape}; {path.name} needs {(*array.shape[:2], 4)}")
    boxes = as_boxes(every[int(row)])
    # The file of sizes beside it is a pickle, so the image is taken to end where its boxes do.
    scale = 1000 if boxes.max() <= 1 else 1
    width, height = np.ceil(np.nan_to_num(boxes[:, 2:]).max(axis=0) * scale).clip(2, 2**31).astype(int).tolist()
    return (width, height), boxes * scale, array[int(row)]


def _splits(source: Source) -> list[Path]:
    return sorted(source.path.glob(f"*{FEATURES}")) if os.path.isdir(source.path) else []


def is_scan(source: Source) -> bool:
    return bool(_splits(source))


def read_scan(source: Source) -> Iterator[Record]:
    for path in _splits(source):
        split, array = path.name.removesuffix(FEATURES), _array(path.absolute(), _stamp(path))
        text = Source(path.with_name(split + CAPTIONS))
        lines = list(text.lines())
        if len(lines) % len(array):  # then a blank line may stand for a caption
            lines = list(enumerate(text.all_lines(), 1))
        if not lines or len(lines) % len(array):
            raise InputError(f"{text.path}: its lines cannot be shared evenly among the {len(array)} images")
        each, step = len(lines) // len(array), 1
        if each == 1 and len(array) % COPIES == 0 and (array[:COPIES] == array[0]).all():
            each = step = COPIES
        for number in range(len(lines) // each):
            own, name = lines[number * each : (number + 1) * each], f"{split}-{number * step}"
            fields = {"image": os.fspath(path.absolute() / name), "image_id": name, "split": split}
            yield Record(text.at(own[0][0]), fields | {"captions": [line for _, line in own]})


def _key(name: str) -> str:
    """An image's id, from an id or a file name: COCO_val2014_000000391895.jpg is 391895."""
    return str(plain_id(as_posix(name).stem))


def _cells(line: bytes) -> list[bytes]:
    return line.replace(b'"', b"").rstrip().split(b"\t")


@lru_cache(1024)  # every part of a split file
def _offsets(path: Path, version: tuple[int, int]) -> dict[str, int]:
    """Where each image's line starts. The files run to tens of gigabytes, so this is kept in the cache."""
    kept = cache_dir() / "offsets" / f"{hashlib.sha256(ascii((path, version)).encode()).hexdigest()[:16]}.json"
    with suppress(OSError, ValueError):
        return dict(json.loads(kept.read_bytes()))
    offsets: dict[str, int] = {}
    with reading(path), path.open("rb", 2**20) as file, progress(f"Listing {path.name}", None) as advance:
        while line := file.readline(MAX_LINE):
            if len(line) == MAX_LINE:
                raise InputError(f"{path}: has a line longer than {MAX_LINE // 2**20} MB")
            cells = _cells(line[:1000])
            if len(cells) > 3 and cells[1].strip().isdigit():  # not a header, a title or an empty row
                offsets.setdefault(_key(cells[0].decode("utf-8-sig", "replace")), file.tell() - len(line))
            advance(1)
    if not offsets:
        raise InputError(f"{path}: expected UTF-8 lines of id, width, height, count, boxes and features, by tabs")
    with suppress(InputError):  # a cache that cannot be written only costs time
        write_jsonl(kept, [offsets])
    return offsets


def _tsv_regions(image: Path) -> tuple[tuple[int, int], Floats, Floats]:
    path = image.parent
    try:
        with reading(path), path.open("rb") as file:
            file.seek(_offsets(path, _stamp(path))[image.name])
            cells = _cells(file.readline(MAX_LINE))
        *numbers, boxes, features = (cells[column] for column in _COLUMNS[len(cells)])
        width, height, count = map(int, numbers)
        if min(width, height) < 1:
            raise InputError(f"{path}: the line of image {image.name} gives its size as {width}x{height}")
        corners, values = (
            np.frombuffer(base64.b64decode(re.sub(rb"^b'", b"", cell).rstrip(b"'")), "<f4")
            for cell in (boxes, features)
        )
        return (width, height), corners.reshape(count, 4), values.reshape(count, -1)
    except InputError:
        raise
    except (KeyError, ValueError):
        raise InputError(
            f"{path}: the line of image {image.name} is cut or damaged; expected 6, 7 or 10 columns, "
            "with as many boxes and features as it counts"
        ) from None


class FeatureLocator:
    """Takes a `Locator`'s place where `--images` names a TSV file or a folder of them."""

    search = True

    def __init__(self, root: Path, files: list[Path]) -> None:
        self.root = root
        self._files = {key: path for path in reversed(files) for key in _offsets(path, _stamp(path))}
        self._claims: dict[str, str] = {}  # the first name to find each id

    @classmethod
    def of(cls, root: Path) -> "FeatureLocator | None":
        """None unless `root` is such a file, or a folder with nothing else in it."""
        root = root.absolute()
        files = []
        with reading(root):
            for path in root.iterdir() if root.is_dir() else [root] * root.is_file():
                if _TSV.search(path.name):
                    files.append(path)
                elif not path.name.startswith("."):
                    return None
        return cls(root, sorted(files)) if files else None

    def literal(self, name: str) -> Path:
        return self.root / _key(name)

    def find(self, record: Record) -> Path | None:
        key = _key(name := record.name("image"))
        other = self._claims.setdefault(key, name)
        if not same_tail(as_posix(name).parts, as_posix(other).parts):
            raise record.error(f"{brief(name)} and {brief(other)} have the same id, by which features are found")
        return self._files[key] / key if key in self._files else None
