"""Scoring pairs of captions and images as the trained search models do, beside a loop over captions."""

import torch
from timing import arguments, compare, seconds
from torch.nn import functional as F

from foveal.data.read import read_rows
from foveal.data.rows import CaptionRow
from foveal.models.retrieval.base import Embeddings
from foveal.models.retrieval.fragments import cross_attention
from foveal.models.retrieval.masked_attention import MaskedAttention, masked_weights
from foveal.models.spec import DataSpec
from foveal.text.words import split_words

REGIONS = 36


def caption_loop(texts, regions, config):
    """As in SCAN: repeat each caption for every image, form the attended vectors, and take their cosines."""

    def attend(queries, context, gram, sharpness):
        real = [torch.ones(part.shape[:2], dtype=torch.bool) for part in (queries, context)]
        weights = masked_weights(cross_attention(queries @ context.mT, *real, sharpness), gram, real[1], config)
        return F.cosine_similarity(queries, weights @ context, dim=-1).mean(1)

    scores, region_gram = [], regions @ regions.mT
    for words, mask in zip(texts.fragments, texts.mask, strict=True):
        words = words[mask]
        repeated = words.repeat(len(regions), 1, 1)
        from_words = attend(repeated, regions, region_gram, config.sharpness)
        scores.append(from_words + attend(regions, repeated, words @ words.T, config.region_sharpness))
    return torch.stack(scores)


@torch.no_grad()
def time_pairs(captions, image_count):
    """Masked attention at the published sizes. The vectors are random, and the captions give their lengths."""
    config = MaskedAttention.presets["paper"].config
    model = MaskedAttention(config, DataSpec(2048)).eval()

    def side(lengths):
        mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
        return Embeddings(torch.zeros(len(mask), 0), F.normalize(torch.randn(*mask.shape, config.width), dim=-1), mask)

    torch.manual_seed(0)
    texts, images = side([len(split_words(caption)) for caption in captions]), side([REGIONS] * image_count)
    pairs = torch.ones(len(captions), image_count).nonzero()
    results = {}
    loop = seconds(lambda: results.update(loop=caption_loop(texts, images.fragments, config).flatten()))
    ours = seconds(lambda: results.update(ours=model.pair_scores(texts, images, pairs)), 3)
    compare(f"{len(pairs):,} pairs", "a loop over captions", loop, ours)
    print(f"mean difference between their scores: {(results['loop'] - results['ours']).abs().mean():.1e}")


def main():
    options = arguments(__doc__, count=40).parse_args()
    rows = read_rows(options.data / "coco" / "captions.val.jsonl", CaptionRow)
    captions = [row.captions[0] for row in rows]
    time_pairs(captions[: 4 * options.count], 128)  # SCAN scores 128 images at a time


if __name__ == "__main__":
    main()
