"""Turns a task's headline scores into numbers with intervals, and compares them with a baseline's."""

from collections.abc import Sequence

from foveal.boxes import ScoredBox
from foveal.data.rows import BoxRow
from foveal.errors import InputError
from foveal.evaluation.request import Report
from foveal.metrics.bootstrap import Estimate, paired
from foveal.models.detection.matching import match_objects

INTERVAL = " 95% interval"


def box_scores(rows: Sequence[BoxRow], found: Sequence[Sequence[ScoredBox]]) -> Report:
    """COCO's scores for each row's predictions, with AP and AP50 as the headlines."""
    matches = match_objects(found, [row.objects for row in rows], [row.ignored for row in rows])
    images = [row.image for row in rows]
    return {**matches.report(), **{name: Estimate(images, matches.statistic(name)) for name in ("AP", "AP50")}}


def with_intervals(report: Report, baseline: Report | None = None) -> Report:
    """Each `Estimate` gives way to its value and interval, and then to the baseline's value and the difference."""
    if baseline is not None and not any(isinstance(value, Estimate) for value in report.values()):
        raise InputError("--against compares scores, and this data gives none that can be compared")
    plain: Report = {}
    for name, value in report.items():
        if not isinstance(value, Estimate):
            plain[name] = value
            continue
        plain |= _numbers(name, value)
        if baseline is not None and isinstance(other := baseline.get(name), Estimate):
            if set(value.images).isdisjoint(other.images):
                raise InputError("--against: no image could be scored for both models")
            other, difference = paired(value, other)
            plain |= {f"{name} against": other.value, **_numbers(f"{name} difference", difference)}
            if len(other.images) < len(set(value.images)):
                plain["images compared"] = len(other.images)
    return plain


def _numbers(name: str, estimate: Estimate) -> Report:
    interval = estimate.interval()
    return {name: estimate.value, **({name + INTERVAL: list(interval)} if interval else {})}
