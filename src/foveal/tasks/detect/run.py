"""A detector that the user has trained."""

from collections.abc import Sequence

from foveal.boxes import ScoredBox, to_unit
from foveal.perception.trained import TrainedDetector, load_detector, run_digest
from foveal.store.closer_look import CloserLook
from foveal.store.features import FeatureStore
from foveal.tasks.detect.base import Detector
from foveal.text.words import singular
from foveal.training.run import Run


class RunDetector(Detector):
    shortlisted = False  # a class such as "RBC" means nothing to the encoder

    def __init__(self, feature_store: FeatureStore, run: Run, svd_rank: int | None = None) -> None:
        super().__init__(feature_store)
        self.network = load_detector(run.folder, run_digest(run.folder), feature_store.device, svd_rank)
        self.classes = self.network.names

    def label(self, text: str) -> str | None:
        if text in self.classes:
            return text
        spellings = {name.casefold(): name for name in self.classes}
        return spellings.get(text.casefold()) or spellings.get(singular(text.casefold()))

    def find(self, look: CloserLook, labels: Sequence[str] | None, min_score: float) -> list[ScoredBox]:
        return [found for found in run_boxes(self.network, look) if labels is None or found[0] in labels]


def run_boxes(network: TrainedDetector, look: CloserLook) -> list[ScoredBox]:
    proposals = to_unit(look.scene.boxes, look.size_wh) if network.needs_proposals else ()
    return network.detect(look, proposals, look.streams).listed(look.size_wh)
