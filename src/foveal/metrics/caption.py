"""The usual table of caption scores, from raw text."""

import logging
from collections.abc import Sequence
from typing import Any

from foveal.errors import FovealError, InputError
from foveal.metrics import java
from foveal.metrics.bootstrap import Statistic, mean_of
from foveal.metrics.cider import CiderD
from foveal.metrics.overlap import bleu_counts, bleu_from, rouge_l
from foveal.metrics.ptb import tokenize

log = logging.getLogger("foveal")


def score_captions(
    candidates: Sequence[str], references: Sequence[Sequence[str]], *, extra: Sequence[str] = ()
) -> dict[str, Any]:
    """`BLEU-1` to `BLEU-4`, `ROUGE-L` and `CIDEr-D`, times 100 as papers print them, with `images` and `tokeniser`.

    `references[i]` are the true captions of candidate i's image. Give "" for a missing candidate: it scores zero.
    `extra` adds METEOR or SPICE; `foveal.metrics.java.runnable()` gives those that can run. If one fails, the
    report holds the reason in place of its number and keeps the other scores.
    """
    return caption_report(candidates, references, extra)[0]


def caption_report(
    candidates: Sequence[str], references: Sequence[Sequence[str]], extra: Sequence[str] = ()
) -> tuple[dict[str, Any], dict[str, Statistic]]:
    """That of `score_captions`, and its headline scores for resampling. CIDEr-D keeps the whole set's frequencies."""
    if len(candidates) != len(references) or any(isinstance(group, str) for group in references):
        raise InputError(f"expected a list of references for each of {len(candidates)} candidates")
    candidate_tokens = [tokenize(caption) for caption in candidates]
    reference_tokens = [[tokenize(caption) for caption in group] for group in references]
    counts = bleu_counts(candidate_tokens, reference_tokens)
    cider = CiderD(reference_tokens).score(candidate_tokens)
    scores = {f"BLEU-{n}": value for n, value in enumerate(bleu_from(counts.sum(axis=1)).tolist(), 1)}
    scores |= {"ROUGE-L": rouge_l(candidate_tokens, reference_tokens), "CIDEr-D": float(cider.mean())}
    report: dict[str, Any] = {"images": len(candidate_tokens), "tokeniser": "PTB"}
    report |= {name: 100 * value for name, value in scores.items()}
    for name in extra:
        try:
            report[name] = 100 * java.score(name, candidate_tokens, reference_tokens)
        except FovealError as error:
            report[name] = f"unavailable: {error}"
    if len(candidate_tokens) == 1:
        report["note"] = "CIDEr-D is always 0 for one image: it weighs words by how rare they are among the images"
        log.warning(report["note"])
    return report, {"BLEU-4": lambda weights: 100 * bleu_from(counts @ weights)[-1], "CIDEr-D": mean_of(100 * cider)}
