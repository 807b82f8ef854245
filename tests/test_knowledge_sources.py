"""Reading facts and articles, and importing them once."""

import gzip
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal.data.articles import read_articles
from foveal.data.facts import read_facts
from foveal.data.words import sentences
from foveal.errors import InputError
from foveal.store.knowledge import Sources, drop_imports, imports
from foveal.store.knowledge import facts as fact_index

FACTS = [("Ada", "was born in", "London, England"), ('"Weird Al" Yankovic', "plays", "accordéon")]
CSV = 'Ada,was born in,"London, England"\n"""Weird Al"" Yankovic",plays,accordéon\n'
TSV = "".join("\t".join(fact) + "\n" for fact in FACTS)
WD, LABEL = "http://www.wikidata.org/", "<http://www.w3.org/2000/01/rdf-schema#label>"
TRIPLES = f"""# an extract
<{WD}entity/Q1> <{WD}prop/direct/P19> <{WD}entity/Q2> .
<{WD}entity/Q1> <{WD}prop/direct/P569> "1815-12-10T00:00:00Z"^^<http://www.w3.org/2001/XMLSchema#dateTime> .
<{WD}entity/Q1> <{WD}prop/P19> <{WD}entity/statement/Q1-abc> .
<{WD}entity/Q1> {LABEL} "Ada Lovelace"@en .
<{WD}entity/Q1> <http://www.w3.org/2004/02/skos/core#altLabel> "Ada Byron"@en .
<{WD}entity/Q2> {LABEL} "Londres"@fr .
<{WD}entity/Q2> {LABEL} "London"@en .
<{WD}entity/Q3> {LABEL} "London"@en .
<{WD}entity/Q3> <http://example.org/locatedIn> <http://example.org/Southern_Ontario> .
<{WD}entity/P19> {LABEL} "place of birth"@en .
<{WD}entity/P569> {LABEL} "date of birth"@en .
"""


def write(folder, name, text):
    (path := folder / name).parent.mkdir(exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def told(index, name):
    return [step.text for node in index.find(name) for group in index.steps(node, 9) for step in group]


@pytest.mark.parametrize(
    "text",
    [
        TSV,
        CSV,
        'Ada\t"was\nborn\tin"\tLondon, England\n"""Weird Al"" Yankovic"\tplays\taccordéon\n',
        "\ufeffSubject,Predicate,Object\r\n" + CSV.replace("\n", "\r\n") + ",,\r\n",
        "My facts\n\nsubject\trelation\tobject\t\n# a note\n" + TSV,
        "id;object;relation;subject\n" + '1;London, England;was born in;Ada\n2;accordéon;plays;"""Weird Al"" Yankovic"',
    ],
)
def test_a_table_gives_the_same_facts_however_it_was_saved(tmp_path, text):
    assert [fact[:3] for fact in read_facts(write(tmp_path, "facts.txt", text))] == FACTS


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("f.csv", "a,b,c\nAda,was born in,London, England\n", "line 2: has 4 cells"),
        ("f.tsv", "a\tb\tc\nAda\tplays\n", "line 2: has 2 cells"),
        ("f.tsv", "a\tb\tc\n\tplays\tharp\n", "line 2: a fact needs a subject"),
        ("f.tsv", "subject\trelation\tobject\n", "holds no facts"),
        ("f.txt", "Just some prose.\n", "found no facts"),
        ("f.tsv", TSV.encode("cp1252"), "line 2: not UTF-8"),
        ("f.nt", TRIPLES + "<a> <b> .\n", "line 13: not valid N-Triples"),
        ("f.nt.gz", gzip.compress(TRIPLES.encode())[:-20], "f.nt.gz"),
    ],
)
def test_bad_facts_are_refused_and_leave_no_import(tmp_path, name, text, cause):
    drop_imports()
    with pytest.raises(InputError, match=cause):
        Sources.open(write(tmp_path, name, text))
    assert not list(imports.imports_folder().glob("*.sqlite"))


@pytest.mark.parametrize("name", ["extract.nt", "extract.nt.gz"])
def test_n_triples_are_read_by_their_labels_and_namesakes_stay_apart(tmp_path, name):
    data = gzip.compress(TRIPLES.encode()) if name.endswith("gz") else TRIPLES
    index = Sources.open(write(tmp_path, name, data)).facts
    expected = ["Ada Lovelace | place of birth | London", "Ada Lovelace | date of birth | 1815-12-10"]
    assert told(index, "ada byron") == told(index, "Q1") == expected
    assert told(index, "Q2") == expected[:1]
    assert told(index, "Q3") == ["London | located in | Southern Ontario"]
    assert len(index.find("London")) == 2
    assert index.steps(index.find("Q1")[0], 1)[0][0].source == f"{name}, line 2"


