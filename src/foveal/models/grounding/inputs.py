"""MAttNet's config and inputs. This half needs no PyTorch, so a converted head can run without it.

E expressions about one image, T words, R candidates, N neighbours, G patches, D features.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from foveal.boxes import Floats, area, as_boxes, cell_weights, centres, grid_boxes, intersection, iou, sizes_wh
from foveal.errors import InputError
from foveal.models.grounding.candidates import Query, Sight, fit, map_boxes
from foveal.models.settings import PositiveInt, Probability, Settings
from foveal.nn.padding import id_lines, stack_padded
from foveal.probs import softmax
from foveal.text.lexicon import COLOURS, DETERMINERS, LINKS, PLACES, SIZES, WORN
from foveal.text.vocabulary import Vocabulary

MODULES = ("subject", "location", "relationship")
NEIGHBOURS = 5
WORD_CUES, WORD_MATCHES, SUBJECT_CUES, PLACE_CUES, PAIR_CUES = 8, 4, 22, 29, 8
COSINE = 30.0  # brings differences between cosines to about 1
SHARPNESS = 10.0  # turns scores into logits over the candidates
CLEAR = 0.5  # a detection this confident can be a neighbour


@dataclass(frozen=True)
class Config(Settings):
    width: PositiveInt = 48
    dropout: Probability = 0.3  # in the matching networks
    word_dropout: Probability = 0.2
    min_count: int = 3
    max_words: PositiveInt = 20
    attribute_count: PositiveInt = 50
    candidates: Literal["detected", "given"] = "detected"
    # The paper's parts.
    word_attention: bool = True
    subject: bool = True
    attributes: bool = True
    patch_attention: bool = True
    location: bool = True
    offsets: bool = True
    relationship: bool = True
    margin: float = 0.1
    wrong_object_weight: float = 1.0
    wrong_expression_weight: float = 10.0
    attribute_weight: float = 1.0
    # Variants.
    hard_negatives: bool = False  # the wrong object is the best-scoring one of the same category
    offset_scale: Literal["box", "image"] = "box"
    shared_neighbours: bool = True  # one neighbour may serve both the location and the relationship module
    merge_synonyms: bool = False
    # For small data.
    members: PositiveInt = 4  # networks that are trained side by side and averaged
    zero_shot: bool = True  # each module's score is a residual on a weighted sum of ready-made cues
    close_looks: int = 6  # how many look-alike objects of an image are also encoded as crops
    listwise_weight: float = 3.0  # of a cross-entropy over all candidates
    synthetic: int = 6  # expressions made for each image
    synthetic_images: int = 400

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.subject or self.location or self.relationship):
            raise InputError("at least one of subject, location and relationship must be on")


class Inputs(NamedTuple):
    """One image with its expressions, as arrays; or a batch of those, as tensors with B in front."""

    word_ids: Any  # E x T
    word_mask: Any  # E x T
    word_vectors: Any  # E x T x D
    word_cues: Any  # E x T x WORD_CUES
    word_matches: Any  # E x T x R x WORD_MATCHES: each word against a candidate's vector, patches, label and crop
    early: Any  # G x D
    last: Any  # G x D
    patch_matches: Any  # E x G
    cover: Any  # R x G: the share of each candidate that lies in each patch
    eligible: Any  # E x R: a box made for one expression is no candidate for another
    subject_cues: Any  # E x R x SUBJECT_CUES
    unknown: Any  # E: see Query.unknown
    boxes: Any  # R x 4, as fractions of the image
    categories: Any  # R
    place_cues: Any  # R x PLACE_CUES
    peer_offsets: Any  # R x N x 5, to neighbours of the same category; zeros where there are fewer
    neighbours: Any  # R x N: indices of candidates
    neighbour_mask: Any  # R x N
    neighbour_offsets: Any  # R x N x 5
    pair_cues: Any  # R x N x PAIR_CUES
    overlaps: Any  # E x R: IoU with the true box; all 0 where there is none
    attributes: Any  # E x A: those of the true object


class Scores(NamedTuple):
    """The network's outputs, like `Inputs` with or without B."""

    total: Any  # E x R: the weighted sum of `modules`
    modules: Any  # E x R x 3
    weights: Any  # E x 3
    word_attention: Any  # E x T x 3
    patch_attention: Any  # E x R x G
    support: Any  # E x R: the candidate that won the relationship module, or -1
    attributes: Any  # R x A: logits


