"""DenseCap (Johnson, Karpathy and Fei-Fei, CVPR 2016): one pass finds regions and captions each.

B images, R regions, T tokens, V vocabulary entries, E the width of a region's code. Boxes are in pixels of the square
input, until `describe` hands them out.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torchvision.models.detection.roi_heads import fastrcnn_loss
from torchvision.ops import nms

from foveal.boxes import Box, check_box, from_unit, to_box, to_unit
from foveal.data.rows import RegionRow
from foveal.errors import InputError
from foveal.metrics.dense import dense_map
from foveal.metrics.ptb import tokenize
from foveal.models.base import Model
from foveal.models.detection.backbones import STAGES, BackboneName
from foveal.models.detection.examples import AnnotatedImage, BoxBatch, box_examples, unpadded
from foveal.models.detection.localisation import (
    BOX_CODER,
    PAPER_SETTINGS,
    Proposer,
    RegionConfig,
    Stages,
    bilinear_sample,
    box_predictor,
    refinement_targets,
    sample_regions,
)
from foveal.models.settings import PositiveFraction, PositiveInt, Preset, Probability, Schedule
from foveal.models.spec import DataSpec
from foveal.nn import decoding
from foveal.nn.decoding import Constraints, Decoded, DecoderState, token_mask
from foveal.perception.image import ImageSource, read_image
from foveal.perception.trained import DINO_BACKBONE, square_pixels
from foveal.store.features import FeatureStore
from foveal.text.vocabulary import Vocabulary

DescribedRegion = tuple[Box, str, float]


@dataclass(frozen=True)
class DenseCapConfig(RegionConfig):
    backbone: BackboneName = "detr-resnet50"
    frozen_stages: Stages = STAGES
    side: PositiveInt = 224
    width: PositiveInt = 256
    samples: PositiveInt = 40
    foreground_share: PositiveFraction = 0.4
    nms_iou: PositiveFraction = 0.3
    language_width: PositiveInt = 256
    code_at_every_word: bool = True  # the paper shows the LSTM the region only once, which learns more slowly
    dropout: Probability = 0.1
    min_count: int = 5  # of a word in the training phrases
    max_words: PositiveInt = 15
    max_regions: PositiveInt = 20
    localisation_weight: float = 1.0  # of the four objectness and box losses, beside the captions'
    offset_penalty: float = 0.0
    box_gradient: float = 0.1  # the share of the later layers' gradient that reaches a foreground proposal's box

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.backbone == DINO_BACKBONE:
            raise InputError(f"backbone={DINO_BACKBONE} is for faster-rcnn only")


PAPER = DenseCapConfig(
    **PAPER_SETTINGS,
    candidates=12000,
    proposals=1000,
    samples=256,
    foreground_share=0.5,
    foreground_iou=0.7,
    background_iou=0.3,
    language_width=512,
    code_at_every_word=False,
    dropout=0.5,
    min_count=15,
    max_regions=300,
    localisation_weight=0.1,
    offset_penalty=5e-5,
    box_gradient=1.0,
)
_PAPER_SCHEDULE = Schedule(epochs=8, batch_size=1, learning_rate=1e-5, weight_decay=1e-6, decay="none")
_SMALL_SCHEDULE = Schedule(
    epochs=2,
    batch_size=8,
    learning_rate=1.5e-3,
    beta2=0.99,
    weight_decay=0.05,
    warmup_steps=50,
    clip_norm=5,
    min_steps=400,
)


class PhraseModel(nn.Module):
    """An LSTM that reads a region's code, then the start token, then the words."""

    def __init__(self, config: DenseCapConfig, vocabulary_size: int) -> None:
        super().__init__()
        width = config.language_width
        self.embed_code = nn.Sequential(nn.Linear(config.hidden_width, width), nn.ReLU())
        self.embed_words = nn.Embedding(vocabulary_size, width)
        nn.init.normal_(self.embed_words.weight, std=0.2)
        self.lstm = nn.LSTMCell(width, width)
        self.lstm.bias_hh.data[width : 2 * width] += 2  # the forget gate starts open, so the region is kept
        self.unembed = nn.Linear(width, vocabulary_size)
        self.max_words, self.code_at_every_word = config.max_words, config.code_at_every_word
        self.banned_tokens: Tensor = nn.Buffer(decoding.banned_tokens(vocabulary_size), persistent=False)
        self.bad_endings: Tensor = nn.Buffer(torch.zeros(vocabulary_size, dtype=torch.bool))

    def start(self, codes: Tensor) -> DecoderState:
        """The state after R x E codes. Its shared part is added to every word's embedding."""
        region = self.embed_code(codes)
        hidden, cell = self.lstm(region)
        added = region if self.code_at_every_word else torch.zeros_like(region)
        return DecoderState((added,), (hidden[:, None], cell[:, None]))

    def advance(self, state: DecoderState, words: Tensor) -> DecoderState:
        """Read one word of each phrase (R x 1). The first of the new state's `past` is the output."""
        inputs = self.embed_words(words[:, 0]) + state.shared[0]
        hidden, cell = self.lstm(inputs, tuple(part[:, 0] for part in state.past))
        return DecoderState(state.shared, (hidden[:, None], cell[:, None]))

    def step(self, state: DecoderState, words: Tensor) -> tuple[Tensor, Tensor, DecoderState]:
        state = self.advance(state, words)
        logits = self.unembed(state.past[0])
        return logits, logits[..., :0], state  # it attends to nothing

    def loss(self, codes: Tensor, tokens: Tensor) -> Tensor:
        """The mean cross-entropy of the unpadded tokens (R x T), given R x E codes."""
        mask = token_mask(tokens)
        state, outputs = self.start(codes), []
        longest = int(mask.any(dim=0).sum())
        for words in decoding.previous_words(tokens).T[:longest]:
            state = self.advance(state, words[:, None])
            outputs.append(state.past[0])
        hidden = torch.cat(outputs, dim=1)[mask[:, :longest]]
        return F.cross_entropy(self.unembed(hidden), tokens[mask])

    def generate(self, codes: Tensor) -> list[Decoded]:
        constraints = Constraints(self.max_words, self.banned_tokens, self.bad_endings)
        return decoding.greedy(self.step, self.start(codes), constraints)


