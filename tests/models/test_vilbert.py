import logging
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import foveal
from foveal.answers import Question
from foveal.boxes import iou
from foveal.data.write import write_jsonl
from foveal.errors import InputError, ModelError
from foveal.models.base import collate
from foveal.models.vilbert.config import PRESETS, VilbertConfig
from foveal.models.vilbert.examples import MASK, SPECIAL, Processor, class_probs
from foveal.models.vilbert.model import Vilbert
from foveal.models.vilbert.negatives import fit_residual_weight
from foveal.training import loop
from foveal.training.fit import fit
from foveal.training.run import read_run

from support.feature_files import BOXES, LOOKS, WORDS, tsv_line
from support.toy import ToyFeatureStore, begin, expression_rows
from support.toy_vilbert import PAINTS, TINY, PaintFeatureStore, paint_captions, paint_questions, shown

STORE = PaintFeatureStore()
CAPTIONS = paint_captions(range(6))
PAIRING = Processor(VilbertConfig(max_tokens=8), (*SPECIAL, "a", "dog", "##s", "[", "]", "mask"))


def preset(rows, fresh=True, which="small", **changes):
    return Vilbert.resolve_preset(PRESETS[which].changed(TINY | changes), rows, changes, fresh)


def prepared(rows=CAPTIONS, which="small", **changes):
    config = preset(rows, which=which, **changes).config
    torch.manual_seed(0)
    model = Vilbert(config, Vilbert.build_spec(config, rows, STORE))
    examples = begin(model, rows, STORE)
    return model.eval(), collate(list(examples))


@torch.no_grad()
def fuse(model, batch, maps=None):
    texts = model.streams.encode_text(batch.tokens[:, 0], batch.segments[:, 0], batch.token_mask[:, 0])
    return model.streams(texts, model.streams.embed_image(batch.features, batch.locations, batch.region_mask), maps)


def trained(out, rows, feature_store=STORE, start=None, **changes):
    settings = {"epochs": 1000, "max_steps": 40, "validate_every": 1000, "learning_rate": 0.005, "precision": "fp32"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "draw_curve", lambda *_: None)
        chosen = preset(rows, start is None, **settings | changes)
        fit("vilbert", chosen, rows, rows, feature_store, out, start=start)
    return read_run(out)


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("pretrained"), paint_captions(range(24)), max_steps=160, batch_size=32)


@pytest.mark.parametrize("exchanges", [0, 1, 2])
def test_the_streams_meet_only_in_co_attention(exchanges):
    model, batch = prepared(exchanges=exchanges)
    features, tokens = batch.features.clone(), batch.tokens.clone()
    features[:, 1] *= -1
    tokens[:, 0, 1] = model.processor.ids[MASK]
    before = fuse(model, batch)
    assert fuse(model, batch._replace(features=features)).words.equal(before.words) == (not exchanges)
    assert fuse(model, batch._replace(tokens=tokens)).regions.equal(before.regions) == (not exchanges)


def test_co_attention_maps_sum_to_one_and_skip_padding():
    model, batch = prepared(exchanges=2)
    maps, words, regions = [], batch.token_mask[:, 0], batch.region_mask
    fused = fuse(model, batch, maps)
    assert len(maps) == 2 and fused.words.shape[-1] != fused.regions.shape[-1]
    assert not words.all() and not regions.all()
    for layer in maps:
        for weights, queries, keys in zip(layer, (regions, words), (words, regions), strict=True):
            assert weights.shape == (*queries.shape, keys.shape[1])
            torch.testing.assert_close(weights.sum(-1), torch.ones(queries.shape))
            assert not (weights * ~keys[:, None]).any()


@pytest.mark.parametrize("which", ["small", "paper"])
def test_regions_have_no_order(which):
    model, batch = prepared(paint_captions([2, 5]), which)
    order = [0, 3, 1, 2]
    shuffled = fuse(model, batch._replace(features=batch.features[:, order], locations=batch.locations[:, order]))
    fused = fuse(model, batch)
    torch.testing.assert_close(shuffled.regions, fused.regions[:, order])
    torch.testing.assert_close(shuffled.joint, fused.joint)


def test_masked_losses_read_only_chosen_positions_and_are_zero_with_none():
    model, batch = prepared()
    heads, fused, tokens = model.pretraining, fuse(model, batch), batch.tokens[:, 0]
    words, regions = heads.sample_word_mask(batch, 0.5), heads.sample_region_mask(batch)

    def losses(tokens, shares, words=words, regions=regions):
        word_loss = heads.word_loss(model.streams, fused.words, tokens, words)
        return word_loss.item(), heads.region_loss(fused.regions, shares, regions).item()

    def changed(words, regions):
        return tokens.masked_fill(words, 5), torch.where(regions[..., None], batch.target.roll(1, -1), batch.target)

    before = losses(tokens, batch.target)
    assert losses(*changed(~words, ~regions)) == before
    assert all(np.not_equal(losses(*changed(words, regions)), before))
    assert losses(tokens, batch.target, words & False, regions & False) == (0, 0)


