"""A score for where things lie, which the cosines of words and regions cannot give. It is in none of the papers.

A word's context says where its thing should be: in "a cup left of a laptop", the cup to the left and the laptop to the
right. The score compares that with the boxes that the word attends to, so it follows the offset between the two.

S sentences, G tiles of one image and K sentences, T words, R regions.
"""

import torch
from torch import Tensor, nn

from foveal.nn.layers import Recurrent
from foveal.nn.masking import masked_softmax

LAYOUT_WIDTH = 4  # a box's centre and size
WORD_WIDTH, CONTEXT_WIDTH = 16, 32
SHARPNESS = 20.0  # of a word's attention, for each unit of cosine


class LayoutEncoder(nn.Module):
    """Reads a sentence, with its function words, for what each word expects of its box."""

    def __init__(self, vocabulary_size: int) -> None:
        super().__init__()
        self.embed_words = nn.Embedding(vocabulary_size, WORD_WIDTH)
        self.context = Recurrent(WORD_WIDTH, CONTEXT_WIDTH, bidirectional=True)
        self.output = nn.Linear(2 * CONTEXT_WIDTH, LAYOUT_WIDTH, bias=False)
        nn.init.normal_(self.embed_words.weight, std=0.1)  # a word says little until it has been trained
        nn.init.zeros_(self.output.weight)

    def forward(self, words: Tensor, mask: Tensor) -> Tensor:
        """Ids and their mask, S x T, give S x T x LAYOUT_WIDTH, each from -1 to 1."""
        return self.output(self.context(self.embed_words(words), mask)[0]).float().tanh()


def box_layout(boxes: Tensor) -> Tensor:
    """Boxes as fractions of the image, ... x 4, give their centres and sizes about those of a middling box."""
    low, high = boxes.float().chunk(2, dim=-1)
    return torch.cat([low + high - 1, (high - low - 0.5) / 2], dim=-1)


def layout_scores(dots: Tensor, expected: Tensor, word_mask: Tensor, found: Tensor, region_mask: Tensor) -> Tensor:
    """G x K, from the cosines (G x K x T x R), what the words expect, and the regions' `box_layout` (G x R x 4)."""
    weights = masked_softmax(SHARPNESS * dots, region_mask[:, None, None])
    attended = torch.einsum("gktr,grl->gktl", weights, found)
    return ((expected * attended).sum(-1) * word_mask).sum(-1)
