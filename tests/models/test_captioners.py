"""The defining properties of Up-Down, FineFormer and their two losses, on small networks with random weights."""

import dataclasses
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from foveal.data.rows import CaptionRow
from foveal.errors import InputError
from foveal.models.base import collate
from foveal.models.captioning.base import CROSS_ENTROPY, SELF_CRITICAL
from foveal.models.captioning.fineformer import FineFormer, FineFormerConfig, SoftForeground
from foveal.models.captioning.updown import UpDownCaptioner, UpDownConfig, lstm
from foveal.nn import decoding
from foveal.nn.decoding import DecoderState
from foveal.nn.geometry import embed_pairs, relative_offsets
from foveal.scenes import Scene, l2_normalise
from foveal.text.vocabulary import END, PAD, START, UNKNOWN

from support.toy import begin

D, WIDTH, HEADS = 12, 16, 2
CAPTIONS = [
    ("A dog runs.", "A brown dog runs with a ball."),
    ("A man's cat sleeps on a red mat in the sun.",),
    ("Two girls play.", "Girls play with a ball.", "Two girls."),
]
ROWS = [CaptionRow(Path(str(index)), captions) for index, captions in enumerate(CAPTIONS)]
both = pytest.mark.parametrize("kind", [FineFormer, UpDownCaptioner])


def scene(path):
    generator, count = np.random.default_rng(int(path.name)), (5, 0, 3)[int(path.name)]
    vectors = l2_normalise(generator.standard_normal((count + 1, D), dtype=np.float32))
    corners = generator.uniform(5, 50, (count, 2, 2)).cumsum(axis=1).reshape(count, 4).astype(np.float32)
    return Scene((100, 100), vectors[0], corners, (None,) * count, np.zeros(count, np.float32), vectors[1:])


STORE = SimpleNamespace(scene=scene, scenes=lambda paths: [*map(scene, paths)])


def build(kind, rows=ROWS, config=None, **changes):
    """A model in eval mode, and a batch with padded regions, captions and words."""
    small = {
        FineFormer: FineFormerConfig(width=WIDTH, heads=HEADS, feed_forward=24, encoder_layers=2),
        UpDownCaptioner: UpDownConfig(width=WIDTH, region_width=10, attention_width=8),
    }
    config = dataclasses.replace(config or small[kind], **changes)
    torch.manual_seed(0)
    model = kind(config, kind.build_spec(config, rows, STORE)).eval()
    examples = begin(model, rows, STORE)
    return model, collate(examples)


def randomise(module):
    for parameter in module.parameters():
        parameter.data.normal_(std=0.3)


def trained_gates(**changes):
    model, batch = build(FineFormer, **changes)
    for layer in model.encoder:
        randomise(layer.gate)
    return model, batch


def regions(batch):
    return torch.randn(*batch.mask.shape, WIDTH)


def same(first, second, atol=1e-4):
    return torch.allclose(first, second, atol=atol)


@both
def test_cached_steps_give_the_teacher_forced_logits_and_proper_attention(kind):
    model, batch = build(kind)
    expected, state = model(batch), model.init_state(batch)
    words, attentions = torch.full_like(batch.tokens[..., 0], START), []
    for position in range(batch.tokens.shape[-1]):
        logits, attention, state = model.step(state, words)
        words = batch.tokens[..., position]
        assert same(logits[words != PAD], expected[:, :, position][words != PAD])
        assert same(attention.sum(dim=-1), torch.ones(()))
        assert not (attention * ~batch.mask[:, None]).any()
        attentions.append(attention)
    assert not same(attentions[0], attentions[1], atol=1e-6)


@both
def test_the_order_of_regions_does_not_matter(kind):
    model, batch = build(kind)
    order = [0, 4, 2, 5, 1, 3]
    shuffled = batch._replace(features=batch.features[:, order], boxes=batch.boxes[:, order], mask=batch.mask[:, order])
    assert same(model(shuffled), model(batch))


@both
def test_logits_do_not_depend_on_later_words_or_on_other_captions(kind):
    model, batch = build(kind)
    tokens = batch.tokens.clone()
    tokens[0, 1, 3] = UNKNOWN
    before, after = model(batch), model(batch._replace(tokens=tokens))
    assert same(after[0, 1, :4], before[0, 1, :4], atol=1e-6)
    assert same(after[0, 0], before[0, 0], atol=1e-6)
    assert not same(after[0, 1, 4], before[0, 1, 4])