class Candidates(NamedTuple):
    boxes: Floats  # R x 4
    features: Floats  # R x D
    scores: Floats  # R: the detector's confidence
    categories: np.ndarray  # R: equal for objects of one kind
    owners: np.ndarray  # R: the expression that a box was made for, or -1 for a region of the scene
    groups: np.ndarray  # R: whether it is the box around several objects


def make_inputs(
    sight: Sight, queries: Sequence[Query], config: Config, vocabulary: Vocabulary, taught: Floats | None = None
) -> Inputs:
    """The inputs without labels. For a thing the detector cannot know, its box in `taught` is added if need be."""
    heats = [sight.heat(query.thing) for query in queries]
    found = _candidates(sight, queries, heats, taught)
    cover = cell_weights(found.boxes, sight.grid.side)
    focus = _focus(found, cover, sight.grid.side)
    eligible = (found.owners == -1) | (found.owners == np.arange(len(queries))[:, None])
    for allowed, query in zip(eligible, queries, strict=True):
        if sight.means_worn(query.phrase):
            allowed[: len(sight.people)] &= ~sight.people
    peers, others = _neighbours(found, config.shared_neighbours)
    return Inputs(
        word_ids=id_lines(vocabulary.encode(query.phrase.words) for query in queries),
        word_mask=stack_padded([np.ones(len(query.words), bool) for query in queries]),
        word_vectors=stack_padded([query.words for query in queries]),
        word_cues=stack_padded([_word_cues(query) for query in queries]),
        word_matches=stack_padded([_word_matches(sight, query, found, focus) for query in queries]),
        early=sight.grid.early,
        last=sight.grid.last,
        patch_matches=np.stack([_centred(sight.patches @ query.vector) for query in queries]),
        cover=cover,
        eligible=eligible,
        subject_cues=np.stack([_subject_cues(sight, *pair, found, focus) for pair in zip(queries, heats, strict=True)]),
        unknown=np.array([0 if sight.means_wearer(query.phrase) else query.unknown for query in queries], np.float32),
        boxes=found.boxes,
        categories=found.categories,
        place_cues=_place_cues(found, config.offsets),
        peer_offsets=_offsets(found.boxes, peers, config.offset_scale),
        neighbours=np.maximum(others, 0),
        neighbour_mask=others >= 0,
        neighbour_offsets=_offsets(found.boxes, others, config.offset_scale),
        pair_cues=_pair_cues(found.boxes, others),
        overlaps=np.zeros(eligible.shape, np.float32),
        attributes=np.zeros((len(queries), 1), np.float32),
    )


def likelihoods(total: Floats, boxes: Floats, eligible: np.ndarray) -> Floats:
    """The chance that each candidate frames the object meant, E x R, from the network's total scores.

    Boxes that overlap pool their chances, so that an object found twice is not beaten by one found once.
    """
    logits = np.where(eligible, 0.4 * SHARPNESS * total, np.float32(-1e4))  # training leaves the logits too sure
    probs = softmax(logits)
    pooled = probs @ np.clip((iou(boxes, boxes) - 0.3) / 0.6, 0, 1) + 1e-3 * probs
    return pooled * eligible


