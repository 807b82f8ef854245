"""Toy questions for the models that read facts and articles: six people, their towns, and an article on each."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from foveal.data.rows import NamedEntity, QuestionRow
from foveal.perception.pipeline import Pipeline

from support.toy import Case, ToyFeatureStore, text_vector

FOLDER = Path(__file__).with_name("knowledge")
BORN = {"Ada": "Leeds", "Ben": "Lyon", "Cy": "Turin", "Dee": "Porto", "Eve": "Graz", "Fay": "Ghent"}
LEFT, RIGHT = (0, 0, 50, 100), (60, 0, 110, 100)


class NamingFeatureStore(ToyFeatureStore):
    """For the pretrained models, which compare names with the picture through an encoder of its own."""

    pipeline = Pipeline(encoder_revision="toy")
    extractor = SimpleNamespace(text=SimpleNamespace(estimate=lambda text: text_vector(text) / 4))


def fact_rows(numbers):
    rows, people = [], list(BORN)
    for number in numbers:
        left, right = people[number % 6], people[(number + 2) % 6]
        entities = (NamedEntity(left, LEFT), NamedEntity(right, RIGHT))[: 1 + (number != 3)]
        for side, entity in zip(("left", "right"), entities, strict=False):
            asked = f"where was the one on the {side} born?"
            rows.append(QuestionRow(Path(f"{number}.png"), asked, (BORN[entity.name],), entities=entities))
    return rows


def article_rows(numbers):
    pairs = [list(BORN.items())[number % 6] for number in numbers]
    return [
        QuestionRow(Path(f"{number}.png"), f"where was {name} born{' then' * (number % 2)}?", (town,))
        for number, (name, town) in zip(numbers, pairs, strict=True)
    ]


_EMPTY = QuestionRow(Path("empty.png"), "what is it?", ("Leeds",))
_TINY = {"width": 32, "word_width": 16, "region_width": 16, "article_width": 16, "buckets": 512, "min_count": 1}
_TINY |= {"core": 16, "fused": 16}
CASES = {
    "memory-network": Case(
        fact_rows,
        _EMPTY,
        _TINY | {"facts": str(FOLDER / "facts.tsv"), "pretrained": False},
        overfit={"batch_size": 4, "withheld": 0, "learning_rate": 0.003},
    ),
    "articlenet": Case(article_rows, _EMPTY, _TINY | {"articles": str(FOLDER / "articles.jsonl"), "pretrained": False}),
}
JOINED = replace(CASES["articlenet"], settings={**CASES["articlenet"].settings, "mutan": True})
PRETRAINED = {name: replace(case, feature_store=NamingFeatureStore()) for name, case in CASES.items()}
