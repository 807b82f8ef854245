"""The probe for printed text: COCO training images as they are, against pages, cards and photos with words drawn on."""

import io
import json
import random
from pathlib import Path

import numpy as np
from PIL import Image
from printed_pictures import card, page, with_caption, with_sign

from calibration.regression import logistic
from foveal.perception.image import read_image
from foveal.perception.ocr import TextProbe
from foveal.perception.pipeline import Pipeline
from foveal.scenes import l2_normalise
from foveal.store.features import get_feature_store
from foveal.tasks.search.bank import bank_for

PHOTOS = 100
PENALTY = 4
REPEATS = 6  # of each picture with words, which makes the two classes about equal
PASSED = 0.03  # the share of ordinary photos that are read, which sets what OCR adds to the cost of indexing


def fit(data: Path) -> TextProbe:
    lines = (data / "coco" / "captions-all.train.jsonl").read_text(encoding="utf-8").splitlines()
    rows, rng = [json.loads(line) for line in lines[:PHOTOS]], random.Random(0)
    sentences = [caption for row in rows for caption in row["captions"]]
    photos = [read_image(data / "coco" / row["image"]).image.resize((640, 480)) for row in rows]

    def label() -> str:
        name = "".join(rng.choice("bdfghklmnprstvw") + rng.choice("aeiou") for _ in range(rng.randint(2, 4)))
        rest = rng.choice([rng.choice(sentences).split()[1:3], [str(rng.randint(1900, 2020))], []])
        return rng.choice([str.upper, str.title])(" ".join([name, *rest]))

    pictures = [page(rng.sample(sentences, rng.randint(1, 16)), rng) for _ in range(PHOTOS // 5)]
    pictures += [card(label(), rng) for _ in range(PHOTOS // 5)]
    pictures += [rng.choice([with_sign, with_caption])(photo, label(), rng) for photo in photos]
    encoder = get_feature_store("cpu").extractor.encoder
    printed = np.array([encoder.encode([encoder.pixels(_like_the_photos(picture))])[0][0] for picture in pictures])
    plain = bank_for(Pipeline()).images.vectors
    features = np.vstack([printed.repeat(REPEATS, axis=0), plain[::2]])
    labels = np.arange(len(features)) < REPEATS * len(printed)
    weights = l2_normalise(logistic(features - features.mean(axis=0), labels, PENALTY)[0])
    return TextProbe(weights.tolist(), float(np.quantile(plain[1::2] @ weights, 1 - PASSED)))


def _like_the_photos(picture: Image.Image) -> Image.Image:
    """The training images are small WebP files. Were the others sharper, the probe would learn to pass sharp photos."""
    saved = io.BytesIO()
    picture.resize((256, 256), Image.Resampling.LANCZOS).save(saved, "WEBP", quality=50)
    return Image.open(saved).convert("RGB")
