"""Foveal's caption scores against pycocoevalcap's: speed, and with --agreement (needs Java) the scores themselves.

python benchmarks/cider.py DATA_DIR [--count N] [--agreement]

Each image's first caption is scored against its others.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
from timing import core_seconds

from foveal.data.read import read_rows
from foveal.data.rows import CaptionRow
from foveal.metrics.caption import score_captions
from foveal.metrics.cider import CiderD
from foveal.metrics.overlap import bleu, rouge_l
from foveal.metrics.ptb import tokenize

FILES = ("coco/captions.val.jsonl", "flickr8k/captions.val.jsonl")
NAMES = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "ROUGE-L", "CIDEr-D")
REWARD_IMAGES, SAMPLES = 50, 5


def for_toolkit(groups: list[list[list[str]]]) -> tuple[dict[int, list[str]], dict[int, list[str]]]:
    texts = [[" ".join(tokens) for tokens in group] for group in groups]
    return dict(enumerate(group[1:] for group in texts)), dict(enumerate(group[:1] for group in texts))


def speed(captions: list[tuple[str, ...]]) -> None:
    groups = [[tokenize(caption) for caption in group] for group in captions]
    candidates, references = [group[0] for group in groups], [group[1:] for group in groups]
    images = np.repeat(np.arange(min(REWARD_IMAGES, len(groups))), SAMPLES)
    samples, reward = [candidates[image] for image in images], CiderD(references)
    corpus, batch = for_toolkit(groups), for_toolkit([groups[image] for image in images])
    jobs = {
        "whole set": (corpus, lambda: CiderD(references).score(candidates)),
        f"reward for {len(samples)} samples": (batch, lambda: reward.score(samples, images)),
    }
    for name, (texts, work) in jobs.items():
        # Both sides use one thread, so core time is also wall time on a quiet machine.
        theirs, ours = core_seconds(partial(Cider().compute_score, *texts), 3), core_seconds(work, 3)
        print(
            f"  CIDEr-D, {name}: pycocoevalcap {theirs * 1e3:.1f} ms, Foveal {ours * 1e3:.1f} ms, {theirs / ours:.1f}x"
        )


def agreement(captions: list[tuple[str, ...]]) -> None:
    from_java = PTBTokenizer().tokenize(dict(enumerate([{"caption": text} for text in group] for group in captions)))
    groups = [[text.split() for text in from_java[index]] for index in range(len(captions))]
    same = [
        tokenize(text) == tokens
        for texts, group in zip(captions, groups, strict=True)
        for text, tokens in zip(texts, group, strict=True)
    ]
    print(f"  captions with the same tokens: {sum(same)} of {len(same)}")
    texts = for_toolkit(groups)
    theirs = [
        *Bleu().compute_score(*texts, verbose=0)[0],
        *(kind().compute_score(*texts)[0] for kind in (Rouge, Cider)),
    ]
    pair = [group[0] for group in groups], [group[1:] for group in groups]
    ours = [*bleu(*pair), rouge_l(*pair), CiderD(pair[1]).score(pair[0]).mean()]
    raw = score_captions([group[0] for group in captions], [group[1:] for group in captions])
    for name, expected, score in zip(NAMES, 100 * np.array(theirs), 100 * np.array(ours), strict=True):
        print(
            f"  {name}: pycocoevalcap {expected:.3f}; Foveal differs by {abs(score - expected):.0e} on the same tokens"
            f" and by {abs(raw[name] - expected):.0e} from raw text"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"a folder with {' and '.join(FILES)}")
    parser.add_argument("--count", type=int, help="images from each file (default: all)")
    parser.add_argument("--agreement", action="store_true", help="compare scores in place of speed")
    options = parser.parse_args()
    for name in FILES:
        rows = read_rows(options.data / name, CaptionRow, need_images=False)[: options.count]
        print(f"{name}, {len(rows)} images")
        (agreement if options.agreement else speed)([row.captions for row in rows])


if __name__ == "__main__":
    main()
