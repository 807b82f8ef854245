"""Questions about the toy world, which only its pictures can answer."""

from pathlib import Path
from types import SimpleNamespace

from foveal.data.rows import QuestionRow

from support.toy import Case, ToyFeatureStore, objects


class AskingFeatureStore(ToyFeatureStore):
    @property
    def extractor(self):
        return SimpleNamespace(text=SimpleNamespace(encode=super().phrases))


def question_rows(numbers):
    rows = []
    for number in numbers:
        image = Path(f"{number}.png")
        chairs = sum(label == "chair" for label, _, _ in objects(image))
        rows.append(QuestionRow(image, "How many chairs are there?", (str(chairs),) * 10))
        rows.append(QuestionRow(image, "Is there a chair?", ("yes" if chairs else "no",) * 10))
        rows.append(QuestionRow(image, "What is under the ball?", ("dog",) * 6 + ("small dog",) * 4))
    return rows


TINY = {
    "width": 32,
    "word_width": 16,
    "hidden": 64,
    "groups": 2,
    "core": 16,
    "fused": 16,
    "min_votes": 1,
    "min_count": 1,
}
_CASE = Case(
    question_rows, QuestionRow(Path("empty.png"), "Is there a chair?", ("no",) * 10), TINY, AskingFeatureStore()
)
CASES = dict.fromkeys(("updown-vqa", "answer-embedding", "mutan"), _CASE)
