"""Words as the full-text index holds them: in any script, and without their case or accents."""

import re
import unicodedata

from foveal.text.words import singular

_NOT_ALPHANUMERIC = re.compile(r"[\W_]")
# Latin, Greek and Cyrillic accents, and the vowel points of Hebrew and Arabic. Other scripts' marks are letters.
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]")
_UNDECOMPOSED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ð": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})
# Thai, Lao, Khmer, Japanese, Chinese and Korean, in which a word need not stand between spaces.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]")
_JOINT = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[^\W\d_])(?=\d)|(?<=\d)(?=[^\W\d_])")


def written_words(text: str) -> list[str]:
    """The runs of letters and digits, as they are written."""
    return _NOT_ALPHANUMERIC.sub(lambda found: found[0] if _is_mark(found[0]) else " ", text).split()


def index_form(word: str) -> str:
    """One token, or one for each character in a script without spaces. Such a word is then looked up as a phrase."""
    if word.isascii():
        return word.lower()
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", word)).casefold().translate(_UNDECOMPOSED)
    return " ".join(written_words(_UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFC", plain))))


def index_words(text: str) -> list[str]:
    return [form for word in written_words(text) if (form := index_form(word))]


def spellings(text: str) -> list[str]:
    """A text's tokens and, if it runs words together as `AuntMabel1962` does, the same with those apart."""
    return [" ".join(index_words(one)) for one in dict.fromkeys([text, _JOINT.sub(" ", text)])]


def other_numbers(word: str) -> list[str]:
    """The forms that an English word would have in the singular or the plural."""
    if not (word.isascii() and word.isalpha() and len(word) > 2):
        return []
    forms = {singular(word), word + "s", re.sub("ies$", "y", word), re.sub("y$", "ies", word)}
    forms |= {re.sub("(ch|sh|s|x)$", r"\1es", word), re.sub("xes$", "x", word)}
    return sorted(forms - {word})


def _is_mark(character: str) -> bool:
    return unicodedata.category(character) in ("Mn", "Mc") and not "\ufe00" <= character <= "\ufe0f"
