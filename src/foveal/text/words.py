"""The tokeniser, and the forms in which words and names are compared."""

import re
import unicodedata
from functools import lru_cache

from foveal.text.lexicon import FUNCTION_WORDS

_TOKEN = re.compile(r"[^\s.,;:!?\"()\[\]{}/]+")
_WORD = re.compile(r"[^\W_]+")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_ACCENTS = re.compile("[\u0300-\u036f]")
_NOT_OF_A_NAME = re.compile(r"[^\w+#]+|_")  # C, C++ and C# are three names
_SHORT_FORMS = ("Mr", "Mrs", "Ms", "Dr", "St", "Mt", "Jr", "Sr", "Prof", "Gen", "No", "vs", "ca", "c", "e.g", "i.e")
_FULL_STOP = re.compile(r"""([.!?]["'\u201d)]?) (?![a-z])""")
_SHORT_FORM = re.compile(rf"\b([A-Z]|{'|'.join(map(re.escape, _SHORT_FORMS))})\.$")


def split_words(text: str) -> list[str]:
    """Lower-case tokens. "T-shirt" and "man's" are one each."""
    return _TOKEN.findall(text.lower().replace(" - ", "-").replace("\u2019", "'"))


def words(text: str) -> list[str]:
    """The tokens' runs of letters and digits, as a full-text index has them: "man's" gives "man" and "s"."""
    return _WORD.findall(text.lower())


def singular(noun: str) -> str:
    return re.sub(r"(?<=ch|sh|ss)es$|(?<=^bus)es$|(?<![su])s$", "", noun)


def content_words(text: str) -> list[str]:
    """The distinct words that say something, in order."""
    return list(dict.fromkeys(word for word in words(text) if word not in FUNCTION_WORDS))


def spelt_out(name: str) -> str:
    """`born_in`, `born-in` and `bornIn` as `born in`."""
    return " ".join(words(_CAMEL.sub(" ", name))) or name


@lru_cache(maxsize=2**16)
def stem(word: str) -> str:
    import snowballstemmer  # slow to import, and a search does not need it

    return snowballstemmer.stemmer("porter").stemWord(word)


def folded(name: str) -> str:
    """A name without its case, accents and punctuation."""
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", name)).casefold()
    return _NOT_OF_A_NAME.sub(" ", plain).strip() or plain


def holds(text: str, name: str) -> bool:
    """Whether a name stands in a text as whole words."""
    return f" {folded(name)} " in f" {folded(text)} "


def sentences(text: str) -> list[str]:
    """Cut at line ends, and at full stops that do not follow an initial or a common short form."""

    def cut(stop: re.Match[str]) -> str:
        return stop[0] if _SHORT_FORM.search(text, max(0, stop.start() - 4), stop.end(1)) else stop[1] + "\n"

    return [sentence for line in _FULL_STOP.sub(cut, text).split("\n") if (sentence := line.strip())]
