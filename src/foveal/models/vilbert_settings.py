"""ViLBERT's settings and presets."""

from dataclasses import dataclass, replace
from typing import Literal

from foveal.errors import InputError
from foveal.models.settings import Preset, Schedule, require_positive, require_share

NO_BERT = "none"
Objective = Literal["pretrain", "questions", "choices", "grounding", "retrieval"]


@dataclass(frozen=True)
class Config:
    """The defaults are the paper's."""

    objective: Objective = "pretrain"  # unless it is set, the data decides
    bert: str = "google-bert/bert-base-uncased"  # a hub name or a folder; "none" starts from random weights
    text_width: int = 768  # these three are read from `bert`
    text_heads: int = 12
    text_feed_forward: int = 3072
    text_layers: int = 12  # BERT's first layers; each of the last `exchanges` follows a co-attention layer
    frozen_layers: int = 0  # with any, the embeddings are frozen too
    bert_rate: float = 1.0  # the learning rate of BERT's layers, as a share of the schedule's
    exchanges: int = 6
    exchange_feed_forward: int = 3072  # the words' feed-forward width in a co-attention layer
    visual_width: int = 1024  # also that of co-attention, of the regions' feed-forward layers and of the joint vector
    visual_heads: int = 8
    dropout: float = 0.1
    initial_deviation: float = 0.02  # 0 scales each layer's by its input width
    image_token: Literal["mean", "whole"] = "mean"  # of the regions' features, or the scene's own vector
    text_pooling: Literal["first", "mean"] = "first"
    max_tokens: int = 60
    max_regions: int = 36
    masked_words: float = 0.15
    masked_regions: float = 0.15
    early_alignment: float = 0.0  # the weight of a further pretraining loss, before the first exchange
    all_pieces: bool = True  # or else a masked word is sought only among the word pieces of the training data
    max_answers: int = 3129
    answer_loss: Literal["binary", "softmax"] = "binary"
    region_head: Literal["linear", "joint"] = "linear"  # joint grounds by the alignment head, with a softmax

    def __post_init__(self) -> None:
        require_positive(self, "text_width", "text_heads", "text_feed_forward", "text_layers", "bert_rate")
        require_positive(self, "exchange_feed_forward", "visual_width", "visual_heads", "max_regions", "max_answers")
        require_share(self, "dropout", "masked_words", "masked_regions")
        for stream in ("text", "visual"):
            width, heads = getattr(self, f"{stream}_width"), getattr(self, f"{stream}_heads")
            if width % heads:
                raise InputError(f"{stream}_width must be a multiple of {stream}_heads; got {width} and {heads}")
        for name in ("exchanges", "frozen_layers"):
            if (count := getattr(self, name)) > self.text_layers:
                raise InputError(f"{name} must be at most text_layers, {self.text_layers}; got {count}")
        if self.frozen_layers and self.bert == NO_BERT:
            raise InputError("with bert=none the frozen layers would stay random; set frozen_layers=0")
        if self.max_tokens < 5:
            raise InputError(f"max_tokens must be at least 5; got {self.max_tokens}")


_SMALL = Config(
    bert="sentence-transformers/all-MiniLM-L6-v2",
    text_width=384,
    text_feed_forward=1536,
    text_layers=3,
    frozen_layers=2,
    bert_rate=0.3,
    exchanges=1,
    exchange_feed_forward=384,
    visual_width=192,
    visual_heads=4,
    dropout=0.0,
    initial_deviation=0.0,
    image_token="whole",
    text_pooling="mean",
    max_tokens=48,
    max_regions=24,
    masked_words=0.3,
    early_alignment=1.0,
    all_pieces=False,
    max_answers=1000,
    answer_loss="softmax",
    region_head="joint",
)
_QUICK = Schedule(4, 32, 7e-4, beta2=0.98, weight_decay=0.01, warmup_steps=20, clip_norm=1.0, min_steps=100)
_PAPER = Schedule(20, 256, 4e-5, weight_decay=0.01, warmup_steps=10**6)  # the warm-up ends after a tenth of the stage

# A run has the one stage that its objective names.
PRESETS = {
    "small": Preset(
        _SMALL,
        {
            "pretrain": replace(_QUICK, epochs=5, batch_size=64, learning_rate=1e-3, warmup_steps=100, min_steps=300),
            "questions": _QUICK,
            "choices": replace(_QUICK, epochs=2, batch_size=16, learning_rate=3e-4),
            "grounding": _QUICK,
            "retrieval": replace(_QUICK, epochs=1, learning_rate=2e-4),
        },
    ),
    "paper": Preset(
        Config(),
        {
            "pretrain": replace(_PAPER, epochs=10, batch_size=512, learning_rate=1e-4),
            "questions": _PAPER,
            "choices": replace(_PAPER, batch_size=64, learning_rate=2e-5),
            "grounding": _PAPER,
            "retrieval": replace(_PAPER, batch_size=64, learning_rate=2e-5),
        },
    ),
}
