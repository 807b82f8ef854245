"""The one decoder of every trained captioner: greedy search, beam search and sampling over a cached state.

B images, K captions of each, T words, V vocabulary entries, R regions. An image leaves the batch as soon as its
captions are finished, so the result for one image never depends on the others.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from foveal.nn.padding import pad_ids
from foveal.text.vocabulary import END, PAD, START, UNKNOWN, Vocabulary

NEG_INF = -math.inf
BAD_ENDING_PENALTY = 1e4
MIN_ENDING_RATE = 0.005  # of its uses: a word that ends a training caption less often is a bad ending


@dataclass(frozen=True)
class DecoderState:
    """What a network keeps between words."""

    shared: tuple[Tensor, ...]  # each B x ...: computed once from the regions, for all of an image's captions
    past: tuple[Tensor, ...] = ()  # each B x K x ...: empty before the first word

    def select_images(self, keep: Tensor | slice) -> "DecoderState":
        return DecoderState(tuple(part[keep] for part in self.shared), tuple(part[keep] for part in self.past))

    def reorder_beams(self, parents: Tensor) -> "DecoderState":
        """Caption k of each image goes on from that image's caption parents[k]."""
        return DecoderState(self.shared, tuple(_reorder(part, parents) for part in self.past))


# From a state and the last words (B x K) to logits (B x K x V), attention (B x K x R) and the next state.
Step = Callable[[DecoderState, Tensor], tuple[Tensor, Tensor, DecoderState]]


@dataclass(frozen=True)
class Constraints:
    """What a caption may be."""

    max_words: int
    banned_tokens: Tensor  # V booleans: the padding, start and unknown tokens
    bad_endings: Tensor  # V booleans: words such as "a" or "with", on which a searched caption does not end


@dataclass(frozen=True)
class Decoded:
    words: list[int]  # T, without the end token
    score: float  # the geometric mean of the probabilities of the words and the end token
    attention: Tensor  # T x R: the attention as the network chose each word


def encode_captions(vocabulary: Vocabulary, sentences: Sequence[Sequence[str]], max_words: int) -> np.ndarray:
    """K x T padded tokens. A sentence that is too long loses its end token too, and so teaches no cut-off ending."""
    return pad_ids([*vocabulary.encode(words), END][: max_words + 1] for words in sentences)


def previous_words(tokens: Tensor) -> Tensor:
    """For teacher forcing: what is read before each of ... x T tokens."""
    return F.pad(tokens[..., :-1], (1, 0), value=START)


def word_statistics(tokens: np.ndarray, vocabulary_size: int) -> tuple[np.ndarray, Tensor]:
    """From the training tokens in one row: how often each word is used, and whether it is a bad ending."""
    counts = np.bincount(tokens[tokens != PAD], minlength=vocabulary_size)
    endings = np.bincount(tokens[:-1][tokens[1:] == END], minlength=vocabulary_size)
    return counts, torch.from_numpy(endings < MIN_ENDING_RATE * counts)


def log_prior(counts: np.ndarray) -> Tensor:
    """A first output bias. Without it the first steps bend every layer towards the words' frequencies."""
    return torch.from_numpy(np.log((counts + 0.5) / counts.sum()))


def banned_tokens(vocabulary_size: int) -> Tensor:
    return torch.isin(torch.arange(vocabulary_size), torch.tensor([PAD, START, UNKNOWN]))


def greedy(step: Step, state: DecoderState, constraints: Constraints) -> list[Decoded]:
    """The likeliest allowed word at each step."""
    return beam_search(step, state, constraints, width=1)


@torch.no_grad()
def beam_search(
    step: Step, state: DecoderState, constraints: Constraints, width: int, length_power: float = 0.0
) -> list[Decoded]:
    """Each image's best caption, by log-probability over length ** length_power.

    No word follows itself and no three words occur twice, so a caption cannot loop. If nothing has ended by
    the length limit, the caption is the prefix after which the end token was likeliest, not the cut-off text.
    """
    count, device = len(state.shared[0]), state.shared[0].device
    images = torch.arange(count, device=device)  # those that are still in the batch
    words = torch.full((count, 1, 1), START, device=device)  # B x K x (1 + T)
    beam_scores = torch.zeros(count, 1, device=device)  # B x K log-probabilities
    attentions = torch.empty(0, device=device)  # B x K x T x R, from the first step on
    finished, prefixes = _BestHypotheses(count, device), _BestHypotheses(count, device)

    for length in range(constraints.max_words + 1):
        logits, attention, state = step(state, words[..., -1])
        log_probs = logits.float().log_softmax(dim=-1)
        attention = attention[:, :, None]
        attentions = torch.cat([attentions, attention], dim=2) if length else attention

        # Keep the prefix that would end best, in case no beam ends.
        if length:
            end_log_probs = log_probs[..., END]
            end_ranks = end_log_probs - BAD_ENDING_PENALTY * constraints.bad_endings[words[..., -1]]
            end_ranks = end_ranks.masked_fill(beam_scores == NEG_INF, NEG_INF)
            prefixes.update(images, end_ranks, beam_scores + end_log_probs, words, attentions)

        # Extend the beams, and set aside those that end here.
        _apply_constraints(log_probs, words, constraints)
        candidates = (beam_scores[..., None] + log_probs).flatten(1)  # B x KV
        beam_scores, indices = candidates.topk(min(width, candidates.shape[1]))
        parents, next_words = indices // log_probs.shape[-1], indices % log_probs.shape[-1]
        words, attentions = _reorder(words, parents), _reorder(attentions, parents)
        ends = next_words == END
        ranks = _rank(beam_scores, length + 1, length_power)
        finished.update(images, ranks.masked_fill(~ends, NEG_INF), beam_scores, words, attentions)
        beam_scores = beam_scores.masked_fill(ends, NEG_INF)
        words = torch.cat([words, next_words[..., None]], dim=-1)
        if width > 1:
            state = state.reorder_beams(parents)

        # An image stays while its best beam, if it ended next, would beat its best finished caption.
        active = _rank(beam_scores.amax(dim=1), length + 2, length_power) > finished.ranks[images]
        if not active.any():
            break
        if not active.all():
            images, state = images[active], state.select_images(active)
            words, beam_scores, attentions = words[active], beam_scores[active], attentions[active]
    return [finished.captions.get(image) or prefixes.captions[image] for image in range(count)]