def blank_inputs(width: int, size: int) -> Inputs:
    """Inputs of the right types and shapes, whose varying axes all grow with `size`."""
    e, t, r, g, n = size, size + 1, size + 5, size + 10, NEIGHBOURS
    shapes = Inputs(
        *((e, t), (e, t), (e, t, width), (e, t, WORD_CUES), (e, t, r, WORD_MATCHES), (g, width), (g, width), (e, g)),
        *((r, g), (e, r), (e, r, SUBJECT_CUES), (e,), (r, 4), (r,), (r, PLACE_CUES), (r, n, 5), (r, n), (r, n)),
        *((r, n, 5), (r, n, PAIR_CUES), (e, r), (e, 1)),
    )
    kinds: dict[str, type] = dict.fromkeys(("word_mask", "eligible", "neighbour_mask"), np.bool_)
    kinds |= dict.fromkeys(("word_ids", "categories", "neighbours"), np.int64)
    return Inputs(*(np.ones(shape, kinds.get(name, np.float32)) for name, shape in shapes._asdict().items()))


def _candidates(sight: Sight, queries: Sequence[Query], heats: Sequence[Floats], taught: Floats | None) -> Candidates:
    scene = sight.scene
    boxes, owners, groups = [sight.boxes], [-1] * len(scene), [False] * len(scene)
    for index, (query, heat) in enumerate(zip(queries, heats, strict=True)):
        group = made = sight.group_box(query)
        detected = (sight.named(query.classes) * scene.scores).max(initial=0) > 0.8 and query.phrase.noun not in WORN
        if not sight.closed and not detected and (query.phrase.noun or not scene.scores.any()):
            made = np.vstack([made, map_boxes(heat, query.phrase.plural)])
        truth = taught[index] if taught is not None and query.classes.max() < 1 and not detected else as_boxes([])
        if area(truth).any() and iou(truth, np.vstack([sight.boxes, made])).max(initial=0) < 0.5:
            made = np.vstack([made, truth])
        boxes.append(made)
        owners += [index] * len(made)
        groups += [place < len(group) for place in range(len(made))]
    joined = as_boxes(np.vstack(boxes))
    extra = joined[len(scene) :]
    kinds = [label or index for index, label in enumerate(scene.labels)]
    kinds += [~(2 * owner + group) for owner, group in zip(owners[len(scene) :], groups[len(scene) :], strict=True)]
    return Candidates(
        joined,
        np.vstack([scene.features, sight.feature_store.pool(sight.grid, extra)]),
        np.pad(scene.scores, (0, len(extra))),
        np.array([kinds.index(kind) for kind in kinds], np.int64),
        np.array(owners, np.int64),
        np.array(groups, bool),
    )


def _cues(*columns: Any) -> Floats:
    return np.stack(np.broadcast_arrays(*columns), axis=-1).astype(np.float32)


def _centred(cosines: Floats) -> Floats:
    return COSINE * (cosines - cosines.mean(axis=-1, keepdims=True))


def _sizes(boxes: Floats) -> Floats:
    return np.maximum(sizes_wh(boxes), 1e-3)


def _focus(found: Candidates, cover: Floats, side: int) -> Floats:
    """Weights over the patches that favour a box's middle, and what no other object of its kind claims: R x G."""
    offsets = (centres(grid_boxes(side)) - centres(found.boxes)[:, None]) / (_sizes(found.boxes)[:, None] + 1 / side)
    claims = np.exp(-6 * (offsets**2).sum(-1)) * cover / np.maximum(cover.max(axis=1, keepdims=True), 1e-9)
    weights = claims**2 / (claims + (_rivalry(found) * found.scores) @ claims + 1e-9)
    return (weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)).astype(np.float32)


def _rivalry(found: Candidates) -> np.ndarray:
    """Whether j is another object of i's category, and not i found twice: R x R."""
    return np.equal.outer(found.categories, found.categories) & (iou(found.boxes, found.boxes) < 0.6)


def _peaks(matches: Floats, focus: Floats) -> Floats:
    """A soft maximum of patch matches, ... x G, within each candidate: ... x R."""
    return np.log(np.exp(1.5 * matches) @ focus.T + 1e-9) / 1.5


