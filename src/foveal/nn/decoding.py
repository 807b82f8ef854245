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

from foveal.nn.padding import id_lines
from foveal.text.vocabulary import END, PAD, START, UNKNOWN, Vocabulary

NEVER = -math.inf
DANGLING_PENALTY = 1e4
LEAST_ENDING_SHARE = 0.005  # of its uses: a word that ends a training caption less often dangles at the end of one


@dataclass(frozen=True)
class State:
    """What a network keeps between words."""

    shared: tuple[Tensor, ...]  # each B x ...: computed once from the regions, for all of an image's captions
    past: tuple[Tensor, ...] = ()  # each B x K x ...: empty before the first word

    def of_images(self, keep: Tensor | slice) -> "State":
        return State(tuple(part[keep] for part in self.shared), tuple(part[keep] for part in self.past))

    def of_parents(self, parents: Tensor) -> "State":
        """Caption k of each image goes on from that image's caption parents[k]."""
        return State(self.shared, tuple(_follow(part, parents) for part in self.past))


# From a state and the last words (B x K) to logits (B x K x V), attention (B x K x R) and the next state.
Step = Callable[[State, Tensor], tuple[Tensor, Tensor, State]]


@dataclass(frozen=True)
class Rules:
    """What a caption may be."""

    max_words: int
    unsayable: Tensor  # V booleans: the padding, start and unknown tokens
    dangling: Tensor  # V booleans: words such as "a" or "with", on which a searched caption does not end


@dataclass(frozen=True)
class Decoded:
    words: list[int]  # T, without the end token
    score: float  # the geometric mean of the probabilities of the words and the end token
    attention: Tensor  # T x R: where the network looked as it chose each word


def token_lines(vocabulary: Vocabulary, sentences: Sequence[Sequence[str]], max_words: int) -> np.ndarray:
    """K x T padded tokens. A sentence that is too long loses its end token too, and so teaches no cut-off ending."""
    return id_lines([*vocabulary.encode(words), END][: max_words + 1] for words in sentences)


def previous_words(tokens: Tensor) -> Tensor:
    """For teacher forcing: what is read before each of ... x T tokens."""
    return F.pad(tokens[..., :-1], (1, 0), value=START)


def word_statistics(tokens: np.ndarray, words: int) -> tuple[np.ndarray, Tensor]:
    """From the training tokens in one row: how often each word is used, and whether it dangles at an end."""
    uses = np.bincount(tokens[tokens != PAD], minlength=words)
    endings = np.bincount(tokens[:-1][tokens[1:] == END], minlength=words)
    return uses, torch.from_numpy(endings < LEAST_ENDING_SHARE * uses)


def log_prior(uses: np.ndarray) -> Tensor:
    """A first output bias. Without it the first steps bend every layer towards saying how common each word is."""
    return torch.from_numpy(np.log((uses + 0.5) / uses.sum()))


def unsayable(words: int) -> Tensor:
    return torch.isin(torch.arange(words), torch.tensor([PAD, START, UNKNOWN]))


def greedy(step: Step, state: State, rules: Rules) -> list[Decoded]:
    """The likeliest allowed word at each step."""
    return beam_search(step, state, rules, width=1)


@torch.no_grad()
def beam_search(step: Step, state: State, rules: Rules, width: int, length_power: float = 0.0) -> list[Decoded]:
    """Each image's best caption, by log-probability over length ** length_power.

    No word follows itself and no three words occur twice, so a caption cannot loop. If nothing has ended by
    the length limit, the caption is the prefix after which the end token was likeliest, not the cut-off text.
    """
    count, device = len(state.shared[0]), state.shared[0].device
    images = torch.arange(count, device=device)
    words = torch.full((count, 1, 1), START, device=device)  # B x K x (1 + T)
    totals = torch.zeros(count, 1, device=device)  # B x K log-probabilities
    looks: Tensor | None = None  # B x K x T x R
    ended, prefixes = _Best(count, device), _Best(count, device)

    for length in range(rules.max_words + 1):
        logits, attention, state = step(state, words[..., -1])
        log_probs = logits.float().log_softmax(dim=-1)
        looks = attention[:, :, None] if looks is None else torch.cat([looks, attention[:, :, None]], dim=2)
        end_log_probs = log_probs[..., END].clone()
        complete = totals + end_log_probs
        if length:
            fitness = end_log_probs - DANGLING_PENALTY * rules.dangling[words[..., -1]]
            prefixes.offer(images, fitness.masked_fill(totals == NEVER, NEVER), complete, words, looks)

        _forbid(log_probs, words, rules)
        totals, choices = (totals[..., None] + log_probs).flatten(1).topk(min(width, log_probs[0].numel()))
        parents, chosen = choices // log_probs.shape[-1], choices % log_probs.shape[-1]
        words, looks = _follow(words, parents), _follow(looks, parents)
        ranks = _rank(totals, length + 1, length_power)
        ending = chosen == END
        ended.offer(images, ranks.masked_fill(~ending, NEVER), totals, words, looks)

        totals = totals.masked_fill(ending, NEVER)
        words = torch.cat([words, chosen[..., None]], dim=-1)
        state = state.of_parents(parents) if width > 1 else state
        hopeful = _rank(totals.amax(dim=1), length + 2, length_power) > ended.ranks[images]  # if it ended next
        if not hopeful.any():
            break
        if not hopeful.all():
            images, words, totals, looks = images[hopeful], words[hopeful], totals[hopeful], looks[hopeful]
            state = state.of_images(hopeful)
    return [ended.captions.get(image) or prefixes.captions[image] for image in range(count)]


