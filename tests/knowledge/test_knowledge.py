"""Answering from facts and articles with no training."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import foveal
from foveal.answers import Answer
from foveal.boxes import iou
from foveal.data.rows import NamedEntity
from foveal.errors import InputError
from foveal.knowledge.entities import parse_entity
from foveal.knowledge.index.imports import imports_folder
from foveal.knowledge.retrieval.facts import FactQuery
from foveal.knowledge.retrieval.mentions import mentions
from foveal.knowledge.retrieval.question import SLOT, parses, tokenize
from foveal.perception.reading import SpanReader
from foveal.tasks.ask.knowledge import Knowledge

FACTS = """Marie Curie\tplace of birth\tWarsaw
Marie Curie\tspouse\tPierre Curie
Marie Curie\tdate of birth\t1867-11-07
Marie Curie\tchild\tIrène
Marie Curie\tchild\tÈve
Pierre Curie\tplace of birth\tParis
Warsaw\tcountry\tPoland
Poland\tcurrency\tzłoty
Paris\tmayor\tAnn Lee
Aero X2\tmanufacturer\tNimbus Ltd
Aero X2\tbattery_life\t11 hours
Nimbus Ltd\theadquartersLocation\tLeeds
Fiat\towns\tMaserati
Lisbon\tis the capital of\tPortugal
Eiffel Tower\tdesigned by\tGustave Eiffel
Aero X2\tcolour\tblack
Aero X2\tlength\t18 cm
Dusk\tartist\tElin Vasko
Dusk\tframe material\tpine
Elin Vasko\tteacher\tAnders Holm
Anders Holm\tborn\t1820
Elin Vasko\tborn\t1851
Bello\tbreed\tPug
"""
ARTICLES = {
    "Eiffel Tower": "The tower stands in Paris. It was designed by Gustave Eiffel. It was completed in 1889.",
    "Gustave Eiffel": "Gustave Eiffel was a French engineer. He was born in Dijon in 1832.",
    "cat": "Cats are small carnivores. They sleep about 15 hours a day. They eat mice.",
}
BLANK = Image.new("RGB", (300, 100))
MARIE, PAIR = ["Marie Curie"], ["Pierre Curie:200,0,300,100", "Marie Curie:0,0,100,100"]
THREE = [NamedEntity(name, (x, 0, x + 9, 9)) for name, x in (("Cy Young", 20), ("Ada King", 0), ("Ben Hur", 10))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("knowledge")
    (folder / "facts.tsv").write_text(FACTS, encoding="utf-8")
    rows = (json.dumps({"title": title, "text": text}) for title, text in ARTICLES.items())
    (folder / "articles.jsonl").write_text("\n".join(rows))
    return folder


@pytest.fixture(scope="module")
def facts(folder):
    return Knowledge(folder / "facts.tsv")


def ask(knowledge, question, entities=(), image=BLANK, choices=()):
    return knowledge.answer(image, question, entities, choices, look=lambda: Answer("a guess", 0.1))


@pytest.mark.parametrize(
    ("question", "clause", "names"),
    [
        ("Where was the man on the far left born?", "Where was _ born", "Ada"),
        ("Who makes the 2nd car from the right?", "Who makes _", "Ben"),
        ("Who's the father of the middle one?", "Who is the father of _", "Ben"),
        ("Where did the person to the right of Ben Hur die?", "Where did _ die", "Cy"),
        ("Can you tell me where King lives?", "where _ lives", "Ada"),
        ("Where did this man die?", "Where did _ die", "Cy Ada Ben"),
        ("What is the tower in the photo famous for?", "What is _ famous for", "Cy Ada Ben"),
        ("Where was her son born?", "Where was _ 's son born", "Cy Ada Ben"),
        ("Who is fourth from the left?", "Who is _", ""),
    ],
)
def test_a_question_points_at_entities(question, clause, names):
    [mention] = mentions(tokenize(question), THREE)
    assert " ".join(mention.clause.tokens) == clause
    assert [entity.name.split()[0] for entity in mention.entities] == names.split()


WORDS = "who what where is did the a of that this her 's one on left right from second maker born King to next how"


@given(st.lists(st.sampled_from(WORDS.split()) | st.text(max_size=4), min_size=1, max_size=12))
def test_every_clause_of_any_question_has_one_slot(words):
    for mention in mentions(tokenize("so " + " ".join(words)), THREE):
        assert mention.clause.tokens.count(SLOT) == 1
        for parse in parses(mention.clause):
            assert len(parse) <= 3
            assert all(clause.tokens.count(SLOT) == 1 for clause in parse)


@pytest.mark.parametrize(
    ("question", "query"),
    [
        ("Which animal in this image has stripes?", ("which animal has stripes", "animal", False)),
        ("What is the tool on the left of the photo used for?", ("what is it used for", "tool", True)),
        ("What can this animal hunt?", ("what can it hunt", "animal", True)),
    ],
)
def test_a_question_asks_for_a_thing_in_the_picture_or_about_it(question, query):
    assert FactQuery.of(question) == query


@pytest.mark.weights
def test_with_nothing_named_the_question_finds_the_facts_and_the_picture_chooses(tmp_path, samples):
    (path := tmp_path / "facts.tsv").write_text(
        "Dogs\thave\tfur\nCats\thave\tfur\na cat\tcan\thunt mice\nan owl\tcan\thunt voles\n"
        "a spoon\tis used for\tstirring\na whisk\tis used for\tstirring\n"
    )
    knowledge = Knowledge(path)
    for photo, question, answer, line in (
        ("chelsea", "Which animal in this picture has fur?", "cat", 2),
        ("chelsea", "What can this animal hunt?", "hunt mice", 3),
        ("coffee", "Which object here is used for stirring?", "a spoon", 5),
    ):
        found = ask(knowledge, question, image=samples[photo])
        assert (found.text, found.evidence[-1].source) == (answer, f"facts.tsv, line {line}")
        assert found.evidence[0].box
    for question in ("Which object in this image is made of glass?", "Which animal in this picture has fur?"):
        assert "nothing supports" in ask(knowledge, question, image=samples["rocket"]).note


def test_an_entity_may_have_colons_and_a_box(facts):
    assert parse_entity("2001: A Space Odyssey") == NamedEntity("2001: A Space Odyssey")
    assert parse_entity("Alien: 3:1,2,30,40") == NamedEntity("Alien: 3", (1, 2, 30, 40))
    for bad, cause in (("Ada:1,2,3", "four numbers"), (" ", "empty"), ("Ada:400,0,500,9", "is empty within")):
        with pytest.raises(InputError, match=cause):
            facts.entities(BLANK, [bad])


@pytest.mark.weights
@pytest.mark.parametrize(
    ("entities", "question", "answer", "lines"),
    [
        (MARIE, "when was she born", "1867-11-07", [3]),
        (MARIE, "Where was her husband born?", "Paris", [2, 6]),
        (MARIE, "Who is the mayor of the city where her husband was born?", "Ann Lee", [2, 6, 9]),
        (MARIE, "In which country was this woman born?", "Poland", [1, 7]),
        (MARIE, "Who are her kids?", "Irène, Ève", [4, 5]),
        (MARIE, "How many children does she have?", "2", [4, 5]),
        (MARIE, "Was she born in Warsaw?", "yes", [1]),
        (MARIE, "Where was Pierre Curie born?", "Paris", [6]),
        (PAIR, "Where was the one on the left born?", "Warsaw", [1]),
        (PAIR, "Where was the one on the right born?", "Paris", [6]),
        (PAIR, "Which of them was born in Paris?", "Pierre Curie", [6]),
        (PAIR, "Who is on the left?", "Marie Curie", []),
        (["aero x2"], "Where is the company that makes these headphones based?", "Leeds", [10, 12]),
        (["Aero X2"], "Was it made by Nimbus Ltd?", "yes", [10]),
        (["Aero X2"], "Is Nimbus Ltd its manufacturer?", "yes", [10]),
        (["Aero X2"], "Is it black?", "yes", [16]),
        (["Portugal"], "What's the capital?", "Lisbon", [14]),
        (["Maserati"], "Who owns this?", "Fiat", [13]),
        (["Fiat"], "What is owned by this company?", "Maserati", [13]),
        (["Gustave Eiffel"], "What did he design?", "Eiffel Tower", [15]),
        (["Dusk"], "Who is it by?", "Elin Vasko", [18]),
        (["Dusk"], "Is it by Elin Vasko?", "yes", [18]),
        (["Dusk"], "What is the frame made of?", "pine", [19]),
        (["Dusk"], "Who was the painter's teacher?", "Anders Holm", [18, 20]),
        (["Elin Vasko"], "When was the teacher born?", "1820", [20, 21]),
        (["Anders Holm"], "Who was his pupil?", "Elin Vasko", [20]),
    ],
)
def test_facts_answer_and_are_cited(facts, entities, question, answer, lines):
    found = ask(facts, question, entities)
    assert found.text == answer
    assert [item.source for item in found.evidence if item.kind == "fact"] == [f"facts.tsv, line {n}" for n in lines]


@pytest.mark.weights
@pytest.mark.parametrize(
    ("entities", "question", "why"),
    [
        (MARIE, "Where did she die?", "nothing supports an answer"),
        (MARIE, "Who is her father?", "nothing supports an answer"),
        (MARIE, "When was her husband born?", "nothing supports an answer"),
        (MARIE, "Was she born in Paris?", "nothing supports an answer"),
        (MARIE, "Where was she not born?", "nothing supports an answer"),
        (MARIE, "Where was Ada Lovelace born?", "no fact names 'Ada Lovelace'"),
        (["Marie Curry"], "Where was she born?", "did you mean 'Marie Curie'"),
        (["Fiat"], "Who owns this?", "nothing supports an answer"),
        (["Aero X2"], "Who owns this?", "nothing supports an answer"),
        (["Aero X2"], "How wide is it?", "nothing supports an answer"),
        (["Aero X2"], "Was Nimbus Ltd made by it?", "nothing supports an answer"),
        (["Aero X2"], "Is it Nimbus Ltd?", "nothing supports an answer"),
        (["Aero X2"], "Who is the CEO of its manufacturer?", "nothing supports an answer"),
        (["Dusk"], "Who restored it?", "'Dusk' has the relations 'artist', 'frame material'"),
        (["Bello"], "Who is the vet of Bello?", "nothing supports an answer"),
        (["Eiffel Tower"], "Who built it?", "nothing supports an answer"),
        (PAIR, "Where was this person born?", "could be about"),
        (PAIR[:1], "Where was the one on the left born?", "no named entity is at that place"),
    ],
)
def test_what_no_fact_supports_gets_no_answer(facts, entities, question, why):
    found = ask(facts, question, entities)
    assert (found.text, found.score) == ("", 0)
    assert why in found.note


@pytest.mark.weights
def test_choices_are_ranked_by_their_support(facts):
    found = ask(facts, "Where was she born?", MARIE, choices=["Paris", "warsaw"])
    assert [(choice.text, choice.score > 0) for choice in found.ranking] == [("warsaw", True), ("Paris", False)]
    assert not ask(facts, "Where was she born?", MARIE, choices=["Paris", "Rome"]).text


@pytest.mark.weights
def test_editing_the_fact_changes_the_answer_and_no_question_is_stored(tmp_path, samples, cli):
    path = tmp_path / "facts.csv"
    for town in ("Leeds", "Quimper"):
        path.write_text(f"Ada,was born in,{town}\nAda,plays,harp\n")
        result = cli("ask", samples["astronaut"], "What's her birthplace?", "--facts", path, "--entity", "Ada")
        assert result.returncode == 0
        assert town in result.stdout and "facts.csv, line 1" in result.stdout
    result = cli("ask", samples["astronaut"], "How tall is she?", "--facts", path, "--entity", "Ada")
    assert result.returncode == 1
    assert "nothing supports an answer" in result.stdout + result.stderr
    assert not any(b"birthplace" in file.read_bytes() for file in imports_folder().iterdir())


@pytest.mark.weights
def test_articles_answer_over_hops_and_beside_facts(folder):
    articles, tower = Knowledge(articles=folder / "articles.jsonl"), ["Eiffel Tower"]
    found = ask(articles, "When was it finished?", tower)
    assert (found.text, found.evidence[-1].text) == ("1889", "It was completed in 1889.")
    for question in ("How much does it weigh?", "Who built it?", "When was the fire?"):
        assert not ask(articles, question, tower).text
    both = Knowledge(folder / "facts.tsv", folder / "articles.jsonl")
    for knowledge, first in ((articles, "sentence"), (both, "fact")):
        found = ask(knowledge, "Where was the man who designed this born?", tower)
        assert (found.text, [item.kind for item in found.evidence]) == ("Dijon", ["entity", first, "sentence"])


@pytest.mark.weights
def test_articles_need_a_name_and_otherwise_the_picture_answers(folder, samples):
    articles, question = Knowledge(articles=folder / "articles.jsonl"), "What does this animal eat?"
    assert ask(articles, question, ["cat"]).text == "mice"
    guess = ask(articles, question, image=samples["chelsea"])
    assert (guess.text, guess.evidence) == ("a guess", ())
    assert "no article supports" in guess.note
    assert "no animal" in articles.answer(BLANK, question, look=lambda: Answer.none("there is no animal")).note


@pytest.mark.weights
def test_a_passage_is_read_only_if_it_could_answer(folder, samples, monkeypatch):
    articles, read = Knowledge(articles=folder / "articles.jsonl"), []
    monkeypatch.setattr(SpanReader, "read", lambda _, pairs: read.extend(pairs))
    ask(articles, "How much does it weigh?", ["Eiffel Tower"])
    ask(articles, "How long does this sleep?", image=samples["rocket"])
    assert not read


@pytest.mark.weights
def test_notes_are_read_by_their_layout_and_kept_apart(tmp_path):
    (tmp_path / "k3.md").write_text(
        "# Kestrel K3\nThe Kestrel K3 is a grinder made by Halden Works.\n\n"
        "|Property|Value|\n|-|-|\n|Weight|2.4 kg|\n|Price|$189|\n|Hopper|250 g|\n\n## Designer\nIngrid Moen\n"
    )
    (tmp_path / "k5.md").write_text(
        "# Kestrel K5\nThe Kestrel K5 replaced the Kestrel K3 in some shops. It has a motor of 400 watts. "
        "Unlike the Kestrel K3, it is painted red."
    )
    notes = Knowledge(articles=tmp_path)
    for name, question, answer in (
        ("K3", "What is the price?", "$189"),
        ("K3", "Who designed it?", "Ingrid Moen"),
        ("K3", "Who owns this?", ""),
        ("K3", "What colour is it?", ""),
        ("K3", "How many watts is the motor?", ""),
        ("K5", "What colour is it?", "red"),
    ):
        assert ask(notes, question, [f"Kestrel {name}"]).text == answer, question


@pytest.mark.weights
def test_examples_name_things_and_never_people(tmp_path, samples, caplog):
    (examples := tmp_path / "examples" / "Savanna_500").mkdir(parents=True)
    shutil.copy(samples["motorcycle_left"], examples)
    shutil.copy(samples["astronaut"], examples.parent / "Eileen.png")
    (path := tmp_path / "facts.tsv").write_text("Savanna 500\tprice\t$4,200\n")
    knowledge = Knowledge(path, examples=examples.parent)
    assert "Eileen.png: it shows a person" in caplog.text
    assert knowledge.entities(samples["astronaut"]) == knowledge.entities(BLANK) == ()
    other_view = np.asarray(Image.open(samples["motorcycle_left"].with_name("motorcycle_right.png")))
    found = foveal.ask(other_view, "How much does this cost?", facts=path, examples=examples.parent)
    assert (found.text, found.evidence[0].text) == ("$4,200", "Savanna 500")
    assert iou(found.evidence[0].box, (120, 70, 660, 450))[0, 0] > 0.5
