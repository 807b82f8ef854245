"""The words for what pictures show: those that people said of several COCO training images, and the phrasebook's."""

import json
from collections import defaultdict
from pathlib import Path

from foveal.tasks.describe.phrasebook import read_words
from foveal.tasks.search.words import EverydayWords
from foveal.text.fulltext import index_words
from foveal.text.words import singular

MIN_IMAGES = 3


def fit(data: Path) -> EverydayWords:
    images = defaultdict(set)
    for name in ("captions-all", "expressions", "questions"):
        for line in (data / "coco" / f"{name}.train.jsonl").read_text(encoding="utf-8").splitlines():
            row = json.loads(line)
            texts = [*row.get("captions", ()), row.get("expression"), row.get("question")]
            for word in index_words(" ".join(filter(None, texts))):
                images[singular(word)].add(row["image"])
    common = {word for word, said_of in images.items() if len(said_of) >= MIN_IMAGES}
    nouns = {singular(word) for noun in read_words()[0] for word in index_words(noun.text)}
    return EverydayWords(sorted(word for word in common | nouns if word.isalpha() and len(word) > 1))
