"""Questions about an image, written by the language model from their first words."""

from collections.abc import Sequence

import numpy as np

from foveal.perception.vlm import Vlm
from foveal.perception.vlm.context import Context

PROMPT = "Ask a short question about this photo."
MAX_TOKENS = 10  # after the opening


def write_questions(vlm: Vlm, context: Context, openings: Sequence[str]) -> list[str]:
    """A question for each image of a context, by greedy decoding from its opening; "" for one that does not end."""
    context = context.read([vlm.prompt_tokens(PROMPT, f" {opening}") for opening in openings])
    written: list[list[int]] = [[] for _ in openings]
    banned = [vlm.end_token, *vlm.tokens("."), *vlm.tokens(","), *vlm.tokens("\n")]
    for _ in range(MAX_TOKENS):
        log_probs = context.log_probs[:, 0].copy()
        log_probs[:, banned] = -np.inf
        tokens = log_probs.argmax(axis=1)
        for own, token in zip(written, tokens.tolist(), strict=True):
            own.append(token)
        texts = [opening + vlm.text(own) for opening, own in zip(openings, written, strict=True)]
        if all("?" in text for text in texts):
            break
        context = context.branch(np.zeros((len(tokens), 1), np.int64), tokens[:, None])
    return [text[: text.find("?") + 1] for text in texts]
