"""MAttNet's config and inputs. This half needs no PyTorch, so a converted head can run without it.

E expressions about one image, T words, R candidates, N neighbours, G patches, D features.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, Literal, NamedTuple

import numpy as np

from foveal.boxes import Floats, area, as_boxes, cell_weights, centres, iou
from foveal.errors import InputError
from foveal.models.grounding import priors
from foveal.models.grounding.candidates import GroundingImage, GroundingQuery
from foveal.models.grounding.priors import CandidateBoxes
from foveal.models.settings import PositiveInt, Probability, Settings
from foveal.nn.padding import Array, pad_ids, stack_padded
from foveal.probs import softmax
from foveal.text.vocabulary import Vocabulary

MODULES = ("subject", "location", "relationship")
NEIGHBOURS = 5
LOGIT_SCALE = 10.0  # turns scores into logits over the candidates
MIN_NEIGHBOUR_SCORE = 0.5  # a detection this confident can be a neighbour


@dataclass(frozen=True)
class MAttNetConfig(Settings):
    """A stored run takes these defaults for the settings that it lacks. The presets are in `mattnet`."""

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
    grammar_rules: bool = True  # a parse of the phrase adds candidates (detections, groups) and rules out others
    detect_weight: Literal["always", "plain"] = "always"  # the phrases for which `detect` may overrule the network
    members: PositiveInt = 4  # networks that are trained side by side and averaged
    zero_shot: bool = True  # each module's score is a residual on a weighted sum of hand-made `priors`
    mirror: bool = False  # an expression with "left" or "right" is also taught the other way round
    close_looks: int = 6  # how many look-alike objects of an image are also encoded as crops
    listwise_weight: float = 3.0  # of a cross-entropy over all candidates
    synthetic: int = 6  # expressions made for each image
    synthetic_images: int = 400

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.subject or self.location or self.relationship):
            raise InputError("at least one of subject, location and relationship must be on")


class MAttNetBatch(NamedTuple, Generic[Array]):
    """One image with its expressions, as arrays; or a batch of those, as tensors with B in front."""

    word_ids: Array  # E x T
    word_mask: Array  # E x T
    word_vectors: Array  # E x T x D
    word_priors: Array  # E x T x WordPriors
    word_matches: Array  # E x T x R x WordScores
    early: Array  # G x D
    last: Array  # G x D
    patch_matches: Array  # E x G
    cover: Array  # R x G: the share of each candidate that lies in each patch
    eligible: Array  # E x R: a box made for one expression is no candidate for another
    subject_priors: Array  # E x R x SubjectPriors
    unknown: Array  # E: see GroundingQuery.unknown
    boxes: Array  # R x 4, as fractions of the image
    categories: Array  # R
    location_priors: Array  # R x (BoxPriors and RankPriors)
    peer_offsets: Array  # R x N x 5, to neighbours of the same category; zeros where there are fewer
    neighbours: Array  # R x N: indices of candidates
    neighbour_mask: Array  # R x N
    neighbour_offsets: Array  # R x N x 5
    pair_priors: Array  # R x N x PairPriors
    overlaps: Array  # E x R: IoU with the true box; all 0 where there is none
    attributes: Array  # E x A: those of the true object


class MAttNetOutput(NamedTuple, Generic[Array]):
    """The network's outputs, like `MAttNetBatch` with or without B."""

    total: Array  # E x R: the weighted sum of `modules`
    modules: Array  # E x R x 3
    weights: Array  # E x 3
    word_attention: Array  # E x T x 3
    patch_attention: Array  # E x R x G
    support: Array  # E x R: the candidate that won the relationship module, or -1
    attributes: Array  # R x A: logits


