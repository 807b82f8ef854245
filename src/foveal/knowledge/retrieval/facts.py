"""Answers where no entity is named: the question finds the facts, and the picture chooses among them.

"Which object here is used for cutting?" names one end of a fact, and the answer is the other end, which the picture
must show. In "What is this place used for?" the picture shows the end that is given.
"""

import re
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from more_itertools import flatten, unique_everseen

from foveal.boxes import Floats
from foveal.calibration import read_calibration
from foveal.knowledge.index.facts import Edge, FactIndex
from foveal.knowledge.retrieval.picture import SURE_LABEL, ImageMatcher, ImageScores, plain_name
from foveal.knowledge.retrieval.vectors import TextVectors
from foveal.probs import softmax
from foveal.text.lexicon import FUNCTION_WORDS
from foveal.text.words import content_words, stem, words

SHORTLIST = 12  # facts from each query of the word index
SUBJECTS = 5  # things in the picture whose facts are shortlisted too
FACTS_OF_SUBJECT = 80
EMBEDDED = 16  # of all those, the ones that go on to the sentence encoder
ENCODED_NAMES = 2
SAME_KIND = 0.35  # the cosine from which a noun fits a thing, as "animal" fits "cat"
_PICTURE = r"(?:picture|photo|photograph|image|scene)\b"
_IN_PICTURE = rf"(?:(?:shown|seen|presented|described) )?(?:in|on|at|of) (?:the (?:\w+ ){{1,2}}of )?th\w+ {_PICTURE}"
_NOUN = rf"((?:(?!(?:{'|'.join(FUNCTION_WORDS)})\b)\w+ ){{1,3}}?)"
_POINTER = re.compile(rf"\bthe {_NOUN}{_IN_PICTURE}|\bth(?:is|ese) (?!{_PICTURE})(\w+)|\bthe (place|object|animal)\b")
_KIND = re.compile(rf"^\w+ (?:(?:kind|type) of )?{_NOUN}(?=(?:{'|'.join(FUNCTION_WORDS)})\b)")
_FILLER = re.compile(rf"\b(?:{_IN_PICTURE}|(?:objects?|things?|items?|here)\b)")


class FactQuery(NamedTuple):
    text: str  # the question without its words about the picture, which no fact has
    noun: str  # its word for the thing in the picture: "animal"
    points: bool  # it asks about that thing, as in "What does this animal eat?", and not for it

    @classmethod
    def of(cls, question: str) -> "FactQuery":
        text = " ".join(words(question)) + " "
        pointer = _POINTER.search(text)
        match = pointer or _KIND.match(text)
        noun = "".join(match.groups("")).strip() if match else ""
        if pointer:
            text = text.replace(pointer[0], "it ")
        return cls(" ".join(_FILLER.sub(" ", text).split()), noun, points=bool(pointer))


class FactFeatures(NamedTuple):
    """How well one end of a fact answers a question. The other end is the given one."""

    bias: float
    cloze: float  # the cosine of the question and the fact with the answer hidden
    whole: float  # the same with nothing hidden
    relation: float  # with both ends hidden
    given: float  # and with the given end alone
    asked: float  # the share of the question's words that the relation and the given end have
    covered: float  # the share that the whole fact has
    named: float  # the share of the given end's words that the question has
    all_named: float
    repeats: float  # the share of the answer's words that the question has
    answer_kind: float  # the cosine of the question's noun and the answer: "animal" and "zebra"
    given_kind: float
    backwards: float
    length: float  # the logarithm of the answer's words
    answer_region: float  # how far the picture shows each end; see `ImageScores`
    answer_image: float
    answer_label: float
    answer_listed: float
    given_region: float
    given_image: float
    given_label: float
    given_listed: float
    same_ends: float  # the share of the answer's words that the given end has too
    wording: float  # the share of the relation's words, small ones too, that the question has


FEATURES = 2 * len(FactFeatures._fields)  # a question that points has a second set of weights, added to the first


@dataclass(frozen=True)
class FactCalibration:
    weights: dict[str, float]  # for `FactFeatures`, by name; giving no answer has the logit 0
    pointing: dict[str, float]  # added to those where the question points
    min_score: float


@cache
def calibration() -> FactCalibration:
    return read_calibration("facts", FactCalibration)


