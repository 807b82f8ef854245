"""The words and phrases of an English sentence that can be looked for in a picture."""

from foveal.text.grammar import ARTICLES, LINKS, is_verb, split_words

_OTHERS = "and or there it as be been they them he she each other one very all both top front side"
_FUNCTION_WORDS = ARTICLES | LINKS | set(_OTHERS.split())


def content_words(text: str) -> list[str]:
    return [word for word in split_words(text) if word not in _FUNCTION_WORDS]


def noun_phrases(text: str) -> list[str]:
    """ "A little girl riding on two horses" has "little girl" and "two horses". Other languages stay in one piece."""
    runs: list[list[str]] = [[]]
    for word in split_words(text):
        if word in _FUNCTION_WORDS or (is_verb(word) and runs[-1]):
            runs.append([])
        else:
            runs[-1].append(word)
    return list(dict.fromkeys(" ".join(run) for run in runs if run and (len(run) > 1 or not is_verb(run[0]))))
