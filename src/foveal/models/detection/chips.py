"""The few-shot detector's examples: small windows on an image's patch pyramid, as in SNIPER (Singh et al. 2018).

A chip is zoomed, stretched, mirrored and transposed as a grid of patches, so the encoder sees each image only once.
B chips of S x S patches and C x C cells, D features, K classes, N boxes. Boxes and distances are in patches.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

import numpy as np

from foveal.boxes import Floats, area, centres, clip, from_unit, sizes_wh, to_unit
from foveal.data.rows import BoxRow, Object, PartialBoxRow
from foveal.nn.padding import Array
from foveal.perception.few_shot import CELLS, MIRROR_X, MIRROR_Y, TRANSPOSE
from foveal.perception.pyramid import Look

SIDE = 12
MIN_SIZE, MAX_SIZE = 1.0, 14.0  # a level is assigned the boxes of these sizes; the first and last also all beyond
MAX_LOG_ZOOM = 0.15
MAX_LOG_STRETCH = 0.3  # of each axis
POSITIVE_CHIP_SHARE = 0.7  # of the chips are cut near a box; the others lie anywhere
GAUSSIAN_SIGMA = 0.16  # of a box's target, as a share of its side
CENTRE_THRESHOLD = 0.1  # the cells at which the Gaussian is above this are the box's centre region
MIN_DISTANCE = 0.05  # from a cell to its box's side, since the loss takes its log
MIN_SCRAMBLED = 0.6  # of the channels
TYPICAL_MASS = 32.0  # of a Gaussian, in cells


class ClassBoxes(NamedTuple):
    unit_boxes: Floats  # N x 4
    classes: np.ndarray  # N


@dataclass(frozen=True, eq=False)
class LabelledImage:
    row: BoxRow
    look: Callable[[], Look]  # a new one for each use, since a look holds on to its pixels
    accepted: ClassBoxes
    rejected: ClassBoxes
    ignored: ClassBoxes
    complete: np.ndarray  # K: whether all that has no box is background for the class

    @classmethod
    def of(cls, row: BoxRow, look: Callable[[], Look], labels: Sequence[str]) -> "LabelledImage":
        size_wh = look().size_wh
        indices = {label: index for index, label in enumerate(labels)}

        def boxes(objects: Sequence[Object]) -> ClassBoxes:
            known = [item for item in objects if item.label in indices]
            unit_boxes = clip(to_unit([item.box for item in known], size_wh), (1, 1))
            inside = area(unit_boxes) > 0
            return ClassBoxes(unit_boxes[inside], np.array([indices[item.label] for item in known], int)[inside])

        rejected: Sequence[Object] = ()
        complete = np.ones(len(labels), bool)
        if isinstance(row, PartialBoxRow):
            rejected = row.rejected
            complete = np.array([label in row.complete_labels for label in labels])
        return cls(row, look, boxes(row.objects), boxes(rejected), boxes(row.ignored), complete)


class ChipBatch(NamedTuple, Generic[Array]):
    patches: Array  # B x S x S x D
    mask: Array  # B x S x S: the patch lies in the image
    targets: Array  # B x C x C x K: 1 at a box's centre, and falling to 0 at its edge
    class_weights: Array  # B x C x C x K: 0 where nobody has said what is there
    distances: Array  # B x C x C x 4: to the left, top, right and bottom of the cell's box
    box_weights: Array  # B x C x C
    images: list[LabelledImage] | LabelledImage  # that the chips were cut from; a list in a batch


def cut_chip(
    image: LabelledImage, patches: Floats, size_range: tuple[float, float], random: np.random.Generator
) -> ChipBatch[np.ndarray]:
    """A random chip of one level's H x W x D patches. The level is assigned the boxes with a size in `size_range`."""
    grid_wh = np.array(patches.shape[1::-1])
    zoom = np.exp(random.uniform(-MAX_LOG_ZOOM, MAX_LOG_ZOOM) + random.uniform(-MAX_LOG_STRETCH, MAX_LOG_STRETCH, 2))
    extent = grid_wh * zoom  # the zoomed level's width and height
    centre = _choose_centre(image, extent, size_range, random)
    origin = np.clip(centre - SIDE / 2, np.minimum(0, extent - SIDE), np.maximum(0, extent - SIDE))

    # Each patch of the chip is the nearest of the level's, and its cells lie around that patch's true position.
    columns, rows = np.floor((origin[:, None] + np.arange(SIDE) + 0.5) / zoom[:, None]).astype(int)
    mask = ((rows >= 0) & (rows < grid_wh[1]))[:, None] & (columns >= 0) & (columns < grid_wh[0])
    offsets = (np.arange(CELLS) + 0.5) / CELLS - 0.5
    x = ((columns[:, None] + 0.5) * zoom[0] + offsets).ravel()
    y = ((rows[:, None] + 0.5) * zoom[1] + offsets).ravel()
    targets, class_weights, distances, box_weights = _targets(image, x, y, extent, size_range)

    cell_mask = mask.repeat(CELLS, axis=0).repeat(CELLS, axis=1)
    chip = patches[rows.clip(0, grid_wh[1] - 1)[:, None], columns.clip(0, grid_wh[0] - 1)]
    grids = [chip, mask, targets, class_weights * cell_mask[..., None], distances, box_weights * cell_mask]

    sides = np.arange(4)
    if random.random() < 0.5:
        grids, sides = [grid[:, ::-1] for grid in grids], sides[MIRROR_X]
    if random.random() < 0.5:
        grids, sides = [grid[::-1] for grid in grids], sides[MIRROR_Y]
    if random.random() < 0.5:
        grids, sides = [grid.swapaxes(0, 1) for grid in grids], sides[TRANSPOSE]
    chip, mask, targets, class_weights, distances, box_weights = grids
    return ChipBatch(chip, mask, targets, class_weights, distances[..., sides], box_weights, image)


