"""The properties of the memory network and of ArticleNet."""

from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import torch

from foveal.answers import Question
from foveal.data.rows import NamedEntity, QuestionRow
from foveal.errors import InputError
from foveal.knowledge.index import Sources
from foveal.models.base import collate
from foveal.models.registry import architecture
from foveal.models.settings import recorded
from foveal.models.vqa.article_lines import Line, best_sentences, line_arrays, queries
from foveal.models.vqa.article_spans import span_labels
from foveal.models.vqa.articlenet import ArticleLogits, word_scores
from foveal.store.features import get_feature_store

from support.tiny_models import overfit, tiny_model
from support.toy import ToyFeatureStore
from support.toy_knowledge import BORN, CASES, FOLDER, JOINED, LEFT, RIGHT, article_rows

STORE, IMAGE = ToyFeatureStore(), Path("0.png")
ASKED = "where was the one on the left born?"


def trained(name, case, rows, steps, store=STORE, **changes):
    model, batch = tiny_model(name, case.settings, rows, store, **changes)
    return overfit(model, batch, steps).requires_grad_(False)


def pair(left, right):
    return NamedEntity(left, LEFT), NamedEntity(right, RIGHT)


def memory_rows():
    return [
        QuestionRow(IMAGE, ASKED.replace("left", side), (BORN[name],), entities=pair(*names))
        for names in permutations(list(BORN)[:4], 2)
        for side, name in zip(("left", "right"), names, strict=True)
    ]


@pytest.fixture(scope="module")
def memory():
    return trained("memory-network", CASES["memory-network"], memory_rows(), 120, withheld=0.3)


def recall(model, folder, facts, entities, choices=()):
    (path := folder / f"{len(list(folder.iterdir()))}.tsv").write_text("".join("\t".join(f) + "\n" for f in facts))
    return model.answer([Question(IMAGE, ASKED, choices, entities)], STORE, Sources.open(path))[0]


def test_the_memory_network_follows_facts_and_positions_of_names_it_never_met(memory, tmp_path):
    facts = [("Uma", "plays", "drums"), ("Uma", "was born in", "Oslo"), ("Vic", "was born in", "Lima")]
    found = recall(memory, tmp_path, facts, pair("Uma", "Vic"))
    assert [found.text, *(item.text for item in found.evidence)] == ["Oslo", "Uma", "Uma | was born in | Oslo"]
    assert recall(memory, tmp_path, facts[::-1], pair("Uma", "Vic")[::-1]).score == pytest.approx(found.score, abs=2e-4)
    assert recall(memory, tmp_path, facts, pair("Vic", "Uma")).text == "Lima"
    assert recall(memory, tmp_path, facts, pair("Uma", "Vic"), ("Lima", "OSLO")).text == "OSLO"
    assert recall(memory, tmp_path, [("Uma", "was born in", "Riga"), facts[2]], pair("Uma", "Vic")).text == "Riga"
    assert recall(memory, tmp_path, facts[::2], pair("Uma", "Vic")).note == "nothing supports an answer"
    assert "--entity" in recall(memory, tmp_path, facts, ()).note
    with pytest.raises(InputError, match="--facts"):
        memory.answer([Question(IMAGE, ASKED)], STORE)


@pytest.mark.parametrize("linked", [True, False])
def test_padding_has_no_attention_and_an_empty_memory_is_finite(linked):
    rows = memory_rows()[:2]
    model = trained("memory-network", CASES["memory-network"], rows, 1, linked=linked)
    batch = collate(model.examples([*rows, replace(rows[0], entities=())], STORE, False))
    probs, attention, _ = model(batch)
    torch.testing.assert_close(probs.sum(1), torch.ones(3))
    assert attention[0].sum() > 0
    assert not (attention * ~batch.mask[:, None]).any()
    [found] = model.answer([Question.of(rows[0])], STORE, Sources.open(FOLDER / "facts.tsv"))
    assert found.evidence or found.note


@pytest.mark.parametrize(("name", "key"), [("memory-network", "facts"), ("articlenet", "articles")])
def test_a_run_keeps_the_name_of_its_source_and_asks_for_its_place(name, key):
    kind, case = architecture(name), CASES[name]
    config = kind.presets["small"].changed({key: case.settings[key]}).config
    kept = recorded(config)[key]
    assert kept == Path(case.settings[key]).name
    with pytest.raises(InputError, match=f"--set {key}=PATH"):
        kind.build_spec(replace(config, **{key: kept}), case.rows(range(2)), STORE)


@pytest.mark.parametrize("count", [0, 1, 5])
def test_each_word_and_each_pair_is_a_query(count):
    assert len(set(queries("abcde"[:count]))) == count + count * (count - 1) // 2