def make_inputs(
    image: GroundingImage,
    queries: Sequence[GroundingQuery],
    config: MAttNetConfig,
    vocabulary: Vocabulary,
    mirror: bool = False,
) -> MAttNetBatch[np.ndarray]:
    """The inputs without labels. With `mirror`, each candidate keeps its looks and moves to the other side."""
    heat_maps = [image.heat(query.thing) for query in queries]
    candidates = _candidates(image, queries, config.grammar_rules)
    cover = cell_weights(candidates.boxes, image.grid.side)
    patch_weights = priors.exclusive_patch_weights(candidates, cover, image.grid.side)
    eligible = (candidates.owners == -1) | (candidates.owners == np.arange(len(queries))[:, None])
    for allowed, query in zip(eligible, queries, strict=True):
        if config.grammar_rules and image.means_worn(query.phrase):
            allowed[: len(image.people)] &= ~image.people
    peers, others = _neighbours(candidates, config.shared_neighbours)
    layout = candidates._replace(boxes=mirrored(candidates.boxes)) if mirror else candidates
    return MAttNetBatch(
        word_ids=pad_ids(vocabulary.encode(query.phrase.words) for query in queries),
        word_mask=stack_padded([np.ones(len(query.words), bool) for query in queries]),
        word_vectors=stack_padded([query.words for query in queries]),
        word_priors=stack_padded([priors.word_priors(query) for query in queries]),
        word_matches=stack_padded([priors.word_matches(image, query, candidates, patch_weights) for query in queries]),
        early=image.grid.early,
        last=image.grid.last,
        patch_matches=np.stack([priors.centred(image.patches @ query.vector) for query in queries]),
        cover=cover,
        eligible=eligible,
        subject_priors=np.stack(
            [
                priors.subject_priors(image, query, heat, candidates, patch_weights)
                for query, heat in zip(queries, heat_maps, strict=True)
            ]
        ),
        unknown=np.array([0 if image.means_wearer(query.phrase) else query.unknown for query in queries], np.float32),
        boxes=layout.boxes,
        categories=candidates.categories,
        location_priors=priors.location_priors(layout, config.offsets),
        peer_offsets=_offsets(layout, peers, config.offset_scale),
        neighbours=np.maximum(others, 0),
        neighbour_mask=others >= 0,
        neighbour_offsets=_offsets(layout, others, config.offset_scale),
        pair_priors=priors.pair_priors(layout.boxes, others),
        overlaps=np.zeros(eligible.shape, np.float32),
        attributes=np.zeros((len(queries), 1), np.float32),
    )


def mirrored(unit_boxes: Floats) -> Floats:
    left, top, right, bottom = unit_boxes.T
    return np.column_stack([1 - right, top, 1 - left, bottom])


def candidate_probs(total: Floats, boxes: Floats, eligible: np.ndarray) -> Floats:
    """The probability that each candidate frames the object meant, E x R, from the network's total scores.

    Boxes that overlap pool their probabilities, so that an object found twice is not beaten by one found once.
    """
    logits = np.where(eligible, 0.4 * LOGIT_SCALE * total, np.float32(-1e4))  # training leaves the logits too sure
    probs = softmax(logits)
    pooled = probs @ np.clip((iou(boxes, boxes) - 0.3) / 0.6, 0, 1) + 1e-3 * probs
    return pooled * eligible


def blank_inputs(width: int, size: int) -> MAttNetBatch[np.ndarray]:
    """Inputs of the right types and shapes, whose varying axes all grow with `size`."""
    e, t, r, g, n = size, size + 1, size + 5, size + 10, NEIGHBOURS
    ones = partial(np.ones, dtype=np.float32)
    return MAttNetBatch(
        word_ids=np.ones((e, t), np.int64),
        word_mask=np.ones((e, t), bool),
        word_vectors=ones((e, t, width)),
        word_priors=ones((e, t, len(priors.WordPriors._fields))),
        word_matches=ones((e, t, r, len(priors.WordScores._fields))),
        early=ones((g, width)),
        last=ones((g, width)),
        patch_matches=ones((e, g)),
        cover=ones((r, g)),
        eligible=np.ones((e, r), bool),
        subject_priors=ones((e, r, len(priors.SubjectPriors._fields))),
        unknown=ones(e),
        boxes=ones((r, 4)),
        categories=np.ones(r, np.int64),
        location_priors=ones((r, priors.LOCATION_PRIORS)),
        peer_offsets=ones((r, n, 5)),
        neighbours=np.ones((r, n), np.int64),
        neighbour_mask=np.ones((r, n), bool),
        neighbour_offsets=ones((r, n, 5)),
        pair_priors=ones((r, n, len(priors.PairPriors._fields))),
        overlaps=ones((e, r)),
        attributes=ones((e, 1)),
    )


