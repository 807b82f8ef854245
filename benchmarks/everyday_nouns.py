"""How search treats words outside the detector's classes: python benchmarks/everyday_nouns.py CAPTIONS.jsonl

An image counts as showing a noun if one of its captions mentions it. The baseline gives all words one threshold.
"""

import argparse
from collections import Counter
from dataclasses import replace

import numpy as np

from foveal.data.read import read_rows
from foveal.data.rows import CaptionRow
from foveal.evaluation.search import FOLDER_SIZE
from foveal.store.features import get_feature_store
from foveal.tasks.describe.phrasebook import bare, read_words
from foveal.tasks.search.batch import gallery_of
from foveal.tasks.search.calibration import CAL
from foveal.tasks.search.scoring import score_term, text_term
from foveal.text.phrases import noun_phrases
from foveal.text.words import singular, split_words


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captions")
    rows = read_rows(parser.parse_args().captions, CaptionRow)
    feature_store = get_feature_store("cpu")
    gallery = gallery_of(feature_store.scenes([row.image for row in rows]), feature_store)
    said = [{singular(word) for caption in row.captions for word in split_words(caption)} for row in rows]
    heads = Counter(
        noun
        for row in rows
        for noun in {singular(phrase.split()[-1]) for caption in row.captions for phrase in noun_phrases(caption)}
    )
    # Words that end a phrase but name nothing that could be seen, or are no nouns.
    abstract = "group couple picture area bunch together through view day white photo stand ready background black lot"
    abstract += " piece image back full red middle sit hit walk blue set row pair line air"
    commonest = [noun for noun, _ in heads.most_common(130) if noun not in abstract.split()]
    listed = sorted({singular(bare(noun.text)) for noun in read_words()[0] if " " not in bare(noun.text)})

    def outside_classes(nouns):
        terms = [text_term(feature_store, *both) for both in zip(nouns, feature_store.phrases(nouns), strict=True)]
        return [term for term in terms if term.class_index is None]

    everyday = outside_classes(commonest)[:50]
    rare = outside_classes([noun for noun in listed if not any(noun in words for words in said)])
    mentioned = np.array([[term.text in words for words in said] for term in everyday])
    print(f"{len(rows)} images, {len(everyday)} everyday nouns, {len(rare)} rare and absent ones")
    for name, change in (("Foveal", {}), ("one threshold", {"midpoint": CAL.phrase_midpoint})):
        returned, false = (
            np.array([score_term(gallery, replace(term, **change)).log_odds > 0 for term in terms])
            for terms in (everyday, rare)
        )
        folders = false[:, : len(rows) - len(rows) % FOLDER_SIZE].reshape(len(rare), -1, FOLDER_SIZE)
        recall = np.mean((returned & mentioned).sum(axis=1) / mentioned.sum(axis=1))
        print(f"{name}: recall {recall:.1%}, returned {returned.mean():.1%}, no match {1 - folders.any(-1).mean():.1%}")


if __name__ == "__main__":
    main()
