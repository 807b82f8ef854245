"""The default re-ranking: each phrase of a sentence attends to an image's regions, and each two are checked for the
relation between them. docs/search.md explains the terms.

P pairs, G scenes, Q phrases, R fragments (the whole image, then the regions).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from more_itertools import sliced

from foveal.boxes import Box, Floats, to_box
from foveal.calibration import read_calibration
from foveal.models.retrieval.matching import WHOLE_IMAGE, Encode, Pairs, Shortlister
from foveal.nn.padding import stack_padded
from foveal.perception.text import clean_text
from foveal.probs import log_sigmoid, softmax
from foveal.scenes import Scene
from foveal.store.features import FeatureStore
from foveal.store.gallery import NO_LABEL
from foveal.tasks.search.attention import SHARPNESS, Attention, Batcher, Fragments, Phrases, attend
from foveal.tasks.search.bank import NEAREST, Bank, bank_for
from foveal.tasks.search.prepositions import preposition_prior
from foveal.tasks.search.relations import BoxPairs, box_pairs, pair_probs, relation_model
from foveal.tasks.search.scoring import WORD_TOKENS, PhraseMatch, RelationMatch, Term, single_word, text_term
from foveal.text.lexicon import BASIC_COLOURS, DETERMINERS
from foveal.text.phrases import Triple, scene_graph

DEPTH = 100  # how many of the first stage's best are re-ranked
MAX_PHRASES = 5  # each costs a pass of the text encoder
LONGEST_PHRASE = 40  # characters; more is a sentence in a language whose function words are unknown
PAIRS_AT_ONCE = 128

PRESENT = 0.06  # the cosine at which a phrase is as likely present as not
COUNTED = 0.8  # the least confidence of a detection that is counted
LEAST_HUBNESS = 0.09  # an image that is unlike anything in the bank gains no more than this gives
CONTRADICTED = 0.3  # the probability under which boxes speak against a relation, and do not merely fit it loosely
LEAST_PROB = 0.01  # of a colour or a relation, which may have been read from the wrong region

PHRASE_TERMS = ("presence", "label", "count", "colour")
RELATION_TERMS = ("relation", "contradiction")
TERMS = ("image_hubness", *PHRASE_TERMS, *RELATION_TERMS)
# These are the same in every image, so they serve only to rank sentences.
SENTENCE_TERMS = ("sentence_hubness", "mean_similarity", "words", "prepositions")


@dataclass(frozen=True)
class RerankCalibration:
    weights: dict[str, float]  # of each term, in the log odds
    means: dict[str, float]  # in true captions. They are taken off, so that a true match keeps the score that it had.


CAL = read_calibration("rerank", RerankCalibration)


class Sentences(NamedTuple):
    """S sentences, padded to at most Q phrases and N triples each."""

    phrases: Phrases  # the distinct ones of all the sentences
    phrase_indices: np.ndarray  # S x Q
    phrase_mask: np.ndarray  # S x Q
    triple_ends: np.ndarray  # S x N x 2: the indices of the subject and the object among `phrases`
    predicates: Floats  # S x N x F
    triple_mask: np.ndarray  # S x N


class TermValues(NamedTuple):
    """P x TERMS each."""

    sums: Floats  # over a sentence's phrases or triples
    uses: Floats  # how many of those each sum is over


class MatchedParts(NamedTuple):
    """What explains a sentence's match with one scene."""

    phrases: tuple[PhraseMatch, ...] = ()
    relations: tuple[RelationMatch, ...] = ()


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
        self.batcher = Batcher(feature_store)

    @cached_property
    def bank(self) -> Bank | None:
        return bank_for(self.feature_store.pipeline)

    def wording(self, text: str) -> str:
        """The text as it is encoded. A sentence matches its picture better without a full stop."""
        text = clean_text(text)
        return text.rstrip(". ") or text

    def terms(self, texts: Sequence[str], encode: Encode) -> list[Term]:
        """The first stage's term for each text."""
        encoder = self.feature_store.extractor.text
        texts = [single_word(encoder, text) or text for text in map(self.wording, texts)]
        return [text_term(self.feature_store, text, vector) for text, vector in zip(texts, encode(texts), strict=True)]

    def applies(self, term: Term) -> bool:
        """A single word, or a name for a class, has no parts to match. Some scripts have no spaces."""
        return term.class_index is None and (
            " " in term.text or len(self.feature_store.extractor.text.pieces(term.text)) > WORD_TOKENS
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
            sums, uses = self.evidence(terms, scenes, pairs[wanted], encode)
            means, weights = (np.array([numbers[name] for name in TERMS]) for numbers in (CAL.means, CAL.weights))
            log_odds[wanted] += (sums - uses * means) @ weights
        return log_odds

    def sentence_bias(self, terms: Sequence[Term]) -> np.ndarray:
        """What to add to the log odds of texts that are compared with one another."""
        values = self.sentence_evidence(terms)
        return np.sum([CAL.weights[name] * (value - CAL.means[name]) for name, value in values.items()], axis=0)

    def sentence_evidence(self, terms: Sequence[Term]) -> dict[str, np.ndarray]:
        """Each text's SENTENCE_TERMS. Each further word of its phrases is a further way to be wrong."""
        values = {
            "words": np.array([len(" ".join(self._graph_of(term)[0]).split()) for term in terms]),
            "prepositions": np.array([preposition_prior().pmi(term.text) for term in terms]),
        }
        if self.bank and len(self.bank.image_names) >= NEAREST:  # scoring may have left the others out
            vectors = np.array([term.vector for term in terms])
            values["sentence_hubness"] = self.bank.images.hubness(vectors)
            values["mean_similarity"] = self.bank.images.mean_similarity(vectors)
        return values

    def evidence(self, terms: Sequence[Term], scenes: Sequence[Scene], pairs: Pairs, encode: Encode) -> TermValues:
        sentences = self._sentences(terms, encode)
        sums, uses = np.zeros((2, len(pairs), len(TERMS)), np.float32)
        for rows in sliced(np.argsort(pairs[:, 1], kind="stable"), PAIRS_AT_ONCE):
            images, scene_of = np.unique(pairs[rows, 1], return_inverse=True)
            fragments = self.batcher.fragments([scenes[index] for index in images])
            sums[rows], uses[rows] = self._evidence(sentences, fragments, pairs[rows, 0], scene_of)
        return TermValues(sums, uses)

    def explain(self, term: Term, scenes: Sequence[Scene], encode: Encode) -> list[MatchedParts]:
        """For each scene, the box that each phrase attends to most, and the two that fit each triple best."""
        texts, triples = self._graph_of(term)
        if not texts or not scenes:
            return [MatchedParts()] * len(scenes)
        fragments = self.batcher.fragments(scenes)
        attention = attend(self.batcher.phrases(texts, encode), fragments)
        ends = np.array([(texts.index(triple.subject), texts.index(triple.object)) for triple in triples], int)
        predicates, explained = relation_model().predicates(triples), []
        for index, scene in enumerate(scenes):
            attended = zip(texts, attention.weights[index].argmax(axis=1), attention.cosines[index], strict=True)
            phrases = tuple(phrase_match(text, scene, best - 1, cosines[best]) for text, best, cosines in attended)
            relations: tuple[RelationMatch, ...] = ()
            if triples and len(scene):
                boxes = box_pairs(attention, fragments.unit_boxes, np.full(len(triples), index), *ends.T)
                relations = _relation_matches(triples, scene, boxes, pair_probs(predicates, boxes))
            explained.append(MatchedParts(phrases, relations))
        return explained

    def _graph_of(self, term: Term) -> tuple[list[str], list[Triple]]:
        texts, triples = scene_graph(term.text) if self.applies(term) else ([], [])
        texts = [text for text in texts if len(text) <= LONGEST_PHRASE][:MAX_PHRASES]
        return texts, [triple for triple in triples if {triple.subject, triple.object} <= {*texts}][:MAX_PHRASES]

    def _sentences(self, terms: Sequence[Term], encode: Encode) -> Sentences:
        texts, triples = zip(*map(self._graph_of, terms), strict=True)
        indices = {text: index for index, text in enumerate(dict.fromkeys(text for own in texts for text in own))}
        ends = [[(indices[triple.subject], indices[triple.object]) for triple in own] for own in triples]
        return Sentences(
            phrases=self.batcher.phrases(list(indices), encode),
            phrase_indices=stack_padded([np.array([indices[text] for text in own], int) for own in texts]),
            phrase_mask=stack_padded([np.ones(len(own), bool) for own in texts]),
            triple_ends=stack_padded([np.array(own, int).reshape(-1, 2) for own in ends]),
            predicates=stack_padded([relation_model().predicates(own) for own in triples]),
            triple_mask=stack_padded([np.ones(len(own), bool) for own in triples]),
        )

    def _evidence(
        self, sentences: Sentences, fragments: Fragments, text_of: np.ndarray, scene_of: np.ndarray
    ) -> TermValues:
        """`text_of` and `scene_of` give each pair's index among the sentences and among the fragments' scenes."""
        sums, uses = np.zeros((2, len(text_of), len(TERMS)), np.float32)
        if self.bank:
            hubness = self.bank.sentences.hubness(fragments.vectors[:, 0])
            sums[:, 0], uses[:, 0] = np.maximum(hubness, LEAST_HUBNESS)[scene_of], 1
        has_regions = fragments.mask[scene_of, 1, None]  # an image without regions says nothing more

        pair, slot = np.nonzero(has_regions & sentences.phrase_mask[text_of])
        asked, phrase_of = np.unique(sentences.phrase_indices[text_of[pair], slot], return_inverse=True)
        phrases = Phrases(*(part[asked] for part in sentences.phrases))
        attention = attend(phrases, fragments)
        values, phrase_uses = self._phrase_terms(phrases, fragments, attention)
        np.add.at(sums[:, 1:-2], pair, values[scene_of[pair], phrase_of])
        np.add.at(uses[:, 1:-2], pair, phrase_uses[phrase_of])

        pair, slot = np.nonzero(has_regions & sentences.triple_mask[text_of])
        subjects, objects = np.searchsorted(asked, sentences.triple_ends[text_of[pair], slot]).T
        boxes = box_pairs(attention, fragments.unit_boxes, scene_of[pair], subjects, objects)
        probs = pair_probs(sentences.predicates[text_of[pair], slot], boxes).sum(axis=1)
        np.add.at(sums[:, -2:], pair, np.column_stack([np.log(LEAST_PROB + probs), (probs - CONTRADICTED).clip(max=0)]))
        np.add.at(uses[:, -2:], pair, 1)
        return TermValues(sums, uses)

    def _phrase_terms(self, phrases: Phrases, fragments: Fragments, attention: Attention) -> tuple[Floats, np.ndarray]:
        """G x Q x PHRASE_TERMS, and Q x PHRASE_TERMS: how often each phrase uses each."""
        presence = log_sigmoid(SHARPNESS * (attention.pooled_cosines - PRESENT))
        label = attention.detected.max(-1) - 1
        miscount = np.abs(np.log(((attention.detected > COUNTED).sum(-1) + 0.5) / (phrases.counts + 0.5)))
        shades = softmax(100 * attention.weights @ (fragments.vectors @ self._colour_vectors.T))
        colour = (np.log(LEAST_PROB + shades) * phrases.colours).sum(-1)
        named = phrases.classes != NO_LABEL
        uses = np.stack([np.ones_like(named), named, named & (phrases.counts > 0), phrases.colours.sum(-1)], -1)
        return np.stack([presence, label, -miscount, colour], -1) * (uses > 0), uses

    @cached_property
    def _colour_vectors(self) -> Floats:
        return self.feature_store.phrases(BASIC_COLOURS)


def phrase_match(text: str, scene: Scene, region: int, cosine: float) -> PhraseMatch:
    return PhraseMatch(text, _box_of(scene, region), round(float(cosine), 4))


def _relation_matches(
    triples: Sequence[Triple], scene: Scene, boxes: BoxPairs, probs: Floats
) -> tuple[RelationMatch, ...]:
    return tuple(
        RelationMatch(
            triple.subject,
            " ".join(word for word in triple.before + triple.predicate + triple.after if word not in DETERMINERS),
            triple.object,
            _box_of(scene, boxes.subjects[row, best] - 1),
            _box_of(scene, boxes.objects[row, best] - 1),
            round(float(probs[row].sum()), 4),
        )
        for row, (triple, best) in enumerate(zip(triples, probs.argmax(axis=1), strict=True))
    )


def _box_of(scene: Scene, region: int) -> Box:
    return to_box((0, 0, *scene.size_wh) if region == WHOLE_IMAGE else scene.boxes[region])
