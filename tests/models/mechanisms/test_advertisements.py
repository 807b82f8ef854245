"""Advertisements in which only a symbol tells the true statement from its twin."""

import numpy as np

from support.mechanisms import check, optimise, trained
from support.toy_advise import REASONS, AdFeatureStore, ad_rows, contents, statements

TINY = {"width": 24, "min_count": 1, "dropout": 0.1, "symbol_weight": 0.5}


def symbolic_reason(seed=0, **settings):
    store, rows, won = AdFeatureStore(), ad_rows(range(400)), []
    model = trained("advise", rows, store, 100, seed=seed, rate=0.02, batch_size=40, **TINY | settings)
    optimise(model, list(model.examples(rows, store, True)), "knowledge", 40, rate=0.3, batch_size=40)
    for number in range(1000, 1100):
        product, _, symbol = contents(number)
        twins = [statements(product, reason)[0] for reason in REASONS]
        cosines = model.score_statements(store.scene(f"{number}.png"), twins).cosines
        won.append(list(REASONS)[cosines.argmax()] == symbol)
    return 100 * np.mean(won)


def test_the_knowledge_branch():
    check(symbolic_reason, {}, {"knowledge": "none"})
