from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from foveal.boxes import from_unit, hull, iou
from foveal.data.rows import ExpressionRow
from foveal.models.base import collate
from foveal.models.grounding.candidates import GroundingImage, read_queries
from foveal.models.grounding.examples import mirrored_rows
from foveal.models.grounding.inputs import candidate_probs, make_inputs
from foveal.models.grounding.mattnet import MAttNet, ranking_losses
from foveal.models.grounding.synthesis import synthesise
from foveal.text.grammar import attributes, parse
from foveal.training.fit import fit

from support.toy import SIZE, ToyFeatureStore, expression_rows

STORE = ToyFeatureStore()
IMAGE = Path("1.png")
SCENE = STORE.scene(IMAGE)
DOGS = sorted((index for index, label in enumerate(SCENE.labels) if label == "dog"), key=lambda i: SCENE.boxes[i, 0])
BALL, CHAIR = SCENE.labels.index("ball"), SCENE.labels.index("chair")
TEXTS = ("red dog", "second dog from the left", "dog next to the ball")
both_presets = pytest.mark.parametrize("preset", ["small", "paper"])


def network(preset="small", **changes):
    config = MAttNet.presets[preset].changed({"width": 16, "members": 1, "min_count": 1, **changes}).config
    torch.manual_seed(0)
    model = MAttNet(config, MAttNet.build_spec(config, expression_rows([1]), STORE))
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return model.eval()


def inputs(model, scene=SCENE, texts=TEXTS):
    grounding_image = GroundingImage(IMAGE, STORE, scene, model.config.close_looks)
    return make_inputs(grounding_image, read_queries(texts, STORE, 20), model.config, model.spec.vocabulary)


def scores(model, example):
    with torch.no_grad():
        found = model(collate([example]))
    return type(found)(*(part[0] for part in found))


def moved(index):
    boxes = SCENE.boxes.copy()
    boxes[index] += (3, -9, 3, -9)
    return replace(SCENE, boxes=boxes)


@pytest.mark.parametrize("changes", [{"members": 3}, {"preset": "paper"}, {"location": False, "members": 2}])
def test_attention_sums_to_one_and_the_total_is_the_weighted_sum(changes):
    model = network(**changes)
    example = inputs(model)
    found = scores(model, example)
    torch.testing.assert_close(found.word_attention.sum(1), torch.ones(3, 3))
    assert (found.word_attention[~torch.from_numpy(example.word_mask)] == 0).all()
    torch.testing.assert_close(found.weights.sum(-1), torch.ones(3))
    torch.testing.assert_close(found.total, (found.modules * found.weights[:, None]).sum(-1))
    assert model.config.zero_shot or found.total.abs().max() <= 1


@both_presets
def test_patch_attention_follows_the_phrase_and_stays_in_the_box(preset):
    model = network(preset)
    example = inputs(model)
    attention = scores(model, example).patch_attention[:, DOGS[0]]
    assert not attention[0].allclose(attention[2])
    assert (attention[:, example.cover[DOGS[0]] == 0] == 0).all()
    plain = scores(network(preset, patch_attention=False), example).patch_attention[:, DOGS[0]]
    assert plain[0].allclose(plain[2])


@both_presets
def test_one_early_patch_changes_the_attributes(preset):
    model = network(preset)
    example = inputs(model)
    early = example.early.copy()
    early[example.cover[DOGS[0]].argmax()] *= -1
    before, after = (scores(model, one).attributes[DOGS[0]] for one in (example, example._replace(early=early)))
    assert not before.allclose(after)


@both_presets
def test_location_sees_only_its_own_category(preset):
    model = network(preset)
    before, ball, dog = (
        scores(model, inputs(model, s)).modules[:, DOGS[0], 1] for s in (SCENE, moved(BALL), moved(DOGS[1]))
    )
    assert before.allclose(ball) and not before.allclose(dog)
    model = network(preset, offsets=False)
    before, dog = (scores(model, inputs(model, s)).modules[:, DOGS[0], 1] for s in (SCENE, moved(DOGS[1])))
    assert before.allclose(dog)


@both_presets
def test_only_the_supporting_neighbour_decides_the_relationship(preset):
    model = network(preset)
    example = inputs(model)
    before = scores(model, example)
    winner = int(before.support[2, DOGS[0]])

    def altered(index):
        cover, matches = example.cover.copy(), example.word_matches.copy()
        cover[index] += 0.01 * np.roll(cover[index], 7)
        matches[:, :, index] *= 0.99
        return scores(model, example._replace(cover=cover, word_matches=matches)).modules[2, DOGS[0], 2]

    assert altered(BALL if winner != BALL else CHAIR) == before.modules[2, DOGS[0], 2] != altered(winner)