def test_what_is_chosen_and_what_becomes_of_it():
    model, batch = prepared(masked_regions=0.999)
    heads, ids = model.pretraining, model.processor.ids
    assert heads.sample_word_mask(batch, 1).equal(batch.tokens[:, 0] >= len(SPECIAL))
    assert heads.sample_region_mask(batch).equal(batch.region_mask & (torch.arange(4) > 0))
    tokens = torch.full((20000,), 5)
    assert heads.corrupt(tokens, tokens != 5).equal(tokens)
    after, others = heads.corrupt(tokens, tokens == 5), int(heads.predictable.sum())
    shares = [(after == piece).float().mean().item() for piece in (ids[MASK], 5)]
    assert shares == pytest.approx([0.8, 0.1 + 0.1 / others], abs=0.01)


def test_a_hidden_region_keeps_its_box_and_does_not_leak_through_the_mean():
    model, batch = prepared(which="paper")
    hidden = (torch.arange(4) == 1).expand_as(batch.region_mask)

    def seen(features=batch.features, locations=batch.locations):
        return model.streams.embed_image(features, locations, batch.region_mask, hidden).states

    assert seen(features=batch.features + hidden[..., None]).equal(seen())
    assert not seen(locations=batch.locations + hidden[..., None]).equal(seen())


def test_a_masked_colour_is_recovered_only_with_the_right_image(pretrained):
    model, numbers = pretrained.load(), range(100, 132)
    batch = collate(
        list(model.examples([replace(r, captions=r.captions[:1]) for r in paint_captions(numbers)], STORE, False))
    )
    tokens = batch.tokens[:, 0]
    chosen = (torch.arange(tokens.shape[1]) == 2).expand_as(tokens)
    assert {model.spec.vocabulary.words[token] for token in tokens[chosen]} == set(PAINTS)
    texts = model.streams.encode_text(
        tokens.masked_fill(chosen, model.processor.ids[MASK]), batch.segments[:, 0], batch.token_mask[:, 0]
    )
    images = model.streams.embed_image(batch.features, batch.locations, batch.region_mask)
    right, wrong = (
        model.pretraining.count_correct(model.streams, texts, images.take(order), tokens, chosen) / len(tokens)
        for order in (torch.arange(32), torch.tensor(np.random.default_rng(0).permutation(32)))
    )
    assert right >= 0.95 and wrong <= 0.45


def test_a_pretrained_run_ranks_scenes_with_no_fine_tuning(pretrained, monkeypatch):
    assert pretrained.task == "search"
    model, scenes = pretrained.load(), STORE.scenes([*(Path(f"{n}.png") for n in range(104, 112)), Path("empty.png")])
    texts = ["a {} {}".format(*shown(number)) for number in range(8)]
    pairs = np.random.default_rng(0).permutation(np.argwhere(np.ones((8, 9))))
    logits = model.match(texts, scenes, pairs, None)
    table = np.zeros((8, 9))
    table[*pairs.T] = logits
    assert (table[:, :8].argmax(1) == np.arange(8)).mean() > 0.7
    monkeypatch.setattr("foveal.models.vilbert.model.SERVING_BATCH", 5)
    np.testing.assert_allclose(model.match(texts, scenes, pairs, None), logits, atol=1e-4)
    assert model.match(texts, scenes, pairs[:0], None).shape == (0,)


def test_the_residual_earns_its_weight_on_held_out_captions(pretrained):
    class Unaligned(PaintFeatureStore):
        def phrases(self, texts):
            return np.zeros_like(super().phrases(texts))

    class Noise:
        def match(self, texts, scenes, pairs, encode):
            return np.random.default_rng(0).normal(0, 2, len(pairs))

    rows, model = paint_captions(range(40, 48)), pretrained.load()
    assert fit_residual_weight(model, rows, Unaligned()) > 0.2 > 0.05 > fit_residual_weight(Noise(), rows, STORE)
    assert model.residual_weight == pytest.approx(fit_residual_weight(model, paint_captions(range(24)), STORE))
    assert model.residual_weight != pytest.approx(model.config.residual_weight)


def test_the_data_chooses_the_objective():
    plain, with_choices = paint_questions([0]), paint_questions([0], True)
    for rows, fresh, changes, objective in [
        (CAPTIONS, True, {}, "pretrain"),
        (CAPTIONS, False, {}, "retrieval"),
        (CAPTIONS, True, {"objective": "retrieval"}, "retrieval"),
        (CAPTIONS, False, {"objective": "pretrain"}, "pretrain"),
        (plain, False, {}, "questions"),
        (with_choices, False, {}, "choices"),
        (plain + with_choices, False, {}, "questions"),
        (plain + with_choices, False, {"objective": "choices"}, "choices"),
        (expression_rows([0]), False, {}, "grounding"),
    ]:
        chosen = preset(rows, fresh, **changes)
        assert [chosen.config.objective] == list(chosen.stages) == [objective]
    with pytest.raises(InputError, match="objective=choices does not suit this data, which is for questions"):
        preset(plain, objective="choices")


