"""A run's losses and scores as a TensorBoard event file, if TensorBoard is installed."""

import time
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

EVENTS = "events.out.tfevents.foveal"  # SummaryWriter would put the computer's name in a folder that gets shared
_AXES = ("stage", "step", "epoch")


def write_events(folder: Path, points: Sequence[Mapping[str, Any]], *, append: bool) -> None:
    """Each point of the history gives a scalar named STAGE/KEY for each of its figures."""
    if find_spec("tensorboard") is None:
        return
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    with (folder / EVENTS).open("ab" if append else "wb") as file:
        writer = RecordWriter(file)
        for point in points:
            event = Event(wall_time=time.time(), step=point["step"])
            for key, value in point.items():
                if key not in _AXES:
                    event.summary.value.add(tag=f"{point['stage']}/{key}", simple_value=value)
            writer.write(event.SerializeToString())