@both
@pytest.mark.parametrize("beam", [1, 3])
def test_a_searched_caption_has_the_score_that_teacher_forcing_gives_it(kind, beam):
    model, batch = build(kind, max_words=8, length_power=2)
    for row, caption in zip(ROWS, model.beam_search(batch, beam), strict=True):
        alone = collate([model.example(scene(row.image), [model.spec.vocabulary.decode(caption.words)])])
        nll = F.cross_entropy(model(alone)[0, 0], alone.tokens[0, 0])
        assert caption.score == pytest.approx(math.exp(-nll.item()), rel=1e-4)


def test_the_lstm_is_pytorchs():
    reference = torch.nn.LSTMCell(3, 4)
    inputs, output, cell = torch.randn(2, 3), torch.randn(2, 4), torch.randn(2, 4)
    gates = F.linear(inputs, reference.weight_ih, reference.bias_ih)
    gates = gates + F.linear(output, reference.weight_hh, reference.bias_hh)
    ours = lstm(gates.unflatten(1, (4, 4))[:, [0, 1, 3, 2]].flatten(1), cell)
    assert all(map(same, ours, reference(inputs, (output, cell))))


def test_up_downs_language_lstm_steers_the_next_attention():
    model, batch = build(UpDownCaptioner)
    words = batch.tokens[..., 0]
    _, _, state = model.step(model.init_state(batch), words)
    h_att, c_att, h_lang, c_lang = state.past
    nudged = DecoderState(state.shared, (h_att, c_att, h_lang + 1, c_lang))
    assert not same(model.step(nudged, words)[1], model.step(state, words)[1])


def test_offsets_and_their_sinusoids_match_a_worked_example():
    boxes = torch.tensor([[[0, 0, 0.2, 0.4], [0.3, 0.1, 0.7, 0.3]]])
    offsets = [math.log(value) for value in (0.4 / 0.2, 1e-3, 0.2 / 0.4, 0.4 / 0.2)]
    assert relative_offsets(boxes)[0, 0, 1].tolist() == pytest.approx(offsets, abs=1e-5)
    sinusoids = [wave(100 * d / 1000 ** (k / 8)) for d in offsets for wave in (math.sin, math.cos) for k in range(8)]
    assert embed_pairs(boxes)[0, 0, 1].tolist() == pytest.approx(sinusoids, abs=1e-3)
    assert embed_pairs(torch.zeros(1, 2, 4)).isfinite().all()


@pytest.mark.parametrize("relations", ["fixed", "one-sided", "two-sided"])
def test_even_gates_give_geometry_attention(relations):
    model, batch = build(FineFormer, relations=relations, asfa=False)
    layer, inputs, pairs = model.encoder[0], regions(batch), embed_pairs(batch.boxes)
    randomise(layer.geometry)
    queries, keys, _ = layer.query_key_value(inputs).view(3, 6, 3, HEADS, -1).unbind(dim=2)
    appearance = torch.einsum("bihc,bjhc->bhij", queries, keys) / math.sqrt(WIDTH / HEADS)
    affinity = layer.geometry.affinity(pairs).relu().clamp(min=1e-6).permute(0, 3, 1, 2)
    expected = affinity * appearance.exp() * batch.mask[:, None, None]
    assert same(layer.attend(inputs, pairs, batch.mask)[0], expected / expected.sum(dim=-1, keepdim=True))


@pytest.mark.parametrize("relations", ["plain", "two-sided"])
def test_boxes_have_no_effect_without_geometry_or_with_gates_at_one(relations):
    model, batch = build(FineFormer, relations=relations)
    for layer in model.encoder:
        if layer.gate:
            layer.gate.query.bias.data.fill_(50)
    assert torch.equal(model(batch._replace(boxes=torch.rand_like(batch.boxes))), model(batch))


def test_gates_at_zero_still_shut_out_padding():
    model, batch = build(FineFormer)
    model.encoder[0].gate.query.bias.data.fill_(-200)
    weights, _ = model.encoder[0].attend(regions(batch), embed_pairs(batch.boxes), batch.mask)
    assert same((weights * batch.mask[:, None, None]).sum(dim=-1), torch.ones(()))


