"""Reading facts and articles, and importing them once."""

import csv
import gzip
import io
import json
import os
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal.data import lines
from foveal.errors import InputError
from foveal.knowledge.index import Sources, drop_imports, imports
from foveal.knowledge.index import articles as article_index
from foveal.knowledge.index import facts as fact_index
from foveal.knowledge.read import articles
from foveal.knowledge.read.articles import read_articles
from foveal.knowledge.read.facts import read_facts
from foveal.text.words import sentences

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


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


def facts_of(index, name):
    return [edge.text for node in index.find(name) for group in index.edges(node, 9) for edge in group]


@pytest.mark.parametrize(
    "text",
    [
        TSV,
        CSV,
        'Ada\t"was\nborn\tin"\tLondon, England\n"""Weird Al"" Yankovic"\tplays\taccordéon\n',
        "\ufeffSubject,Predicate,Object\r\n" + CSV.replace("\n", "\r\n") + ",,\r\n",
        "My facts\n\nsubject\trelation\tobject\t\n# a note\n" + TSV,
        "Object,Field,Value\n" + CSV,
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
        ("f.xlsx", b"PK\3\4\xff", "expected TSV or CSV"),
        ("f.tsv", "a\tb\t" + "c" * 2001, "line 1: a cell is over the limit of 2,000"),
        ("f.nt", "<a:a> <a:b> " + "<<( <a:a> <a:b> " * 101, "line 1: is over the limit of 100 triples"),
        ("f.nt.gz", gzip.compress(TRIPLES.encode())[:-20], "f.nt.gz"),
    ],
    ids=lambda value: str(value)[:20],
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
    assert facts_of(index, "ada byron") == facts_of(index, "Q1") == expected
    assert facts_of(index, "Q2") == expected[:1]
    assert facts_of(index, "Q3") == ["London | located in | Southern Ontario"]
    assert len(index.find("London")) == 2
    assert index.edges(index.find("Q1")[0], 1)[0][0].source == f"{name}, line 2"


def test_a_catalogue_has_a_row_for_each_thing(tmp_path, caplog):
    rows = "Export of 2 May\nAccession number,Title,Artist,Date\n52.1,Dusk,Ada,1884\n52.2,Untitled,Ben\n"
    index = Sources.open(write(tmp_path, "f.csv", rows + f"52.3,Untitled,Cy,{'9' * 2001}\n52.4,,Dee,\n,,Eve,\n")).facts
    assert {"Dusk | artist | Ada", "Dusk | date | 1884"} < set(facts_of(index, "dusk"))
    assert len(index.find("Untitled")) == 2
    assert facts_of(index, "52.3") == [
        f"Untitled | {fact}" for fact in ("Accession number | 52.3", "artist | Cy", "title | Untitled")
    ]
    assert facts_of(index, "Dee") == ["52.4 | artist | Dee"]
    assert "1 rows with no name, first at line 7" in caplog.text
    assert "1 cells of over 2,000 characters, first at line 5" in caplog.text


@pytest.mark.parametrize(
    "start",
    [
        "Ada,title,Countess\nName,is,a word\n",
        "Mug,is a,product\n",
        "Ada,title,\n",
        "Item\tplays\tred\n",
        "ben,title,earl\nben,plays,oboe\n",
        "Name,Relation,Other\n",
        "Form 12\thas the fields\tdate, name\n",
        "# name, relation, value\nBen\tplays\toboe\n",
    ],
)
def test_three_columns_of_facts_are_not_taken_for_a_catalogue(tmp_path, start):
    last = ("Ada", "plays", "harp")
    path = write(tmp_path, "f.txt", start + ("\t" if "\t" in start else ",").join(last))
    assert [*read_facts(path)][-1][:3] == last


@pytest.mark.parametrize(
    "text",
    [
        "id,name,plays\n7,Ada,harp",
        "Name;plays\nAda;harp",
        "sku,name,plays\nA1,Ada,harp\nA2,Ben,oboe",
        "plays,title,year\nharp,Ada,1503\noboe,Ben,1893",
        "title,plays,property,value,year\nAda,harp,Rose Cottage,120,1921",
        "name,field,value,plays\nAda,ceramics,120,harp",
        "name,field,value,year\nAda,plays,harp,1921\nAda,owns,a mug,1922",
        "Name,Title,plays,Room\nAda,Countess,harp,2",
        "Title,Name,plays,Room\nAda,Ben,harp,2",
        "Name,Property,Value,Source\nAda,plays,harp,a letter",
        "source,relation,target,title\nAda,plays,harp,an edge",
    ],
)
def test_the_subject_is_the_column_that_names_the_thing(tmp_path, text):
    assert ("Ada", "plays", "harp") in [fact[:3] for fact in read_facts(write(tmp_path, "f.csv", text))]


CELLS = st.text(st.sampled_from("xyé7 ,;|\t\n\"'#<>="), min_size=1, max_size=8).map(lambda text: f"z{text}z")


@given(
    st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=1, max_size=4),
    st.permutations(range(3)),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "\ufeff", "Our facts\n\n"]),
)
def test_any_table_that_csv_writes_is_read_back(scratch, facts, order, delimiter, ending, start):
    text = io.StringIO()
    rows = ([row[at] for at in order] for row in [("Subject", "RELATION", "object"), *facts])
    csv.writer(text, delimiter=delimiter, lineterminator=ending).writerows(rows)
    expected = [tuple(" ".join(cell.split()) for cell in fact) for fact in facts]
    assert [fact[:3] for fact in read_facts(write(scratch, "f.csv", start + text.getvalue()))] == expected


