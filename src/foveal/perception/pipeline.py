"""The record of everything that decides a scene. Scenes and runs of different pipelines are never mixed."""

import shlex
from dataclasses import asdict, dataclass, replace
from typing import Any

from foveal.errors import ModelError
from foveal.perception.hub import fetch
from foveal.perception.trained import is_run, keep, kept_folder

VERSION = 1  # of the preprocessing and of how regions are chosen


@dataclass(frozen=True)
class Pipeline:
    """The defaults are pinned, so that a change on the hub cannot change anybody's results."""

    encoder: str = "google/siglip2-base-patch16-224"
    encoder_revision: str = "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
    detector: str = "facebook/detr-resnet-50"
    detector_revision: str = "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
    detail: bool = False
    version: int = VERSION
    features: str | None = None  # names precomputed features, which take the place of every model's
    feature_signature: str | None = None  # tells their extractor from others of the same width
    trained: str | None = None  # the digest of a trained detector, whose regions join those of `detector`

    @property
    def has_default_encoder(self) -> bool:
        """Shipped vectors are the default encoder's, and mean nothing to another."""
        return (self.encoder, self.encoder_revision) == (Pipeline.encoder, Pipeline.encoder_revision)

    def changed(
        self, encoder: str | None = None, detector: str | None = None, detail: bool | None = None
    ) -> "Pipeline":
        """This pipeline with the named parts in place of its own. None keeps a part.

        A `detector` that is a run is added to the pipeline's own, in place of any earlier run. Any other removes it.
        """
        changes: dict[str, Any] = {} if detail is None else {"detail": detail}
        if detector is not None and is_run(detector):
            changes["trained"] = keep(detector)
            detector = None
        elif detector is not None:
            changes["trained"] = None
        for part, name in (("encoder", encoder), ("detector", detector)):
            if name is not None:
                checkpoint = fetch(name, _PINNED.get(name))
                changes |= {part: checkpoint.name, f"{part}_revision": checkpoint.revision}
        return replace(self, **changes)

    def index_command(self, folder: object, current: "Pipeline") -> str:
        """The command that takes a folder from its current pipeline to this one."""
        options = []
        if current.encoder != self.encoder:
            options += ["--encoder", self.encoder]
        # Naming the base detector also removes a trained one.
        names_base = current.detector != self.detector or bool(current.trained and not self.trained)
        if names_base:
            options += ["--detector", self.detector]
        if current.detail != self.detail:
            options.append("--detail" if self.detail else "--no-detail")
        commands = [options]
        if self.trained:
            run = ["--detector", str(kept_folder(self.trained))]
            if names_base:  # --detector names one thing at a time
                commands.append(run)
            elif current.trained != self.trained:
                options += run
        return " && ".join(shlex.join(["foveal", "index", str(folder), *command]) for command in commands)

    def to_json(self) -> dict[str, Any]:
        """Stores are keyed by this, so a part that is not in use is left out."""
        return {part: value for part, value in asdict(self).items() if value is not None}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Pipeline":
        if fields.get("version", VERSION) > VERSION or not fields.keys() <= asdict(cls()).keys():
            raise ModelError(f"the pipeline {fields} comes from a newer Foveal; upgrade to use it")
        return cls(**fields)


_PINNED = {Pipeline.encoder: Pipeline.encoder_revision, Pipeline.detector: Pipeline.detector_revision}
