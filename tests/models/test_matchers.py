"""The properties of the trained search models."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from foveal.data.rows import CaptionRow
from foveal.errors import InputError
from foveal.models.base import collate
from foveal.models.registry import architecture
from foveal.models.retrieval import base as retrieval
from foveal.models.retrieval import tiling
from foveal.models.retrieval.fragments import cross_attention
from foveal.models.retrieval.masked_attention import MaskedAttentionConfig, masked_weights
from foveal.models.retrieval.matching import rerank_both_ways
from foveal.models.retrieval.similarity_transformer import block_cosines
from foveal.models.retrieval.tiling import tiles
from foveal.models.retrieval.two_branch import TwoBranchConfig, structure_preserving_loss
from foveal.nn.focus import focus
from foveal.nn.losses import ranking_loss
from foveal.perception.pipeline import Pipeline
from foveal.scenes import l2_normalise
from foveal.training import loop
from foveal.training.fit import fit

from support.toy import begin
from support.toy_matchers import CASES, TINY, DistinctFeatureStore, matching_rows

STORE = DistinctFeatureStore()
TEXTS = ["n1", "the view v2 of n2 seen at dusk", "snapshot n3", "unheard of", "v0 afar"]
FINE = ["masked-attention", "similarity-transformer", "relation-aware"]


def preset(name, which="small", **changes):
    chosen = architecture(name).presets[which]
    return chosen.changed({key: value for key, value in TINY.items() if key in chosen.flat()} | changes)


def built(name, which="small", jitter=0.1, **changes):
    kind, config, rows = architecture(name), preset(name, which, **changes).config, matching_rows(range(6))
    torch.manual_seed(0)
    model = kind(config, kind.build_spec(config, rows, STORE))
    begin(model, rows, STORE)
    for parameter in model.parameters():
        parameter.data += jitter * torch.randn_like(parameter)
    return model.eval()


def scores(model, scenes, texts=TEXTS):
    pairs = np.argwhere(np.ones((len(texts), len(scenes))))
    return model.match(texts, scenes, pairs, STORE.phrases).reshape(len(texts), -1)


def scenes(*names):
    return STORE.scenes([f"{name}.png" for name in names])


def directions(*shape, seed=0):
    return F.normalize(torch.randn(*shape, generator=torch.Generator().manual_seed(seed)), dim=-1)


def mask(*shape):
    return torch.ones(shape, dtype=torch.bool)


def test_the_ranking_loss_counts_the_hardest_negatives_and_never_a_match():
    values, positive = torch.tensor([[0.5, 0.9, 0.6, 0.4, 0.0]]), torch.tensor([[True, True, False, False, False]])
    assert ranking_loss(values, positive, 0.2) == pytest.approx((0.3 + 0.1) / 2)
    assert ranking_loss(values, positive, 0.2, hardest=1) == pytest.approx(0.3 / 2)
    assert ranking_loss(values, positive, 0.2, 9, values < 0.55) == pytest.approx(0.1 / 2)
    assert ranking_loss(values, mask(1, 5), 0.2) == ranking_loss(values, ~mask(1, 5), 0.2) == 0


def test_images_that_share_their_captions_take_little_memory():
    matches = torch.arange(200)[:, None] % 2 == torch.arange(100) % 2
    texts, images = (F.normalize(torch.ones(count, 4)) for count in matches.shape)
    with torch.profiler.profile(profile_memory=True) as profile:
        structure_preserving_loss(texts, images, matches, TwoBranchConfig())
    assert max(event.self_cpu_memory_usage for event in profile.events()) < 2e6  # matches x sentences would be 8e6


def test_only_the_structure_terms_mind_neighbours_that_are_far_apart():
    def on_circle(*degrees):
        angles = torch.tensor(degrees).deg2rad()
        return torch.stack([angles.cos(), angles.sin()], 1)

    centres, matches = on_circle(0.0, 180.0), torch.tensor([[1, 0], [1, 0], [0, 1], [0, 1]]).bool()
    close, far = on_circle(-5.0, 5.0, 175.0, 185.0), on_circle(-70.0, 70.0, 110.0, 250.0)
    both = TwoBranchConfig()
    assert structure_preserving_loss(close, centres, matches, both) == 0
    assert structure_preserving_loss(far, centres, matches, both) > 0
    assert structure_preserving_loss(far, centres, matches, replace(both, sentence_structure=0)) == 0
    assert structure_preserving_loss(centres, far, matches.T, both) > 0
    assert structure_preserving_loss(centres, far, matches.T, replace(both, image_structure=0)) == 0


def test_a_caption_that_two_images_share_is_a_negative_for_neither():
    model = built("two-branch")
    rows = [CaptionRow(Path(f"{number}.png"), ("Three dogs",)) for number in (1, 2)]
    assert model.loss(collate(model.examples(rows, STORE, True)), "ranking") == 0


@pytest.mark.parametrize("which", ["small", "paper"])
def test_embeddings_have_unit_length_and_give_the_scores(which):
    model, pictures = built("two-branch", which), scenes(1, 2, "empty")
    texts, images = model.text_vectors(TEXTS, STORE.phrases), model.scene_vectors(pictures)
    assert np.linalg.norm(np.vstack([texts, images])[:, :-1], axis=1) == pytest.approx(1)
    assert np.corrcoef((texts @ images.T).ravel(), scores(model, pictures).ravel())[0, 1] == pytest.approx(1)


def test_a_residual_starts_as_the_encoders_alignment():
    model, pictures = built("two-branch", jitter=0), scenes(1, 2)
    assert model.scene_vectors(pictures)[:, :-1] == pytest.approx(
        np.array([scene.vector for scene in pictures]), abs=1e-6
    )
    assert model.text_vectors(TEXTS, STORE.phrases)[:, :-1] == pytest.approx(
        l2_normalise(STORE.phrases(TEXTS)), abs=1e-6
    )


def test_an_images_own_captions_do_not_make_it_a_hub_in_training():
    memory, axes = retrieval.MemoryBank(5, 3), torch.eye(3)
    assert memory.hubness(axes).tolist() == [0, 0, 0]
    memory.update(axes[[0, 0, 1]], torch.tensor([1, 2, 8]))
    assert memory.hubness(axes).tolist() == pytest.approx([2 / 3, 1 / 3, 0])
    assert memory.hubness(axes, torch.tensor([[1, 2], [8, 0], [0, 0]])).tolist() == [0, 0, 0]


def test_cross_attention_normalises_over_queries_and_ignores_padding():
    dots = directions(3, 8) @ directions(4, 8, seed=1).T
    leaky = F.leaky_relu(dots, 0.1)
    expected = (9 * leaky / leaky.norm(dim=0)).softmax(1)
    padded = cross_attention(F.pad(dots, (0, 1, 0, 2), value=0.9), torch.arange(5) < 3, torch.arange(5) < 4, 9)
    torch.testing.assert_close(padded[:3], F.pad(expected, (0, 1)), atol=1e-4, rtol=0)


@given(st.integers(0, 999), st.integers(1, 7), st.sampled_from([0, 1, 9]), st.sampled_from(["prob", "equal"]))
def test_masking_leaves_weights_that_sum_to_one_and_lowers_no_survivor(seed, count, sharpness, rule):
    context = directions(count, 4, seed=seed)
    weights = cross_attention(directions(3, 4, seed=seed + 1) @ context.T, mask(3), mask(count), sharpness)
    masked = masked_weights(weights, context @ context.T, mask(count), MaskedAttentionConfig(mask=rule))
    assert masked.sum(1).tolist() == pytest.approx([1] * 3)
    assert ((masked == 0) | (masked >= weights - 1e-6)).all()


def test_a_relation_can_flip_the_mask_in_arrays_and_in_tensors():
    weights, alone = np.array([[0.7, 0.2, 0.1]]), np.eye(3)
    related = np.array([[1, 0, 0], [1, 0, 0], [0, 0, 1.0]])
    for convert in (np.asarray, torch.tensor):
        kept = [
            focus(convert(weights), convert(relations), convert(np.ones((1, 3), bool)), support, "equal").tolist()
            for relations, support in ((alone, 0.5), (related, 0.5), (related, 0))
        ]
        assert kept == [[[True, False, False]], [[True, True, False]], [[True, False, False]]]


def test_without_its_mask_the_score_is_scans():
    words, regions = directions(3, 32), directions(5, 32, seed=1)

    def scan(queries, context, sharpness):
        weights = cross_attention(queries @ context.T, mask(len(queries)), mask(len(context)), sharpness)
        return F.cosine_similarity(queries, weights @ context).mean()

    tile = words[None, None], mask(1, 1, 3), regions[None], mask(1, 5)
    expected = float(scan(words, regions, 9) + scan(regions, words, 4))
    assert float(built("masked-attention", mask="off").similarity(*tile)) == pytest.approx(expected, abs=1e-5)
    assert float(built("masked-attention").similarity(*tile)) != pytest.approx(expected, abs=1e-3)


def test_block_cosines():
    first, second = directions(2, 12)
    assert float(block_cosines(first, second, 1)) == pytest.approx(float(first @ second))
    changed = block_cosines(first, second.index_fill(0, torch.tensor([4]), 1), 4) != block_cosines(first, second, 4)
    assert changed.tolist() == [False, True, False, False]
    with pytest.raises(InputError, match="width must be a multiple of blocks; got 32 and 5"):
        preset("similarity-transformer", blocks=5)


def test_the_transformer_passes_messages_to_the_output():
    vectors = torch.rand(1, 4, 4, requires_grad=True)
    built("similarity-transformer").reasoning.reason(vectors, torch.tensor([[True] * 3 + [False]]))[0, 0].backward()
    assert (vectors.grad[0].abs().sum(1) > 0).tolist() == [True, True, True, False]


def test_without_graph_layers_it_is_the_similarity_transformer():
    pictures = scenes(1, 2)
    expected = scores(built("similarity-transformer"), pictures)
    assert scores(built("relation-aware", graph_layers=0), pictures) == pytest.approx(expected)


@pytest.mark.parametrize("neighbours", [0, 3])
def test_the_graph_reads_neighbours_and_boxes_but_not_their_order(neighbours):
    model, [scene] = built("relation-aware", neighbours=neighbours), scenes(1)
    moved = replace(scene, boxes=scene.boxes[::-1])
    shuffled = replace(moved, features=scene.features[::-1])
    same, reordered, rearranged = scores(model, [scene, shuffled, moved]).T
    assert reordered == pytest.approx(same, abs=1e-5) and rearranged != pytest.approx(same, abs=1e-5)
    other = replace(scene, features=np.vstack([scene.features[:1], -scene.features[1:]]))
    nodes = model.encode_scenes([scene, other]).fragments[:, 1]
    assert not torch.allclose(*nodes)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 4)), min_size=1), st.integers(1, 4))
def test_tiles_hold_every_pair(pairs, size):
    images, sentences, indices = tiles(torch.tensor(pairs), size)
    assert list(zip(sentences.flatten()[indices].tolist(), images[indices // size].tolist(), strict=True)) == pairs


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("which", ["small", "paper"])
def test_a_pairs_score_does_not_depend_on_the_others(name, which, monkeypatch):
    model, pictures = built(name, which), scenes(0, 1, "empty", 3)
    together = scores(model, pictures)
    some = np.array([[4, 3], [1, 0], [1, 2], [0, 3], [3, 1], [1, 0]])
    assert model.match(TEXTS, pictures, some, STORE.phrases) == pytest.approx(together[tuple(some.T)], abs=1e-4)
    for module, constant in ((retrieval, "TEXT_BATCH"), (retrieval, "SCENE_BATCH"), (tiling, "TILE")):
        monkeypatch.setattr(module, constant, 2)
    monkeypatch.setitem(tiling.PAIR_BATCH, "cpu", 2)
    assert scores(model, pictures) == pytest.approx(together, abs=1e-4)


@pytest.mark.parametrize("name", FINE)
def test_a_word_starts_out_attending_to_what_it_names(name):
    kind, config = architecture(name), preset(name).config
    rows = [CaptionRow(Path(f"{number}.png"), ("red blue green dog ball chair",)) for number in range(1, 4)]
    torch.manual_seed(0)
    model = kind(config, kind.build_spec(config, rows, STORE))
    begin(model, rows, STORE)
    [scene] = scenes(1)
    found = model.eval().attended("a ball by the unheard chair", scene, STORE.phrases)
    assert [(word, scene.labels[region]) for word, region, _ in found] == [("ball", "ball"), ("chair", "chair")]


class UnalignedFeatureStore(DistinctFeatureStore):
    """Features of another width, in a space of their own."""

    pipeline = Pipeline(features="toy")
    mixing = np.random.default_rng(0).normal(size=(32, 48)).astype(np.float32)

    def scene(self, image):
        scene = super().scene(image)
        return replace(
            scene, vector=l2_normalise(scene.vector @ self.mixing), features=l2_normalise(scene.features @ self.mixing)
        )


@pytest.mark.parametrize(("name", "which"), [(name, "small") for name in CASES] + [("masked-attention", "paper")])
def test_it_learns_from_scratch_on_unaligned_features(name, which, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "draw_curve", lambda *_: None)
    rows = matching_rows([0, 1, 2])
    changes = {"epochs": 30 if which == "small" else 15, "validate_every": 30, "learning_rate": 0.02, "dropout": 0}
    report = fit(name, preset(name, which, precision="fp32", **changes), rows, rows, UnalignedFeatureStore(), tmp_path)
    assert report.best["text_to_image_r@1"] == 100


def test_reranking_orders_only_each_querys_own_shortlist():
    first = np.array([[3, 2, 1], [0, 5, 4], [6, 7, 8]], np.float32)
    by_text, by_image = rerank_both_ways(first, 2, lambda pairs: -first[tuple(pairs.T)])
    assert np.argsort(-by_text).tolist() == [[1, 0, 2], [2, 1, 0], [1, 2, 0]]
    assert np.argsort(-by_image.T).tolist() == [[0, 2, 1], [1, 2, 0], [1, 2, 0]]
