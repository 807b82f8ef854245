import math
import os
import shutil
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from foveal.errors import InputError
from foveal.metrics import java
from foveal.metrics.caption import score_captions
from foveal.metrics.cider import CiderD
from foveal.metrics.overlap import bleu, rouge_l
from foveal.metrics.ptb import tokenize

references = st.lists(st.lists(st.sampled_from("abcd"), min_size=1, max_size=12), min_size=1, max_size=4)
corpora = st.lists(st.tuples(st.lists(st.sampled_from("abcdxy"), max_size=12), references), min_size=1, max_size=5)
TRUE = [["A dog runs on the grass.", "A brown dog is running."], ["Two men play chess in a park."]]


# The expected tokens are those of the toolkit's Java tokeniser.
@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("A man's dog, wet.", "a man 's dog wet"),
        ("He cannot go, won't go, can't and doesn't.", "he can not go wo n't go ca n't and does n't"),
        ('The dogs\' bowls (two) are "full"...', "the dogs bowls -lrb- two -rrb- are full"),
        ("It's 3:30 p.m. on St. Mark's Ave. in the U.S.", "it 's 3:30 p.m. on st. mark 's ave. in the u.s."),
        ("A 10-year-old with a 3.5 inch, $1,000.50 t-shirt!", "a 10-year-old with a 3.5 inch $ 1,000.50 t-shirt"),
        ("black/white w/ b&w B&W", "black/white w / b & w b&w"),
        ("rock 'n' roll in the 1950's at five o'clock", "rock 'n' roll in the 1950 's at five o'clock"),
        ("\u201ccurly\u201d man\u2019s caf\u00e9 \u2014 dash \U0001f600", "curly man 's caf\u00e9 dash"),
        ("a dog.A cat,and more", "a dog.a cat and more"),
        ("wow!! a -- b - c", "wow !! a b c"),
        ("No. 5 and no. Then 50%", "no. 5 and no then 50 %"),
    ],
)
def test_ptb_tokens(text, tokens):
    assert tokenize(text) == tokens.split()


@given(st.text(st.characters() | st.sampled_from("an't.,-' |\r\n")))
def test_tokens_are_lower_case_and_hold_no_space(text):
    assert all(token.split() == [token.lower()] for token in tokenize(text))


@given(corpora)
def test_scores_equal_the_toolkits(corpus):
    candidates, groups = zip(*corpus, strict=True)
    truths = {index: [" ".join(caption) for caption in group] for index, group in enumerate(groups)}
    answers = {index: [" ".join(caption)] for index, caption in enumerate(candidates)}
    assert CiderD(groups).score(candidates) == pytest.approx(Cider().compute_score(truths, answers)[1], abs=1e-9)
    assert bleu(candidates, groups) == pytest.approx(Bleu().compute_score(truths, answers, verbose=0)[0], abs=1e-9)
    assert rouge_l(candidates, groups) == pytest.approx(Rouge().compute_score(truths, answers)[0], abs=1e-9)


def test_known_values():
    assert bleu([["the", "cat"]], [[["the", "cat", "sat"]]])[0] == pytest.approx(math.exp(-0.5))
    assert rouge_l([list("abcd")], [[list("acdef")]]) == pytest.approx(0.6536, abs=1e-4)
    assert CiderD([[[1, 2, 3, 4]], [[5, 6, 7]]]).score([[1, 2, 3, 4], [5, 6, 7]]) == pytest.approx([10, 7.5])


@given(corpora, st.lists(st.integers(0, 4), min_size=1, max_size=8))
def test_a_reward_does_not_depend_on_its_batch(corpus, picks):
    candidates, groups = zip(*corpus, strict=True)
    images = np.array(picks) % len(corpus)
    scorer = CiderD(groups, end=".")
    ended = CiderD([[[*caption, "."] for caption in group] for group in groups])
    expected = ended.score([[*caption, "."] for caption in candidates])[images]
    assert scorer.score([candidates[image] for image in images], images) == pytest.approx(expected)


def test_the_end_token_rewards_stopping_where_people_do():
    scorer = CiderD([[tokenize(caption) for caption in group] for group in TRUE], end="<end>")
    whole = tokenize(TRUE[1][0])
    stopped, cut_off = scorer.score([whole, whole], [1, 1], finished=[True, False])
    assert stopped == pytest.approx(10)
    assert cut_off < stopped - 0.5


def test_misuse_is_named():
    with pytest.raises(InputError, match="list of tokens"):
        CiderD([["a dog"]])
    with pytest.raises(InputError, match="at least one reference"):
        score_captions(["a dog"], [[]])
    with pytest.raises(InputError, match="from 0 to 0"):
        CiderD([[["a"]]]).score([["a"]], [-1])


def test_line_breaks_in_a_caption_shift_nothing():
    clean = score_captions(["A dog runs on the grass", "two men play chess"], TRUE)
    assert score_captions(["A dog\r\nruns on\u2028the grass\r\n", "two men play chess"], TRUE) == clean


def test_a_missing_caption_scores_zero_and_is_not_skipped():
    assert score_captions(["", TRUE[1][0]], TRUE)["CIDEr-D"] == pytest.approx(500)


def test_the_zero_cider_of_one_image_is_explained():
    report = score_captions([TRUE[0][0]], TRUE[:1])
    assert (report["CIDEr-D"], report["ROUGE-L"]) == (0, pytest.approx(100))
    assert "one image" in report["note"]


def test_without_java_the_other_scores_still_run(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert java.runnable() == ()
    assert "METEOR and SPICE are unavailable: each needs Java" in caplog.text
    report = score_captions([group[0] for group in TRUE], TRUE, extra=java.NAMES)
    assert report["BLEU-4"] == pytest.approx(100)
    assert "needs Java" in report["SPICE"]


def test_without_the_extra_it_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocoevalcap", None)
    assert "pip install pycocoevalcap" in java.unavailable()["METEOR"]


@pytest.fixture
def dying_java(monkeypatch, tmp_path):
    """A Java 8 that tells its version and then can do nothing."""
    if os.name == "nt":
        pytest.skip("needs a shell script")
    (tmp_path / "java").write_text("#!/bin/sh\necho 'openjdk version \"1.8.0_312\"' >&2\n")
    (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))


def test_spice_is_never_left_to_download_its_models(dying_java, monkeypatch, tmp_path):
    (tmp_path / "spice").mkdir()
    monkeypatch.setattr(java, "_toolkit", lambda: tmp_path)
    monkeypatch.setattr("pycocoevalcap.spice.spice.get_stanford_models", lambda: pytest.fail("would download"))
    assert java.runnable() == ("METEOR",)
    assert "CoreNLP" in score_captions(["a", "b"], TRUE, extra=["SPICE"])["SPICE"]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # the toolkit closes a broken pipe
def test_a_java_failure_loses_no_other_score(dying_java):
    report = score_captions([group[0] for group in TRUE], TRUE, extra=["METEOR"])
    assert "stopped without a score" in report["METEOR"]
    assert report["ROUGE-L"] == pytest.approx(100)


@pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
def test_meteor_runs_with_an_empty_and_a_foreign_caption():
    assert 20 < score_captions(["", "Two men play chess in a caf\u00e9 |||"], TRUE, extra=["METEOR"])["METEOR"] < 40