def test_sentences_go_by_distinct_words_then_occurrences_then_position():
    text = ["No.", "A dog.", "One dog.", "Dogs, dogs, dogs.", "A dog and a ball."]
    assert best_sentences(text, ["dog", "ball"], 4) == [text[4], text[3], text[1], text[2]]


def test_answers_are_matched_by_stem_and_as_runs_of_words():
    right = line_arrays([Line("A hot day for hot dogs and running", 0, False, "")], [], ["hot dog", "runs"], 99)[2]
    assert np.flatnonzero(right[0]).tolist() == [4, 5, 7]


def test_a_strong_word_in_a_weak_sentence_loses():
    word, line = torch.tensor([[[9.0], [1.0]]]), torch.tensor([[-2.0, 2.0]])
    assert word_scores(ArticleLogits(word, line, line, line, line), torch.ones(1, 2, 1)).argmax() == 1


@pytest.mark.parametrize("case", [CASES["articlenet"], JOINED], ids=["alone", "joined"])
def test_articlenet_answers_and_cites_retrieved_text(case):
    rows, sources = article_rows(range(4)), Sources.open(articles=FOLDER / "articles.jsonl")
    model = trained("articlenet", case, rows, 60)
    assert all(parameter.grad is not None for parameter in model.parameters())
    *answers, unknown = model.answer([*map(Question.of, rows), Question(Path("empty.png"), "zzz?")], STORE, sources)
    for row, found in zip(rows, answers, strict=True):
        assert found.text == row.answers[0].lower()
        assert found.evidence[0].text in (FOLDER / "articles.jsonl").read_text()
        assert model.config.mutan or row.answers[0] in found.evidence[0].text
    assert not unknown.evidence
    assert bool(unknown.text) == model.config.mutan
    assert model.answer([Question(IMAGE, rows[0].question, ("Lyon", "Leeds"))], STORE, sources)[0].text == "Leeds"


@pytest.mark.weights
def test_a_pretrained_memory_network_follows_a_relation_and_a_wording_that_it_never_met(tmp_path):
    model = trained("memory-network", CASES["memory-network"], memory_rows(), 25, pretrained=True)
    assert all(parameter.grad is not None for parameter in model.parameters())
    (path := tmp_path / "f.tsv").write_text("Uma\tplays\tdrums\nUma\tbirthplace\tOslo\nVic\tbirthplace\tLima\n")
    asked = Question(IMAGE, "where is the birth town of the one on the right?", entities=pair("Uma", "Vic"))
    assert model.answer([asked], STORE, Sources.open(path))[0].text == "Lima"


@pytest.fixture
def seen_rows(samples):
    asked = "which object in this image is soft?", "which object in this image is hot?"
    return [QuestionRow(samples["chelsea"], asked[0], ("cat",)), QuestionRow(samples["coffee"], asked[1], ("cup",))]


@pytest.mark.weights
def test_with_no_entity_the_memory_network_starts_as_the_default(seen_rows, tmp_path):
    (path := tmp_path / "f.tsv").write_text("Pillows\tare\tsoft\nCats\tare\tsoft\nlava\tis\thot\ncup\tis\thot\n")
    store = get_feature_store()
    model = trained("memory-network", CASES["memory-network"], seen_rows, 0, store, pretrained=True, facts=str(path))
    answers = model.answer([*map(Question.of, seen_rows)], store, Sources.open(path))
    assert [(found.text, found.evidence[-1].source[-1]) for found in answers] == [("cat", "2"), ("cup", "4")]


def test_only_a_span_that_would_score_is_right():
    spans = {(0, 0, 0): "hot", (0, 0, 1): "hot dog", (0, 1, 0): "dog", (1, 0, 1): "hot dogs"}
    assert np.argwhere(span_labels(spans, ["A hot dog"], (2, 2))[1]).tolist() == [[0, 0, 1]]


@pytest.mark.weights
@pytest.mark.parametrize("mutan", [False, True])
def test_a_pretrained_articlenet_answers_with_a_span_and_cites_its_sentence(seen_rows, tmp_path, mutan):
    (tmp_path / "cat.txt").write_text("Cats are soft. They purr.")
    (tmp_path / "cup.txt").write_text("A coffee cup is hot.")
    rows, store = [seen_rows[0], replace(seen_rows[1], answers=("coffee cup",))], get_feature_store()
    settings = {"pretrained": True, "articles": str(tmp_path), "mutan": mutan}
    model = trained("articlenet", CASES["articlenet"], rows, 30, store, **settings)
    assert all(parameter.grad is not None for parameter in model.parameters())
    cat, cup = model.answer([*map(Question.of, rows)], store, Sources.open(articles=tmp_path))
    assert (cat.text, cup.text, cup.evidence[0].text) == ("cat", "coffee cup", "A coffee cup is hot.")
    choice = Question(rows[0].image, rows[0].question, ("Dog", "Cat"))
    assert model.answer([choice], store, Sources.open(articles=tmp_path))[0].text == "Cat"
