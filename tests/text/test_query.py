import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal.text.query import ParsedQuery, parse_query


@pytest.mark.parametrize(
    ("query", "text", "negated"),
    [
        ("player without a helmet", "player", ["helmet"]),
        ("No people", "", ["people"]),
        ("there are no people.", "", ["people"]),
        ("a beach with nobody on it", "a beach on it", ["person"]),
        ("a street with no cars or people at night", "a street at night", ["cars", "people"]),
        ("a road with no cars, buses or red trucks", "a road", ["cars", "buses", "red trucks"]),
        ("no cars and no people", "", ["cars", "people"]),
        ("a man without a hat riding a horse", "a man riding a horse", ["hat"]),
        ("a man with no shirt and a red hat", "a man and a red hat", ["shirt"]),
        ("a rider without a helmet and gloves", "a rider", ["helmet", "gloves"]),
        ("a man who isn't wearing a tie", "a man", ["tie"]),
        ("a street that doesn't have cars", "a street", ["cars"]),
        ("a dog not on a leash", "a dog", ["leash"]),
        ("a child not smiling", "a child", ["smiling"]),
        ("cats but not dogs", "cats", ["dogs"]),
        ("animals except for dogs", "animals", ["dogs"]),
        ('letters without "first draft"', "letters", ['"first draft"']),
    ],
)
def test_what_a_query_negates(query, text, negated):
    assert parse_query(query) == ParsedQuery(text, (), tuple(negated))


@pytest.mark.parametrize(
    "query",
    [
        "a no parking sign",
        "do not enter signs",
        "No. 10",
        "tram no 5",
        "Dr No",
        "a dog not watching the TV",
        "a warning not to park",
        "a phone that doesn't flip",
        "a board saying no dogs",
        "forget-me-not",
        "not",
        '12" record',
    ],
)
def test_a_word_of_negation_that_negates_nothing(query):
    assert parse_query(query) == ParsedQuery(query)


@pytest.mark.parametrize("marks", ['""', "\u201c\u201d", "\u201e\u201c", "\u00ab\u00bb"])
def test_quoted_words_are_taken_as_they_are(marks):
    parsed = parse_query(f"poster {marks[0]}No Way Out{marks[1]} without people")
    assert parsed == ParsedQuery("poster No Way Out", ("No Way Out",), ("people",))


@given(st.lists(st.sampled_from(["no", "not", "without", "a", "dog", "or", "and", ",", ".", '"', "on", "one", "ing"])))
def test_any_query_is_parsed_into_parts_that_say_something(tokens):
    assert all(part.strip() for part in parse_query(" ".join(tokens)).negated)
