"""The properties of the trained answerers, in the toy world."""

from pathlib import Path

import numpy as np
import pytest
import torch

from foveal.answers import Question
from foveal.data.rows import QuestionRow
from foveal.errors import InputError
from foveal.models.base import collate
from foveal.models.registry import architecture
from foveal.models.vqa.answering import answer_labels, targets
from foveal.models.vqa.mutan import Tucker
from foveal.perception.pipeline import Pipeline
from foveal.scenes import Scene

from support.tiny_models import overfit, tiny_model
from support.toy_answerers import TINY, AskingFeatureStore, question_rows

STORE = AskingFeatureStore()
ROWS = question_rows(range(8))
IMAGE = Path("1.png")


def built(name, steps=0, rows=ROWS, feature_store=STORE, **changes):
    model, batch = tiny_model(name, TINY, rows, feature_store, **changes)
    return overfit(model, batch, steps).requires_grad_(False), batch


@pytest.fixture(scope="module")
def updown():
    return built("updown-vqa", 50)


@pytest.mark.parametrize("name", ["updown-vqa", "answer-embedding"])
def test_a_question_with_no_known_word_gets_no_answer(name):
    strange, partly = built(name)[0].answer([Question(IMAGE, text) for text in ("qwerty zxcv", "qwerty ball")], STORE)
    assert not strange.text and "none of the question's words" in strange.note and partly.text


def test_soft_targets_follow_the_votes():
    answers = ["Red"] * 4 + ["blue"] * 3 + ["green"] * 2 + ["rare"]
    indices, shares, accuracies = targets(answers, {"green": 0, "red": 1, "blue": 2})
    assert indices.tolist() == [1, 2, 0] and shares.sum() == pytest.approx(1)
    assert accuracies.tolist() == pytest.approx([1, 0.9, 0.6])
    rows = [QuestionRow(IMAGE, "?", tuple(answers)), QuestionRow(IMAGE, "?", ("Oslo",))]
    assert answer_labels(rows, 4) == ("oslo", "red")
    with pytest.raises(InputError, match="min_votes=99"):
        answer_labels(ROWS[:3], 99)


def test_attention_follows_the_question_and_leaves_padding_out(updown):
    model, batch = updown
    weights = model(batch)[1]
    assert not batch.mask.all() and not weights[~batch.mask].any()
    torch.testing.assert_close(weights.sum(1), torch.ones(len(weights)))
    assert (weights[3] - weights[5]).abs().max() > 0.1


@pytest.mark.parametrize("name", ["updown-vqa", "answer-embedding", "mutan"])
def test_the_order_of_regions_is_irrelevant(name):
    model, batch = built(name)
    order = [0, *range(batch.mask.shape[1] - 1, 0, -1)]
    shuffled = batch._replace(**{key: getattr(batch, key)[:, order] for key in ("features", "hints", "mask")})
    torch.testing.assert_close(model(shuffled)[0], model(batch)[0], atol=1e-4, rtol=1e-4)


def test_two_answers_can_both_be_likely(updown):
    [answer] = updown[0].answer([Question(IMAGE, "What is under the ball?")], STORE)
    assert {found.text for found in answer.ranking if found.score > 0.5} == {"dog", "small dog"}
    assert answer.evidence[0].box and answer.evidence[0].score == max(item.score for item in answer.evidence)


def test_the_image_beats_the_question_alone(updown):
    blind, batch = built("updown-vqa", 30, image=False)
    unseen = question_rows(range(8, 16))
    seeing, guessing = (m.validate([collate(list(m.examples(unseen, STORE, False)))]) for m in (updown[0], blind))
    assert seeing["accuracy"] == 100 and guessing["accuracy"] < 85
    torch.testing.assert_close(blind(batch)[0][0], blind(batch)[0][3])


def test_a_fixed_list_ranks_only_the_choices_it_knows(updown):
    some, none = updown[0].answer(
        [Question(IMAGE, "Is there a chair?", c) for c in (("Yes", "eh"), ("eh", "um"))], STORE
    )
    assert [(found.text, found.score > 0) for found in some.ranking] == [("Yes", True), ("eh", False)]
    assert not none.text and "none of the choices" in none.note