@pytest.mark.parametrize(("relations", "constant"), [("one-sided", True), ("two-sided", False)])
def test_only_a_two_sided_gate_varies_along_a_row(relations, constant):
    model, batch = trained_gates(relations=relations)
    gates = model.encoder[0].gate(regions(batch), batch.mask).expand(3, HEADS, 6, 6)
    assert same(gates, gates[..., :1]) == constant
    assert not same(gates, gates[..., :1, :])


def test_foreground_weights_use_the_whole_image():
    torch.manual_seed(0)
    layer, inputs, mask = SoftForeground(WIDTH), torch.randn(1, 4, WIDTH), torch.tensor([[True, True, True, False]])
    changed = inputs.clone()
    changed[0, 2] += 3
    before, after = layer.weights(inputs, mask)[0], layer.weights(changed, mask)[0]
    assert not same(before[0] / before[1], after[0] / after[1], atol=1e-3)
    assert before[3] == 0
    assert same(layer(inputs, mask)[0], inputs[0] * (1 + 3 * before[:, None]) / 2)
    layer.attention.score.weight.data.zero_()
    assert same(layer(inputs, mask)[mask], inputs[mask])


def test_the_foreground_scales_survive_the_encoders_norms():
    model, batch = build(FineFormer)
    before = model(batch)
    randomise(model.foreground)
    assert not same(model(batch), before, atol=1e-3)


def test_only_the_boxes_relative_positions_matter():
    model, batch = trained_gates()
    for layer in model.encoder:
        layer.geometry.affinity.weight.data *= 4
    moved = batch.boxes.clone()
    moved[0, 2] += 0.2
    assert same(model(batch._replace(boxes=batch.boxes * 3 + torch.tensor([0.5, -0.25] * 2))), model(batch), atol=1e-3)
    assert not same(model(batch._replace(boxes=moved)), model(batch), atol=1e-3)


def test_the_paper_presets_have_the_published_sizes():
    former, updown = FineFormer.presets["paper"].config, UpDownCaptioner.presets["paper"].config
    with torch.device("meta"):
        spec = FineFormer.build_spec(former, ROWS, STORE)
        model, lstms = FineFormer(former, spec), UpDownCaptioner(updown, spec)
    assert (len(model.encoder), len(model.decoder), model.encoder[0].heads) == (6, 6, 8)
    assert model.encoder[0].feed_forward[0].weight.shape == (2048, 512)
    assert lstms.language_gates.weight.shape == (4000, D + 2000)
    assert lstms.attention.key.weight.shape == (512, D)


@both
def test_cross_entropy_counts_the_end_token_and_no_padding(kind):
    model, batch = build(kind, label_smoothing=0)
    assert batch.tokens[0, 0, :5].tolist() == [*model.spec.vocabulary.encode(["a", "dog", "runs"]), END, PAD]
    total = F.cross_entropy(model(batch).flatten(0, 2), batch.tokens.flatten(), ignore_index=PAD, reduction="sum")
    assert same(model.loss(batch, CROSS_ENTROPY), total / 6)


@both
@pytest.mark.parametrize("baseline", ["mean", "greedy"])
def test_equal_rewards_give_no_gradient(kind, baseline):
    model, batch = build(kind, baseline=baseline, max_words=5)
    model.reward = SimpleNamespace(score=lambda captions, *_, **__: np.full(len(captions), 0.75))
    model.train().loss(batch, SELF_CRITICAL).backward()
    assert model.training
    assert not any(parameter.grad.any() for parameter in model.parameters())


@both
def test_a_step_makes_a_sample_that_beat_the_baseline_likelier(kind):
    model, batch = build(kind, max_words=6)
    tokens = decoding.sample(model.step, model.init_state(batch), model.constraints, 1)

    def log_probability():
        logits = model(batch._replace(tokens=tokens))[0, 0].masked_fill(model.banned_tokens, -1e9)
        return -F.cross_entropy(logits, tokens[0, 0], ignore_index=PAD, reduction="sum")

    before, advantages = log_probability(), torch.tensor([[1.0], [0], [0]], requires_grad=True)
    model.policy_loss(model.init_state(batch), tokens, advantages).backward()
    torch.optim.SGD(model.parameters(), 1e-3).step()
    assert log_probability() > before
    assert advantages.grad is None


@both
def test_tokens_after_the_end_do_not_affect_the_policy_loss(kind):
    model, batch = build(kind)
    noisy = torch.where(batch.tokens == PAD, 5, batch.tokens)[:, :1]
    losses = [model.policy_loss(model.init_state(batch), t, torch.ones(3, 1)) for t in (batch.tokens[:, :1], noisy)]
    assert same(*losses)


