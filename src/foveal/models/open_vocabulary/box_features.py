"""What the box head reads: heat maps of a text, and crops of them around boxes. It never sees what a thing is called.

Boxes are fractions of the image. H x W = G patches, R boxes, S x S samples of a box, C channels, D features.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foveal.boxes import Floats, area, as_boxes, centres, iou, nms, sizes_wh, to_unit
from foveal.models.open_vocabulary.dense import DenseFeatures
from foveal.perception.detector import Detections
from foveal.scenes import Scene, l2_normalise

TEMPERATURE = 0.02  # turns cosines into logits
SAMPLES = 14
CONTEXT = 1.75  # the side of a box's crop, in sides of the box
CHANNELS = 7
PROPOSALS = 80
SAME_PROPOSAL = 0.5


class BoxStatistics(NamedTuple):
    """Numbers about each box. A margin is the text's logit less the mean noun's. Log odds are against all nouns."""

    log_width: Floats  # in patches
    log_height: Floats
    mean_margin: Floats
    mean_log_odds: Floats
    region_margin: Floats  # of the box's pooled vector
    region_log_odds: Floats
    region_lead: Floats  # over the best noun
    heat: Floats  # the heat map's mean in the box
    contrast: Floats  # that, less the mean around the box
    log_contrast: Floats
    log_share: Floats  # of the image's heat
    objectness: Floats  # the detector's confidence in a box like this one, whatever its class
    is_object: Floats  # the same for this very box
    coherence: Floats  # the length of the mean of the box's unit patch states
    peak_margin: Floats  # in the whole image
    peak_log_odds: Floats
    margin_spread: Floats
    image_margin: Floats  # of the whole image's vector
    image_log_odds: Floats
    tile_log_odds: Floats  # of the best tile


class BoxFeatures:
    """One image, for any number of texts. `nouns` are the vectors of everyday nouns, with which a text competes."""

    def __init__(self, dense: DenseFeatures, nouns: Floats) -> None:
        self.dense, self.nouns = dense, nouns / TEMPERATURE
        self.grid_hw = dense.grid_hw
        self.mean_noun = self.nouns.mean(axis=0)
        self.log_partition = _logsumexp(dense.embeddings @ self.nouns.T)
        self.edges = _edge_map(dense.appearance.reshape(*self.grid_hw, -1))

    def proposals(self, text: Floats, objects: Detections, count: int = PROPOSALS) -> Floats:
        """The detector's objects, and the segments that stand out most from their surroundings."""
        boxes = self.dense.segments
        inside, around = self._inside_and_around(_heat_map(*self._logit_maps(text)), boxes)
        scores = (inside - around) * area(boxes) ** 0.25
        best = boxes[np.argsort(-scores, kind="stable")[: 6 * count]]
        return np.vstack([objects.unit_boxes, best[nms(best, SAME_PROPOSAL)[:count]]])

    def head_inputs(self, text: Floats, boxes: Floats, objects: Detections) -> tuple[Floats, Floats]:
        """Crops of the maps, R x C x S x S, and the `BoxStatistics`, R x their fields."""
        dense = self.dense
        margin, log_odds = self._logit_maps(text)
        heat = _heat_map(margin, log_odds)
        centre_weights, peak_weights = self._pooling_weights(boxes, margin)
        mean_margin, mean_log_odds = centre_weights @ margin.ravel(), centre_weights @ log_odds.ravel()
        peak_log_odds = peak_weights @ log_odds.ravel()
        appearance = np.stack([centre_weights, peak_weights]) @ dense.appearance  # 2 x R x D
        similarity = (l2_normalise(appearance) @ dense.appearance.T).reshape(2, len(boxes), *self.grid_hw)
        maps = (  # each is H x W, or R x H x W
            (margin - mean_margin[:, None, None]) / 2,
            np.tanh((log_odds - peak_log_odds[:, None, None]) / 1.5) + 1,
            2 * heat,
            *(2 * similarity),
            self.edges,
        )
        crops = self._crops(maps, _scaled(boxes, CONTEXT))

        inside, around = self._inside_and_around(heat, boxes)
        pooled = l2_normalise((centre_weights + peak_weights) @ dense.embeddings)
        text_logits, noun_logits = pooled @ text / TEMPERATURE, pooled @ self.nouns.T
        frame_text_logits = dense.frame_embeddings @ text / TEMPERATURE
        frame_noun_logits = dense.frame_embeddings @ self.nouns.T
        frame_log_odds = frame_text_logits - _logsumexp(frame_noun_logits)
        overlaps = iou(boxes, objects.unit_boxes)
        log_width, log_height = np.log(sizes_wh(boxes) * self.grid_hw[::-1]).T
        statistics = BoxStatistics(
            log_width=log_width,
            log_height=log_height,
            mean_margin=mean_margin,
            mean_log_odds=mean_log_odds,
            region_margin=text_logits - noun_logits.mean(axis=1),
            region_log_odds=text_logits - _logsumexp(noun_logits),
            # It stops at 0, or it would tell whether the text is one of the nouns.
            region_lead=np.minimum(text_logits - noun_logits.max(axis=1), 0),
            heat=inside,
            contrast=inside - around,
            log_contrast=np.log((inside + 0.01) / (around + 0.01)),
            log_share=np.log(inside * area(boxes) / heat.mean() + 1e-3),
            objectness=(np.clip(2 * overlaps - 1, 0, 1) * objects.scores).max(axis=1, initial=0),
            is_object=((overlaps > 0.99) * objects.scores).max(axis=1, initial=0),
            coherence=np.linalg.norm(appearance[0], axis=1),
            peak_margin=margin.max(),
            peak_log_odds=log_odds.max(),
            margin_spread=margin.std(),
            image_margin=frame_text_logits[0] - frame_noun_logits[0].mean(),
            image_log_odds=frame_log_odds[0],
            tile_log_odds=frame_log_odds.max(),
        )
        return crops.astype(np.float32), np.stack(np.broadcast_arrays(*statistics), axis=1).astype(np.float32)

    def _logit_maps(self, text: Floats) -> tuple[Floats, Floats]:
        """Each patch's margin and log odds: H x W each."""
        margin = self.dense.embeddings @ (text / TEMPERATURE - self.mean_noun)
        log_odds = self.dense.embeddings @ (text / TEMPERATURE) - self.log_partition
        return margin.reshape(self.grid_hw), log_odds.reshape(self.grid_hw)

    def _pooling_weights(self, boxes: Floats, margin: Floats) -> tuple[Floats, Floats]:
        """Two means over each box's patches, R x G each: one favours its centre, and the other the margin's peak."""
        down, across = self._roi_align(boxes, 4)
        profile = np.array([1, 4, 4, 1], np.float32)
        centre = ((profile @ down)[:, :, None] * (profile @ across)[:, None]).reshape(len(boxes), -1)
        peak = centre * np.exp(margin - margin.max()).ravel()
        return centre / centre.sum(axis=1, keepdims=True), peak / peak.sum(axis=1, keepdims=True)

    def _crops(self, maps: Sequence[Floats], boxes: Floats) -> Floats:
        """A channel for each map, and a last one that says how much of each sample lies in the image."""
        down, across = self._roi_align(boxes, SAMPLES)
        in_image = down.sum(axis=-1)[:, :, None] * across.sum(axis=-1)[:, None]
        return np.stack([*(down @ values @ across.mT for values in maps), in_image], axis=1)

    def _inside_and_around(self, values: Floats, boxes: Floats) -> tuple[Floats, Floats]:
        """A map's mean in each box, and in the rest of the box's crop."""
        inside, crop = self._means(values, boxes), self._means(values, _scaled(boxes, CONTEXT))
        return inside, (crop * CONTEXT**2 - inside).clip(min=0) / np.float32(CONTEXT**2 - 1)

    def _means(self, values: Floats, boxes: Floats) -> Floats:
        down, across = self._roi_align(boxes, 1)
        return ((down[:, 0] @ values) * across[:, 0]).sum(axis=1)

    def _roi_align(self, boxes: Floats, samples: int) -> tuple[Floats, Floats]:
        """RoIAlign as two matrices for each box, R x S x H and R x S x W."""
        rows, columns = self.grid_hw
        return _bins(boxes[:, 1], boxes[:, 3], samples, rows), _bins(boxes[:, 0], boxes[:, 2], samples, columns)


