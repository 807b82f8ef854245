"""Image to text: which of some sentences describe an image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foveal.disk import StrPath
from foveal.errors import InputError
from foveal.perception.image import ImageSource
from foveal.perception.text import clean_text
from foveal.probs import sigmoid
from foveal.store.features import get_feature_store
from foveal.tasks.arguments import check_image, check_k
from foveal.tasks.search.batch import gallery_of
from foveal.tasks.search.rerank import DEPTH, MatchedParts, remembering
from foveal.tasks.search.scoring import PhraseMatch, RelationMatch, score_term
from foveal.tasks.search.trained import matcher_for, search_run


@dataclass(frozen=True)
class Sentence:
    text: str
    score: float
    phrases: tuple[PhraseMatch, ...] = ()  # with `explain`
    relations: tuple[RelationMatch, ...] = ()  # likewise


def rank(
    image: ImageSource,
    sentences: Sequence[str],
    k: int | None = None,
    *,
    explain: bool = False,
    model: StrPath | None = None,
    device: str | None = None,
) -> list[Sentence]:
    """The `k` sentences (with None, all) that describe the image best, the best first."""
    image = check_image(image)
    texts = [sentences] if isinstance(sentences, str) else list(sentences)
    if not texts:
        raise InputError("give at least one sentence to rank")
    if k is not None:
        check_k(k)
    for text in texts:
        clean_text(text)
    feature_store = get_feature_store(device, None if model is None else search_run(model)[1])
    feature_store.extractor.text.tower.preload()
    scene, matcher = feature_store.scene(image), matcher_for(feature_store, model)
    encode = remembering(feature_store.extractor.text.encode_many)
    terms, gallery = matcher.terms(texts, encode), gallery_of([scene], feature_store)
    first = np.concatenate([score_term(gallery, term).log_odds for term in terms])
    # A run adds little to the cost of encoding a sentence, but the default encodes each phrase too.
    indices = np.argsort(-first, kind="stable")[: max(DEPTH, 2 * k) if k and model is None else None]
    terms = [terms[index] for index in indices]
    pairs = np.stack([np.arange(len(terms)), np.zeros(len(terms), np.intp)], 1)
    log_odds = matcher.rescore(terms, [scene], pairs, first[indices], encode) + matcher.sentence_bias(terms)
    scores = sigmoid(log_odds).round(4).tolist()
    ranked = []
    for best in np.argsort(-log_odds, kind="stable")[:k]:
        parts = matcher.explain(terms[best], [scene], encode)[0] if explain else MatchedParts()
        ranked.append(Sentence(texts[indices[best]], scores[best], parts.phrases, parts.relations))
    return ranked