def rank_facts(index: FactIndex, vectors: TextVectors, image: ImageMatcher, question: str) -> list[tuple[Edge, float]]:
    """For each answer, the best fact that leads to it, and the answer's probability. The best comes first."""
    edges, features = candidates(index, vectors, image, question)
    logits = features @ weights()
    probs = softmax(np.append(logits, 0))[:-1]
    # Many facts of one thing share the probability, but one that has all of the question's words is no guess.
    exact = np.array([_is_exact(FactFeatures(*row[: FEATURES // 2])) for row in features], bool)
    if FactQuery.of(question).points and exact.any() and probs.max() < calibration().min_score:
        logits = np.where(exact, logits, -np.inf)
        probs = softmax(logits)
    answers = np.array([plain_name(edge.end_name) for edge in edges])
    totals = [float(probs[answers == answer].sum()) for answer in answers]  # facts that agree add up
    order = np.lexsort((-logits, np.negative(totals)))
    return [(edges[at], totals[at]) for at in unique_everseen(order, key=lambda at: answers[at])]


def _is_exact(features: FactFeatures) -> bool:
    """Whether a fact is about the detected thing that a question points at, and has all of its words."""
    return features.covered == 1 and features.given_label >= SURE_LABEL and features.given_kind >= SAME_KIND


def weights() -> Floats:
    tables = calibration().weights, calibration().pointing
    return np.array([table[name] for table in tables for name in FactFeatures._fields], np.float32)


def cloze(edge: Edge) -> str:
    """A fact with "what" for the end that it reaches."""
    return f"what {edge.relation} {edge.object}" if edge.backwards else f"{edge.subject} {edge.relation} what"


def candidates(index: FactIndex, vectors: TextVectors, image: ImageMatcher, question: str) -> tuple[list[Edge], Floats]:
    """The shortlisted facts, each in both directions, and their features: N x FEATURES."""
    query = FactQuery.of(question)
    facts = _shortlist(_search(index, vectors, image, query), vectors, image, query)
    edges = [edge for fact in facts for edge in (fact, fact.reversed())]
    image_scores = image.scores([edge.end_name for edge in edges], ENCODED_NAMES)
    # The new texts are encoded in one batch. The first four of each fact's are compared with the question.
    texts = [
        (cloze(edge), f"{edge.subject} {edge.relation} {edge.object}", edge.relation, edge.start_name, edge.end_name)
        for edge in edges
    ]
    embedded = vectors(list(flatten(texts))).reshape(len(edges), 5, vectors.width)
    question_cosines = embedded[:, :4] @ vectors([query.text])[0]
    noun_cosines = embedded[:, 3:] @ vectors([query.noun or "thing"])[0]
    asked, rows = _stems(query.text), []
    for at, edge in enumerate(edges):
        answer, given, relation = _stems(edge.end_name), _stems(edge.start_name), _stems(edge.relation)
        with_cloze, with_whole, with_relation, with_given = question_cosines[at]
        given_kind, answer_kind = noun_cosines[at]
        reverse = at - 1 if edge.backwards else at + 1  # the same fact's other edge ends at the given end
        shows_answer, shows_given = ImageScores(*image_scores[at]), ImageScores(*image_scores[reverse])
        features = FactFeatures(
            bias=1.0,
            cloze=with_cloze,
            whole=with_whole,
            relation=with_relation,
            given=with_given,
            asked=_share(asked, given | relation),
            covered=_share(asked, given | relation | answer),
            named=_share(given, asked),
            all_named=bool(given) and given <= asked,
            repeats=_share(answer, asked),
            answer_kind=answer_kind,
            given_kind=given_kind,
            backwards=edge.backwards,
            length=np.log(max(len(answer), 1)),
            answer_region=shows_answer.region,
            answer_image=shows_answer.image,
            answer_label=shows_answer.label,
            answer_listed=shows_answer.listed,
            given_region=shows_given.region,
            given_image=shows_given.image,
            given_label=shows_given.label,
            given_listed=shows_given.listed,
            same_ends=_share(answer, given),
            wording=_wording(edge, query),
        )
        rows.append([*features, *np.multiply(features, query.points)])
    return edges, np.array(rows, np.float32).reshape(len(edges), FEATURES)


def _search(index: FactIndex, vectors: TextVectors, image: ImageMatcher, query: FactQuery) -> list[Edge]:
    """Facts that have the question's words, and facts of what the picture shows."""
    terms = content_words(f"{query.text} {query.noun}")
    facts = [*index.search(terms, 2 * SHORTLIST), *index.search(terms, SHORTLIST, within=image.seen)]
    # The things in the picture that best fit the question's noun: for "this animal", the zebra and not the grass.
    scores = image.visibility(image.seen) + 2 * vectors.cosines([query.noun or "thing"], image.seen)[0]
    for at in np.argsort(-scores)[:SUBJECTS]:
        facts += index.search([image.seen[at]], FACTS_OF_SUBJECT if query.points else SHORTLIST)
    return list(dict.fromkeys(facts))


def _shortlist(facts: list[Edge], vectors: TextVectors, image: ImageMatcher, query: FactQuery) -> list[Edge]:
    """Words and the picture drop most facts, since embedding a fact costs far more than those do."""
    asked = _stems(query.text)
    overlap = np.array([_share(asked, _stems(fact.text)) for fact in facts])
    ends = [end for fact in facts for end in (fact.subject, fact.object)]
    visibility = image.visibility(ends)
    relations = vectors.cosines([query.text], [fact.relation for fact in facts])[0]
    if query.points:
        likely = np.flatnonzero(visibility > visibility.max(initial=0) / 2)
        visibility[likely] += 2 * vectors.cosines([query.noun], [plain_name(ends[at]) for at in likely])[0]
        text_scores = overlap + 2 * relations + [_wording(fact, query) / 2 for fact in facts]
    else:
        text_scores = 2 * overlap + relations
    scores = text_scores + visibility.reshape(-1, 2).max(axis=1)
    return [facts[at] for at in np.argsort(-scores, kind="stable")[:EMBEDDED]]


def _wording(edge: Edge, query: FactQuery) -> float:
    return _share(set(words(edge.relation)), set(words(query.text)))


def _stems(text: str) -> set[str]:
    return set(map(stem, content_words(text)))


def _share(these: set[str], among: set[str]) -> float:
    return len(these & among) / max(len(these), 1)