def _heat_map(margin: Floats, log_odds: Floats) -> Floats:
    """The two maps as one, from 0 to 1 at its peak."""
    logits = (margin + log_odds) / 2
    return np.exp((logits - logits.max()) / 2)


def _edge_map(patches: Floats) -> Floats:
    """For H x W x D unit states, the sum of each one's cosine distances to its four neighbours."""
    down = np.pad(1 - (patches[1:] * patches[:-1]).sum(axis=-1), ((1, 1), (0, 0)))
    across = np.pad(1 - (patches[:, 1:] * patches[:, :-1]).sum(axis=-1), ((0, 0), (1, 1)))
    return down[1:] + down[:-1] + across[:, 1:] + across[:, :-1]


def objects_of(scene: Scene, without: str | None = None) -> Detections:
    """A scene's detections. The detector often boxes a thing well under a wrong name, as a raccoon under "cat"."""
    boxes = to_unit(scene.boxes, scene.size_wh)
    kept = [
        index for index, label in enumerate(scene.labels) if label not in (None, without) and area(boxes[index]) > 1e-5
    ]
    return Detections(boxes[kept], tuple(str(scene.labels[index]) for index in kept), scene.scores[kept])


def _scaled(boxes: Floats, factor: float) -> Floats:
    half = sizes_wh(boxes) * factor / 2
    return as_boxes(np.hstack([centres(boxes) - half, centres(boxes) + half]))


def _bins(start: Floats, stop: Floats, samples: int, cells: int) -> Floats:
    """The share of each bin that lies in each cell. A bin is at least a cell wide, so narrow ones interpolate."""
    step = (stop - start)[:, None] * cells / samples
    middles = (start[:, None] * cells + step * (np.arange(samples, dtype=np.float32) + 0.5))[..., None]
    width, edges = np.maximum(step, 1)[..., None], np.arange(cells, dtype=np.float32)
    return np.maximum(np.minimum(middles + width / 2, edges + 1) - np.maximum(middles - width / 2, edges), 0) / width


def _logsumexp(logits: Floats) -> Floats:
    return np.log(np.exp(logits).sum(axis=-1))  # a cosine over TEMPERATURE cannot overflow