def test_padded_neighbours_never_win():
    model = network("paper")
    example = inputs(model)
    one = example._replace(neighbour_mask=example.neighbour_mask & (np.arange(5) == 0))
    found = scores(model, one)
    assert (found.modules[..., 2] < 0).any() and (found.support == torch.from_numpy(one.neighbours[:, 0])).all()
    alone = scores(model, example._replace(neighbour_mask=example.neighbour_mask & False))
    assert (alone.modules[..., 2] == 0).all() and (alone.support == -1).all()


def test_neighbours_and_offsets():
    example = inputs(network())
    listed = example.neighbours[DOGS[0]][example.neighbour_mask[DOGS[0]]].tolist()
    assert set(listed[:2]) == {BALL, CHAIR} and listed[2:] == DOGS[1:]
    assert inputs(network(shared_neighbours=False)).neighbour_mask[DOGS[0]].sum() == 2
    step = SCENE.boxes[DOGS[1], 0] - SCENE.boxes[DOGS[0], 0]
    assert example.peer_offsets[DOGS[0], 0] == pytest.approx([step / 15 - 0.5, -0.5, step / 15 + 0.5, 0.5, 1], abs=1e-4)
    assert not example.peer_offsets[DOGS[0], 2:].any()
    by_image = inputs(network(offset_scale="image")).peer_offsets[DOGS[0], 0]
    assert by_image[:2] == pytest.approx([(step - 7.5) / 120, -15 / 120], abs=1e-4)


def test_the_ranking_loss_has_both_negatives():
    model = network()
    example = inputs(model, texts=TEXTS[:2])
    overlaps, total = np.zeros((2, 5), np.float32), torch.full((1, 2, 5), -1.0)
    overlaps[0, DOGS[0]] = overlaps[1, DOGS[1]] = 1
    total[0, 0, DOGS], total[0, 1, DOGS] = torch.tensor([0.5, 0.45, 0.7]), torch.tensor([0.8, 0.9, 0.0])
    total[0, 0, BALL] = 0.95
    batch, target = collate([example._replace(overlaps=overlaps)]), torch.tensor([DOGS[:2]])
    by_object, by_expression = ranking_losses(total, batch, target, replace(model.config, hard_negatives=True))
    assert by_object[0].tolist() == pytest.approx([0.3, 0.0], abs=1e-6)
    assert by_expression[0].tolist() == pytest.approx([0.4, 0.0], abs=1e-6)
    drawn = torch.stack([ranking_losses(total, batch, target, model.config)[0][0, 0] for _ in range(400)])
    assert ((drawn > 0) & (drawn < 0.4)).float().mean() == pytest.approx(0.3, abs=0.08)  # the other two dogs


def test_a_lone_object_gets_a_wrong_expression_from_another_image():
    rows = [expression_rows([number])[0] for number in range(6)]
    with_negative = [example for example in network().examples(rows, STORE, True) if len(example.overlaps) == 2]
    assert with_negative and not any(example.overlaps[1].any() for example in with_negative)


def test_a_mirrored_example_exchanges_the_sides_and_keeps_the_looks():
    model, [row] = network(), expression_rows([1], ["order"])[:1]
    plain, mirror = model.examples([row], STORE, True)
    assert mirror.word_ids.tolist() == [model.spec.vocabulary.encode(["first", "dog", "from", "the", "right"])]
    assert mirror.overlaps == pytest.approx(plain.overlaps, abs=1e-5) and (mirror.cover == plain.cover).all()
    assert mirror.boxes[DOGS, 0].argmax() == 0 == plain.boxes[DOGS, 0].argmin()
    assert mirror.location_priors[:, 0] == pytest.approx(-plain.location_priors[:, 0], abs=1e-5)
    assert len(model.examples([row], STORE, False)) == len(network(mirror=False).examples([row], STORE, True)) == 1


def test_only_a_phrase_whose_sides_can_all_be_exchanged_is_mirrored():
    texts = ("Leftmost dog, farright ball", "bright leftovers", "alpha", "left dog at 9 o clock")
    rows = mirrored_rows([ExpressionRow(IMAGE, text, (0, 0, 9, 9)) for text in texts])
    assert [row.expression for row in rows] == ["rightmost dog, farleft ball"]


def test_the_offsets_tell_a_things_place_in_a_row(tmp_path, monkeypatch):
    monkeypatch.setattr("foveal.training.loop.draw_curve", lambda *_: None)
    # The toy patches show what is beside a box, and a neighbour's offsets give away the order.
    others = {"subject": False, "relationship": False, "synthetic": 0, "members": 1, "width": 16}
    data = expression_rows(range(48), ["order"]), expression_rows(range(100, 130), ["order"])
    accuracy = {}
    for on in (True, False):
        preset = MAttNet.presets["small"].changed(others | {"offsets": on, "epochs": 8, "validate_every": 8})
        accuracy[on] = fit("mattnet", preset, *data, STORE, tmp_path / str(on)).best["accuracy"]
    assert accuracy[True] >= 95 and accuracy[False] <= 85


