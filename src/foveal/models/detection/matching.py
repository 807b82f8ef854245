"""Matches a detector's boxes to labelled objects, in the same way for validation and for `foveal eval`."""

from collections.abc import Sequence

from foveal.boxes import ScoredBox
from foveal.data.rows import Object
from foveal.metrics.detection import BoxMatches


def match_objects(
    found: Sequence[Sequence[ScoredBox]], objects: Sequence[Sequence[Object]], ignored: Sequence[Sequence[Object]]
) -> BoxMatches:
    """Each argument has a list for each image."""
    truths = [[(item.label, item.box) for item in image] for image in objects]
    crowds = [[(item.label, item.box) for item in image if not item.difficult] for image in ignored]
    difficult = [[(item.label, item.box) for item in image if item.difficult] for image in ignored]
    return BoxMatches(found, truths, crowds, difficult)
