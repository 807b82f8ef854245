"""Keywords for an image: the detector's classes of which both it and the encoder are sure."""

from dataclasses import replace
from pathlib import Path

from foveal.errors import InputError
from foveal.perception.image import ImageSource
from foveal.probs import sigmoid
from foveal.store.database import file_key, open_store
from foveal.store.features import FeatureStore, get_feature_store
from foveal.tasks.caption.vlm import Caption
from foveal.tasks.search.batch import gallery_of
from foveal.tasks.search.scoring import score_term, text_term

SURE = 0.95  # the least score that a search for the keyword gives the image


def with_keywords(caption: Caption, image: ImageSource, device: str | None) -> Caption | InputError:
    """An indexed file is seen as its folder is, and so gets the classes of a detector that was trained for it."""
    setting = open_store().setting_of(Path(file_key(image))) if isinstance(image, Path) else None
    pipeline = setting.pipeline if setting else None
    try:
        return replace(caption, keywords=sure_keywords(get_feature_store(device, pipeline), image))
    except InputError as error:
        return error


def sure_keywords(feature_store: FeatureStore, image: ImageSource) -> tuple[str, ...]:
    """The surest first."""
    scene = feature_store.scene(image)
    gallery, vectors = gallery_of([scene], feature_store), feature_store.class_vectors
    log_odds = {
        name: score_term(gallery, text_term(feature_store, name, vector)).log_odds[0]
        for name, vector in zip(feature_store.class_names, vectors, strict=True)
        if name in scene.labels
    }
    return tuple(sorted((name for name in log_odds if sigmoid(log_odds[name]) >= SURE), key=lambda n: -log_odds[n]))
