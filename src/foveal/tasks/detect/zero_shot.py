"""A transformers zero-shot detector, such as OWLv2 or Grounding DINO, run by PyTorch through its own processor."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from foveal.boxes import Floats, ScoredBox, area, clip, from_unit, nms, to_boxes, to_unit
from foveal.errors import ModelError
from foveal.perception.hub import Checkpoint, load_pretrained
from foveal.store.closer_look import CloserLook
from foveal.store.features import FeatureStore
from foveal.tasks.detect.base import Detector

MIN_SIDE = 1024  # these models read about a thousand pixels a side
MAX_CANDIDATES = 1000
SAME_THING = 0.5  # the IoU above which the weaker of two boxes is left out


class ZeroShotDetector(Detector):
    min_score = 0.25  # their scores run low, and are not probabilities
    threaded = False  # PyTorch takes every core for one image

    def __init__(self, feature_store: FeatureStore, checkpoint: Checkpoint) -> None:
        from transformers.models.auto.modeling_auto import MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES as KINDS

        super().__init__(feature_store)
        self.checkpoint = checkpoint
        if (kind := checkpoint.read_json("config.json").get("model_type")) not in KINDS:
            raise ModelError(f"{checkpoint.name} is a {kind}; a zero-shot detector is one of {', '.join(KINDS)}")

    @cached_property
    def model(self) -> Any:
        from transformers import AutoModelForZeroShotObjectDetection

        return load_pretrained(AutoModelForZeroShotObjectDetection, self.checkpoint).to(self.feature_store.device)

    @cached_property
    def processor(self) -> Any:
        from transformers import AutoProcessor

        with self.checkpoint.reading():
            return AutoProcessor.from_pretrained(self.checkpoint.folder)

    def label(self, text: str) -> str:
        return text

    def find(self, look: CloserLook, labels: Sequence[str] | None, min_score: float) -> list[ScoredBox]:
        found = []
        for label in labels or ():
            key = ("zero-shot", self.checkpoint.name, self.checkpoint.revision, label)
            rows = look.cached(key, partial(self._run, look, label)).reshape(-1, 5)
            boxes = to_boxes(from_unit(rows[:, :4], look.size_wh))
            found += [(label, box, score) for box, score in zip(boxes, rows[:, 4].tolist(), strict=True)]
        return found

    def _run(self, look: CloserLook, label: str) -> Floats:
        """Rows of a unit box and its score. Labels go one at a time, since together they compete for each box."""
        import torch

        image = look.picture(MIN_SIDE).image
        inputs = self.processor(images=image, text=[[label.lower()]], truncation=True, return_tensors="pt")
        with torch.inference_mode():
            outputs = self.model(**inputs.to(self.model.device))
        [result] = self.processor.post_process_grounded_object_detection(
            outputs, threshold=0.0, target_sizes=[(image.height, image.width)]
        )
        boxes, scores = clip(to_unit(result["boxes"].cpu().numpy(), image.size), (1, 1)), result["scores"].cpu().numpy()
        order = np.argsort(-scores, kind="stable")
        order = order[area(boxes[order]) > 0][:MAX_CANDIDATES]  # a box on the padding has no area left
        order = order[nms(boxes[order], SAME_THING)]
        return np.column_stack([boxes[order], scores[order]])
