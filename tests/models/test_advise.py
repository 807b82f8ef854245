from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from foveal.errors import InputError
from foveal.models.advise.model import Advise
from foveal.models.base import collate
from foveal.training import loop
from foveal.training.fit import fit
from foveal.training.run import read_run

from support.toy import begin
from support.toy_advise import PROPS, REASONS, AdFeatureStore, ad_rows, contents, statements

LOOKER = AdFeatureStore()


def preset(**changes):
    return Advise.presets["small"].changed({"width": 24, "min_count": 1, "dropout": 0, **changes})


def prepared(rows=None, **changes):
    rows, config = rows or ad_rows(range(12)), preset(**changes).config
    torch.manual_seed(0)
    model = Advise(config, Advise.build_spec(config, ad_rows(range(12)), LOOKER))
    examples = begin(model, rows, LOOKER)
    return model.eval(), collate(examples)


def trained(folder, monkeypatch, **changes):
    monkeypatch.setattr(loop, "draw_curve", lambda *_: None)
    settings = {"epochs": 10, "validate_every": 10, "batch_size": 40, "learning_rate": 0.02, "dropout": 0.1}
    settings |= {"knowledge.epochs": 4, "knowledge.learning_rate": 0.3, "symbol_weight": 0.5}
    report = fit("advise", preset(**settings | changes), ad_rows(range(400)), ad_rows(range(500, 540)), LOOKER, folder)
    return read_run(folder).load(), report


def test_attention_sums_to_one_over_real_regions_whatever_is_ranked():
    model, batch = prepared()
    attention = model.read(batch).attention
    torch.testing.assert_close(attention.sum(1), torch.ones(12))
    assert not batch.mask.all() and not attention[~batch.mask].any()
    assert model.read(batch._replace(statements=batch.statements.flip(0))).attention.equal(attention)


def test_word_order_and_unknown_words_change_nothing():
    model, _ = prepared()
    texts = ["this car is risky", "risky is car this", "this zzz car is risky", "zzz"]
    cosines = model.weigh(LOOKER.scene("0.png"), texts).cosines
    np.testing.assert_allclose(cosines, [cosines[0]] * 3 + [0], atol=1e-6)
    assert cosines[0] != 0


def test_with_no_weights_the_loss_is_the_two_way_triplet_loss():
    model, batch = prepared(symbol_weight=0, caption_weight=0, knowledge="none", hardest=4)
    images, texts = (part.detach().numpy() for part in model.read(batch)[:2])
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
    [member] = model.members
    nothing, first = torch.zeros(12, 2), torch.tensor([[1.0, 0]] * 12)
    plain, pulled = member(batch, nothing).image, member(batch, first).image
    assert (pulled @ member.symbols[0] > plain @ member.symbols[0]).all()
    model.loss(batch, "knowledge").backward()
    assert [name for name, weight in model.named_parameters() if weight.grad is not None] == ["members.0.theta"]
    assert member.theta.grad.all()
    member.theta.data.fill_(-torch.inf)
    assert member(batch, first).image.equal(plain)


def test_ranking_ignores_captions_and_annotated_symbols():
    model, batch = prepared()
    model.knowing.fill_(1)
    assert model(batch).equal(model(batch._replace(captions=batch.captions[:, :0], symbols=1 - batch.symbols)))


@pytest.mark.parametrize("variant", ["classifier", "words"])
def test_the_knowledge_branch_decides_where_only_the_symbol_differs(variant, tmp_path, monkeypatch):
    model, _ = trained(tmp_path, monkeypatch, knowledge=variant)

    shown = []

    def accuracy():
        right = []
        for number in range(1000, 1200):
            product, _, symbol = contents(number)
            found = model.weigh(LOOKER.scene(f"{number}.png"), [statements(product, one)[0] for one in REASONS])
            right.append(list(REASONS)[found.cosines.argmax()] == symbol)
            shown.append(found.symbols[list(REASONS).index(symbol)] == (symbol,))
        return np.mean(right)

    with_branch = accuracy()
    assert np.mean(shown) >= 0.95
    model.knowing.zero_()
    without = accuracy()
    print(f"{variant}: {with_branch:.1%} with the branch, {without:.1%} without")
    assert with_branch >= 0.95 and without < 0.7
    if variant == "words":
        tied = {
            name: [model.objects[at] for at in row.nonzero()]
            for name, row in zip(model.spec.labels, model.related, strict=True)
        }
        assert tied == {symbol: [prop] for symbol, prop in PROPS.items()}


def test_validation_chooses_among_listed_weights(tmp_path, monkeypatch):
    model, report = trained(tmp_path, monkeypatch, symbol_weight="0,0.5", word_start="random", epochs=6)
    assert report.best["symbol_weight"] == 0.5 and model.chosen == 1  # without the constraint, symbols mean nothing


@pytest.mark.parametrize("value", ["", "much", "-1", "0,nan"])
def test_a_bad_weight_is_named(value):
    with pytest.raises(InputError, match="symbol_weight must be numbers"):
        preset(symbol_weight=value)


def test_data_without_symbols_skips_the_knowledge_stage():
    rows = [replace(row, image=Path("0.png"), symbols=()) for row in ad_rows([0])]
    assert [
        Advise.resolve_preset(preset(), data, (), True).stages["knowledge"].epochs for data in (rows, ad_rows([1]))
    ] == [0, 2]
