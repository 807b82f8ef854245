"""The two weights of an advertisement's printed text, from TRADE (Bavaresco et al. 2024) in `ads/trade.csv`.

Each ad's text must pick its true statement among those of all the ads. TRADE's pictures are not at hand, so the other
weights keep their values.
"""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from foveal.perception.ocr import TextLine
from foveal.store.features import get_feature_store
from foveal.tasks.interpret.zero_shot import InterpretCalibration, calibration, printed_features

ADS = 200


def fit(data: Path) -> InterpretCalibration:
    with (data / "ads/trade.csv").open(encoding="utf-8", newline="") as file:
        ads = list(csv.DictReader(file))[:ADS]
    encoder = get_feature_store("cpu").extractor.text
    statements = [ad["ar"] for ad in ads]
    vectors = encoder.encode_many(statements)
    texts = ([TextLine(line, (0, 0, 1, 1)) for line in ad["text"].splitlines()] for ad in ads)
    features = np.array([printed_features(encoder, statements, vectors, lines) for lines in texts])
    result = minimize(lambda weights: -log_softmax(weights @ features, axis=1).trace(), np.zeros(2))
    shared_words, headline = result.x
    return replace(calibration(), shared_words=shared_words, headline=headline)