def _close_matches(sight: Sight, texts: Floats, found: Candidates) -> Floats:
    """How much better each text fits an object's crop than the crops of its kind: texts x R, 0 without a crop."""
    cropped, vectors = sight.close_looks
    matches = np.zeros((len(texts), len(found.boxes)), np.float32)
    kin = np.equal.outer(found.categories[cropped], found.categories[cropped])
    cosines = COSINE * texts @ vectors.T
    matches[:, cropped] = cosines - cosines @ kin / kin.sum(axis=0)
    return matches


def _word_cues(query: Query) -> Floats:
    """The order is that of `mattnet.ROLE_START`. The last marks another object, named after the subject."""
    phrase = query.phrase
    kinds = (phrase.noun.split(), DETERMINERS | LINKS - PLACES, PLACES, COLOURS, SIZES)
    member = np.array([[word in kind for word in phrase.words] for kind in kinds])
    own, named = np.arange(len(phrase.words)) < phrase.subject_length, query.word_classes.sum(axis=1)
    return _cues(*member, own, named, named * ~own * ~member.any(axis=0))


def _word_matches(sight: Sight, query: Query, found: Candidates, focus: Floats) -> Floats:
    patches = query.words @ sight.patches.T
    regions = COSINE * (query.words @ found.features.T - (query.words @ sight.scene.vector)[:, None])
    labels = np.pad(sight.named(query.word_classes), ((0, 0), (0, len(found.boxes) - len(sight.boxes))))
    return _cues(
        regions, _peaks(_centred(patches), focus), labels * found.scores, _close_matches(sight, query.words, found)
    )


def _subject_cues(sight: Sight, query: Query, heat: Floats, found: Candidates, focus: Floats) -> Floats:
    """The order is that of `mattnet.SUBJECT_START`."""
    made = len(found.boxes) - len(sight.boxes)
    scores, detected = found.scores, found.scores > 0
    named = sight.people if sight.means_wearer(query.phrase) else sight.named(query.classes)
    named = np.pad(named.astype(np.float32), (0, made))
    kinship = sight.feature_store.class_vectors @ query.noun
    kinship = np.pad(sight.named(np.exp((kinship - kinship.max()) / 0.03)), (0, made))
    texts = np.stack([query.vector, query.thing, query.noun])
    regions = COSINE * (texts @ found.features.T - (texts @ sight.scene.vector)[:, None])
    patches = _centred(texts @ sight.patches.T)
    means, peaks = patches @ focus.T, _peaks(patches, focus)
    # Against the others of its kind, what the phrase adds to its noun is what tells a candidate apart.
    peers = np.equal.outer(found.categories, found.categories) * (scores**2 * np.sqrt(area(found.boxes)) + 1e-6)
    contrasts = np.stack([regions[0], means[0], peaks[0], regions[2], means[2]])
    contrasts -= contrasts @ peers.T / peers.sum(axis=1)
    framing = fit(heat, found.boxes)
    best = fit(heat, sight.boxes).max(initial=0.2)
    return _cues(
        *(regions[0], regions[1], means[0], means[1], peaks[0], *contrasts, *_close_matches(sight, texts[:2], found)),
        *(named, kinship, scores, detected * np.log(1.01 - scores) / -4, detected),
        *(framing, framing / best, focus @ heat, found.groups, (found.owners >= 0) & ~found.groups),
    )


