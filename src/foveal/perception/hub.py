"""Public checkpoints: found on disk without touching the network, or else downloaded. So is a file that is damaged."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from foveal.disk import user_path
from foveal.errors import ModelError

log = logging.getLogger("foveal")

FILES = ("*.json", "*.model", "*.txt", "*.jinja", "model*.safetensors")
_WEIGHTS, _SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
_may_download = ContextVar("may_download", default=True)


@dataclass(frozen=True)
class Checkpoint:
    name: str  # on huggingface.co, or the absolute path of a folder
    revision: str
    folder: Path

    def read_json(self, file: str) -> dict[str, Any]:
        with self.reading():
            return json.loads((self.folder / file).read_bytes())

    def file_of(self, tensor: str) -> Path:
        """The weights file that holds a tensor."""
        is_sharded = (self.folder / _SHARD_INDEX).is_file()
        return self.folder / (self.read_json(_SHARD_INDEX)["weight_map"][tensor] if is_sharded else _WEIGHTS)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Report any failure in the block as damage to this checkpoint, and mend what a download can."""
        try:
            yield
        except ModelError:
            raise
        except Exception as error:
            if self.repair():
                raise self.damaged("a file was damaged. It has been downloaded again, so try once more") from error
            raise self.damaged(str(error)) from error

    def damaged(self, cause: str) -> ModelError:
        return ModelError(f"the model {self.name} cannot be loaded: {cause.strip().rstrip('.')}")

    def repair(self) -> bool:
        """Download again each file that differs from its checksum, and say whether there was one. It reads them all."""
        if os.path.isabs(self.name):
            return False
        files = [file for file in _model_files(os.listdir(self.folder)) if _fails_checksum(self.folder / file)]
        _download_again(self, files)
        return bool(files)


def fetch(name: str, revision: str | None = None) -> Checkpoint:
    """A checkpoint by hub name or folder. With no revision, the one already on disk, or else the newest."""
    if os.path.isdir(path := user_path(name)):
        return _local(path.resolve(), revision)
    from huggingface_hub.constants import HF_HUB_CACHE  # the client itself is slow to import

    repository = Path(HF_HUB_CACHE, "models--" + name.replace("/", "--"))
    main = repository / "refs" / "main"
    known = revision or (main.read_text().strip() if main.is_file() else None)
    if known and _has_weights(folder := repository / "snapshots" / known):
        checkpoint = Checkpoint(name, known, folder)
        _download_again(checkpoint, [file.name for file in folder.glob("model*.safetensors") if not _opens(file)])
        return checkpoint
    if revision is None:
        _refuse_paths(name)
    if not _may_download.get():
        raise ModelError(f"the model {name} is not on this machine")
    return _download(name, revision)


@contextmanager
def without_downloads() -> Iterator[None]:
    """In the block, a checkpoint that is not on disk raises ModelError at once."""
    token = _may_download.set(False)
    try:
        yield
    finally:
        _may_download.reset(token)


def load_pretrained(model_class: Any, checkpoint: Checkpoint, **options: Any) -> Any:
    """Load a transformers model in fp32, refusing a checkpoint that lacks any of its tensors."""
    import torch
    from transformers.utils import logging as transformers_logging

    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    with checkpoint.reading():
        model, report = model_class.from_pretrained(
            checkpoint.folder, dtype=torch.float32, use_safetensors=True, output_loading_info=True, **options
        )
    if missing := sorted(report["missing_keys"]):
        raise checkpoint.damaged(f"{len(missing)} tensors are missing, such as {missing[0]}")
    return model.eval().requires_grad_(False)


def _has_weights(folder: Path) -> bool:
    if (folder / _SHARD_INDEX).is_file():
        shards = json.loads((folder / _SHARD_INDEX).read_bytes())["weight_map"].values()
        return all((folder / shard).is_file() for shard in set(shards))
    return (folder / _WEIGHTS).is_file() and (folder / "config.json").is_file()


def _model_files(names: Sequence[str]) -> list[str]:
    """The weights come last, so that their presence means the small files are there too."""
    return [name for pattern in FILES for name in names if "/" not in name and fnmatch(name, pattern)]


def _opens(weights: Path) -> bool:
    """Whether the header is sound and the file is as long as that says. Nothing else is read."""
    try:
        safe_open(weights, "numpy")
    except SafetensorError:
        return False
    return True


def _fails_checksum(file: Path) -> bool:
    """The hub's cache links each file to one named by its checksum: SHA-256 for a large file, and else Git's."""
    checksum = file.readlink().name if file.is_symlink() else ""
    if not re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", checksum):
        return False
    if not file.exists():
        return True
    digest = hashlib.sha256() if len(checksum) == 64 else hashlib.sha1(b"blob %d\0" % file.stat().st_size)
    with file.open("rb") as content:
        return hashlib.file_digest(content, lambda: digest).hexdigest() != checksum


def _local(folder: Path, revision: str | None) -> Checkpoint:
    if not _has_weights(folder):
        raise ModelError(f"{folder} holds no config.json with model.safetensors")
    stamps = [
        (file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(folder.glob("*.safetensors"))
    ]
    current = hashlib.sha256(repr(stamps).encode()).hexdigest()[:40]
    if revision not in (None, current):
        raise ModelError(f"the weights in {folder} have changed; name them again in `foveal index`")
    return Checkpoint(str(folder), current, folder)


def _refuse_paths(name: str) -> None:
    """What was meant as a path is private, and is not looked up on the hub."""
    if os.path.isfile(user_path(name)):
        raise ModelError(f"{name} is a file; give the folder that holds the model")
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or os.path.exists(name.partition("/")[0]):
        raise ModelError(
            f"{name}: no such folder. A model to download is named OWNER/NAME, where OWNER is not a folder here"
        )


def _download(name: str, revision: str | None) -> Checkpoint:
    log.info("Downloading %s (once)", name)
    folder = None
    with _connected(f"the model {name} is not on this machine and cannot be downloaded"):
        for file in _model_files(_listing(name, revision)):
            folder = _download_file(name, file, revision).parent
            revision = folder.name  # the rest are of the same commit
    if folder is None or not _has_weights(folder):
        raise ModelError(f"the weights of {name} are not on this machine, and no model.safetensors could be downloaded")
    return Checkpoint(name, folder.name, folder)


def _download_again(checkpoint: Checkpoint, files: Sequence[str]) -> None:
    """Deleting a model's folder would not do: the hub's cache shares large files between folders."""
    if not files:
        return
    name, damage = checkpoint.name, f"the file {files[0]} of the model {checkpoint.name} is damaged"
    if not _may_download.get():
        raise ModelError(damage)
    log.warning("Downloading again, because %s", damage)
    with _connected(f"{damage}, and cannot be downloaded again"):
        _listing(name, checkpoint.revision)
        for file in files:
            _download_file(name, file, checkpoint.revision, force=True)


def _listing(name: str, revision: str | None) -> list[str]:
    """A model's files. This fails at once offline, where a download would retry for a minute."""
    from huggingface_hub import model_info

    return [file.rfilename for file in model_info(name, revision=revision, timeout=30).siblings or []]


def _download_file(name: str, file: str, revision: str | None, force: bool = False) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import tqdm

    class TransientBar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"leave": False, "desc": "Downloading"})

    return Path(hf_hub_download(name, file, revision=revision, force_download=force, tqdm_class=TransientBar))


@contextmanager
def _connected(failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client's errors share no base class
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise ModelError(
            f"{failure}: {cause}. Check its name and the connection. "
            "For use offline, first run `foveal download` (or, for another model, this command) online."
        ) from error