def test_an_exact_name_wins_over_one_that_differs_in_case(tmp_path):
    index = Sources.open(write(tmp_path, "f.tsv", "Turkey\tis\ta country\nturkey\tis\ta bird\nC++\tis\tno C\n")).facts
    assert [index.find(name) for name in ("turkey", "Turkey", "c++", "C")] == [["turkey"], ["Turkey"], ["C++"], []]


def test_a_source_is_imported_once_and_again_when_it_or_the_format_changes(tmp_path, monkeypatch):
    drop_imports()
    reads = []
    monkeypatch.setattr(fact_index, "read_facts", lambda path: reads.append(path) or read_facts(path))
    path = write(tmp_path, "f.tsv", "Ada\tplays\tharp\n")
    assert [told(Sources.open(path).facts, "Ada") for _ in range(2)] == [["Ada | plays | harp"]] * 2
    assert len(reads) == 1
    earlier = path.stat().st_mtime_ns - 10**9
    os.utime(write(tmp_path, "f.tsv", "Ada\tplays\toboe\n"), ns=(earlier, earlier))
    assert told(Sources.open(path).facts, "Ada") == ["Ada | plays | oboe"]
    monkeypatch.setattr(imports, "FORMAT", imports.FORMAT + 1)
    Sources.open(path)
    assert len(reads) == 3
    assert len(list(imports.imports_folder().glob("*.sqlite"))) == 1


def test_a_folder_gives_plain_text_and_follows_its_files(tmp_path, caplog):
    markdown = "---\ntags: x\n---\n# Kiwi\nIt is a **[bird](x.md)**\nthat walks.\n\n```\ncode\n```\n"
    write(tmp_path, "sub/1.md", markdown + "|a|b|\n|-|-|\n|Mass|2 kg|")
    write(tmp_path, "Red_fox.txt", "It hunts\r\nmice.\r\n\r\nIt digs.")
    write(tmp_path, "old.txt", "café".encode("cp1252"))
    assert [article[:2] for article in read_articles(tmp_path) if article.text] == [
        ("Red fox", "It hunts mice.\nIt digs."),
        ("Kiwi", "It is a bird that walks.\na: b\nMass: 2 kg"),
    ]
    assert "old.txt, line 1: not UTF-8" in caplog.text
    assert [p.title for p in Sources.open(articles=tmp_path).articles.search(["hunting"], limit=5)] == ["Red fox"]
    (tmp_path / "Red_fox.txt").unlink()
    assert not Sources.open(articles=tmp_path).articles.search(["hunting"], limit=5)


def test_a_long_article_is_found_by_its_late_passages(tmp_path):
    text = "It rains a lot. " * 500 + "The mayor is Ann Lee."
    index = Sources.open(articles=write(tmp_path, "a.jsonl", json.dumps({"title": "Örebro", "text": text}))).articles
    opening, late = index.titled("orebro", ["mayor"])
    assert "mayor" not in opening.text
    assert late.sentences[-1] == "The mayor is Ann Lee."
    assert late.citation == "Örebro (a.jsonl, line 1)"


@pytest.mark.parametrize(
    ("text", "cause"), [('{"text": "a"}\n{"title": "b"}', "line 2: 'text' is"), ("", "no articles")]
)
def test_bad_articles_are_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        Sources.open(articles=write(tmp_path, "a.jsonl", text))


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    return Sources.open(write(folder, "f.tsv", TSV), write(folder, "a.jsonl", '{"text": "Rare \\ud800 kiwis."}'))


@given(st.text() | st.sampled_from(['" OR "', "NEAR(a b)", "title:*", "a AND", "\ud800", "\0"]))
def test_any_text_is_looked_up_as_text(sources, text):
    assert len(sources.articles.search([text, "kiwi"], limit=5)) == 1
    assert sources.articles.titled(text + " x") == sources.facts.find(text + " x") == []


def test_sentences_end_at_full_stops_but_not_at_initials():
    text = 'Dr. J. Smith paid $1.50, e.g. Mondays. "Why?" She left.\nA list'
    assert sentences(text) == ["Dr. J. Smith paid $1.50, e.g. Mondays.", '"Why?"', "She left.", "A list"]
