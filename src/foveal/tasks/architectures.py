"""What `foveal models` lists. Reading it from the classes imports torch, so the list is kept in the cache."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from foveal.disk import cache_dir, replacing
from foveal.models.registry import MODELS, architecture

CACHE_FILE = "architectures.json"
PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class ModelInfo:
    name: str
    task: str
    summary: str
    data: str  # the fields of a row
    settings: Mapping[str, Mapping[str, Any]]  # for each preset, every key of `--set` with its value


def models(only: str | None = None) -> list[ModelInfo]:
    """Every architecture that `train` accepts, or the one named."""
    if only is not None and only not in MODELS:
        return [_describe(only)]
    return [info for info in _all_models() if only in (None, info.name)]


def _all_models() -> list[ModelInfo]:
    path = cache_dir() / CACHE_FILE
    source_digest = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(PACKAGE.rglob("*.py")))).hexdigest()
    with suppress(OSError, ValueError, LookupError, TypeError):  # missing, damaged, or of other source code
        return [ModelInfo(**info) for info in json.loads(path.read_bytes())[source_digest]]
    found = [_describe(name) for name in MODELS]
    with suppress(OSError):  # the cache may be read-only
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as temporary:
            temporary.write_text(json.dumps({source_digest: [asdict(info) for info in found]}), encoding="ascii")
    return found


def _describe(name: str) -> ModelInfo:
    model_class = architecture(name)
    row_fields = [
        ", ".join(field.name for field in fields(row_type) if field.name != "image_id")
        for row_type in (model_class.reads, *model_class.also_reads)
    ]
    summary = (model_class.__doc__ or "").strip().partition("\n")[0]
    settings = {preset: values.flat() for preset, values in model_class.presets.items()}
    return ModelInfo(name, model_class.task, summary, "; or ".join(row_fields), settings)
