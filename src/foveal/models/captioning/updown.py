"""The Up-Down captioner (Anderson et al., CVPR 2018): an attention LSTM and a language LSTM.

B images, R regions, K captions of each, T tokens, N unpadded tokens, W the LSTMs' width.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.models.captioning.base import (
    CROSS_ENTROPY,
    PAPER_SETTINGS,
    SELF_CRITICAL,
    CaptionConfig,
    Captioner,
    small_stages,
)
from foveal.models.settings import PositiveInt, Preset, Schedule
from foveal.models.spec import DataSpec
from foveal.nn.attention import AdditiveAttention
from foveal.nn.decoding import DecoderState
from foveal.nn.masking import Packing, masked_mean

OUTPUT_GAIN = 3.0  # an LSTM's outputs are small, and the embedding would take long to grow to match


@dataclass(frozen=True)
class UpDownConfig(CaptionConfig):
    region_width: int = 256  # regions are first projected to this width; 0 leaves them as they are, like the paper
    attention: bool = True  # without it, the language LSTM reads the mean region
    attention_width: PositiveInt = 128


def lstm(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """An LSTM's next output and cell, from its summed inputs: ... x 4W and ... x W.

    nn.LSTMCell would multiply the word and the mean region by their weights again at every step of the loop.
    """
    i, f, o, g = gates.chunk(4, dim=-1)
    cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
    return (o.sigmoid() * cell.tanh()).to(gates.dtype), cell


class UpDownCaptioner(Captioner[UpDownConfig]):
    """The two-LSTM captioner with top-down attention over bottom-up regions."""

    presets: ClassVar = {
        "small": Preset(
            UpDownConfig(),
            small_stages(epochs=3, batch_size=24, learning_rate=4e-3, warmup_steps=50, self_critical_rate=3e-4),
        ),
        "paper": Preset(
            UpDownConfig(**PAPER_SETTINGS, width=1000, region_width=0, attention_width=512, dropout=0.0),
            {
                # The paper's 60,000 steps of 100 captions: 20 images with five captions each, 10.6 times through COCO.
                CROSS_ENTROPY: Schedule(
                    epochs=10.6, batch_size=20, learning_rate=0.01, optimizer="sgd", weight_decay=5e-4, clip_norm=10
                ),
                SELF_CRITICAL: Schedule(epochs=1, batch_size=20, learning_rate=1e-3, optimizer="sgd", clip_norm=10),
            },
        ),
    }

    def __init__(self, config: UpDownConfig, spec: DataSpec) -> None:
        super().__init__(config, spec)
        width = config.width
        region_width = config.region_width or spec.feature_width
        self.embed_regions = nn.Linear(spec.feature_width, region_width) if config.region_width else nn.Identity()
        self.embed_image = nn.Linear(spec.feature_width, region_width) if config.whole_image_input else None
        self.image_gates = nn.Linear(region_width, 4 * width)
        self.word_gates = nn.Linear(width, 4 * width, bias=False)
        self.attention_gates = nn.Linear(2 * width, 4 * width, bias=False)
        self.attention = AdditiveAttention(region_width, width, config.attention_width)
        self.language_gates = nn.Linear(region_width + 2 * width, 4 * width)

    def encode(self, features: Tensor, boxes: Tensor, mask: Tensor) -> DecoderState:
        regions = self.dropout(self.embed_regions(features))
        image = masked_mean(regions, mask)
        if self.embed_image is not None:
            image = image + self.dropout(self.embed_image(features[:, 0]))
        return DecoderState((mask, regions, self.attention.key(regions), self.image_gates(image)))

    def _word_inputs(self, words: Tensor) -> Tensor:
        return self.word_gates(self.dropout(self.embed(words)))

    def _lstm_step(self, state: DecoderState, word_inputs: Tensor) -> tuple[Tensor, Tensor, DecoderState]:
        """One step, given the words' part of the attention LSTM's input: B x K x 4W."""
        mask, regions, keys, image = state.shared
        zeros = word_inputs.new_zeros(*word_inputs.shape[:2], self.config.width)
        h_att, c_att, h_lang, c_lang = state.past or (zeros, zeros.float(), zeros, zeros.float())
        gates = word_inputs + image[:, None] + self.attention_gates(torch.cat([h_lang, h_att], dim=-1))
        h_att, c_att = lstm(gates, c_att)
        if self.config.attention:
            attention = self.attention(keys, h_att, mask)
        else:
            attention = (mask / mask.sum(dim=1, keepdim=True))[:, None].expand(-1, h_att.shape[1], -1)
        gates = self.language_gates(torch.cat([attention @ regions, h_att, h_lang], dim=-1))
        h_lang, c_lang = lstm(gates, c_lang)
        return h_lang, attention, DecoderState(state.shared, (h_att, c_att, h_lang, c_lang))

    def teacher_force(self, state: DecoderState, words: Tensor, mask: Tensor) -> Tensor:
        """Images are put in order of their longest caption, so that each leaves the loop when that is read."""
        lengths, order = mask.any(dim=1).sum(dim=1).sort(descending=True, stable=True)
        positions = torch.arange(int(lengths[0]), device=words.device)
        batch_sizes = (lengths > positions[:, None]).sum(dim=1).tolist()  # as in a PackedSequence
        packed_words = torch.cat([words[order[:size], :, position] for position, size in enumerate(batch_sizes)])
        state, outputs = state.select_images(order), []
        for word_inputs in self._word_inputs(packed_words).split(batch_sizes):
            if len(word_inputs) < len(state.shared[0]):
                state = state.select_images(slice(len(word_inputs)))
            output, _, state = self._lstm_step(state, word_inputs)
            outputs.append(F.pad(output, (0, 0, 0, 0, 0, len(words) - len(word_inputs))))  # back to B x K x W
        unsorted = torch.stack(outputs, dim=2).index_select(0, order.argsort())
        return Packing(mask[..., : len(batch_sizes)]).pack(unsorted)

    def decode_step(self, state: DecoderState, words: Tensor) -> tuple[Tensor, Tensor, DecoderState]:
        return self._lstm_step(state, self._word_inputs(words))

    def logits(self, outputs: Tensor) -> Tensor:
        return super().logits(self.dropout(outputs) * OUTPUT_GAIN)
