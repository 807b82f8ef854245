"""What turns a run of format 1 into one of today's format. This does not import torch.

Format 2 renamed weights, and ADVISE lost its sweep: a network for each pair of loss weights, of which one served.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

_CAPTIONER = {"dangling": "bad_endings"}
_MATCHER = {"unrelated": "negative_stats"}
_ANSWERER = {
    "read_hints": "embed_hints",
    "lead": "hint_attention",
    "trust": "question_gate",
    "word_centre": "word_mean",
}
# For each model, whole parts of a weight's key, and what they are called now.
RENAMED: dict[str, dict[str, str]] = {
    "advise": {"members.0": "embedding", "knowing": "knowledge_on", "related": "related_words"},
    "mattnet": {
        "language.meaning": "language.word_features.project_vectors",
        "language.role": "language.word_features.project_priors",
        "language.mean_word": "language.word_features.mean_word",
        "roles": "attention_prior.word_weights",
        "relating": "attention_prior.module_weights",
        "weigh": "weigh_modules",
        "subject.looks": "subject.project_attributes",
        "looks_norm": "attribute_norm",
        "unknown_cue_weights": "prior.unknown_weights",
        "cues.cue_weights": "prior.weights.bias",
        "cues.asked": "prior.weights.weight",
        "place": "box",
        "relationship.looks": "relationship.appearance",
        "relationship.cue_weights": "relationship.prior.match_weights",
        "placing.cue_weights": "prior.weights.bias",
        "placing.asked": "prior.weights.weight",
        "inner": "input_norm",
        "outer": "output_norm",
        "residual": "match_scale",
    },
    **dict.fromkeys(("updown-caption", "densecap"), _CAPTIONER),
    "fineformer": {**_CAPTIONER, "gate.attending": "gate.query", "gate.attended": "gate.key"},
    **dict.fromkeys(("two-branch", "masked-attention", "similarity-transformer"), _MATCHER),
    "relation-aware": {**_MATCHER, "read": "qkv"},
    **dict.fromkeys(("updown-vqa", "answer-embedding", "mutan", "articlenet"), _ANSWERER),
    "vilbert": {
        "projections": "qkv",
        "attended": "attn_norm",
        "expand": "fc1",
        "contract": "fc2",
        "fed": "mlp_norm",
        "pieces": "word_embeddings",
        "positions": "position_embeddings",
        "segments": "token_type_embeddings",
        "embedded": "embed_norm",
        "centres": "feature_mean",
        "spread": "feature_std",
        "features": "embed_features",
        "places": "embed_locations",
        "seen": "visual_norm",
        "exchanges": "co_attention",
        "sought": "predictable",
        "words": "word_head",
        "regions": "region_head",
    },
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
        key = f".{key}.".replace(f".{old}.", f".{new}.")[1:-1]
    return key