def _rank(log_probs: Tensor, length: int, power: float) -> Tensor:
    """In the order of log_probs / length ** power, which itself would overflow with a high power."""
    return power * math.log(length) - (-log_probs).log()


@torch.no_grad()
def sample(step: Step, state: State, rules: Rules, count: int, temperature: float = 1.0) -> Tensor:
    """`count` captions per image, drawn word by word from the `policy`.

    Returns B x K x T tokens, with padding after each caption's end token. Loops and dangling ends are left in,
    so that training sees them and learns better.
    """
    device = state.shared[0].device
    images = torch.arange(len(state.shared[0]), device=device)
    tokens = torch.full((len(images), count, rules.max_words + 1), END, device=device)
    last = torch.full((len(images), count), START, device=device)
    running = torch.ones_like(last, dtype=torch.bool)
    for position in range(tokens.shape[-1]):
        logits, _, state = step(state, last)
        last = _draw(policy(logits, rules, temperature).softmax(dim=-1))
        tokens[images, :, position] = last
        running &= last != END
        keep = running.any(dim=1)
        if not keep.any():
            break
        if not keep.all():
            images, last, running, state = images[keep], last[keep], running[keep], state.of_images(keep)
    tokens = tokens[..., : position + 1]
    return tokens.masked_fill(~real_tokens(tokens), PAD)


def policy(logits: Tensor, rules: Rules, temperature: float) -> Tensor:
    """The logits that sampling draws from: only sayable words, and sharper at a temperature below 1."""
    return torch.add(torch.where(rules.unsayable, NEVER, 0.0), logits.float(), alpha=1 / temperature)


def real_tokens(tokens: Tensor) -> Tensor:
    """True for each token, other than padding, up to and including the first end token of its caption."""
    ends = (tokens == END).long()
    return (ends.cumsum(dim=-1) == ends) & (tokens != PAD)


def _draw(probabilities: Tensor) -> Tensor:
    """One index per row. torch.multinomial draws a random number per vocabulary entry, which is far slower."""
    cumulative = probabilities.cumsum(dim=-1)
    total = cumulative[..., -1:]
    # The point lies in (0, total], so the first entry that reaches it has a probability above zero.
    return torch.searchsorted(cumulative, (1 - torch.rand_like(total)) * total)[..., 0]


def _follow(values: Tensor, parents: Tensor) -> Tensor:
    return values[torch.arange(len(parents), device=parents.device)[:, None], parents]


def _forbid(log_probs: Tensor, words: Tensor, rules: Rules) -> None:
    """Rule out, in place, whatever may not follow `words` (B x K x (1 + T), from the start token on)."""
    length, last = words.shape[-1] - 1, words[..., -1]
    may_end = ~rules.dangling[last] & (length > 0)
    end = log_probs[..., END].masked_fill(~may_end, NEVER)
    log_probs.masked_fill_(rules.unsayable | (length == rules.max_words), NEVER)
    repeats = (words[..., :-2] == words[..., -2:-1]) & (words[..., 1:-1] == last[..., None])
    log_probs.scatter_(-1, torch.where(repeats, words[..., 2:], START), NEVER)
    log_probs.scatter_(-1, last[..., None], NEVER)
    log_probs[..., END] = end


class _Best:
    """The highest-ranked caption offered so far for each image."""

    def __init__(self, count: int, device: torch.device) -> None:
        self.ranks = torch.full((count,), NEVER, device=device)
        self.captions: dict[int, Decoded] = {}

    def offer(self, images: Tensor, ranks: Tensor, totals: Tensor, words: Tensor, looks: Tensor) -> None:
        top, beams = ranks.max(dim=1)
        rows = (top > self.ranks[images]).nonzero()[:, 0]
        self.ranks[images[rows]] = top[rows]
        at = (rows, beams[rows])
        scores = (totals[at] / words.shape[-1]).exp()
        found = map(Decoded, words[at][:, 1:].tolist(), scores.tolist(), looks[at][:, :-1])
        self.captions.update(zip(images[rows].tolist(), found, strict=True))
