"""The search models' cases for the contract tests."""

from pathlib import Path

from toy import Case, objects

from foveal.data.rows import CaptionRow


def matching_rows(numbers):
    """Captions that say nothing in the toy encoder's terms, so that only training can match them."""
    rows = []
    for number in numbers:
        captions = f"snapshot n{number}", f"the view v{number} of n{number}", f"v{number} seen from afar at dusk"
        rows.append(CaptionRow(Path(f"{number}.png"), captions[: len(objects(f"{number}.png")) - 2]))
    return rows


TINY = {"width": 32, "hidden_width": 64, "embedding_width": 32, "min_count": 1, "context_width": 8, "blocks": 4, "memory": 64}
TINY |= {"similarity_width": 16, "feed_forward": 16, "graph_width": 8}
_CASE = Case(
    matching_rows, CaptionRow(Path("empty.png"), ("nothing",)), TINY, overfit={"learning_rate": 0.1}, perfect=595
)
CASES = dict.fromkeys(("two-branch", "masked-attention", "similarity-transformer", "relation-aware"), _CASE)
