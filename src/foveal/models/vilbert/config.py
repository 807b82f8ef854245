"""ViLBERT's settings and presets."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from foveal.errors import InputError
from foveal.models.registry import SMALL_BERT
from foveal.models.settings import PositiveFloat, PositiveInt, Preset, Probability, Schedule, Settings, at_least

NO_BERT = "none"
Objective = Literal["pretrain", "questions", "choices", "grounding", "retrieval"]


@dataclass(frozen=True)
class VilbertConfig(Settings):
    """The defaults are the paper's."""

    objective: Objective = "pretrain"  # unless it is set, the data decides
    # A hub name or a folder; "none" starts from random weights.
    bert: str = field(default="google-bert/bert-base-uncased", metadata={"path": True})
    text_width: PositiveInt = 768  # these three are read from `bert`
    text_heads: PositiveInt = 12
    text_feed_forward: PositiveInt = 3072
    text_layers: PositiveInt = 12  # BERT's first layers; each of the last `exchanges` follows a co-attention layer
    frozen_layers: int = 0  # with any, the embeddings are frozen too
    bert_rate: PositiveFloat = 1.0  # the learning rate of BERT's layers, as a share of the schedule's
    exchanges: int = 6
    exchange_feed_forward: PositiveInt = 3072  # the words' feed-forward width in a co-attention layer
    visual_width: PositiveInt = 1024  # also of co-attention, the regions' feed-forward layers and the joint vector
    visual_heads: PositiveInt = 8
    dropout: Probability = 0.1
    initial_deviation: float = 0.02  # 0 scales each layer's by its input width
    image_token: Literal["mean", "whole"] = "mean"  # of the regions' features, or the scene's own vector
    text_pooling: Literal["first", "mean"] = "first"
    max_tokens: Annotated[int, at_least(5)] = 60
    max_regions: PositiveInt = 36
    masked_words: Probability = 0.15
    masked_regions: Probability = 0.15
    early_alignment: float = 0.0  # the weight of a further pretraining loss, before the first exchange
    all_pieces: bool = True  # or else a masked word is sought only among the word pieces of the training data
    max_answers: PositiveInt = 3129
    answer_loss: Literal["binary", "softmax"] = "binary"
    region_head: Literal["linear", "joint"] = "linear"  # joint grounds by the alignment head, with a softmax
    residual_weight: float = 0.0  # of the logit, beside search's first stage; with 0 the logit takes its place
    fit_residual: bool = False  # after training, that weight is fitted on the validation captions
    hard_negatives: int = 0  # retrieval's is one of the caption's nearest images, this many; 0 takes it from the batch
    relation_sentences: int = 0  # made from each image's boxes, each with a false twin
    swapped_captions: bool = False  # a caption with its roles, colours or preposition swapped is a negative

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_multiple("text_width", "text_heads")
        self.require_multiple("visual_width", "visual_heads")
        for name in ("exchanges", "frozen_layers"):
            if (count := getattr(self, name)) > self.text_layers:
                raise InputError(f"{name} must be at most text_layers, {self.text_layers}; got {count}")
        if self.frozen_layers and self.bert == NO_BERT:
            raise InputError("with bert=none the frozen layers would stay random; set frozen_layers=0")


_SMALL = VilbertConfig(
    bert=SMALL_BERT,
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
    residual_weight=0.3,
    fit_residual=True,
    hard_negatives=10,
    relation_sentences=2,
    swapped_captions=True,
)
_QUICK = Schedule(4, 32, 7e-4, beta2=0.98, weight_decay=0.01, warmup_steps=20, clip_norm=1.0, min_steps=100)
# The warm-up ends after a tenth of the stage.
_PAPER = Schedule(20, 256, 4e-5, weight_decay=0.01, warmup_steps=10**6, micro_batch_size=64)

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
        VilbertConfig(),
        {
            "pretrain": replace(_PAPER, epochs=10, batch_size=512, learning_rate=1e-4),
            "questions": _PAPER,
            "choices": replace(_PAPER, batch_size=64, learning_rate=2e-5),
            "grounding": _PAPER,
            "retrieval": replace(_PAPER, batch_size=64, learning_rate=2e-5),
        },
    ),
}