@both
@pytest.mark.parametrize("baseline", ["mean", "greedy"])
def test_self_critical_training_alone_raises_cider(kind, baseline):
    model, batch = build(kind, baseline=baseline, max_words=7, samples=16)

    def reward():
        tokens = decoding.sample(model.step, model.init_state(batch), model.constraints, 50)
        return model.rewards(tokens.flatten(0, 1).tolist(), np.repeat(batch.row, 50)).mean()

    before, optimizer = reward(), torch.optim.Adam(model.parameters(), 2e-2)
    for _ in range(20):
        optimizer.zero_grad()
        model.loss(batch, SELF_CRITICAL).backward()
        optimizer.step()
    assert reward() > 1.25 * before


def test_the_reward_knows_the_whole_training_set_and_the_end_token():
    model, _ = build(FineFormer)
    ids = model.spec.vocabulary.encode(["a", "dog", "runs"])
    finished, cut_off = model.rewards([[*ids, END], ids], [0, 0])
    assert finished > cut_off > 0  # frequencies from this one image would make both 0


def test_the_greedy_baseline_is_decoded_without_dropout():
    model, batch = build(FineFormer, baseline="greedy", dropout=0.5, max_words=6)
    scored, reward = [], model.reward
    model.reward = SimpleNamespace(score=lambda words, *a, **k: scored.append(words) or reward.score(words, *a, **k))
    model.train().loss(batch, SELF_CRITICAL)
    assert scored[-1] == [model.spec.vocabulary.decode(c.words) for c in model.eval().beam_search(batch, beam=1)]


def test_bad_endings_are_learned_from_the_data():
    model, _ = build(FineFormer)
    vocabulary = model.spec.vocabulary
    assert model.bad_endings[vocabulary.encode(["a", "with", "the"])].all()
    assert not model.bad_endings[vocabulary.encode(["ball", "runs", "girls"])].any()
    rows = [CaptionRow(Path("0"), ("A brown dog.",))]
    begin(model, rows, STORE, fresh=False)
    assert model.bad_endings[vocabulary.encode(["a", "with", "dog", "ball"])].tolist() == [True, True, False, False]


def test_a_long_caption_is_cut_with_a_notice_and_gets_no_end_token(caplog):
    _, batch = build(FineFormer, max_words=7)
    assert batch.tokens[0, 1, 7] == END
    assert END not in batch.tokens[1]
    assert "max_words=7" in caplog.text


def test_rare_words_are_left_out_only_while_the_rest_cover_the_text():
    rows = [CaptionRow(Path("0"), ("a dog",) * 50 + ("a zebu",))]
    assert build(FineFormer, rows)[0].spec.vocabulary.words == ("a", "dog")
    assert build(FineFormer, rows, coverage=1)[0].spec.vocabulary.words == ("a", "dog", "zebu")


def test_captions_without_words_are_skipped_or_refused(caplog):
    wordless = CaptionRow(Path("1"), ("...",))
    assert build(FineFormer, [wordless, *ROWS])[1].row == [0, 1, 2]
    assert "Skipping 1 " in caplog.text
    with pytest.raises(InputError, match="no words"):
        build(FineFormer, [wordless])


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"heads": 3}, "multiple of heads"), ({"samples": 1}, "baseline=greedy"), ({"coverage": 2}, "at most 1")],
)
def test_impossible_settings_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        FineFormerConfig(**changes)


@both
@pytest.mark.parametrize(
    ("device", "preset"),
    [("cpu", "small"), *(pytest.param("cuda", preset, marks=pytest.mark.cuda) for preset in ("small", "paper"))],
)
def test_both_stages_and_search_run_in_bfloat16(kind, device, preset):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    model, _ = build(kind, config=kind.presets[preset].config if device == "cuda" else None, max_words=12)
    examples = model.examples(ROWS, STORE, True)
    expected, batch = model(collate(examples)), collate(examples, device)
    assert same(model.to(device)(batch).cpu(), expected, atol=1e-2)
    assert all(caption.words for caption in model.generate([scene(row.image) for row in ROWS]))
    with torch.autocast(device, torch.bfloat16):
        loss = model.train().loss(batch, CROSS_ENTROPY) + model.loss(batch, SELF_CRITICAL)
        assert model.eval().validate([batch])["CIDEr-D"] >= 0
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