def test_the_paper_preset_ranks_the_scenes_regions_and_no_others():
    texts, people = ("two dogs", "the kite", "the shirt"), replace(SCENE, labels=("person", *SCENE.labels[1:]))

    def eligible(preset, scene):
        model = network(preset)
        grounding_image = GroundingImage(IMAGE, STORE, scene)
        grounding_image.closed = False  # as if the detector had found these
        grounding_image.detect = lambda _: (np.float32([[0.1, 0.1, 0.3, 0.3]]), np.float32([0.9]))
        return make_inputs(
            grounding_image, read_queries(texts, STORE, 20), model.config, model.spec.vocabulary
        ).eligible

    assert eligible("small", people).shape[1] > len(SCENE) and not eligible("small", people)[2, 0]
    assert eligible("paper", people).tolist() == [[True] * len(SCENE)] * 3
    assert eligible("paper", STORE.scene("empty.png")).sum(1).tolist() == [1] * 3  # the whole image


def test_a_box_found_twice_is_not_beaten_by_a_box_found_once():
    boxes = np.array([[0, 0, 0.4, 1], [0, 0, 0.42, 1], [0.5, 0, 1, 1], [0.5, 0, 1, 1]], np.float32)
    probs = candidate_probs(np.array([0.5, 0.5, 0.55, 9], np.float32), boxes, np.array([True, True, True, False]))
    assert probs.argmax() < 2 and probs[3] == 0


def test_synthesised_expressions_are_true():
    picture = Image.new("RGB", SIZE, "gray")
    picture.paste("blue", tuple(SCENE.boxes[DOGS[2]].astype(int)))
    boxes = SCENE.boxes.copy()
    boxes[BALL] = boxes[DOGS[1]] + (4, 8, -4, -8)
    made = synthesise(GroundingImage(IMAGE, STORE, replace(SCENE, boxes=boxes)), picture, 100, np.random.default_rng(0))
    said = {text: int(iou(from_unit(box, SIZE), SCENE.boxes).argmax()) for text, box in made}
    for words, index in [("first left", DOGS[0]), ("blue dog", DOGS[2]), ("dog with ball", DOGS[1])]:
        assert {found for text, found in said.items() if set(words.split()) <= set(text.split())} == {index}
    [group] = [box for text, box in made if text.endswith("dogs")]
    assert iou(from_unit(group, SIZE), hull(SCENE.boxes[DOGS])) > 0.99


def test_validation_images_are_never_synthesised_from(tmp_path, monkeypatch):
    def made_up(config, images, feature_store):
        return [ExpressionRow(image, "dog", (0, 0, 9, 9)) for image in images]

    monkeypatch.setattr(MAttNet, "synthesise", made_up)
    taught = set()
    monkeypatch.setattr(MAttNet, "init_from_data", lambda _, rows, *__: taught.update(row.image for row in rows))
    monkeypatch.setattr("foveal.training.loop.Trainer.fit", lambda *_: {})
    rows, spare = expression_rows([1]), [Path("2.png"), Path("3.png")]
    fit("mattnet", MAttNet.presets["small"], rows, expression_rows([2]), STORE, tmp_path, unlabelled=spare)
    assert taught == {Path("1.png"), Path("3.png")}


@pytest.mark.parametrize(
    ("text", "noun", "thing", "plural"),
    [
        ("the red scarf on the left", "scarf", "red scarf", False),
        ("second hot dog from the right", "hot dog", "hot dog", False),
        ("Man, black shirt", "man", "man", False),
        ("a baby elephant drinking", "elephant", "baby elephant", False),
        ("smiling woman holding a cup", "woman", "smiling woman", False),
        ("a group of people near a bus", "people", "people", True),
        ("left orange", "orange", "orange", False),
        ("two buses", "buses", "two buses", True),
        ("the one on the left", "", "the one on the left", False),
        ("赤い傘", "赤い傘", "赤い傘", False),
    ],
)
def test_parse(text, noun, thing, plural):
    phrase = parse(text, {"hot dog", "orange", "dog", "bus"})
    assert (phrase.noun, phrase.thing, phrase.plural) == (noun, thing, plural)


@given(st.lists(st.sampled_from(["of", "the", "left", "man", "red", "holding", "group", "?", "2", "and"]), min_size=1))
def test_any_phrase_parses(words):
    phrase = parse(" ".join(words), max_words=20)
    assert phrase.words and phrase.thing.strip() and (not phrase.noun or phrase.noun in phrase.words)


def test_attributes_belong_to_the_subject_and_synonyms_can_merge():
    assert attributes("little lady in grey next to a red car", merge=False) == {"little", "lady", "grey"}
    assert attributes("little lady in grey next to a red car", merge=True) == {"small", "woman", "gray"}
