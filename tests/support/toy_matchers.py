"""The search models' cases for the contract tests."""

from dataclasses import replace
from pathlib import Path

from foveal.data.rows import CaptionRow
from foveal.scenes import l2_normalise

from support.toy import Case, ToyFeatureStore, objects, word_vector


class DistinctFeatureStore(ToyFeatureStore):
    """The toy scenes differ mostly in layout, which a whole-image vector lacks, so each gets a backdrop of its own."""

    def scene(self, image):
        scene, backdrop = super().scene(image), word_vector(Path(image).stem)
        return replace(
            scene, vector=l2_normalise(scene.vector + backdrop), features=l2_normalise(scene.features + backdrop / 4)
        )


def matching_rows(numbers):
    """Captions that say nothing in the toy encoder's terms, so that only training can match them."""
    rows = []
    for number in numbers:
        captions = f"snapshot n{number}", f"the view v{number} of n{number}", f"v{number} seen from afar at dusk"
        rows.append(CaptionRow(Path(f"{number}.png"), captions[: len(objects(f"{number}.png")) - 2]))
    return rows


TINY = {"width": 32, "hidden_width": 64, "embedding_width": 32, "min_count": 1, "context_width": 8, "memory": 64}
TINY |= {"blocks": 4, "similarity_width": 16, "feed_forward": 16, "graph_width": 8}
_EMPTY = CaptionRow(Path("empty.png"), ("nothing",))
_CASE = Case(matching_rows, _EMPTY, TINY, DistinctFeatureStore(), overfit={"learning_rate": 0.1}, perfect=595)
CASES = dict.fromkeys(("two-branch", "masked-attention", "similarity-transformer", "relation-aware"), _CASE)
