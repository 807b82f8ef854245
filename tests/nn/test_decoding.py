"""The shared decoder, on networks that are tables of next-word probabilities."""

import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from foveal.nn import decoding
from foveal.nn.decoding import Constraints, DecoderState
from foveal.text.vocabulary import END, PAD, START, UNKNOWN

SIZE = 8
A, DOG, WITH, BALL = WORDS = range(4, SIZE)
quick = settings(max_examples=25)
seeds = st.integers(0, 10_000)


def constraints(max_words=10, bad_endings=()):
    ids = torch.arange(SIZE)
    return Constraints(
        max_words, *(torch.isin(ids, torch.tensor(some)) for some in ([PAD, START, UNKNOWN], bad_endings))
    )


def step(state, words):
    """Looks up the last two words, one of which it has to remember. It attends to the word it has just read."""
    (tables,) = state.shared
    (before,) = state.past or (torch.full_like(words, START),)
    logits = tables[torch.arange(len(tables))[:, None], before, words]
    return logits, torch.eye(SIZE)[words], DecoderState(state.shared, (words,))


def random_tables(seed, images=3):
    return torch.randn(images, SIZE, SIZE, SIZE, generator=torch.Generator().manual_seed(seed)) * 2


def chain(odds):
    table = torch.full((SIZE, SIZE), 1e-9)
    for word, following in odds.items():
        for next_word, probability in following.items():
            table[word, next_word] = probability
    return DecoderState((table.log().expand(1, SIZE, SIZE, SIZE),))


def log_probability(table, words):
    path = [START, START, *words, END]
    return sum(table[a, b].log_softmax(0)[c].item() for a, b, c in zip(path, path[1:], path[2:], strict=False))


def loops(words):
    triples = list(zip(words, words[1:], words[2:], strict=False))
    return len(set(triples)) < len(triples) or any(a == b for a, b in itertools.pairwise(words))


@quick
@given(seeds)
def test_greedy_search_takes_the_likeliest_allowed_word_each_time(seed):
    tables = random_tables(seed)
    tables[..., END] += 1
    found = decoding.greedy(step, DecoderState((tables,)), constraints(60))
    for table, caption in zip(tables, found, strict=True):
        words = []
        while END not in words:
            allowed = [word for word in WORDS if not loops([*words, word])] + [END] * bool(words)
            row = table[tuple([START, START, *words][-2:])]
            words.append(max(allowed, key=row.__getitem__))
        assert caption.words == words[:-1]


@quick
@given(seeds)
def test_a_wide_beam_finds_the_likeliest_caption_of_all(seed):
    tables = random_tables(seed, images=2)
    every = [list(words) for length in (1, 2, 3) for words in itertools.product(WORDS, repeat=length)]
    allowed = [words for words in every if not loops(words) and words[-1] != A]
    found = decoding.beam_search(step, DecoderState((tables,)), constraints(3, [A]), width=80)
    for table, caption in zip(tables, found, strict=True):
        assert caption.words == max(allowed, key=lambda words: log_probability(table, words))
        mean = log_probability(table, caption.words) / (len(caption.words) + 1)
        assert caption.score == pytest.approx(math.exp(mean), rel=1e-4)


@quick
@given(seeds, st.integers(1, 4), st.sampled_from([0, 1]))
def test_captions_are_well_formed_and_the_same_alone_as_in_a_batch(seed, width, power):
    tables = random_tables(seed, images=4)
    tables[..., END] -= 3
    together = decoding.beam_search(step, DecoderState((tables,)), constraints(12, [A]), width, power)
    for table, caption in zip(tables, together, strict=True):
        assert (
            caption.words
            == decoding.beam_search(step, DecoderState((table[None],)), constraints(12, [A]), width, power)[0].words
        )
        assert 1 <= len(caption.words) <= 12
        assert set(caption.words) <= set(WORDS)
        assert not loops(caption.words)
        assert caption.words[-1] != A
        assert caption.attention.argmax(dim=1).tolist() == [START, *caption.words[:-1]]


def test_a_beam_recovers_from_a_greedy_first_word():
    state = chain({START: {A: 0.6, DOG: 0.4}, A: {DOG: 0.4, BALL: 0.3, WITH: 0.3}, DOG: {END: 1}, BALL: {END: 1}})
    assert decoding.greedy(step, state, constraints())[0].words == [A, DOG]
    assert decoding.beam_search(step, state, constraints(), 2)[0].words == [DOG]
    for power in (2, 1000):
        assert decoding.beam_search(step, state, constraints(), 2, length_power=power)[0].words[:2] == [A, DOG]


def test_at_the_length_limit_a_caption_goes_back_to_its_best_ending():
    odds = {START: {A: 1}, A: {DOG: 1}, DOG: {WITH: 0.8, END: 0.2}, WITH: {BALL: 0.6, END: 0.4}, BALL: {A: 1}}
    (caption,) = decoding.greedy(step, chain(odds), constraints(5, [A, WITH]))
    assert caption.words == [A, DOG]
    assert caption.score == pytest.approx(0.2 ** (1 / 3))


def test_a_network_that_says_only_unknown_or_nothing_still_gives_a_word():
    state = chain({START: {UNKNOWN: 0.5, END: 0.49, DOG: 0.01}, DOG: {END: 1}})
    assert decoding.greedy(step, state, constraints())[0].words == [DOG]


def test_samples_follow_the_distribution_and_are_padded_after_their_end():
    torch.manual_seed(0)
    state = chain({START: {A: 0.4, DOG: 0.1, UNKNOWN: 0.5}, A: {BALL: 1}, BALL: {END: 1}, DOG: {END: 1}})
    captions = decoding.sample(step, state, constraints(), 2000)[0].tolist()
    assert {*map(tuple, captions)} == {(A, BALL, END), (DOG, END, PAD)}
    assert captions.count([A, BALL, END]) / 2000 == pytest.approx(0.8, abs=0.03)


def test_a_sample_that_is_cut_off_has_no_end_token():
    short, endless = chain({START: {DOG: 1}, DOG: {END: 1}}), chain({START: {A: 1}, A: {A: 1}})
    state = DecoderState((torch.cat([short.shared[0], endless.shared[0]]),))
    assert decoding.sample(step, state, constraints(3), 1)[:, 0].tolist() == [[DOG, END, PAD, PAD], [A, A, A, A]]
