"""A question as a chain of clauses, each of which one fact or sentence can answer.

"Who owns the maker of _?" may be one clause, or the two clauses "the maker of _" and "Who owns _". Every such split is
proposed, and the facts or articles decide among them.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from foveal.metrics.vqa import NUMBER_WORDS
from foveal.text.lexicon import ASKING, BEING, DETERMINERS, FUNCTION_WORDS, HELPING, PREPOSITIONS, word_set
from foveal.text.words import content_words

SLOT = "_"
MAX_HOPS = 3
RELATIVES = word_set("that which who whom whose where")
Tokens = tuple[str, ...]

_AMOUNTS = "dozen|hundred|thousand|million|billion|several|few|half|hour|day|week|month|year"
NUMBER = re.compile(rf"\d|\b({'|'.join(NUMBER_WORDS)}|eleven|twelve|\w+teen|\w+[nrfx]ty|{_AMOUNTS})s?\b", re.I)
_YEAR = re.compile(r"\b\d{3,4}s?\b|\bcentury\b")
_ASKS_TIME = re.compile(r"^(\w+ )?(when|(what|which) (year|date|day|month|century))\b")
_ASKS_NAME = re.compile(r"^(\w+ )?(who|whom|whose|where)\b")
_ASKS_MEASURE = re.compile(r"how (much|long|tall|high|wide|deep|far|fast|hot|cold|old|heavy)\b")
_TOKEN = re.compile(r"'s\b|[^\W_]+(?:[-.&'](?!s\b)[^\W_]+)*[+#]*")
_POLITE = re.compile(r"^(please )?((can|could|would|do) you (please )?)?(tell me|know|say|name|give me)\b", re.I)
_EMPTY_NOUNS = word_set("thing things")
# What a question with no word of its own asks for: "Who is _ by?", "Where is _?".
_IMPLIED = {"by": "maker", "whose": "owner", "from": "origin", "for": "purpose", "where": "location", "when": "date"}


def tokenize(question: str) -> Tokens:
    """The words of a question in its plain form. Any "'s" that is left is a possessive, and a token of its own."""
    text = _POLITE.sub("what is", question.replace("\u2019", "'").strip())
    text = re.sub(r"\b(what|who|where|when|how|that|it)'s\b", r"\1 is", text, flags=re.IGNORECASE)
    text = re.sub(rf"^what is (?=({'|'.join(ASKING)})\b)", "", text)  # what "tell me where" has become
    text = re.sub(r"(?<=s)'(?= )", "'s", text)
    return tuple(_TOKEN.findall(text))


def is_content(token: str) -> bool:
    return token != SLOT and token.lower() not in FUNCTION_WORDS


@dataclass(frozen=True)
class Clause:
    """A question, or a phrase inside one, with a slot for the entity or for the answer to the clause before."""

    tokens: Tokens
    is_question: bool = True

    def as_question(self, name: str) -> str:
        text = " ".join(name if token == SLOT else token for token in self.tokens).replace(" 's", "'s")
        return f"{text[0].upper()}{text[1:]}?" if self.is_question else f"What is {text}?"

    @cached_property
    def lower(self) -> Tokens:
        return tuple(token.lower() for token in self.tokens)

    @cached_property
    def stated_words(self) -> list[str]:
        return [word for word in content_words(" ".join(self.lower)) if word not in _EMPTY_NOUNS]

    @cached_property
    def words(self) -> list[str]:
        """What a fact has to account for."""
        return self.stated_words or [word for cue, word in _IMPLIED.items() if cue in self.lower][:1]

    @cached_property
    def kind(self) -> str | None:
        """The word for what the answer is: "city" in "which city" and in "the city where"."""
        openers = ("what", "which", "many") if self.is_question else ("the", "a", "an")
        pairs = zip(self.lower[:3], self.lower[1:], strict=False)
        return next((word for opener, word in pairs if opener in openers and is_content(word)), None)

    @property
    def has_relative(self) -> bool:
        """Whether it holds a relative clause, or two possessives. A phrase may have one of its own."""
        inside = self.lower[2:] if self.is_question else self.lower[3:]
        return not RELATIVES.isdisjoint(inside) or self.lower.count("'s") > 1

    @cached_property
    def inner_phrases(self) -> list["Clause"]:
        """The phrases around the slot of which the rest of the clause asks something further."""
        return [inner for inner, outer in self.splits if set(outer.stated_words) - {outer.kind}]

    @property
    def is_nested(self) -> bool:
        return bool(self.inner_phrases)

    @property
    def asks_count(self) -> bool:
        return self.lower[:2] == ("how", "many")

    def misfits(self, value: str) -> bool:
        """Whether a value has the wrong form: a date does not say where, nor a name when."""
        text = " ".join(self.lower)
        if _ASKS_TIME.match(text):
            return not NUMBER.search(value)
        if _ASKS_NAME.match(text):
            long_words = re.findall(r"[^\W\d]{3,}", value)  # a date has at most one, its month
            return bool(_YEAR.search(value)) and len(long_words) <= 1
        return bool(_ASKS_MEASURE.match(text)) and not NUMBER.search(value)

    @cached_property
    def splits(self) -> list[tuple["Clause", "Clause"]]:
        """Each phrase around the slot, such as "the maker of _" or "_'s maker", with the clause that is left."""
        tokens, slot = self.lower, self.lower.index(SLOT)
        is_owner = tokens[slot + 1 : slot + 2] == ("'s",)
        starts = [start for start in range(slot - 1) if tokens[start] in ("the", "a", "an")]
        if is_owner:
            starts.append(slot)
        found = []
        for start in starts:
            ends = range(slot + 1, len(tokens) + 1)
            if not is_owner and tokens[slot - 1] in PREPOSITIONS and RELATIVES.isdisjoint(tokens[start:slot]):
                ends = ends[:1]  # "the maker of _" is complete
            elif tokens[slot - 1] in RELATIVES and start < slot:  # "the city where _" still lacks its verb
                ends = ends[1:]
            for end in ends:
                inner = Clause(self.tokens[start:end], is_question=False)
                outer = Clause((*self.tokens[:start], SLOT, *self.tokens[end:]), self.is_question)
                if tokens[end - 1] not in DETERMINERS | BEING | HELPING | {"'s"} and inner.stated_words and outer.words:
                    found.append((inner, outer))
        return found


def parses(clause: Clause) -> Iterator[tuple[Clause, ...]]:
    """Every way to read a clause as a chain, innermost first. Shorter chains come first."""
    level: list[tuple[Clause, ...]] = [(clause,)] if clause.words else []
    for _ in range(MAX_HOPS):
        yield from level
        level = [(*chain[:-1], *split) for chain in level for split in chain[-1].splits]