@pytest.mark.parametrize("with_choices", [False, True])
def test_it_is_fine_tuned_to_answer(pretrained, tmp_path, with_choices):
    run = trained(tmp_path, paint_questions(range(24), with_choices), start=pretrained, max_steps=60, batch_size=16)
    assert run.task == "ask" and run.spec.vocabulary == pretrained.spec.vocabulary
    rows = paint_questions(range(100, 108), True)
    questions = [Question.of(rows[0]), *(Question.of(row, with_choices) for row in rows)]
    with torch.no_grad():
        unaided, *answers = run.load().answer(questions, STORE)
    assert [answer.text for answer in answers] == [row.answers[0] for row in rows]
    assert all(0 < answer.score <= 1 and answer.evidence[0].box for answer in answers)
    assert "needs choices" in unaided.note if with_choices else unaided.text == answers[0].text


@pytest.mark.parametrize("head", ["linear", "joint"])
def test_it_is_fine_tuned_to_ground(tmp_path, head):
    feature_store = ToyFeatureStore()
    run = trained(
        tmp_path, expression_rows(range(24), ["colour"]), feature_store, max_steps=100, batch_size=16, region_head=head
    )
    model = read_run(tmp_path, "ground").load()
    for row in expression_rows(range(100, 104), ["colour"]):
        scene = feature_store.scene(row.image)
        [found] = model.locate(scene, [row.expression])
        assert model.processor.boxes(scene)[found.probs.argmax()] == pytest.approx(row.box, abs=0.1)
        assert [word for word, _ in found.words] == row.expression.split()
    with pytest.raises(ModelError, match="not `foveal search`"):
        read_run(run.folder, "search")


def test_retrieval_starts_as_the_alignment_head_and_has_no_true_negative(pretrained):
    earlier = pretrained.load()
    model = Vilbert(replace(earlier.config, objective="retrieval"), earlier.spec).eval()
    model.inherit(earlier)
    batch = collate(list(model.examples(paint_captions(range(8)), STORE, False)))
    assert model(batch).equal(earlier(batch))
    assert model.validate([batch])["accuracy"] > 75
    alone = collate(list(model.examples(CAPTIONS[:1], STORE, True)))
    assert model.loss(alone, "retrieval") == 0 < model.loss(batch, "retrieval")


def test_class_shares_keep_the_detectors_confidence():
    scene = replace(STORE.scene(Path("2.png")), labels=("ball", "chair", None), scores=np.float32([0.7, 0.9, 0]))
    shares = class_probs(scene, STORE.class_names, STORE.class_vectors)
    np.testing.assert_allclose(shares, [[0, 0, 0, 0], [0.3, 0.7, 0, 0], [0, 0, 1, 0], [0, 0, 1, 0]], atol=1e-3)
    assert class_probs(scene, (), None).tolist() == [[0]] * 4


@given(st.text(st.characters(codec=None) | st.sampled_from("a dog[MASK]")).filter(str.split))
def test_any_text_becomes_pieces_between_the_two_marks(text):
    [tokens], _, mask = PAIRING.words([(text + " [MASK] [SEP]", None)])
    assert mask.all() and len(tokens) <= 8
    assert [SPECIAL[token] for token in tokens if 1 != token < len(SPECIAL)] == ["[CLS]", "[SEP]"]


def test_a_long_question_is_cut_with_a_notice_and_keeps_its_option(caplog):
    text = ("a " * 200, "Dogs")
    with caplog.at_level(logging.WARNING, "foveal"):
        PAIRING.check([text])
    assert "the text was cut to 8 word pieces" in caplog.text
    assert PAIRING.encode(text).tokens == ["[CLS]", "a", "a", "a", "[SEP]", "dog", "##s", "[SEP]"]


def save_bert(folder, words):
    from transformers import BertConfig, BertModel

    pieces = [*words, *SPECIAL]
    sizes = {"hidden_size": 20, "num_hidden_layers": 3, "num_attention_heads": 5, "intermediate_size": 28}
    bert = BertModel(BertConfig(vocab_size=len(pieces), **sizes)).eval()
    for parameter in bert.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    bert.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n")
    return bert