def _candidates(image: GroundingImage, queries: Sequence[GroundingQuery], grammar_rules: bool) -> CandidateBoxes:
    scene = image.scene
    boxes, owners, groups = [image.boxes], [-1] * len(scene), [False] * len(scene)
    for index, query in enumerate(queries):
        if grammar_rules:
            group = image.group_box(query)
            proposals = _proposals(image, query, group)
        else:  # the scene's regions are all that there is, and a scene with none has the whole image
            group = as_boxes([])
            proposals = as_boxes([] if len(scene) else [(0, 0, 1, 1)])
        boxes.append(proposals)
        owners += [index] * len(proposals)
        groups += [offset < len(group) for offset in range(len(proposals))]
    joined = as_boxes(np.vstack(boxes))
    extra = joined[len(scene) :]
    kinds = [label or index for index, label in enumerate(scene.labels)]
    kinds += [~(2 * owner + group) for owner, group in zip(owners[len(scene) :], groups[len(scene) :], strict=True)]
    return CandidateBoxes(
        joined,
        np.vstack([scene.features, image.feature_store.pool(image.grid, extra)]),
        np.pad(scene.scores, (0, len(extra))),
        np.array([kinds.index(kind) for kind in kinds], np.int64),
        np.array(owners, np.int64),
        np.array(groups, bool),
    )


def _proposals(image: GroundingImage, query: GroundingQuery, group: Floats) -> Floats:
    """One phrase's own candidates: its `group`, and the detections of its thing."""
    if image.needs_detection(query):
        return np.vstack([group, image.detections(query)[0]])
    return group if len(image.scene) else as_boxes([0, 0, 1, 1])  # so that there is always a candidate


def _neighbours(candidates: CandidateBoxes, shared: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each candidate, the nearest of its category, and the nearest of any, other categories first; -1 pads."""
    distances = np.linalg.norm(centres(candidates.boxes)[:, None] - centres(candidates.boxes), axis=-1)
    same = np.equal.outer(candidates.categories, candidates.categories)

    def nearest(costs: Floats, allowed: np.ndarray) -> np.ndarray:
        order = np.argsort(np.where(allowed, costs, np.inf), axis=1, kind="stable")[:, :NEIGHBOURS]
        chosen = np.where(np.take_along_axis(allowed, order, axis=1), order, -1)
        return np.pad(chosen, ((0, 0), (0, NEIGHBOURS - chosen.shape[1])), constant_values=-1)

    confident = candidates.scores >= MIN_NEIGHBOUR_SCORE
    peers = nearest(distances, candidates.peers() & (confident | (candidates.owners >= 0)))
    allowed = confident & (iou(candidates.boxes, candidates.boxes) < np.where(same, 0.6, 0.9))
    if not shared:
        allowed &= ~(peers[:, :, None] == np.arange(len(same))).any(axis=1)
    return peers, nearest(distances + 2 * same, allowed)


def _offsets(candidates: CandidateBoxes, neighbours: np.ndarray, scale: str) -> Floats:
    """Each neighbour's corners from the candidate's centre, and its area, in units of the box or of the image."""
    boxes = candidates.boxes
    unit = candidates.sizes_wh() if scale == "box" else np.ones_like(boxes[:, :2])
    corners = (boxes[neighbours] - np.tile(centres(boxes), 2)[:, None]) / np.tile(unit, 2)[:, None]
    areas = area(boxes)[neighbours] / unit.prod(axis=1, keepdims=True)
    return np.dstack([corners, areas]) * (neighbours >= 0)[..., None]
