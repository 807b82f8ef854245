import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal.errors import InputError
from foveal.metrics import ads, dense, detection
from foveal.metrics.grounding import accuracy, ceiling
from foveal.metrics.retrieval import average_precision, recall_at_k


def test_recall_with_one_three_and_seven_captions():
    owners = np.repeat([0, 1, 2], [1, 3, 7])
    scores = np.eye(3)[owners]
    assert recall_at_k(scores, owners)["rsum"] == 600
    scores[-1] = [2, 0, 0]
    report = recall_at_k(scores, owners, ks=[1, 2])
    assert report["text_to_image_r@1"] == pytest.approx(100 * 10 / 11)
    assert report["image_to_text_r@1"] == pytest.approx(100 * 2 / 3)
    assert report["image_to_text_r@2"] == 100


@pytest.mark.parametrize("value", [0.5, math.nan])
def test_constant_scores_never_look_good(value):
    assert recall_at_k(np.full((20, 20), value), range(20))["rsum"] == 0
    assert average_precision([value] * 4, [True, False, False, False]) == 25


def first_hit(scores, relevant):
    return [wanted for _, wanted in sorted(zip(-scores, relevant, strict=True))].index(True) + 1


@given(st.lists(st.integers(0, 4), min_size=1, max_size=12), st.integers(0, 999), st.integers(1, 5))
def test_recall_equals_sorting_with_the_right_answer_last_among_equals(owners, seed, k):
    owners = np.array(owners)
    scores = np.random.default_rng(seed).integers(0, 4, (len(owners), 5))
    report = recall_at_k(scores, owners, ks=[k])
    by_text = [first_hit(row, np.arange(5) == owner) <= k for row, owner in zip(scores, owners, strict=True)]
    by_image = [first_hit(scores[:, image], owners == image) <= k for image in set(owners)]
    assert report[f"text_to_image_r@{k}"] == pytest.approx(100 * np.mean(by_text))
    assert report[f"image_to_text_r@{k}"] == pytest.approx(100 * np.mean(by_image))


def test_average_precision_by_hand():
    assert average_precision([0.9, 0.8, 0.7, 0.1], [1, 0, 1, 0]) == pytest.approx(100 * (1 + 2 / 3) / 2)
    assert math.isnan(average_precision([0.9], [False]))


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), max_size=10), st.randoms(use_true_random=False))
def test_breaking_ties_never_lowers_average_precision(items, random):
    scores, relevant = zip(*items, (1, True), strict=True)
    broken = [score + random.random() / 2 for score in scores]
    assert 0 < average_precision(scores, relevant) <= average_precision(broken, relevant) <= 100


def test_grounding_counts_half_an_overlap_and_not_a_refusal():
    truth, half, less = (0, 0, 10, 10), (0, 0, 10, 5), (0, 0, 10, 4.9)
    assert accuracy([truth, half, less, None], [truth] * 4) == 50
    assert ceiling([[less, half], np.zeros((0, 4))], [truth] * 2) == 50


def test_what_has_no_score_is_not_found_even_among_few():
    assert recall_at_k([[1, math.nan], [0, math.nan]], [0, 1], ks=[5])["rsum"] == 100


seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def some_boxes(random, count):
    """On a coarse grid, so that they often overlap."""
    corners = 4 * random.integers(0, 3, (count, 2))
    return [tuple(box) for box in np.hstack([corners, corners + 4 * random.integers(3, 6, (count, 2))]).tolist()]


@given(seeds)
def test_grounding_never_beats_its_ceiling_and_ignores_scale(random):
    truths, candidates = some_boxes(random, 6), [some_boxes(random, 3) for _ in range(6)]
    picked = [own[0] for own in candidates]
    assert accuracy(picked, truths) <= ceiling(candidates, truths) <= accuracy(truths, truths) == 100
    assert accuracy(8 * np.array(picked), 8 * np.array(truths)) == accuracy(picked, truths)


@given(seeds)
def test_statements_are_ranked_as_by_sorting_with_true_ones_last_among_equals(random):
    texts, scores = list(random.permutation(list("abcdefg"))), random.integers(0, 3, 7)
    ranked = [true for _, true in sorted((-score, text in "abc") for score, text in zip(scores, texts, strict=True))]
    figures = ads.ranking_scores([texts], [scores], [["A.", "b", "c"]])
    assert figures == {"Rank": 1 + ranked.index(True), "Recall@3": sum(ranked[:3]), "accuracy": 100 * ranked[0]}


def dense_map(found, true):
    return dense.dense_map(
        [[(box, text, score) for text, box, score in image] for image in found],
        [[(box, text) for text, box in image] for image in true],
    )["mAP"]


@pytest.mark.parametrize("score", [dense_map, lambda found, true: detection.BoxMatches(found, true).report()["AP"]])
@given(seeds)
def test_mean_average_precision_depends_on_the_order_of_confidence_alone(score, random):
    true = [[(str(random.choice(["dog", "cat"])), box) for box in some_boxes(random, 2)] for _ in range(3)]
    found = [[(own[0][0], box, random.uniform(0.1, 1)) for box in some_boxes(random, 3)] for own in true]
    figure = score(found, true)
    assert 0 <= figure <= 100
    squared = [[(label, box, value**2) for label, box, value in image[::-1]] for image in found]
    assert score(squared[::-1], true[::-1]) == pytest.approx(figure)
    on_an_empty_image = [(true[0][0][0], (0, 0, 9, 9), value) for value in (0.01, 2)]
    assert score([*found, on_an_empty_image[:1]], [*true, []]) == pytest.approx(figure)
    assert score([*found, on_an_empty_image[1:]], [*true, []]) <= figure


words = st.lists(st.sampled_from(["a", "dog", "dogs", "runs", "on", "grass"]), min_size=1, max_size=6)


@given(words, words)
def test_no_phrase_matches_better_than_the_reference_itself(candidate, reference):
    assert 0 <= dense.stem_match(candidate, reference) <= dense.stem_match(reference, reference) == pytest.approx(1)


def test_mismatched_shapes_are_named():
    with pytest.raises(InputError, match=r"\(2, 3\)"):
        recall_at_k(np.zeros((2, 3)), [0, 1, 2])
    with pytest.raises(InputError, match="from 0 to 2"):
        recall_at_k(np.zeros((2, 3)), [0, -1])
    with pytest.raises(InputError, match="got 1 for 0"):
        accuracy([None], [])
