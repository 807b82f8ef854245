"""Captions for what is more than a photograph: a picture's kind is named, and its large print is quoted from OCR."""

import re
from collections.abc import Sequence

from foveal.boxes import Floats
from foveal.perception.ocr import TextLine
from foveal.probs import softmax
from foveal.text.words import folded, words

PHOTOGRAPHS = ("a photo", "a photo of a person", "a photo of an object", "a photo of a sign", "an old photograph")
KINDS = (
    "an advertisement", "a poster", "a logo", "a screenshot", "a drawing", "a cartoon", "a painting", "a document",
    "a chart", "a diagram", "a map",
)  # fmt: skip
KIND_PROMPTS = (*PHOTOGRAPHS, *KINDS)
TEMPERATURE = 0.01  # of cosines
NOT_A_PHOTOGRAPH = 0.85  # the probability that the kinds need together
LEGIBLE = 0.96  # OCR's confidence in a line, below which it is often garbled
LARGE = 0.05  # a line's height, as a share of the picture's shorter side
ALIKE = 0.7  # a line of this share of the tallest one's height belongs to the headline
MAX_WORDS = 14
_GUESS = re.compile(
    r",?(?: that| which| and)? (?:says|saying|stating)\b.*"
    r"|,? (?:that|which) reads\b.*"
    r"|,? (?:with|and) the (?:words?|text|letters|name|title)\b.*"
    r"|,? with (?:the|a) \w+(?: \w+)? \".*"
    r"|,?(?: (?:with|and|for|of|titled|called|named|labell?ed|reads|reading))? \".*",
    re.IGNORECASE,
)
_GUESSED_SUBJECT = re.compile(r'^The (?:words?|letters) [^"]+? (?:is|are)(?= (?:written|printed|painted|spelled)\b)')


def kind_of(vector: Floats, prompt_vectors: Floats) -> str | None:
    """By the whole image's vector and those of KIND_PROMPTS. None is a photograph."""
    probs = softmax(prompt_vectors @ vector / TEMPERATURE)[len(PHOTOGRAPHS) :]
    return KINDS[probs.argmax()] if probs.sum() >= NOT_A_PHOTOGRAPH else None


def with_kind(sentence: str, kind: str | None) -> str:
    """As in "A drawing: a cat sleeps.", unless the sentence names a kind already."""
    if kind is None or {name.split()[1] for name in KINDS}.union(["ad", "page", "illustration"]) & {*words(sentence)}:
        return sentence
    return f"{kind.capitalize()}: {sentence[0].lower()}{sentence[1:]}"


def tells_of_print(sentence: str) -> bool:
    return bool(_GUESS.search(sentence) or _GUESSED_SUBJECT.search(sentence)) or "sign" in words(sentence)


def with_print(sentence: str, lines: Sequence[TextLine], size_wh: tuple[int, int]) -> str:
    """The model's own quotation stays only if OCR read the same words. Otherwise the headline, if any, is quoted."""
    text = _GUESSED_SUBJECT.sub("Words are", sentence.removesuffix("."))
    if guess := _GUESS.search(text):
        quoted = re.findall(r'"(.+?)"', guess[0])
        printed = folded(" ".join(line.text for line in lines)).replace(" ", "")
        if quoted and all(folded(part).replace(" ", "") in printed for part in quoted):
            return sentence
        if len(words(text[: guess.start()])) < 2:  # the quotation is an adjective: a "Stop" sign
            text = " ".join(re.sub(r'".*?"', "", text).split())
        else:
            text = text[: guess.start()]
    quote = headline(lines, size_wh)
    if not quote or folded(quote) in folded(text):
        return f"{text}."
    return f'{text}, with the text "{quote}".'


def headline(lines: Sequence[TextLine], size_wh: tuple[int, int]) -> str:
    """The tallest lines in the order of reading, if they are large and few."""

    def height(line: TextLine) -> float:
        return min(line.box[3] - line.box[1], line.box[2] - line.box[0])  # a line may run down the picture

    legible = [line for line in lines if sum(map(str.isalpha, line.text)) >= 3 and line.text.isprintable()]
    least = max(LARGE * min(size_wh), ALIKE * max(map(height, legible), default=0))
    tallest = dict.fromkeys(line.text for line in legible if height(line) >= least)
    quote = " ".join(tallest).replace('"', "").split()
    return " ".join(quote).strip(".,'") if len(quote) <= MAX_WORDS else ""
