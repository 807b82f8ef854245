"""The layers that `zero_shot` adds to MAttNet, which weigh its `priors`. The axes are those of `mattnet`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from foveal.models.grounding.inputs import MAttNetBatch
from foveal.models.grounding.priors import LOCATION_PRIORS, PairPriors, SubjectPriors, WordPriors, WordScores

# The weights before training. The first three are the word attention of the subject, location and relationship modules.
ATTENTION_INIT = (
    WordPriors(noun=1, function_word=-4, position=-4, colour=1, size=-1, in_subject=0.5, other_object=-2),
    WordPriors(
        noun=-1, function_word=-1, position=3, colour=-2, size=2, in_subject=0.5, class_name=-1, other_object=-1
    ),
    WordPriors(noun=-3, position=-1, colour=-1, size=-1, in_subject=-1, other_object=5),
)
SUBJECT_INIT = SubjectPriors(
    phrase_region=1,
    phrase_patch_mean=0.5,
    phrase_region_contrast=0.5,
    phrase_patch_mean_contrast=0.5,
    phrase_patch_peak_contrast=0.5,
    phrase_crop=3,
    label_match=4,
    label_similarity=2,
    confidence=3,
    log_confidence=1,
    heat_fit=1,
    is_group=15,
)
# Added where the phrase names no class of the detector.
UNKNOWN_INIT = SubjectPriors(label_similarity=-1, confidence=-2, heat_fit=8, relative_heat_fit=2, from_heat_map=1)
NEIGHBOUR_INIT = WordScores(patch_peak=0.2, label=6)
PAIR_INIT = PairPriors(closeness=1, neighbour_covered=1)
OTHER_OBJECT = WordPriors._fields.index("other_object")


def _parameter(values: Any) -> nn.Parameter:
    return nn.Parameter(torch.tensor(values, dtype=torch.float32))


def _attended_matches(batch: MAttNetBatch, word_attention: Tensor) -> Tensor:
    """B x E x R x `WordScores`."""
    return (word_attention[..., None, None] * batch.word_matches).sum(2)


class WordFeatures(nn.Module):
    """Adds the text encoder's vector and the priors to a word's embedding, so that an unseen word has a meaning."""

    def __init__(self, feature_width: int, width: int) -> None:
        super().__init__()
        self.mean_word = nn.Buffer(torch.zeros(feature_width))
        self.project_vectors = nn.Linear(feature_width, width)
        self.project_priors = nn.Linear(len(WordPriors._fields), width)

    def forward(self, batch: MAttNetBatch, embedded: Tensor) -> Tensor:
        """B x E x T x H -> B x E x T x H."""
        vectors = self.project_vectors(4 * (batch.word_vectors - self.mean_word))
        return embedded + vectors + self.project_priors(2 * batch.word_priors)


class AttentionPrior(nn.Module):
    """Left free, the attention drifts to whichever words tell the few training phrases apart."""

    def __init__(self) -> None:
        super().__init__()
        self.word_weights = _parameter([*zip(*ATTENTION_INIT, strict=True)])
        self.module_weights = _parameter([0, 0, 1])  # for a phrase that names another object

    def forward(self, batch: MAttNetBatch, word_logits: Tensor, module_logits: Tensor) -> tuple[Tensor, Tensor]:
        """B x E x T x 3 and B x E x 3 give the same, with the priors added."""
        names_other = (batch.word_priors[..., OTHER_OBJECT] * batch.word_mask).amax(-1, keepdim=True)
        word_logits = 1.5 * word_logits.tanh() + batch.word_priors @ self.word_weights
        return word_logits, module_logits + names_other * self.module_weights


class PriorWeights(nn.Module):
    """A weight for each prior, as a linear function of the phrase that starts as a constant."""

    def __init__(self, width: int, init: Sequence[Any]) -> None:
        super().__init__()
        self.bias = _parameter(init)
        self.weight = nn.Parameter(torch.zeros(width, len(init)))

    def forward(self, phrase: Tensor) -> Tensor:
        """B x E x H -> B x E x priors."""
        return self.bias + phrase @ self.weight


class SubjectPrior(nn.Module):
    """Weighs the `SubjectPriors`, the attended words' matches, and the phrase's match with the attended patches."""

    def __init__(self, width: int) -> None:
        super().__init__()
        attended = (*WordScores(), 0)
        self.unknown_weights = _parameter((*UNKNOWN_INIT, *attended))
        self.weights = PriorWeights(width, (*SUBJECT_INIT, *attended))

    def forward(self, batch: MAttNetBatch, phrase: Tensor, word_attention: Tensor, patch_attention: Tensor) -> Tensor:
        """A score, B x E x R."""
        patches = (patch_attention * batch.patch_matches[:, :, None]).sum(-1, keepdim=True)
        priors = torch.cat([batch.subject_priors, _attended_matches(batch, word_attention), patches], -1)
        weights = self.weights(phrase / 4) + batch.unknown[..., None] * self.unknown_weights
        return (priors * weights[:, :, None]).sum(-1)


class LocationPrior(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weights = PriorWeights(width, [0] * LOCATION_PRIORS)

    def forward(self, batch: MAttNetBatch, phrase: Tensor) -> Tensor:
        """A score, B x E x R."""
        return self.weights(phrase) @ batch.location_priors.transpose(1, 2)


class RelationshipPrior(nn.Module):
    """How well the attended words match a neighbour, gated by whether it lies as the phrase says."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.match_weights = _parameter(NEIGHBOUR_INIT)
        self.weights = PriorWeights(width, PAIR_INIT)

    def forward(self, batch: MAttNetBatch, phrase: Tensor, word_attention: Tensor) -> Tensor:
        """A score for each neighbour, B x E x RN."""
        matches = (_attended_matches(batch, word_attention) * self.match_weights).sum(-1)
        gate = torch.sigmoid(self.weights(phrase) @ batch.pair_priors.flatten(1, 2).transpose(1, 2))
        neighbours = batch.neighbours.flatten(1)[:, None].expand(-1, matches.shape[1], -1)
        return 2 * gate * matches.gather(2, neighbours)
