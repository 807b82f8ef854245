"""Intervals by a bootstrap over images, paired differences, and the resampled form of each metric."""

import json

import numpy as np
import pytest
from pycocotools.cocoeval import COCOeval
from typer.testing import CliRunner

import foveal
from foveal.cli import app
from foveal.metrics import detection
from foveal.metrics.bootstrap import Estimate, paired
from foveal.metrics.caption import caption_report, score_captions
from foveal.metrics.detection import BoxMatches


def test_the_interval_of_a_share_is_the_binomial_one():
    estimate = Estimate.percent(range(400), [1] * 200 + [0] * 200)
    assert estimate.value == 50 and estimate.interval() == estimate.interval() == pytest.approx((45.1, 54.9), abs=0.7)
    assert Estimate.percent(["a", "a"], [0, 1]).interval() is None


def test_the_rows_of_one_image_are_drawn_together():
    values = np.arange(40) % 2
    repeated = Estimate.percent(np.repeat(range(40), 10).tolist(), np.repeat(values, 10))
    assert repeated.interval() == pytest.approx(Estimate.percent(range(40), values).interval())


def test_a_paired_difference_is_of_the_shared_images_and_cancels_their_difficulty():
    values = np.random.default_rng(0).random(50)
    other, difference = paired(Estimate.percent(range(50), values + 0.01), Estimate.percent(range(10, 50), values[10:]))
    assert other.value == pytest.approx(100 * values[10:].mean())
    assert (difference.value, *difference.interval()) == pytest.approx((1, 1, 1))


def scene(random):
    def boxes(count):
        return [(str(random.choice(["a", "b"])), (x, 0, x + 20, 20)) for x in random.integers(60, size=count).tolist()]

    return [(*box, random.random()) for box in boxes(random.integers(6))], boxes(random.integers(3)), boxes(1)


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_is_that_of_pycocotools_on_the_data_and_on_a_resample(seed):
    random = np.random.default_rng(seed)
    scenes, counts = [scene(random) for _ in range(20)], random.integers(3, size=20)
    matches = BoxMatches(*zip(*scenes, strict=True))
    for weights in (np.ones(20, int), counts):
        found, truths, crowds = zip(*(scenes[index] for index in np.repeat(range(20), weights)), strict=True)
        true = [*detection._annotations(truths, "ab", iscrowd=0), *detection._annotations(crowds, "ab", iscrowd=1)]
        predicted = [*detection._annotations(found, "ab", iscrowd=0)]
        reference = COCOeval(*(detection._coco(boxes, len(truths), 2) for boxes in (true, predicted)), "bbox")
        reference.evaluate()
        reference.accumulate()
        reference.summarize()
        ours = [matches.statistic(name)(weights[:, None] * 1.0).item() for name in ("AP", "AP50", "AP75")]
        assert ours == pytest.approx(100 * reference.stats[:3])


def test_a_difficult_box_forgives_its_own_matches_and_not_what_lies_inside_it():
    small, large = ("dog", (0, 0, 10, 10)), ("dog", (20, 20, 90, 90))
    inside = [("dog", (30 + step, 30, 40 + step, 40), 0.9) for step in range(3)]
    assert BoxMatches([[*inside, (*small, 0.5)]], [[small]], difficult=[[large]]).report()["AP50"] == pytest.approx(25)
    assert BoxMatches([[*inside, (*small, 0.5)]], [[small]], ignored=[[large]]).report()["AP50"] == pytest.approx(100)
    twice = [(*large, 0.9), (*large, 0.8), (*small, 0.5)]
    assert BoxMatches([twice], [[small]], difficult=[[large]]).report()["AP50"] == pytest.approx(100)


def test_bleu_of_a_resample_is_that_of_the_repeated_captions():
    ours = ["a dog runs on the grass", "two men play", "a cat on a mat"]
    theirs = [["a dog runs on the sand"], ["two men play a game of chess"], ["the cat on a mat"]]
    resampled = caption_report(ours, theirs)[1]["BLEU-4"](np.array([[2.0], [1], [0]]))
    assert resampled == pytest.approx(score_captions([ours[0], *ours[:2]], [theirs[0], *theirs[:2]])["BLEU-4"])


def test_eval_compares_two_files_of_predictions(tmp_path):
    def write(name, right):
        rows = [{"image": f"{n}.jpg", "question": "Is it?", "answer": "yes" if n < right else "no"} for n in range(100)]
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(tmp_path / name)

    data, better, worse = write("data.jsonl", 100), write("better.jsonl", 60), write("worse.jsonl", 50)
    report = foveal.evaluate("ask", data, predictions=better, against=worse)
    assert (report["accuracy"], report["accuracy against"], report["accuracy difference"]) == (60, 50, 10)
    assert report["accuracy 95% interval"] == pytest.approx([50.4, 69.6], abs=1.5)
    assert report["accuracy difference 95% interval"] == pytest.approx([4.5, 16], abs=1.5)
    printed = CliRunner().invoke(app, ["eval", "ask", data, "--predictions", better, "--against", worse]).output
    assert "accuracy difference  10.00  (95% interval " in printed
