"""The parts of a search query: what it asks for, what it negates, and what it quotes. Negation is read in English."""

import re
from dataclasses import dataclass
from itertools import dropwhile, pairwise

from foveal.text.grammar import is_verb
from foveal.text.lexicon import BEING, DETERMINERS, FUNCTION_WORDS, HELPING, LINKS, word_set

_QUOTES = '"\u201c\u201d\u201e\u00ab\u00bb'
# A quotation mark that follows a letter or a digit, as in 12" record, opens nothing.
_TOKEN = re.compile(rf"(?<!\w)[{_QUOTES}][^{_QUOTES}]*[{_QUOTES}]|[,;]|[^\s,;]+")
_NEGATIONS = word_set("no not without except excluding")
_LISTING = word_set(", or nor and")
_ENDS_PHRASE = FUNCTION_WORDS - DETERMINERS | LINKS | _NEGATIONS | _LISTING | {";"}
# What joined a negated part to the rest, and is left with nothing to join: "a street with", "a man who is".
_JOINS = BEING | HELPING | word_set(", ; and but with has have having there that which who")
_HAVING = word_set("wearing holding carrying having showing containing including using wear hold have show contain")
_QUOTING = word_set("says saying reads reading means meaning")  # as in "a sign that says no dogs"
# "A no parking sign" and "do not enter signs" name a thing by what is written on it.
_NOTICES = word_set("sign signs notice notices zone zones area symbol sticker label poster")


@dataclass(frozen=True)
class ParsedQuery:
    text: str  # what is asked for, without the negated parts or any quotation marks; it may be empty
    quoted: tuple[str, ...] = ()  # the parts of it that were in quotation marks
    negated: tuple[str, ...] = ()  # each as it was written, with its quotation marks if it had any


def parse_query(query: str) -> ParsedQuery:
    """ "A street with no cars or people at night" asks for "a street at night", and negates "cars" and "people"."""
    tokens = [part for token in _TOKEN.findall(query) for part in _spelt_out(token)]
    tokens = _no_one_as_person(tokens)
    kept: list[str] = []
    negated: list[str] = []
    index = 0
    while index < len(tokens):
        things, end = _negated_at(tokens, index)
        if not things:
            kept.append(tokens[index])
            index += 1
            continue
        while kept and kept[-1].lower() in _JOINS:
            kept.pop()
        negated += things
        index = end
    if negated:
        kept = list(dropwhile(lambda token: token.lower() in _JOINS, kept))
        if FUNCTION_WORDS.issuperset(token.lower() for token in kept):
            kept = []
    quoted = tuple(inner for token in kept if is_quoted(token) and (inner := unquoted(token)))
    if not negated and not any(map(is_quoted, kept)):
        return ParsedQuery(query)
    text = re.sub(r" ([,;])", r"\1", " ".join(map(unquoted, kept)))
    return ParsedQuery(text.strip(), quoted, tuple(negated))


def is_quoted(text: str) -> bool:
    return len(text) > 1 and text[0] in _QUOTES and text[-1] in _QUOTES


def unquoted(text: str) -> str:
    return text[1:-1].strip() if is_quoted(text) else text


def _spelt_out(token: str) -> list[str]:
    if contracted := re.fullmatch(r"(is|are|was|were|does|do|has|have)n['\u2019]t", token, re.IGNORECASE):
        return [contracted[1], "not"]
    return ["no", "one"] if token.lower() in ("nobody", "no-one") else [token]


def _no_one_as_person(tokens: list[str]) -> list[str]:
    pairs = pairwise(["", *tokens])
    return ["person" if (before.lower(), token.lower()) == ("no", "one") else token for before, token in pairs]


def _negated_at(tokens: list[str], start: int) -> tuple[list[str], int]:
    """The things that a negation at `start` covers, if there is one, and the index after the last of them."""
    negation = tokens[start].lower()
    if negation not in _NEGATIONS:
        return [], start
    words = [token.lower().rstrip(".!?") or ";" for token in tokens] + [";", ";"]
    if negation == "not" and not _denies_a_thing(words, start):
        return [], start
    if negation == "no" and start and words[start - 1] in _QUOTING:
        return [], start
    things: list[str] = []
    first = end = start + 1
    while True:
        first, last = _noun_phrase(words, first, after_verb=negation != "no" and not things)
        if first == last:
            return things, end
        if not things and (words[first][:1].isdigit() or (negation in ("no", "not") and _is_notice(words[first:last]))):
            return [], start
        things.append(" ".join(tokens[first:last]).rstrip(".!?"))
        end = last
        if not _list_goes_on(words, end, negation):
            return things, end
        first = end + 1 + (words[end + 1] in _LISTING)


def _denies_a_thing(words: list[str], index: int) -> bool:
    """ "Not wearing a hat" and "not smiling" do. "Not watching the TV" has a TV, and "not to park" has no park."""
    following = words[index + 1]
    if following in _HAVING:
        return True
    if following == "to" or (index and words[index - 1] in HELPING):
        return False
    return not is_verb(following) or words[index + 2] in _LISTING | {";"}


def _is_notice(phrase: list[str]) -> bool:
    return len(phrase) > 1 and phrase[-1] in _NOTICES and phrase[0] not in word_set("street road traffic stop")


def _list_goes_on(words: list[str], index: int, negation: str) -> bool:
    """ "No cars or people" negates both, and "no shirt and a red hat" only the first."""
    if words[index] == ",":
        ahead = next(word for word in words[index:] if word in _ENDS_PHRASE and word != ",")
        return ahead in ("or", "nor") or (ahead == "and" and negation != "no")
    return words[index] in ("or", "nor") or (words[index] == "and" and negation != "no")


def _noun_phrase(words: list[str], start: int, after_verb: bool) -> tuple[int, int]:
    """Where the next noun phrase starts and ends. `after_verb` looks past "wearing" or "on" for it."""
    if after_verb:
        if words[start] in _HAVING and words[start + 1] not in _LISTING | {";"}:
            start += 1
        while words[start] in (LINKS | BEING) - _NEGATIONS:
            start += 1
    while words[start] in DETERMINERS:
        start += 1
    end = start
    while words[end] not in _ENDS_PHRASE | DETERMINERS:
        if end > start and is_verb(words[end]):
            break
        end += 1
    return start, end
