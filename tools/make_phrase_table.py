"""Make the shipped table of common words and phrases: python tools/make_phrase_table.py DATA

It holds every word of the noun phrases in COCO's training texts, and the two-word phrases that recur there.
"""

import argparse
import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
from make_search_bank import sentences

from foveal.disk import ASSETS
from foveal.perception.extractor import RegionExtractor
from foveal.perception.phrase_table import TABLE, write_table
from foveal.perception.pipeline import Pipeline
from foveal.progress import track
from foveal.scenes import l2_normalise
from foveal.tasks.search.scoring import COMMON_NOUNS
from foveal.text.phrases import noun_phrases

SOURCES = {
    "captions-all": "captions",
    "expressions": "expression",
    "questions": "question",
    "knowledge-questions": "question",
}


def training_texts(data):
    for name, field in SOURCES.items():
        for line in (data / "coco" / f"{name}.train.jsonl").read_text().splitlines():
            value = json.loads(line)[field]
            yield from value if isinstance(value, list) else [value]


def common_phrases(data, class_names):
    phrases = [phrase.split() for text in (*training_texts(data), *sentences()) for phrase in noun_phrases(text)]
    endings = Counter(" ".join(words[-2:]) for words in phrases if len(words) > 1)
    described = re.findall("[a-z]+", (ASSETS / "phrasebook" / "words.toml").read_text())
    return sorted(
        {word for words in phrases for word in words if word.isalpha()}
        | {ending for ending, count in endings.items() if count > 1}
        | {name + suffix for name in class_names for suffix in ("", "s")}
        | {*described, *COMMON_NOUNS}
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    extractor = RegionExtractor(Pipeline(), "cpu")
    texts, encoder = common_phrases(parser.parse_args().data, extractor.class_names), extractor.text
    # Through the tower itself, since `encode` would read the table that is being replaced.
    vectors = np.concatenate([encoder.tower(encoder.embed_tokens([text]))[0] for text in track(texts, "Encoding")])
    write_table(TABLE, Pipeline.encoder_revision, texts, l2_normalise(vectors))


if __name__ == "__main__":
    main()