def scrambled(chip: ChipBatch[np.ndarray], random: np.random.Generator) -> ChipBatch[np.ndarray]:
    """A chip of background, made by shuffling most channels. It stands for any picture that is unlike the user's."""
    channels = np.arange(chip.patches.shape[-1])
    shuffled = np.flatnonzero(random.random(len(channels)) < random.uniform(MIN_SCRAMBLED, 1))
    channels[shuffled] = random.permutation(shuffled)
    return chip._replace(
        patches=chip.patches[..., channels],
        targets=np.zeros_like(chip.targets),
        class_weights=np.ones_like(chip.class_weights),
        box_weights=np.zeros_like(chip.box_weights),
    )


def _choose_centre(
    image: LabelledImage, extent: np.ndarray, size_range: tuple[float, float], random: np.random.Generator
) -> np.ndarray:
    """Near a box that is assigned to the level. Each class is as likely as any other, and so are the rejected boxes."""
    boxes = from_unit(np.vstack([image.accepted.unit_boxes, image.rejected.unit_boxes]), tuple(extent))
    groups = np.concatenate([image.accepted.classes, np.full(len(image.rejected.classes), len(image.complete))])
    in_range = np.flatnonzero(_in_range(boxes, size_range))
    if not len(in_range) or (image.complete.any() and random.random() > POSITIVE_CHIP_SHARE):
        return random.random(2) * extent
    probs = 1 / np.bincount(groups[in_range])[groups[in_range]]
    return centres(boxes)[random.choice(in_range, p=probs / probs.sum())] + random.uniform(-SIDE / 3, SIDE / 3, 2)


def _targets(
    image: LabelledImage, x: np.ndarray, y: np.ndarray, extent: np.ndarray, size_range: tuple[float, float]
) -> tuple[Floats, Floats, Floats, Floats]:
    """The fields of a `ChipBatch` from `targets` to `box_weights`, for the grid of cells at these coordinates."""
    one_hot = np.eye(len(image.complete), dtype=np.float32)
    targets = np.zeros((len(y), len(x), len(one_hot)), np.float32)
    distances = np.ones((len(y), len(x), 4), np.float32)
    box_weights = np.zeros((len(y), len(x)), np.float32)

    class_weights = targets + image.complete
    if len(image.ignored.classes):
        ignored = _gaussians(from_unit(image.ignored.unit_boxes, tuple(extent)), x, y) > 0
        class_weights[ignored @ one_hot[image.ignored.classes] > 0] = 0
    if len(image.rejected.classes):
        # At a finer level, the inside of a rejected box may hold a smaller thing that is right.
        boxes = from_unit(image.rejected.unit_boxes, tuple(extent))
        rejected = (_gaussians(boxes, x, y) > CENTRE_THRESHOLD) & _in_range(boxes, (0, size_range[1]))
        class_weights[rejected @ one_hot[image.rejected.classes] > 0] = 1
    if not len(image.accepted.classes):
        return targets, class_weights, distances, box_weights

    boxes = from_unit(image.accepted.unit_boxes, tuple(extent))
    gaussians = _gaussians(boxes, x, y)
    assigned, centreness = gaussians.argmax(axis=-1), gaussians.max(axis=-1)
    assigned_class = one_hot[image.accepted.classes[assigned]]
    positive = (centreness > 0) & _in_range(boxes, size_range)[assigned]
    targets = (centreness * positive)[..., None] * assigned_class
    class_weights[(centreness > 0)[..., None] & (assigned_class > 0)] = 1
    class_weights[positive & (centreness > CENTRE_THRESHOLD)] = 1  # a thing of one class is no thing of another

    points = np.stack(np.meshgrid(x, y), axis=-1)
    to_sides = np.concatenate([points - boxes[assigned, :2], boxes[assigned, 2:] - points], axis=-1)
    distances[positive] = np.maximum(to_sides[positive], MIN_DISTANCE)

    # A large box has many more cells than a small one, and must not drown it.
    masses = np.bincount(assigned.ravel(), (centreness * positive).ravel(), len(boxes))
    balance = np.where(positive, np.sqrt(TYPICAL_MASS / np.maximum(masses[assigned], 1)), 1).astype(np.float32)
    return targets, class_weights * balance[..., None], distances, centreness * positive * balance


def _gaussians(boxes: Floats, x: np.ndarray, y: np.ndarray) -> Floats:
    """Each box's Gaussian around its centre, which is 0 outside it: C x C x N. The smallest box still has a cell."""
    centre, size, half_cell = centres(boxes), sizes_wh(boxes), 0.5 / CELLS

    def along(points: np.ndarray, axis: int) -> Floats:
        offsets = np.abs(points[:, None] - centre[:, axis])
        gaussian = np.exp(-0.5 * (offsets / np.maximum(GAUSSIAN_SIGMA * size[:, axis], half_cell)) ** 2)
        return (gaussian * (offsets <= np.maximum(size[:, axis] / 2, half_cell))).astype(np.float32)

    return along(y, 1)[:, None] * along(x, 0)


def _in_range(boxes: Floats, size_range: tuple[float, float]) -> np.ndarray:
    sizes = np.sqrt(area(boxes))
    return (sizes >= size_range[0]) & (sizes <= size_range[1])
