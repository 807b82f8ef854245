"""True sentences with their false twins, and how the matchers and ViLBERT take them in."""

import random
from pathlib import Path

import pytest
import torch

from foveal.data.rows import CaptionRow, Object, PairRow
from foveal.models.base import collate
from foveal.models.registry import architecture
from foveal.models.retrieval.relation_sentences import placements, relation_rows, sentence_pairs, swapped_captions
from foveal.models.vilbert.model import MASKED_LOGIT

from support.cases import CASES
from support.toy import ToyFeatureStore, begin, objects

STORE = ToyFeatureStore()
IMAGES = [Path(f"{number}.png") for number in (1, 2, 3, 5)]


def built(name, rows, **changes):
    model_class = architecture(name)
    preset = model_class.presets["small"]
    config = preset.changed({k: v for k, v in CASES[name].settings.items() if k in preset.flat()} | changes).config
    torch.manual_seed(0)
    model = model_class(config, model_class.build_spec(config, rows, STORE))
    return model, list(begin(model, rows, STORE))


@pytest.mark.parametrize(
    ("caption", "twins"),
    [
        ("A dog chasing a cat.", ["a cat chasing a dog"]),
        ("a red cup and a blue plate", ["a blue cup and a red plate"]),
        ("a cup in front of a cupboard", ["a cupboard in front of a cup", "a cup behind a cupboard"]),
        ("a dog next to a cat", []),
        ("a black and white dog", []),
        ("赤い傘", []),
    ],
)
def test_swapped_captions(caption, twins):
    assert swapped_captions(caption) == twins


def test_only_a_clear_placement_of_unique_things_is_said():
    cups = [Object("cup", (x, 0, x + 10, 10)) for x in (0, 50)]
    found = placements([*cups, Object("dog", (0, 50, 20, 70)), Object("ball", (60, 52, 80, 72))], (100, 100))
    assert found == [("dog", "left", "ball"), ("ball", "right", "dog")]
    for true, false in sentence_pairs(found, random.Random(0), 9):
        assert true != false and sorted(true.replace(",", "").split()) == sorted(false.replace(",", "").split())


def test_relation_rows_come_from_the_detections():
    rows = relation_rows([*IMAGES, Path("empty.png")], STORE, 1)
    assert [row.image for row in rows] == IMAGES
    assert all("dog" not in row.caption and len(objects(row.image)) == 5 for row in rows)  # there are three dogs


def test_a_matcher_reads_prepositions_unless_it_is_older_than_that():
    texts = ["a ball in front of a dog", "a ball behind a dog"]
    rows = [CaptionRow(image, (text,)) for image, text in zip(IMAGES, texts, strict=False)]
    for function_words in (True, False):
        model, _ = built("masked-attention", rows, function_words=function_words)
        first, second = model.word_ids(texts).tolist()
        assert (first != second) == function_words
        assert [word for word, *_ in model.attended(texts[0], STORE.scene(IMAGES[0]), STORE.phrases)] == ["ball", "dog"]


def test_a_matcher_learns_from_images_that_have_no_caption():
    rows = [CaptionRow(IMAGES[0], ("three dogs",)), *relation_rows(IMAGES, STORE, 2)]
    model, examples = built("relation-aware", rows)
    assert [(len(example.text_ids), len(example.contrasts)) for example in examples] == [(1, 2), *[(0, 2)] * 3]
    model.loss(collate(examples[1:]), "ranking").backward()
    assert model.layout.output.weight.grad.any()


def test_vilbert_meets_the_first_stages_nearest_wrong_image_and_the_false_twin():
    captions = ("a ball above a dog", "green chair", "white ball")
    rows = [CaptionRow(image, (text,)) for image, text in zip(IMAGES, captions, strict=False)]
    rows.append(PairRow(IMAGES[3], "a ball left of a chair", "a chair left of a ball"))
    model, examples = built("vilbert", rows, objective="retrieval", hard_negatives=1)
    cosines = [STORE.phrases(captions)[0] @ STORE.scene(image).vector for image in IMAGES]
    assert examples[0].lead == pytest.approx(100 * (cosines[0] - max(cosines[1:])), abs=1e-3)
    batch = collate(examples)
    assert batch.wrong_mask.any(1).tolist() == [True, True, True, False]
    logits, unled = (model.eval().retrieval_logits(one) for one in (batch, batch._replace(lead=0 * batch.lead)))
    assert (logits[:, 4] > MASKED_LOGIT).tolist() == [True, False, False, True]
    torch.testing.assert_close((unled - logits)[:, 3], batch.lead / model.residual_weight, atol=1e-3, rtol=0)
