"""Questions about who someone is. The model would guess a name from a face, so one stands only if it is printed."""

import re

from foveal.tasks.ask.subject import visible_nouns
from foveal.text.lexicon import COLOURS, PEOPLE, word_set
from foveal.text.words import singular, split_words

_PERSON = "|".join(sorted(PEOPLE | word_set("celebrity actor actress singer politician president astronaut")))
_SOMEONE = rf"(?:the|this|that|these|those) (?:\w+ ){{0,2}}(?:{_PERSON})s?"
_ASKS_IDENTITY = re.compile(
    rf"\bwho(?:'s| is| are| was| were) (?:he|she|they|it|in|on|pictured|shown|\w+ing|{_SOMEONE})\b"
    r"|\bwho(?:'s| is| are| was| were) (?:this|that|these|those)(?:$| (?:in|on|with)\b)"
    rf"|\b(?:his|her|{_SOMEONE}'s) (?:\w+ )?name\b|\b(?:names? of|identify|name) {_SOMEONE}\b"
    rf"|\b(?:which|what) (?:famous )?(?:{_PERSON}) is (?:this|that)\b"
)
_COMMON_WORDS = PEOPLE | COLOURS | word_set("no yes none one nobody unknown family couple friend team student")


def asks_identity(question: str) -> bool:
    return bool(_ASKS_IDENTITY.search(" ".join(split_words(question))))


def is_name(answer: str) -> bool:
    """False for an answer that only says what kind of person or thing it is, such as "tennis player"."""
    last = split_words(answer)[-1:]
    return any({word, singular(word)}.isdisjoint(_COMMON_WORDS | visible_nouns()) for word in last)