def _rank(log_probs: Tensor, length: int, power: float) -> Tensor:
    """In the order of log_probs / length ** power, which itself would overflow with a high power."""
    return power * math.log(length) - (-log_probs).log()


@torch.no_grad()
def sample(step: Step, state: DecoderState, constraints: Constraints, count: int, temperature: float = 1.0) -> Tensor:
    """`count` captions per image, drawn word by word from the `policy`.

    Returns B x K x T tokens, with padding after each caption's end token. Loops and bad endings are left in,
    so that training sees them and learns better.
    """
    device = state.shared[0].device
    images = torch.arange(len(state.shared[0]), device=device)
    tokens = torch.full((len(images), count, constraints.max_words + 1), END, device=device)
    last = torch.full((len(images), count), START, device=device)
    running = torch.ones_like(last, dtype=torch.bool)
    for position in range(tokens.shape[-1]):
        logits, _, state = step(state, last)
        last = _multinomial(policy(logits, constraints, temperature).softmax(dim=-1))
        tokens[images, :, position] = last
        running &= last != END
        keep = running.any(dim=1)
        if not keep.any():
            break
        if not keep.all():
            images, last, running, state = images[keep], last[keep], running[keep], state.select_images(keep)
    tokens = tokens[..., : position + 1]
    return tokens.masked_fill(~token_mask(tokens), PAD)


def policy(logits: Tensor, constraints: Constraints, temperature: float) -> Tensor:
    """The logits that sampling draws from: no banned token, and sharper at a temperature below 1."""
    return torch.add(torch.where(constraints.banned_tokens, NEG_INF, 0.0), logits.float(), alpha=1 / temperature)


def token_mask(tokens: Tensor) -> Tensor:
    """True for each token, other than padding, up to and including the first end token of its caption."""
    ends = (tokens == END).long()
    return (ends.cumsum(dim=-1) == ends) & (tokens != PAD)


def _multinomial(probs: Tensor) -> Tensor:
    """One index per row. torch.multinomial draws a random number per vocabulary entry, which is far slower."""
    cumulative = probs.cumsum(dim=-1)
    total = cumulative[..., -1:]
    # The point lies in (0, total], so the first entry that reaches it has a probability above zero.
    return torch.searchsorted(cumulative, (1 - torch.rand_like(total)) * total)[..., 0]


def _reorder(values: Tensor, parents: Tensor) -> Tensor:
    return values[torch.arange(len(parents), device=parents.device)[:, None], parents]


def _apply_constraints(log_probs: Tensor, words: Tensor, constraints: Constraints) -> None:
    """Rule out, in place, whatever may not follow `words` (B x K x (1 + T), from the start token on)."""
    length, last = words.shape[-1] - 1, words[..., -1]
    may_end = ~constraints.bad_endings[last] & (length > 0)
    end_log_probs = log_probs[..., END].masked_fill(~may_end, NEG_INF)
    log_probs.masked_fill_(constraints.banned_tokens | (length == constraints.max_words), NEG_INF)
    # Wherever the last two words occurred before, the word that followed them is blocked. START is banned anyway.
    same_bigram = (words[..., :-2] == words[..., -2:-1]) & (words[..., 1:-1] == last[..., None])
    log_probs.scatter_(-1, torch.where(same_bigram, words[..., 2:], START), NEG_INF)
    log_probs.scatter_(-1, last[..., None], NEG_INF)
    log_probs[..., END] = end_log_probs


class _BestHypotheses:
    """The highest-ranked caption so far for each image."""

    def __init__(self, count: int, device: torch.device) -> None:
        self.ranks = torch.full((count,), NEG_INF, device=device)
        self.captions: dict[int, Decoded] = {}

    def update(self, images: Tensor, ranks: Tensor, beam_scores: Tensor, words: Tensor, attentions: Tensor) -> None:
        """Keep each image's best beam, by B x K `ranks`, if it beats the caption that is held."""
        top, beams = ranks.max(dim=1)
        rows = (top > self.ranks[images]).nonzero()[:, 0]
        self.ranks[images[rows]] = top[rows]
        index = (rows, beams[rows])
        scores = (beam_scores[index] / words.shape[-1]).exp()
        captions = map(Decoded, words[index][:, 1:].tolist(), scores.tolist(), attentions[index][:, :-1])
        self.captions.update(zip(images[rows].tolist(), captions, strict=True))
