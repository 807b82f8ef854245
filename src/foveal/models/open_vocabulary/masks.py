"""The outline of the thing in a box: the patches in it that DINOv2 can tell from those around it."""

import numpy as np

from foveal.boxes import Floats, grid_boxes, intersection
from foveal.models.open_vocabulary.dense import DenseFeatures, interpolation

SAMPLES = 48  # along each side of the box
MARGIN = 2  # patches around the box, which show what is not the thing
RIDGE = 4.0
CENTRE_PRIOR = 0.2
THRESHOLD = 0.55  # of the way from the surroundings' score to the thing's
MIN_PART = 0.1  # of the largest part's area


def outline(dense: DenseFeatures, unit_box: Floats) -> list[Floats]:
    """One or more polygons within the box, each N x 2 in fractions of the image. Holes are filled."""
    from scipy import ndimage
    from skimage.measure import approximate_polygon, find_contours

    parts, _ = ndimage.label(ndimage.binary_fill_holes(_foreground(dense, unit_box)))
    areas = np.bincount(parts.ravel())[1:]
    polygons = []
    for part in np.flatnonzero(areas >= max(MIN_PART * areas.max(initial=0), SAMPLES / 4)):
        contour = max(find_contours(np.pad(parts == part + 1, 1), 0.5), key=len)
        corners = approximate_polygon(contour, tolerance=0.7)[:-1, ::-1]
        if len(corners) >= 3:
            polygons.append((corners - 0.5) / SAMPLES)
    whole_box = [np.array([[0, 0], [1, 0], [1, 1], [0, 1]])]
    return [unit_box[:2] + polygon * (unit_box[2:] - unit_box[:2]) for polygon in polygons or whole_box]


def _foreground(dense: DenseFeatures, unit_box: Floats) -> np.ndarray:
    """SAMPLES x SAMPLES over the box, by a ridge regression from a patch's state to how much of it the box covers."""
    rows, columns = dense.grid_hw
    x1, y1, x2, y2 = unit_box
    cells = grid_boxes(rows, columns)
    window = intersection(unit_box + MARGIN / np.array([-columns, -rows, columns, rows]), cells)[0] > 0
    covered = intersection(unit_box, cells[window])[0] * len(cells)
    states = dense.appearance[window] - dense.appearance[window].mean(axis=0)
    weights = np.linalg.solve(states.T @ states + RIDGE * np.eye(states.shape[1]), states.T @ covered)
    scores = dense.appearance @ weights

    steps = (np.arange(SAMPLES) + 0.5) / SAMPLES
    down, across = interpolation(y1 + steps * (y2 - y1), rows), interpolation(x1 + steps * (x2 - x1), columns)
    inside, around = down @ scores.reshape(rows, columns) @ across.T, scores[window][covered < 0.2]
    if not len(around):  # the box fills the image
        return np.ones_like(inside, bool)
    low, high = around.mean(), np.percentile(inside, 85)
    radius = np.add.outer((2 * steps - 1) ** 2, (2 * steps - 1) ** 2)
    return (inside - low) / max(high - low, 1e-6) - CENTRE_PRIOR * (radius - radius.mean()) > THRESHOLD
