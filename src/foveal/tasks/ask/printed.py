"""Questions about printed text, which OCR reads more surely than the language model does."""

import re
from collections.abc import Sequence

from foveal.answers import Evidence, Question
from foveal.perception.ocr import TextLine
from foveal.perception.vlm import MAX_PROMPT_TOKENS, Vlm
from foveal.store.features import FeatureStore
from foveal.store.printed import printed_text
from foveal.tasks.ask.identity import asks_identity
from foveal.text.words import content_words, words

MAX_TOKENS = 160  # of the lines that are put before a question
_ABOUT_PRINT = re.compile(
    r"\b(?:written|printed|spelled|spelt|says?|text|words?|letters|title|headline|heading|slogan|price|brand|company"
    r"|(?:what|which) (?:is the )?(?:\w+ )?(?:number|date)|name (?:is )?(?:on|of the (?:street|store|shop)))\b",
    re.IGNORECASE,
)


def lines_for(question: Question, feature_store: FeatureStore, vlm: Vlm) -> list[TextLine]:
    """If a question is about print or a name, the tallest lines that fit in the prompt, in the order of reading."""
    if not _ABOUT_PRINT.search(question.text) and not asks_identity(question.text):
        return []
    lines = printed_text(feature_store, question.image, always=True).lines or ()
    room, kept = min(MAX_TOKENS, MAX_PROMPT_TOKENS // 2 - len(vlm.tokens(question.text))), set()
    for line in sorted(lines, key=lambda line: line.box[1] - line.box[3]):
        room -= len(vlm.tokens(f" {line.text}"))
        if room >= 0:
            kept.add(line)
    return [line for line in lines if line in kept]


def with_lines(question: str, lines: Sequence[TextLine]) -> str:
    return f'The text in the picture is "{" ".join(line.text for line in lines)}". {question}' if lines else question


def cited_lines(answer: str, lines: Sequence[TextLine]) -> list[Evidence]:
    said = set(content_words(answer))
    return [Evidence("text", line.text, line.box) for line in lines if said.intersection(words(line.text))]