class DenseCap(Model[DenseCapConfig, BoxBatch]):
    """DenseCap: finds salient regions and describes each, trained end to end."""

    task = "describe"
    reads = RegionRow
    metric = "mAP"
    presets: ClassVar = {
        "small": Preset(DenseCapConfig(), {"train": _SMALL_SCHEDULE}),
        "paper": Preset(PAPER, {"train": _PAPER_SCHEDULE}),
    }

    def __init__(self, config: DenseCapConfig, spec: DataSpec) -> None:
        super().__init__(config, spec)
        self.backbone = config.build_backbone()
        self.proposer = Proposer(config)
        self.recognition = nn.Sequential(
            nn.Flatten(),
            *(
                nn.Sequential(nn.Linear(width, config.hidden_width), nn.ReLU(), nn.Dropout(config.dropout))
                for width in (config.width * config.bins**2, config.hidden_width)
            ),
        )
        self.predictor = box_predictor(config.hidden_width, classes=1)
        self.language = PhraseModel(config, len(spec.vocabulary))

    @classmethod
    def build_spec(cls, config: DenseCapConfig, rows: Sequence[RegionRow], feature_store: FeatureStore) -> DataSpec:
        phrases = (tokenize(region.phrase) for row in rows for region in row.regions)
        vocabulary = Vocabulary.build(phrases, config.min_count)
        if not vocabulary.words:
            raise InputError(f"no word of the phrases occurs min_count={config.min_count} times; lower it with --set")
        return DataSpec(config.width, vocabulary)

    def examples(
        self, rows: Sequence[RegionRow], feature_store: FeatureStore, training: bool
    ) -> Sequence[BoxBatch[np.ndarray]]:
        items = [
            AnnotatedImage(row.image, [region.box for region in row.regions], [region.phrase for region in row.regions])
            for row in rows
        ]
        return box_examples(items, self.config.side, self.encode)

    def encode(self, phrases: Sequence[str]) -> np.ndarray:
        return decoding.encode_captions(self.spec.vocabulary, [*map(tokenize, phrases)], self.config.max_words)

    def init_from_data(
        self,
        rows: Sequence[RegionRow],
        examples: Sequence[BoxBatch[np.ndarray]],
        feature_store: FeatureStore,
        fresh: bool,
    ) -> None:
        if fresh:
            self.backbone.load_pretrained()
            tokens = self.encode([region.phrase for row in rows for region in row.regions])
            counts, bad_endings = decoding.word_statistics(tokens.ravel(), len(self.spec.vocabulary))
            self.language.bad_endings.copy_(bad_endings)
            self.language.unembed.bias.data.copy_(decoding.log_prior(counts))

    def rate_factor(self, parameter_name: str) -> float:
        return 2.0 if parameter_name.startswith("language") else self.config.rate_factor(parameter_name)

    def recognise(self, features: Iterable[Tensor], boxes: Iterable[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """For each image's map and boxes, all in one: codes (R x E), confidence logits (R x 2) and offsets (R x 8)."""
        sampled = [bilinear_sample(*image, self.config.bins) for image in zip(features, boxes, strict=True)]
        codes = self.recognition(torch.cat(sampled))
        logits, offsets = self.predictor(codes)
        return codes, logits.float(), offsets.float()

    def losses(self, batch: BoxBatch) -> tuple[Tensor, Tensor]:
        """The localisation and caption losses. The proposals are not detached, so the second also moves them."""
        features, truths = self.backbone.encode(batch.inputs), unpadded(batch.boxes, batch.mask)
        objectness, proposal_offsets = self.proposer.score(features)
        regions, foreground, targets, tokens = [], [], [], []
        for index, truth in enumerate(truths):
            proposals = self.proposer.propose(objectness[index], proposal_offsets[index])
            boxes, matches = sample_regions(proposals, truth, self.config)
            foreground.append((torch.arange(len(boxes), device=boxes.device) < len(matches)).long())
            # Background boxes are held still. They would learn to leave the image, where they are easy to classify.
            gradient_scale = self.config.box_gradient * foreground[-1][:, None]
            regions.append(boxes.detach() + gradient_scale * (boxes - boxes.detach()))
            targets.append(refinement_targets(boxes, truth, matches))
            tokens.append(batch.targets[index][matches])
        codes, logits, offsets = self.recognise(features, regions)
        box_losses = [
            *self.proposer.losses(objectness, proposal_offsets, truths),
            *fastrcnn_loss(logits, offsets, foreground, targets),
        ]
        localisation = self.config.localisation_weight * torch.stack(box_losses).sum()
        localisation += self.config.offset_penalty * proposal_offsets.square().sum() / (2 * len(proposal_offsets))
        codes = codes[torch.cat(foreground).bool()]
        if not len(codes):  # with no foreground, this is a zero that has a gradient
            return localisation, codes.sum()
        return localisation, self.language.loss(codes, torch.cat(tokens))

    def loss(self, batch: BoxBatch, stage: str) -> Tensor:
        localisation, captions = self.losses(batch)
        return localisation + captions

    def locate(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """One image's map to its regions, best first: confidences (R), boxes (R x 4) and codes (R x E)."""
        [objectness], [proposal_offsets] = self.proposer.score(features[None])
        proposals = self.proposer.propose(objectness, proposal_offsets)
        codes, logits, offsets = self.recognise([features], [proposals])
        scores = logits.softmax(dim=-1)[:, 1]
        boxes = BOX_CODER.decode_single(offsets[:, 4:], proposals).clamp(0, self.config.side)
        has_area = (boxes[:, 2:] > boxes[:, :2]).all(dim=1, keepdim=True)
        boxes = torch.where(has_area, boxes, proposals)
        kept = nms(boxes, scores, self.config.nms_iou)[: self.config.max_regions]
        return scores[kept], boxes[kept], codes[kept]

    def forward(self, batch: BoxBatch) -> tuple[Tensor, ...]:
        """`locate` for each image, padded with zeros: B x R, B x R x 4 and B x R x E."""
        found = map(self.locate, self.backbone.encode(batch.inputs))
        return tuple(pad_sequence(list(part), batch_first=True) for part in zip(*found, strict=True))

    def validate(self, batches: Iterable[BoxBatch]) -> dict[str, float]:
        predictions, truths = [], []
        for batch in batches:
            features = self.backbone.encode(batch.inputs)
            for image, truth, phrases in zip(features, unpadded(batch.boxes, batch.mask), batch.names, strict=True):
                predictions.append(self._regions(image, (self.config.side, self.config.side)))
                truths.append(list(zip(map(to_box, truth.tolist()), phrases, strict=True)))
        return dense_map(predictions, truths)

    @torch.no_grad()
    def describe(self, image: ImageSource, boxes: Sequence[Box] | None = None) -> list[DescribedRegion]:
        """The salient regions, best first, each with its phrase and confidence. Boxes are in the image's pixels.

        Given `boxes` are described in their order, and their score is the phrase's mean word probability.
        """
        side, device = self.config.side, self.language.unembed.bias.device
        picture = read_image(image, side)
        [features] = self.backbone.encode(torch.tensor(square_pixels(picture.image, side)[None], device=device))
        if boxes is None:
            return self._regions(features, picture.size_wh)
        if not (boxes := [check_box(box, picture.size_wh) for box in boxes]):
            return []
        given = torch.tensor(side * to_unit(boxes, picture.size_wh), device=device)
        phrases = self.language.generate(self.recognise([features], [given])[0])
        return [(to_box(box), self._text(phrase), phrase.score) for box, phrase in zip(boxes, phrases, strict=True)]

    def _regions(self, features: Tensor, size_wh: tuple[int, int]) -> list[DescribedRegion]:
        scores, boxes, codes = self.locate(features)
        pixel_boxes = map(to_box, from_unit(boxes.cpu().numpy() / self.config.side, size_wh))
        return list(zip(pixel_boxes, map(self._text, self.language.generate(codes)), scores.tolist(), strict=True))

    def _text(self, phrase: Decoded) -> str:
        return " ".join(self.spec.vocabulary.decode(phrase.words))