def test_the_text_stream_starts_as_bert_and_a_run_needs_it_no_more(tmp_path):
    folder = tmp_path / "bert"
    bert = save_bert(folder, ["a", "there", "is", "dog", "ball", "what", *PAINTS])
    model, batch = prepared(paint_questions(range(4), True), bert=str(folder), text_layers=3, exchanges=0)
    tokens, segments, mask = (field[:, 0] for field in batch[:3])
    expected = bert(tokens, attention_mask=mask, token_type_ids=segments).last_hidden_state
    torch.testing.assert_close(fuse(model, batch).words[mask], expected[mask], atol=1e-4, rtol=1e-4)
    with pytest.raises(InputError, match=r"text_layers is 4, but .* has only 3"):
        preset(CAPTIONS, bert=str(folder), text_layers=4)

    run = trained(tmp_path / "run", CAPTIONS, bert=str(folder), frozen_layers=1, max_steps=2)
    folder.rename(tmp_path / "gone")
    layers = run.load().streams.bert.layers
    same = [layers[n].fc1.weight.equal(bert.encoder.layer[n].intermediate.dense.weight) for n in range(2)]
    assert same == [True, False]


@pytest.mark.weights
def test_it_pretrains_and_grounds_on_precomputed_features(tmp_path):
    (tmp_path / "features").mkdir()
    (tmp_path / "features" / "all.tsv").write_text("".join(tsv_line(n, LOOKS[n]) + "\n" for n in range(2)))
    data = {
        "pretrained": [{"image": f"{n}.jpg", "caption": text} for n, text in enumerate(["a dog", "a cat"])],
        "ground": [{"image": "0.jpg", "expression": f"the {WORDS[n]}", "box": BOXES[n].tolist()} for n in (0, 1)],
    }
    start, settings = None, TINY | {"epochs": 25, "validate_every": 25, "learning_rate": 0.005}
    for name, rows in data.items():
        write_jsonl(tmp_path / "rows.jsonl", rows)
        given = {"data": tmp_path / "rows.jsonl", "images": tmp_path / "features"}
        start = foveal.train("vilbert", out=tmp_path / name, start=start, settings=settings, **given).run
    assert foveal.evaluate("ground", model=start, training_images=True, **given)["Acc@0.5"] == 100


@pytest.mark.weights
def test_the_commands_pretrain_fine_tune_and_serve(cli, photo_folder, tmp_path):
    cat, cup = photo_folder / "chelsea.png", photo_folder / "coffee.png"
    box = foveal.scene(cup).boxes[foveal.scene(cup).labels.index("cup")].tolist()
    data = {
        "pretrained": [{"image": cat, "caption": "a cat"}, {"image": cup, "caption": "a cup of coffee"}],
        "ask": [{"image": path, "question": "what is it?", "answer": path.stem} for path in (cat, cup)],
        "ground": [{"image": cup, "expression": "the cup", "box": box}],
    }
    for name, rows in data.items():
        write_jsonl(tmp_path / "rows.jsonl", rows)
        start = [] if name == "pretrained" else ["--from", tmp_path / "pretrained"]
        brief = ["--set", f"epochs={15 if start else 1}", "--set", "validate_every=15"]
        done = cli("train", "vilbert", tmp_path / "rows.jsonl", "--out", tmp_path / name, *brief, *start)
        assert done.returncode == 0, done.stderr

    library = foveal.Library(photo_folder)
    library.update()
    residual = library.search("a cup of coffee", model=tmp_path / "pretrained", min_score=0)
    assert Path(residual[0].path).name == cup.name  # a run that knows two images leans on the first stage
    config = shutil.copytree(tmp_path / "pretrained", tmp_path / "alone") / "config.json"
    config.write_text(config.read_text().replace('"residual_weight": 0.3,', ""))  # as an older run has it
    hits = library.search("a cup of coffee", model=tmp_path / "alone", min_score=0)
    scenes, pairs = [foveal.scene(hit.path) for hit in hits], np.argwhere(np.ones((1, 5)))
    log_odds = read_run(tmp_path / "pretrained").load().match(["a cup of coffee"], scenes, pairs, None)
    assert [hit.score for hit in hits] == pytest.approx(1 / (1 + np.exp(-log_odds)), abs=0.01)
    assert foveal.ask(cat, "what is it?", model=tmp_path / "ask").text == "chelsea"
    [best, *_] = foveal.ground(cup, "the cup", model=tmp_path / "ground", draw=tmp_path / "cup.png")
    assert iou(best.box, box) > 0.5 and "co-attention" in best.explain()[0] and (tmp_path / "cup.png").is_file()
    assert foveal.ground(cup, "the excavator", model=tmp_path / "ground") == []
    report = foveal.evaluate("ground", tmp_path / "rows.jsonl", model=tmp_path / "ground", training_images=True)
    assert report["Acc@0.5"] == 100
    refused = cli("ground", cup, "the cup", "--model", tmp_path / "pretrained")
    assert refused.returncode == 2 and "not `foveal ground`" in refused.stderr
