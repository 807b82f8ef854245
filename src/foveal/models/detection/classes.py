"""The classes that a detector learns from its rows."""

from collections.abc import Sequence

from foveal.data.rows import BoxRow
from foveal.errors import InputError
from foveal.text.vocabulary import commonest


def class_labels(rows: Sequence[BoxRow]) -> tuple[str, ...]:
    labels = commonest(item.label for row in rows for item in row.objects)
    if not labels:
        raise InputError("no training image has a box, so there is no class to learn")
    return labels


def check_known(rows: Sequence[BoxRow], labels: Sequence[str]) -> None:
    if new := {item.label for row in rows for item in row.objects} - set(labels):
        raise InputError(f"--from keeps the run's classes, and {min(new)!r} is not among them; train a new run")
