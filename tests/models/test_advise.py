import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from foveal.errors import InputError
from foveal.models.advise.model import Advise
from foveal.models.base import collate
from foveal.training.fit import fit
from foveal.training.run import read_json, read_run, write_json

from support import RELEASED
from support.toy import begin
from support.toy_advise import PROPS, REASONS, AdFeatureStore, ad_rows, contents, statements

STORE = AdFeatureStore()


def preset(**changes):
    return Advise.presets["small"].changed({"width": 24, "min_count": 1, "dropout": 0, **changes})


def prepared(rows=None, **changes):
    rows, config = rows or ad_rows(range(12)), preset(**changes).config
    torch.manual_seed(0)
    model = Advise(config, Advise.build_spec(config, ad_rows(range(12)), STORE))
    examples = begin(model, rows, STORE)
    return model.eval(), collate(examples)


def test_attention_sums_to_one_over_real_regions_whatever_is_ranked():
    model, batch = prepared()
    attention = model.encode(batch).attention
    torch.testing.assert_close(attention.sum(1), torch.ones(12))
    assert not batch.mask.all() and not attention[~batch.mask].any()
    assert model.encode(batch._replace(statements=batch.statements.flip(0))).attention.equal(attention)


def test_word_order_and_unknown_words_change_nothing():
    model, _ = prepared()
    texts = ["this car is risky", "risky is car this", "this zzz car is risky", "zzz"]
    cosines = model.score_statements(STORE.scene("0.png"), texts).cosines
    np.testing.assert_allclose(cosines, [cosines[0]] * 3 + [0], atol=1e-6)
    assert cosines[0] != 0


def test_with_no_weights_the_loss_is_the_two_way_triplet_loss():
    model, batch = prepared(symbol_weight=0, caption_weight=0, knowledge="none", hardest=4)
    images, texts = (part.detach().numpy() for part in model.encode(batch)[:2])
    others = lambda ad: np.delete(np.arange(12), ad)  # noqa: E731
    expected = 0
    for rivals in (lambda ad, _: texts[others(ad)].reshape(-1, 24) @ images[ad], lambda ad, t: images[others(ad)] @ t):
        hinges = [0.2 - t @ images[ad] + np.sort(rivals(ad, t))[-4:] for ad in range(12) for t in texts[ad]]
        expected += np.mean([value for value in np.concatenate(hinges) if value > 0])
    assert model.loss(batch, "embedding").item() == pytest.approx(expected, abs=1e-5)


def test_ads_without_symbols_are_left_out_of_the_symbol_terms():
    def symbol_terms(rows):
        losses = [prepared(rows, symbol_weight=w, knowledge="none") for w in (1, 0)]
        with_terms, without = (model.loss(batch, "embedding").item() for model, batch in losses)
        return with_terms - without

    rows = ad_rows(range(12))
    assert symbol_terms([replace(row, symbols=()) for row in rows]) == 0
    assert symbol_terms(rows) == pytest.approx(symbol_terms([row for row in rows if row.symbols]), abs=1e-5)
    assert symbol_terms(rows) > 0


def test_the_knowledge_branch_pulls_towards_likely_symbols_and_trains_only_confidences():
    model, batch = prepared()
    embedding = model.embedding
    nothing, first = torch.zeros(12, 2), torch.tensor([[1.0, 0]] * 12)
    plain, pulled = embedding(batch, nothing).image, embedding(batch, first).image
    assert (pulled @ embedding.symbols[0] > plain @ embedding.symbols[0]).all()
    model.loss(batch, "knowledge").backward()
    assert [name for name, weight in model.named_parameters() if weight.grad is not None] == ["embedding.theta"]
    assert embedding.theta.grad.all()
    embedding.theta.data.fill_(-torch.inf)
    assert embedding(batch, first).image.equal(plain)


def test_ranking_ignores_captions_and_annotated_symbols():
    model, batch = prepared()
    model.knowledge_on.fill_(1)
    assert model(batch).equal(model(batch._replace(captions=batch.captions[:, :0], symbols=1 - batch.symbols)))


def test_related_words_decide_where_only_the_symbol_differs(tmp_path, no_curve):
    """The classifier's variant of the branch is among the mechanisms."""
    settings = {"epochs": 10, "validate_every": 10, "batch_size": 40, "learning_rate": 0.02, "dropout": 0.1}
    settings |= {"knowledge": "words", "knowledge.epochs": 4, "knowledge.learning_rate": 0.3, "symbol_weight": 0.5}
    fit("advise", preset(**settings), ad_rows(range(400)), ad_rows(range(500, 540)), STORE, tmp_path)
    model = read_run(tmp_path).load()
    related = [[model.objects[index] for index in row.nonzero()] for row in model.related_words]
    assert related == [[PROPS[symbol]] for symbol in model.spec.labels]

    def scores():
        """How often the true statement wins, and how often its evidence is its symbol."""
        outcomes = []
        for number in range(1000, 1200):
            product, _, symbol = contents(number)
            twins = [statements(product, reason)[0] for reason in REASONS]
            evidence, true = model.score_statements(STORE.scene(f"{number}.png"), twins), list(REASONS).index(symbol)
            outcomes.append((evidence.cosines.argmax() == true, evidence.symbols[true] == (symbol,)))
        return np.mean(outcomes, axis=0)

    accuracy, cited = scores()
    model.knowledge_on.zero_()
    without, _ = scores()
    print(f"{accuracy:.1%} with the branch, {without:.1%} without")
    assert accuracy >= 0.95 and cited >= 0.95 and without < 0.7


def test_a_sweep_of_format_1_opens_as_the_network_that_it_chose(tmp_path):
    single = read_run(RELEASED / "run-1-advise")
    swept = shutil.copytree(single.folder, tmp_path / "swept")
    weights = load_file(swept / "model.safetensors")
    for key in [key for key in weights if key.startswith("members.0.")]:
        weights[key.replace("members.0.", "members.1.")], weights[key] = weights[key], torch.zeros_like(weights[key])
    save_file(weights | {"chosen": torch.tensor(1)}, swept / "model.safetensors")
    for name, part, value in (("config.json", "config", "0,0.5"), ("metrics.json", "best", 0.5)):
        record = read_json(swept / name)
        record[part]["symbol_weight"] = value
        write_json(swept / name, record)

    model = read_run(swept).load()
    assert (model.config.symbol_weight, model.config.caption_weight) == (0.5, 0.1)
    torch.testing.assert_close(model.state_dict(), single.load().state_dict())


@pytest.mark.parametrize("value", ["", "much", "-1", "nan", "0,0.5"])
def test_a_bad_weight_is_named(value):
    with pytest.raises(InputError, match="symbol_weight must be a number"):
        preset(symbol_weight=value)


def test_data_without_symbols_skips_the_knowledge_stage():
    rows = [replace(row, image=Path("0.png"), symbols=()) for row in ad_rows([0])]
    for data, epochs in ((rows, 0), (ad_rows([1]), 2)):
        assert Advise.resolve_preset(preset(), data, (), True).stages["knowledge"].epochs == epochs
