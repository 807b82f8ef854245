"""What turns a run of format 1 into one of today's format. This does not import torch.

Format 2 renamed weights, and ADVISE lost its sweep: a network for each pair of loss weights, of which one served.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

# For each model, whole parts of a weight's key, and what they are called now. The first that matches applies.
RENAMED: dict[str, dict[str, str]] = {
    "advise": {"members.0": "embedding", "knowing": "knowledge_on", "related": "related_words"},
}


def rename_weights(model: str, weights: Mapping[str, T]) -> dict[str, T]:
    """The weights under today's keys. A key that is already today's stays as it is."""
    renamed = {_rename(key, RENAMED.get(model, {})): value for key, value in weights.items()}
    if model == "advise":
        renamed.pop("chosen", None)
    return renamed


def upgrade_weights(model: str, weights: Mapping[str, Any]) -> dict[str, Any]:
    """As `rename_weights`, and of a sweep only the network that served."""
    if model == "advise" and "chosen" in weights:
        prefix = f"members.{int(weights['chosen'])}."
        weights = {
            key.replace(prefix, "members.0."): value
            for key, value in weights.items()
            if key.startswith(prefix) or not key.startswith("members.")
        }
    return rename_weights(model, weights)


def upgrade_config(model: str, config: Mapping[str, Any], metrics: Path) -> dict[str, Any]:
    """A sweep's lists of loss weights become the pair that `metrics` says it chose, or else the first pair."""
    if model != "advise":
        return dict(config)
    chosen = {}
    with suppress(OSError, ValueError, KeyError):  # a run loads without that file
        chosen = json.loads(metrics.read_bytes())["best"]
    keys = config.keys() & {"symbol_weight", "caption_weight"}
    return {**config, **{key: float(chosen.get(key, str(config[key]).split(",")[0])) for key in keys}}


def _rename(key: str, table: Mapping[str, str]) -> str:
    for old, new in table.items():
        renamed, count = re.subn(rf"(?<![^.]){re.escape(old)}(?![^.])", new, key, count=1)
        if count:
            return renamed
    return key
