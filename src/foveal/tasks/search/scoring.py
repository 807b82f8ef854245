"""Scoring scenes against a query. docs/search.md explains the score and where its constants come from."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from foveal.boxes import Box, Floats, check_box, to_unit
from foveal.perception.image import ImageSource
from foveal.perception.text import TextEncoder, clean_text
from foveal.probs import log_sigmoid
from foveal.store.features import FeatureStore
from foveal.store.gallery import NO_LABEL, Gallery
from foveal.tasks.search.calibration import CAL, word_midpoint
from foveal.text.lexicon import IRREGULAR_PLURALS, PEOPLE
from foveal.text.phrases import noun_phrases
from foveal.text.words import singular

MIN_SCORE = 0.5

# Some regions resemble every noun. Taking away the mean of these leaves what is particular to the query.
COMMON_NOUNS = ("person", "animal", "vehicle", "furniture", "food", "tool", "plant", "building", "toy", "object")
SENTENCE_TOKENS = 8  # a text of this many counts as a sentence
WORD_TOKENS = 3  # more, without a space, is a phrase in a script that has none
NO_REGION = -1
CLASS_PULL = 0.1  # what a sure detection of the class in question adds to a region's cosine, when a box is chosen


@dataclass(frozen=True)
class PhraseMatch:
    """A part of a sentence, and the box that it was matched with."""

    phrase: str
    box: Box
    similarity: float


@dataclass(frozen=True)
class RelationMatch:
    """Two parts of a sentence with their boxes, and how likely it is that those lie as the sentence says."""

    subject: str
    predicate: str
    object: str
    subject_box: Box
    object_box: Box
    probability: float


@dataclass(frozen=True)
class Explanation:
    image_similarity: float
    region_similarity: float | None
    detector_confidence: float | None  # None unless the query names one of the detector's classes
    phrases: tuple[PhraseMatch, ...] = ()  # of a text that was re-ranked
    relations: tuple[RelationMatch, ...] = ()


@dataclass(frozen=True)
class Term:
    """One thing to look for. Its log odds are `slope * (evidence - midpoint)`, unless it names a class."""

    vector: Floats
    region_vector: Floats  # what regions are compared with
    runner_up: float  # the second-best region's share of the region evidence
    region_share: float
    midpoint: float
    slope: float
    class_index: int | None = None  # of the default detector's class that it names
    discount: float = 0  # taken from the evidence
    trained_index: int | None = None  # of a trained detector's class, whose name may mean nothing to the encoder
    text: str = ""  # empty for an example
    subject_class: int = NO_LABEL  # of its first noun phrase. It helps to choose the box, and changes no score.


@dataclass(frozen=True)
class Query:
    wanted: tuple[Term, ...]
    unwanted: tuple[Term, ...] = ()


@dataclass(frozen=True)
class Scores:
    """For each of a gallery's scenes."""

    log_odds: NDArray[np.float64]
    floor: NDArray[np.float64]  # the log odds that a trained detector gives, which no re-ranking lowers
    region: NDArray[np.intp]  # the region to show, or NO_REGION for the whole image
    whole: Floats
    regions: Floats
    confidence: Floats | None

    def explain(self, index: int) -> Explanation:
        has_regions = np.isfinite(self.regions[index])
        return Explanation(
            round(float(self.whole[index]), 4),
            round(float(self.regions[index]), 4) if has_regions else None,
            round(float(self.confidence[index]), 4) if has_regions and self.confidence is not None else None,
        )


def text_term(feature_store: FeatureStore, text: str, vector: Floats | None = None) -> Term:
    """`vector` saves encoding the text again. Queries are not cached, so they leave no trace on disk."""
    extractor, encoder = feature_store.extractor, feature_store.extractor.text
    word = single_word(encoder, text)
    if word and word != clean_text(text):
        vector = None
    if vector is None:
        [vector] = encoder.encode([word or text])
    if word:
        text, vector = _in_singular(feature_store, word, vector)
    noun = _without_article(text)
    class_index = _named_class(feature_store, noun, vector, set(extractor.detector.names.values()))
    trained_index = _named_class(feature_store, noun, vector, set(extractor.trained_labels.values()))
    phrases = noun_phrases(text)

    # A word is usually about one region, and a sentence about the whole image, which it matches more closely.
    length = len(encoder.pieces(text)), (1, SENTENCE_TOKENS)
    region_share = float(np.interp(*length, (CAL.word_region_share, CAL.sentence_region_share)))
    if word and feature_store.pipeline.has_default_encoder:
        midpoint = word_midpoint(vector)
    else:
        midpoint = float(np.interp(*length, (CAL.phrase_midpoint, CAL.sentence_midpoint)))
    return Term(
        vector,
        region_vector=vector - common_direction(feature_store),
        runner_up=CAL.runner_up,
        region_share=region_share,
        midpoint=midpoint,
        slope=CAL.text_slope,
        class_index=class_index,
        trained_index=trained_index,
        discount=CAL.detail_discount * feature_store.pipeline.detail,
        text=text,
        subject_class=head_class(phrases[0].split(), class_indices(feature_store)) if phrases else NO_LABEL,
    )


def single_word(encoder: TextEncoder, text: str) -> str | None:
    """The one word that a text is, apart from its article."""
    noun = _without_article(text)
    return noun if " " not in noun and len(encoder.pieces(noun)) <= WORD_TOKENS else None


def class_indices(feature_store: FeatureStore) -> dict[str, int]:
    return {name.lower(): index for index, name in enumerate(feature_store.class_names)}


