"""The words and phrases of an English sentence that can be looked for in a picture."""

from foveal.text.grammar import is_verb
from foveal.text.lexicon import DETERMINERS, LINKS, word_set
from foveal.text.words import split_words

# These end a noun phrase, and cannot be seen in a picture.
_BREAKS = (DETERMINERS | LINKS) | word_set(
    "and or there it as be been they them he she each other one very all both top front side"
)


def visual_words(text: str) -> list[str]:
    return [word for word in split_words(text) if word not in _BREAKS]


def noun_phrases(text: str) -> list[str]:
    """ "A little girl riding on two horses" has "little girl" and "two horses". Other languages stay in one piece."""
    runs: list[list[str]] = [[]]
    for word in split_words(text):
        if word in _BREAKS or (is_verb(word) and runs[-1]):
            runs.append([])
        else:
            runs[-1].append(word)
    return list(dict.fromkeys(" ".join(run) for run in runs if run and (len(run) > 1 or not is_verb(run[0]))))
