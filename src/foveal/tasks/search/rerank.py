"""The default re-ranking: each phrase of a sentence attends to an image's regions. docs/search.md explains the terms.

P pairs, G scenes, Q phrases, R fragments (the whole image, then the regions), D features.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from foveal.boxes import Floats, to_box
from foveal.models.retrieval.matching import WHOLE_IMAGE, Encode, Pairs, Shortlister
from foveal.nn.focus import RELATION_SHARPNESS, focus
from foveal.perception.text import clean_text
from foveal.probs import log_sigmoid, softmax
from foveal.scenes import Scene
from foveal.store.features import FeatureStore
from foveal.store.gallery import NO_LABEL
from foveal.tasks.search.bank import Bank, bank_for
from foveal.tasks.search.scoring import PhraseMatch, Term, common_direction, text_term
from foveal.text.lexicon import NUMBER_OF, PEOPLE
from foveal.text.phrases import noun_phrases
from foveal.text.words import singular

DEPTH = 100  # how many of the first stage's best are re-ranked
MAX_PHRASES = 5  # each costs a pass of the text encoder
LONGEST_PHRASE = 40  # characters; more is a sentence in a language whose function words are unknown
PAIRS_AT_ONCE = 128
COLOURS = ("red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "black", "white", "grey")

SHARPNESS = 60  # of attention, and of a phrase's chance of being present, for each unit of cosine
LABEL_PULL = 4  # on the attention of a phrase that names the region's class
SUPPORT = 0.5
PRESENT = 0.06  # the cosine at which a phrase is as likely present as not
COUNTED = 0.8  # the least confidence of a detection that is counted
REGION_HUB_SHARE = 0.35
# Each term's weight in the log odds.
TERMS = {"image hubness": -37, "region hubness": 26, "presence": 0.2, "label": 0.75, "count": 0.75, "colour": 0.45}
# The last four's means in true captions. They are taken off, so that a true match keeps the score that it had.
USUAL = np.array([-0.85, -0.08, -0.4, -1.1], np.float32)
SENTENCE_HUBNESS = -68  # a weight too, but only for ranking sentences: it is the same in every image


class Phrases(NamedTuple):
    vectors: Floats  # Q x D, less the direction that all nouns share
    classes: np.ndarray  # Q: the detector's class that the phrase ends in, or NO_LABEL
    counts: np.ndarray  # Q: how many of that class it asks for, or 0
    colours: np.ndarray  # Q x COLOURS: which ones it names


class Fragments(NamedTuple):
    vectors: Floats  # G x R x D
    real: np.ndarray  # G x R
    classes: np.ndarray  # G x R
    confidences: Floats  # G x R


def remembering(encode: Encode) -> Encode:
    """Encodes each text once. What it remembers is in memory, and lasts as long as the function returned."""
    known: dict[str, Floats] = {}

    def remembered(texts: Sequence[str]) -> Floats:
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            known.update(zip(new, encode(new), strict=True))
        return np.array([known[text] for text in texts])

    return remembered


class PhraseMatcher:
    max_gain = 5.0  # the most that `rescore` adds to the log odds of the first stage
    min_k = 1  # a large folder is shortlisted as if at least this many hits were wanted
    shortlister: Shortlister | None = None

    def __init__(self, feature_store: FeatureStore) -> None:
        self.feature_store = feature_store

    @cached_property
    def bank(self) -> Bank | None:
        return bank_for(self.feature_store.pipeline)

    def wording(self, text: str) -> str:
        """The text as it is encoded. A sentence matches its picture better without a full stop."""
        text = clean_text(text)
        return text.rstrip(". ") or text

    def terms(self, texts: Sequence[str], encode: Encode) -> list[Term]:
        """The first stage's term for each text."""
        texts = [self.wording(text) for text in texts]
        return [text_term(self.feature_store, text, vector) for text, vector in zip(texts, encode(texts), strict=True)]

    def applies(self, term: Term) -> bool:
        """A single word, or a name for a class, has no parts to match. Some scripts have no spaces."""
        return term.class_index is None and (
            " " in term.text or len(self.feature_store.extractor.text.pieces(term.text)) > 3
        )

    def closeness(
        self, term: Term, scene_ids: list[int], load: Callable[[list[int]], dict[int, Scene]], encode: Encode
    ) -> Floats | None:
        """What to shortlist stored scenes by, if not by the first stage."""
        return None

    def rescore(
        self, terms: Sequence[Term], scenes: Sequence[Scene], pairs: Pairs, first: np.ndarray, encode: Encode
    ) -> np.ndarray:
        """Each pair's log odds, from those of the first stage."""
        log_odds = np.array(first, np.float64)
        wanted = np.array([self.applies(term) for term in terms])[pairs[:, 0]]
        if wanted.any():
            log_odds[wanted] += self.evidence(terms, scenes, pairs[wanted], encode) @ np.array([*TERMS.values()])
        return log_odds

    def sentence_bias(self, terms: Sequence[Term]) -> np.ndarray:
        """What to add to the log odds of texts that are compared with one another."""
        if not self.bank:
            return np.zeros(len(terms))
        return SENTENCE_HUBNESS * self.bank.for_sentences.hubness(np.array([term.vector for term in terms]))

    def evidence(self, terms: Sequence[Term], scenes: Sequence[Scene], pairs: Pairs, encode: Encode) -> Floats:
        """P x TERMS."""
        own = [self._phrases_of(term) if self.applies(term) else [] for term in terms]
        places = {text: place for place, text in enumerate(dict.fromkeys(text for texts in own for text in texts))}
        phrases = self._read(list(places), encode)
        owned = np.array([[places[text] for text in texts] + [-1] * (MAX_PHRASES - len(texts)) for texts in own])
        sentences = np.array([term.region_vector for term in terms])

        found = np.zeros((len(pairs), len(TERMS)), np.float32)
        order = np.argsort(pairs[:, 1], kind="stable")
        for rows in np.array_split(order, 1 + len(order) // PAIRS_AT_ONCE):
            pictures, scene_of = np.unique(pairs[rows, 1], return_inverse=True)
            fragments = self._fragments([scenes[place] for place in pictures])
            if self.bank:
                texts, text_of = np.unique(pairs[rows, 0], return_inverse=True)
                found[rows, 0] = self.bank.for_images.hubness(fragments.vectors[:, 0])[scene_of]
                found[rows, 1] = _region_hubness(sentences[texts], fragments, self.bank)[scene_of, text_of]
            row, place = np.nonzero(owned[pairs[rows, 0]] >= 0)
            asked, phrase_of = np.unique(owned[pairs[rows[row], 0], place], return_inverse=True)
            matched = self._match(Phrases(*(part[asked] for part in phrases)), fragments)
            np.add.at(found[:, 2:], rows[row], matched[scene_of[row], phrase_of])
        return found

    def attended(self, term: Term, scene: Scene, encode: Encode) -> list[tuple[str, int, float]]:
        """Each phrase, the region that it attends to most (or WHOLE_IMAGE), and their cosine."""
        texts = self._phrases_of(term)
        weights, dots, _ = _attend(self._read(texts, encode), self._fragments([scene]))
        best = weights[0].argmax(axis=1).tolist()
        return [(text, place - 1, row[place]) for text, place, row in zip(texts, best, dots[0].tolist(), strict=True)]

    def explain(self, term: Term, scene: Scene, encode: Encode) -> tuple[PhraseMatch, ...]:
        boxes = {WHOLE_IMAGE: (0, 0, *scene.size_wh), **dict(enumerate(scene.boxes))}
        found = self.attended(term, scene, encode) if self.applies(term) else []
        return tuple(PhraseMatch(text, to_box(boxes[region]), round(cosine, 4)) for text, region, cosine in found)

    def _phrases_of(self, term: Term) -> list[str]:
        return [text for text in noun_phrases(term.text) if len(text) <= LONGEST_PHRASE][:MAX_PHRASES]

    def _read(self, texts: Sequence[str], encode: Encode) -> Phrases:
        feature_store, names = self.feature_store, self._class_places
        known = {name: feature_store.class_vectors[place] for name, place in names.items()}
        known |= self.bank.phrases if self.bank else {}
        if new := [text for text in texts if text not in known]:
            known.update(zip(new, encode(new), strict=True))
        vectors = np.array([known[text] for text in texts], np.float32).reshape(
            -1, feature_store.class_vectors.shape[1]
        )
        lines = [text.replace("gray", "grey").split() for text in texts]
        classes = np.array([self._class_of(words) for words in lines], int)
        colours = np.array([[colour in words[:-1] for colour in COLOURS] for words in lines], bool)
        # "A black man" is not about a colour in the picture.
        colours = colours.reshape(-1, len(COLOURS)) & (classes != names.get("person"))[:, None]
        counts = np.array([NUMBER_OF.get(words[0], 0) for words in lines], int)
        return Phrases(vectors - common_direction(feature_store), classes, counts, colours)

    def _class_of(self, words: Sequence[str]) -> int:
        nouns = [form for noun in (" ".join(words[-2:]), words[-1]) for form in (noun, singular(noun))]
        nouns += ["person"] * (not PEOPLE.isdisjoint(nouns))
        return next((self._class_places[noun] for noun in nouns if noun in self._class_places), NO_LABEL)

    def _fragments(self, scenes: Sequence[Scene]) -> Fragments:
        real = np.arange(3 + max(0, *(len(scene) - 2 for scene in scenes))) <= np.array([*map(len, scenes)])[:, None]
        vectors = np.zeros((*real.shape, len(scenes[0].vector)), np.float32)
        classes, confidences = np.full(real.shape, NO_LABEL), np.zeros(real.shape, np.float32)
        for place, scene in enumerate(scenes):
            regions = place, slice(1, 1 + len(scene))
            vectors[place, 0], vectors[regions], confidences[regions] = scene.vector, scene.features, scene.scores
            classes[regions] = [self._class_places.get((label or "").lower(), NO_LABEL) for label in scene.labels]
        return Fragments(vectors, real, classes, confidences)

    def _match(self, phrases: Phrases, fragments: Fragments) -> Floats:
        """G x Q x 4: the presence, label, count and colour terms. An image without regions says nothing."""
        weights, dots, gram = _attend(phrases, fragments)
        cosines = (weights * dots).sum(-1) / np.sqrt((weights @ gram * weights).sum(-1))
        presence = log_sigmoid(SHARPNESS * (cosines - PRESENT))
        detected = _detected(phrases, fragments)
        miscount = np.abs(np.log(((detected > COUNTED).sum(-1) + 0.5) / (phrases.counts + 0.5)))
        # The chance of each colour where the phrase looks. The floor allows for things of several colours.
        shades = np.log(0.01 + 0.9 * softmax(100 * weights @ (fragments.vectors @ self._colour_vectors.T)))
        named = phrases.classes != NO_LABEL
        values = presence, named * (detected.max(-1) - 1), -miscount, (shades * phrases.colours).sum(-1)
        uses = np.stack([np.ones_like(named), named, named & (phrases.counts > 0), phrases.colours.sum(-1)], -1)
        return (np.stack(values, -1) * (uses > 0) - USUAL * uses) * fragments.real[:, 1, None, None]

    @cached_property
    def _class_places(self) -> dict[str, int]:
        return {name.lower(): place for place, name in enumerate(self.feature_store.class_names)}

    @cached_property
    def _colour_vectors(self) -> Floats:
        return self.feature_store.phrases(COLOURS)


def _attend(phrases: Phrases, fragments: Fragments) -> tuple[Floats, Floats, Floats]:
    """Masked attention and the cosines behind it (G x Q x R each), and the fragments' own cosines (G x R x R)."""
    vectors, real = fragments.vectors, fragments.real[:, None]
    dots, gram = phrases.vectors @ vectors.mT, vectors @ vectors.mT
    weights = softmax(SHARPNESS * dots + LABEL_PULL * _detected(phrases, fragments), real)
    weights *= focus(weights, softmax(RELATION_SHARPNESS * gram, real), real, SUPPORT)
    return weights / weights.sum(-1, keepdims=True), dots, gram


def _detected(phrases: Phrases, fragments: Fragments) -> Floats:
    """G x Q x R: the detector's confidence that a region is of the phrase's class."""
    same = (fragments.classes[:, None] == phrases.classes[:, None]) & (phrases.classes != NO_LABEL)[:, None]
    return same * fragments.confidences[:, None]


def _region_hubness(sentences: Floats, fragments: Fragments, bank: Bank) -> Floats:
    """G x sentences: how the evidence of the two best regions changes when each pays for its hubness."""
    regions, real = fragments.vectors[:, 1:], fragments.real[:, None, 1:]
    dots = sentences @ regions.mT
    both = np.stack([dots - REGION_HUB_SHARE * bank.for_regions.hubness(regions)[:, None], dots])
    corrected, plain = np.partition(np.where(real, both, -1), -2)[..., -2:] @ np.array([0.4, 0.6], np.float32)
    return corrected - plain