@given(st.lists(st.text("ab.:- \n", max_size=30) | st.text("ab", min_size=590, max_size=610), min_size=1, max_size=5))
def test_an_article_loses_no_letter_and_its_passages_are_bounded(scratch, parts):
    text = "a" + "".join(parts)
    path = write(scratch, "a.jsonl", json.dumps({"title": "t", "text": text}))
    [article] = read_articles(path)
    assert article.text.split() == text.split()
    passages = list(article_index.passages(article.text))
    assert "".join("".join(passages).split()) == "".join(text.split())
    assert all(0 < len(passage) <= article_index.PASSAGE_CHARACTERS + 1 for passage in passages)


PIECES = [*(b"\t", b",", b"\n", b'"', b"\xff", b"\0", b"a", b"title", b"# ", b"|", b"-", b"[", b"{", b"}", b" .")]
PIECES += [b'{"text": ', b'"a"', b"null", b"<a:b> ", b"subject,relation,object\n"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map(b"".join))
def test_any_bytes_are_read_or_refused(scratch, data):
    for read, names in ((read_facts, "f.csv f.nt f.nt.gz"), (read_articles, "a.jsonl a.md a.txt")):
        for name in names.split():
            with suppress(InputError):
                assert all(isinstance(item[0], str) for item in read(write(scratch, name, data)))


def test_a_line_or_an_article_over_its_limit_is_refused_unread(tmp_path):
    endless = b'{"text": "' + b"a" * lines.MAX_LINE_BYTES
    for read, name in ((read_facts, "f.nt.gz"), (read_articles, "a.jsonl.gz")):
        with pytest.raises(InputError, match="line 1: is over the limit of 10 MB for a line"):
            list(read(write(tmp_path, name, gzip.compress(endless, 1))))
    os.truncate(path := write(tmp_path, "a.md", ""), articles.MAX_DOCUMENT_BYTES + 1)
    with pytest.raises(InputError, match="over the limit of 10 MB for an article"):
        list(read_articles(path))