def test_an_answer_never_seen_in_training_can_win():
    model, _ = built("answer-embedding", 20, zero_shot=False)
    assert not {"green", "violet"} & set(model.spec.vocabulary.words)
    [answer] = model.answer([Question(IMAGE, "What is under the ball?", ("violet chair", "green dog", "yes"))], STORE)
    assert answer.text == "green dog" and sum(found.score for found in answer.ranking) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(("encoder", "answer_encoder"), [("mlp", "mean"), ("san", "lstm")])
def test_answer_embeddings(encoder, answer_encoder):
    settings = {"encoder": encoder, "answer_encoder": answer_encoder, "candidates": 2}
    (model, _), (fewer, _) = (
        built("answer-embedding", 2, **settings),
        built("answer-embedding", 0, ROWS[:2], **settings),
    )
    assert [p.shape for p in model.parameters()] == [p.shape for p in fewer.parameters()]
    torch.testing.assert_close(model.encode_texts(model.spec.labels, STORE), model.encode_labels())
    forwards, backwards = model.encode_texts(["small dog", "dog small"], STORE)
    assert torch.allclose(forwards, backwards, atol=1e-5) == (answer_encoder == "mean")


def test_the_fusion_is_a_bilinear_map_with_low_rank_slices():
    fusion = Tucker(6, 7, 4, rank=2, bias=False).double().requires_grad_(False)
    core = torch.einsum("roq,rov->oqv", fusion.question.weight.view(2, 4, 6), fusion.image.weight.view(2, 4, 7))
    (q, p), (v, w) = torch.randn(2, 6).double(), torch.randn(2, 7).double()
    torch.testing.assert_close(fusion(q, v), torch.einsum("oqv,q,v->o", core, q, v))
    assert torch.linalg.matrix_rank(core).tolist() == [2] * 4
    torch.testing.assert_close(fusion(2 * q + p, v), 2 * fusion(q, v) + fusion(p, v))
    torch.testing.assert_close(fusion(q, 2 * v + w), 2 * fusion(q, v) + fusion(q, w))


def test_mutan_without_attention_reads_the_whole_image_alone():
    model, batch = built("mutan", 2, attention=False, sample_answer=True)
    others = torch.cat([batch.features[:, :1], torch.randn_like(batch.features[:, 1:])], 1)
    torch.testing.assert_close(model(batch._replace(features=others))[0], model(batch)[0])


class ForeignFeatureStore(AskingFeatureStore):
    """Features of another width, with no labels and no alignment."""

    pipeline = Pipeline(features="foreign")

    def scene(self, image):
        scene, projection = super().scene(image), np.random.default_rng(0).normal(size=(32, 48)).astype(np.float32)
        return Scene(**vars(scene) | {"vector": scene.vector @ projection, "features": scene.features @ projection})


@pytest.mark.parametrize("name", ["updown-vqa", "answer-embedding", "mutan"])
def test_it_learns_from_precomputed_features(name):
    rows = ROWS[1::3]
    model, batch = built(name, 40, rows, ForeignFeatureStore())
    assert not model.zero_shot and model.validate([batch])["accuracy"] == 100


def test_a_new_word_is_read_and_never_cached(monkeypatch):
    (opened, _), (closed, _) = built("updown-vqa"), built("updown-vqa", open_vocabulary=False)
    scenes = STORE.scenes([IMAGE] * 2)
    monkeypatch.setattr(AskingFeatureStore, "scenes", lambda *_: scenes)
    monkeypatch.setattr(AskingFeatureStore, "phrases", None)  # which writes to disk
    questions = [Question(IMAGE, f"Is there a {word}?") for word in ("zebra", "violin")]
    zebra, violin = (answer.score for answer in opened.answer(questions, STORE))
    assert zebra != violin
    zebra, violin = (answer.score for answer in closed.answer(questions, STORE))
    assert zebra == pytest.approx(violin)


def test_the_papers_threshold_is_lowered_until_most_answers_are_kept():
    updown = architecture("updown-vqa")

    def min_votes(rows, overridden=()):
        return updown.resolve_preset(updown.presets["paper"], rows, overridden, True).config.min_votes

    few = [QuestionRow(IMAGE, "?", (f"answer{number % 20}",)) for number in range(40)]
    assert (min_votes(few), min_votes(few * 5), min_votes(few, {"min_votes"})) == (20, 90, 90)
