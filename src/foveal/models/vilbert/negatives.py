"""Hard negatives for retrieval: the wrong images that search would shortlist for a caption, and so must re-rank."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from more_itertools import sliced
from scipy.special import logsumexp

from foveal.data.rows import CaptionRow
from foveal.models.base import subsample
from foveal.models.retrieval.matching import Matcher
from foveal.models.vilbert.examples import WRITTEN, LabelledTexts, Processor, VilbertBatch
from foveal.scenes import OnDemand
from foveal.store.features import FeatureStore

LOG_ODDS_PER_COSINE = 100.0  # the whole image's cosine stands in for the first stage, at about its slope
CAPTION_BATCH = 256
CALIBRATION_CAPTIONS, CALIBRATION_NEGATIVES = 1500, 5
WEIGHT_DEVIATION = (
    0.1  # of the prior on the residual's weight, which keeps it near 0 unless many captions say otherwise
)


def with_hard_negatives(
    examples: Sequence[VilbertBatch[np.ndarray]],
    items: Sequence[LabelledTexts],
    processor: Processor,
    feature_store: FeatureStore,
    training: bool,
) -> Sequence[VilbertBatch[np.ndarray]]:
    """Give each written caption one of its nearest wrong images: a random one in training, and else the nearest.

    Sentences that were made from boxes get none, which spares them the text encoder.
    """
    numbers = {image: number for number, image in enumerate(dict.fromkeys(item.image for item in items))}
    scenes = feature_store.scenes(list(numbers))
    image_vectors = np.array([scene.vector for scene in scenes])
    true_images: dict[str, list[int]] = defaultdict(list)
    for item in items:
        if item.label == WRITTEN:
            true_images[item.texts[0][0]].append(numbers[item.image])

    nearest: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # a caption's wrong images, and its lead over each
    for captions in sliced(list(true_images), CAPTION_BATCH):
        table = LOG_ODDS_PER_COSINE * feature_store.phrases(captions) @ image_vectors.T
        for caption, log_odds in zip(captions, table, strict=True):
            order = np.argsort(-log_odds, kind="stable")
            wrong = order[~np.isin(order, true_images[caption])][: processor.config.hard_negatives].copy()
            nearest[caption] = wrong, log_odds[true_images[caption]].mean() - log_odds[wrong]

    def example(index: int) -> VilbertBatch[np.ndarray]:
        wrong, leads = nearest.get(items[index].texts[0][0], ((), ()))
        if not len(wrong):
            return examples[index]
        chosen = int(torch.randint(len(wrong), ())) if training else 0
        features, locations, mask = processor.regions(scenes[int(wrong[chosen])])
        lead = np.asarray(leads[chosen], np.float32)
        return examples[index]._replace(wrong_features=features, wrong_locations=locations, wrong_mask=mask, lead=lead)

    return OnDemand(range(len(items)), example)


def fit_residual_weight(model: Matcher, rows: Sequence[CaptionRow], feature_store: FeatureStore) -> float:
    """The weight of the model's logit that best tells each held-out caption's image from its nearest wrong ones.

    Training cannot find it, since the model knows its training images far better than any others.
    """
    numbers = {image: number for number, image in enumerate(dict.fromkeys(row.image for row in rows))}
    scenes = feature_store.scenes(list(numbers))
    captions = [(caption, numbers[row.image]) for row in rows for caption in row.captions]
    texts, owners = zip(*subsample(captions, CALIBRATION_CAPTIONS + 1), strict=True)
    first = LOG_ODDS_PER_COSINE * feature_store.phrases(texts) @ np.array([scene.vector for scene in scenes]).T

    # Each caption's candidates are its own image and then the nearest others.
    is_own = np.array(owners)[:, None] == np.arange(len(scenes))
    candidates = np.argsort(np.where(is_own, -np.inf, -first), axis=1)[:, : 1 + CALIBRATION_NEGATIVES]
    pairs = np.column_stack([np.repeat(np.arange(len(texts)), candidates.shape[1]), candidates.ravel()])
    logits = model.match(texts, scenes, pairs, feature_store.phrases).reshape(candidates.shape)
    first = np.take_along_axis(first, candidates, axis=1)

    def loss(weight: float) -> float:
        """At the best temperature, or a larger weight would gain merely by sharpening the softmax."""
        scores = np.geomspace(0.25, 2, 25)[:, None, None] * (first + weight * logits)
        cross_entropies = (logsumexp(scores, axis=-1) - scores[..., 0]).sum(axis=1)
        return cross_entropies.min() + (weight / WEIGHT_DEVIATION) ** 2 / 2

    return float(min(np.linspace(0, 1, 101), key=loss))