def head_class(words: Sequence[str], classes: Mapping[str, int]) -> int:
    """The class that a noun phrase ends in, or NO_LABEL."""
    nouns = [form for noun in (" ".join(words[-2:]), words[-1]) for form in (noun, singular(noun))]
    if not PEOPLE.isdisjoint(nouns):
        nouns.append("person")
    return next((classes[noun] for noun in nouns if noun in classes), NO_LABEL)


def example_term(feature_store: FeatureStore, image: ImageSource, box: Box | None = None) -> Term:
    scene = feature_store.scene(image)
    if box is None:
        vector = scene.vector
        return Term(vector, vector, runner_up=0, region_share=0, midpoint=CAL.image_midpoint, slope=CAL.image_slope)
    [vector] = feature_store.pool(feature_store.grid(image), to_unit(check_box(box, scene.size_wh), scene.size_wh))
    return Term(vector, vector, runner_up=0, region_share=1, midpoint=CAL.box_midpoint, slope=CAL.box_slope)


def without_labels(term: Term) -> Term:
    return replace(term, class_index=None, trained_index=None, subject_class=NO_LABEL)


def log_odds_of(term: Term, evidence: np.ndarray, confidence: Floats | None = None) -> np.ndarray:
    """`confidence` is the detector's, in the class that the term names."""
    if confidence is None:
        return term.slope * (evidence - term.midpoint)
    return CAL.class_evidence * evidence + CAL.class_confidence * confidence + CAL.class_bias


def trained_log_odds(confidence: Floats) -> np.ndarray:
    """A trained detector's score is a probability. It can only raise an image's own log odds, and so hides nothing."""
    probs = np.clip(confidence.astype(np.float64), 1e-12, 1 - 1e-6)
    return np.log(probs / (1 - probs))


def score_term(gallery: Gallery, term: Term) -> Scores:
    whole, regions = gallery.similarities(term.vector, term.region_vector)
    second, best = np.partition(regions, -2, axis=1)[:, -2:].T
    has_regions = np.isfinite(best)
    first = np.where(has_regions, best, whole - CAL.whole_only_discount)
    from_regions = first + term.runner_up * (np.where(np.isfinite(second), second, first) - first)
    evidence = np.where(has_regions, whole + term.region_share * (from_regions - whole), first).astype(np.float64)
    evidence -= term.discount
    log_odds = log_odds_of(term, evidence)

    # Where two regions match about as well, a detection has the tighter box.
    preference = regions + 0.01 * gallery.confidences
    if term.subject_class != NO_LABEL:
        preference += CLASS_PULL * np.where(gallery.classes == term.subject_class, gallery.confidences, 0)
    confidence = None
    if term.class_index is not None:
        named = np.where(gallery.classes == term.class_index, gallery.confidences, 0)
        confidence = named.max(axis=1)
        log_odds = np.where(has_regions, log_odds_of(term, evidence, confidence), log_odds)
        preference = regions + CLASS_PULL * named
    floor = np.full(len(log_odds), -np.inf)
    if term.trained_index is not None:
        named = np.where(gallery.classes == term.trained_index, gallery.confidences, 0)
        confidence = named.max(axis=1)
        floor, preference = trained_log_odds(confidence), preference + named
    region = np.where(has_regions & (term.region_share > 0), preference.argmax(axis=1), NO_REGION)
    return Scores(np.maximum(log_odds, floor), floor, region, whole, best, confidence)


def score_query(gallery: Gallery, query: Query) -> tuple[NDArray[np.float64], Scores]:
    """Each scene's log score, and the details of the first wanted term."""
    wanted = [score_term(gallery, term) for term in query.wanted]
    unwanted = [score_term(gallery, term).log_odds for term in query.unwanted]
    return log_score([scores.log_odds for scores in wanted], unwanted), wanted[0]


def log_score(wanted: Sequence[np.ndarray], unwanted: Sequence[np.ndarray]) -> np.ndarray:
    """From each term's log odds: the geometric mean of the wanted probabilities, times that of nothing unwanted."""
    return np.mean([log_sigmoid(odds) for odds in wanted], axis=0) + sum(log_sigmoid(-odds) for odds in unwanted)


@cache
def common_direction(feature_store: FeatureStore) -> Floats:
    return feature_store.phrases(COMMON_NOUNS).mean(axis=0)


def _without_article(text: str) -> str:
    return re.sub(r"^(an?|the) ", "", clean_text(text))


def _in_singular(feature_store: FeatureStore, noun: str, vector: Floats) -> tuple[str, Floats]:
    """A plural asks for what its singular does, unless the two mean different things or a class has that name."""
    candidate = IRREGULAR_PLURALS.get(noun, singular(noun))
    if candidate in (noun, "") or noun in map(str.lower, feature_store.class_names):
        return noun, vector
    [other] = feature_store.extractor.text.encode([candidate])
    same = noun in IRREGULAR_PLURALS or other @ vector >= CAL.plural_cosine
    return (candidate, other) if same else (noun, vector)


def _named_class(feature_store: FeatureStore, noun: str, vector: Floats, among: Collection[str]) -> int | None:
    """The index of the class among these that the noun is a name for, in any language."""
    names = {index: name.lower() for index, name in enumerate(feature_store.class_names) if name in among}
    for index, name in names.items():
        if noun in (name, name + "s", name + "es"):
            return index
    cosines = feature_store.class_vectors[list(names)] @ vector
    return list(names)[cosines.argmax()] if cosines.max(initial=0) >= CAL.synonym_cosine else None
