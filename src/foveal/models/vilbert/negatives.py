"""Hard negatives for retrieval: the wrong images that search would shortlist for a caption, and so must re-rank."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from more_itertools import sliced

from foveal.models.vilbert.examples import WRITTEN, LabelledTexts, Processor, VilbertBatch
from foveal.scenes import OnDemand
from foveal.store.features import FeatureStore

LOG_ODDS_PER_COSINE = 100.0  # the whole image's cosine stands in for the first stage, at about its slope
CAPTION_BATCH = 256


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