def _place_cues(found: Candidates, among_peers: bool) -> Floats:
    """Where a candidate is in the image, and where it ranks among the objects of its category."""
    boxes = found.boxes
    (x, y), size = centres(boxes).T, np.sqrt(_sizes(boxes).prod(axis=1))
    edges = np.hstack([boxes[:, :2] < 0.015, boxes[:, 2:] > 0.985]).T
    alone = [
        4 * x - 2,
        4 * y - 2,
        8 * abs(x - 0.5) - 2,
        4 * boxes[:, 3] - 3,
        4 * size - 1.5,
        np.log(size) + 1.2,
        *edges,
    ]
    # A rival counts as far as it is certain, not tiny beside the candidate, and not a part of it.
    within = intersection(boxes, boxes) / np.maximum(np.minimum.outer(size, size) ** 2, 1e-9)
    certain = np.where(found.owners < 0, np.clip(2.5 * found.scores - 1.25, 0, 1), 0.7)
    rivals = _rivalry(found) * certain * np.clip(4 * size / size[:, None] - 1, 0, 1) * np.where(within > 0.9, 0.4, 1)
    any_rival = rivals.max(axis=1)

    def beyond(values: Floats, blur: float) -> Floats:
        """For each rival, the chance that it has the larger value."""
        return rivals * (1 + np.tanh((values - values[:, None]) / blur)) / 2

    left, right = beyond(-x, 0.02).sum(axis=1), beyond(x, 0.02).sum(axis=1)
    places = [np.maximum(0, 1 - abs(count - place)) * any_rival for count in (left, right) for place in range(4)]
    firsts = [(1 - beyond(values, 0.05)).prod(axis=1) * any_rival for values in (-y, y, size, -size, boxes[:, 3])]
    leads = [(rivals * (values[:, None] - values)).sum(axis=1) / (rivals.sum(axis=1) + 0.2) for values in (x, y, size)]
    between = np.minimum(1, np.minimum(left, right))
    ranks = [*places, *firsts, *np.tanh(4 * np.array(leads)), between, between * np.exp(-abs(left - right)), any_rival]
    return _cues(*alone, *(among_peers * rank for rank in ranks))


def _neighbours(found: Candidates, shared: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each candidate, the nearest of its category, and the nearest of any, other categories first; -1 pads."""
    distances = np.linalg.norm(centres(found.boxes)[:, None] - centres(found.boxes), axis=-1)
    same = np.equal.outer(found.categories, found.categories)

    def nearest(costs: Floats, allowed: np.ndarray) -> np.ndarray:
        order = np.argsort(np.where(allowed, costs, np.inf), axis=1, kind="stable")[:, :NEIGHBOURS]
        chosen = np.where(np.take_along_axis(allowed, order, axis=1), order, -1)
        return np.pad(chosen, ((0, 0), (0, NEIGHBOURS - chosen.shape[1])), constant_values=-1)

    clear = found.scores >= CLEAR
    peers = nearest(distances, _rivalry(found) & (clear | (found.owners >= 0)))
    allowed = clear & (iou(found.boxes, found.boxes) < np.where(same, 0.6, 0.9))
    if not shared:
        allowed &= ~(peers[:, :, None] == np.arange(len(same))).any(axis=1)
    return peers, nearest(distances + 2 * same, allowed)


def _offsets(boxes: Floats, neighbours: np.ndarray, scale: str) -> Floats:
    """Each neighbour's corners from the candidate's centre, and its area, in units of the box or of the image."""
    unit = _sizes(boxes) if scale == "box" else np.ones_like(boxes[:, :2])
    corners = (boxes[neighbours] - np.tile(centres(boxes), 2)[:, None]) / np.tile(unit, 2)[:, None]
    areas = area(boxes)[neighbours] / unit.prod(axis=1, keepdims=True)
    return np.dstack([corners, areas]) * (neighbours >= 0)[..., None]


def _pair_cues(boxes: Floats, neighbours: np.ndarray) -> Floats:
    x, y = np.moveaxis(centres(boxes)[neighbours] - centres(boxes)[:, None], -1, 0)
    shared = np.take_along_axis(intersection(boxes, boxes), np.maximum(neighbours, 0), axis=1)
    own, other = np.maximum(area(boxes)[:, None], 1e-9), np.maximum(area(boxes)[neighbours], 1e-9)
    sides = [np.tanh(8 * x), np.tanh(8 * y), 4 * abs(x), 4 * abs(y)]
    return _cues(-4 * np.hypot(x, y), shared / other, *sides, shared / own, 1)
