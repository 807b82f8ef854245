"""Common relations that word vectors find alike, and that must not stand in for one another."""

from collections.abc import Iterable

from foveal.text.words import stem, words

# Model-written. The words between two bars ask for the same thing.
_SENSES = """
father | mother | spouse husband wife married | child children son daughter kids | sibling brother sister
| birth born birthplace | death die died | buried burial | teacher taught pupil | educated studied school
| owner owns owned | maker made manufacturer produced builder built creator created artist painter painted
| designer designed architect | author wrote written | publisher published | director directed | founder founded
| donor donated | restored conserved | sold | bought purchased | discovered
| width wide | height tall high | length long | depth deep | weight weigh heavy mass | price cost
"""
_SENSE_OF = {stem(word): sense for sense, group in enumerate(_SENSES.split("|")) for word in group.split()}


def senses(terms: Iterable[str]) -> set[int]:
    return {_SENSE_OF[root] for root in map(stem, terms) if root in _SENSE_OF}


def conflict(terms: Iterable[str], relation: str) -> bool:
    """Whether a question's words and a relation both have a listed sense, and share none."""
    asked, given = senses(terms), senses(words(relation))
    return bool(asked and given and asked.isdisjoint(given))
