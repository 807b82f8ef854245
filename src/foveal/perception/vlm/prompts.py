"""Prompts that were learned as vectors, one for each checkpoint. Their folders hold their cards."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from safetensors.numpy import load_file

from foveal.boxes import Floats
from foveal.disk import ASSETS


@dataclass(frozen=True)
class TunedPrompts:
    folder: Path
    text: str  # what they were trained from, and what any other checkpoint reads

    @property
    def weights(self) -> Path:
        return self.folder / "prompt.safetensors"

    @property
    def images(self) -> Path:
        """The list of the images that they were trained on."""
        return self.folder / "images.json"

    @cached_property
    def vectors(self) -> dict[str, Floats]:
        """T x D, by the checkpoint's name."""
        return load_file(self.weights)


CAPTION_PROMPTS = TunedPrompts(ASSETS / "caption_prompt", "A short image caption:")
ANSWER_PROMPTS = TunedPrompts(ASSETS / "answer_prompt", "\nAnswer briefly.")  # it follows the question