def test_facts_are_found_by_their_words_even_where_all_are_common(tmp_path, monkeypatch):
    index = Sources.open(write(tmp_path, "f.nt", TRIPLES)).facts
    assert [edge.text for edge in index.search(["ontario"], 5)] == ["London | located in | Southern Ontario"]
    assert [edge.object for edge in index.search(["london"], 5, within=["ada"])] == ["London"]
    monkeypatch.setattr(fact_index, "COMMON", 2)
    assert [edge.object for edge in index.search(["london", "ada", "zebra"], 5)] == ["London"]


def test_every_relation_of_an_entity_is_read(tmp_path):
    index = Sources.open(write(tmp_path, "f.tsv", "".join(f"Ada\tr{n}\tv\n" for n in range(400)))).facts
    assert len(facts_of(index, "Ada")) == 400


def test_an_exact_name_wins_over_one_that_differs_in_case(tmp_path):
    index = Sources.open(write(tmp_path, "f.tsv", "Turkey\tis\ta country\nturkey\tis\ta bird\nC++\tis\tno C\n")).facts
    assert [index.find(name) for name in ("turkey", "Turkey", "c++", "C")] == [["turkey"], ["Turkey"], ["C++"], []]


def test_a_source_is_imported_once_and_again_when_it_or_the_format_changes(tmp_path, monkeypatch):
    drop_imports()
    reads = []
    monkeypatch.setattr(fact_index, "read_facts", lambda path: reads.append(path) or read_facts(path))
    path = write(tmp_path, "f.tsv", "Ada\tplays\tharp\n")
    assert [facts_of(Sources.open(path).facts, "Ada") for _ in range(2)] == [["Ada | plays | harp"]] * 2
    assert len(reads) == 1
    earlier = path.stat().st_mtime_ns - 10**9
    os.utime(write(tmp_path, "f.tsv", "Ada\tplays\toboe\n"), ns=(earlier, earlier))
    assert facts_of(Sources.open(path).facts, "Ada") == ["Ada | plays | oboe"]
    monkeypatch.setattr(imports, "FORMAT", imports.FORMAT + 1)
    Sources.open(path)
    assert len(reads) == 3
    assert len(list(imports.imports_folder().glob("*.sqlite"))) == 1


def test_a_folder_gives_plain_text_and_follows_its_files(tmp_path, caplog):
    markdown = "---\ntags: x\n---\n#\xa0Kiwi\nIt is a **[bird](x.md)**\nthat walks.\n\n```\ncode\n```\n"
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
    ("name", "text", "cause"),
    [
        ("a.jsonl", '{"text": "a"}\n{"title": "b"}', "line 2: 'text' is"),
        ("a.jsonl", b'{"text": "a"}\n{"text": "\xe9"}', "line 2: not UTF-8"),
        ("a.jsonl", '{"text": ' + "[" * 100_000, "line 1: not valid JSON"),
        ("a.jsonl", "", "no articles"),
        ("a.pdf", b"%PDF-1.7\n\xff", "expected JSON Lines, or .txt and .md"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_articles_are_refused(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        Sources.open(articles=write(tmp_path, name, text))


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    return Sources.open(write(folder, "f.tsv", TSV), write(folder, "a.jsonl", '{"text": "Rare \\ud800 kiwis."}'))


@given(st.text() | st.sampled_from(['" OR "', "NEAR(a b)", "title:*", "a AND", "\ud800", "\0"]))
def test_any_text_is_looked_up_as_text(sources, text):
    assert len(sources.articles.search([text, "kiwi"], limit=5)) == 1
    assert len(sources.facts.search([text, "ada"], 1)) == 1
    assert sources.articles.titled(text + " x") == sources.facts.find(text + " x") == []


def test_sentences_end_at_full_stops_but_not_at_initials():
    text = 'Dr. J. Smith paid $1.50, e.g. Mondays. "Why?" She left.\nA list'
    assert sentences(text) == ["Dr. J. Smith paid $1.50, e.g. Mondays.", '"Why?"', "She left.", "A list"]
