import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foveal.errors import InputError
from foveal.metrics.grounding import accuracy, ceiling
from foveal.metrics.retrieval import average_precision, recall_at_k

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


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


@quick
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


@quick
@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), max_size=10), st.randoms(use_true_random=False))
def test_breaking_ties_never_lowers_average_precision(items, random):
    scores, relevant = zip(*items, (1, True), strict=True)
    broken = [score + random.random() / 2 for score in scores]
    assert 0 < average_precision(scores, relevant) <= average_precision(broken, relevant) <= 100


def test_grounding_counts_half_an_overlap_and_not_a_refusal():
    truth, half, less = (0, 0, 10, 10), (0, 0, 10, 5), (0, 0, 10, 4.9)
    assert accuracy([truth, half, less, None], [truth] * 4) == 50
    assert ceiling([[less, half], np.zeros((0, 4))], [truth] * 2) == 50


def test_mismatched_shapes_are_named():
    with pytest.raises(InputError, match=r"\(2, 3\)"):
        recall_at_k(np.zeros((2, 3)), [0, 1, 2])
    with pytest.raises(InputError, match="from 0 to 2"):
        recall_at_k(np.zeros((2, 3)), [0, -1])
    with pytest.raises(InputError, match="got 1 for 0"):
        accuracy([None], [])
