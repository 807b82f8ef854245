"""Learn the default captioner's prompt: python tools/tune_caption_prompt.py CAPTIONS_FILE

Prompt tuning (Lester et al. 2021): SmolVLM stays frozen, and only the vectors of the prompt's tokens are trained.
"""

import argparse

import numpy as np
import torch
from prompt_tuning import learning_rate, save_prompt

from foveal.data.read import read_rows
from foveal.data.rows import CaptionRow
from foveal.perception.vlm import DEFAULT_VLM
from foveal.perception.vlm.prompts import CAPTION_PROMPTS
from foveal.progress import track
from foveal.tasks.ask.vlm import GeneralAnswerer
from foveal.text.words import content_words

RATE = 0.015
CAPTIONS = 4  # of each image


def typical(captions):
    """Those that share the most words with the others."""
    words = [set(content_words(caption)) for caption in captions]
    shared = [sum(len(own & other) / len(own | other) for other in words) for own in words]
    return [captions[index] for index in np.argsort(shared)[-CAPTIONS:]]


def reply(caption):
    text = caption.rstrip(". ")
    return f" {text[0].upper()}{text[1:]}."


def loss(vlm, language, prompt, cache, captions):
    """The mean cross-entropy of an image's captions. They share one row, and each sees the prompt but no other."""
    tokens, owners, indices, targets = [vlm.image_token] * len(prompt), [0] * len(prompt), [], []
    for owner, caption in enumerate(captions, 1):
        words = vlm.tokens(reply(caption))
        indices += [len(prompt) - 1, *range(len(tokens), len(tokens) + len(words) - 1)]
        targets += words
        tokens += words[:-1]
        owners += [owner] * (len(words) - 1)
    owners, count = torch.tensor(owners), len(tokens)
    among = ((owners[:, None] == owners) | (owners == 0)).tril()
    visible = torch.cat([torch.ones(count, cache[0].shape[2], dtype=torch.bool), among], dim=1)[None]
    vectors = torch.nn.functional.pad(prompt, (0, 0, 0, count - len(prompt)))[None].bfloat16()
    positions = visible.sum(dim=2) - 1
    log_probs = language(torch.tensor([tokens]), vectors, positions, visible, torch.tensor(indices), *cache)[0]
    return torch.nn.functional.nll_loss(log_probs[0], torch.tensor(targets))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captions")
    parser.add_argument("--model", default=DEFAULT_VLM)
    parser.add_argument("--passes", type=int, default=1)
    arguments = parser.parse_args()
    rows = read_rows(arguments.captions, CaptionRow)
    reader = GeneralAnswerer(arguments.model, "cpu")  # it caches the images' encodings
    vlm, contexts = reader.vlm, (reader.read([row.image]) for row in track(rows, "Reading images"))
    caches = [torch.from_numpy(context.cache) for context in contexts]
    language = vlm.graphs[1].build().module.bfloat16()
    prompt = language.table.weight[vlm.prompt_tokens(CAPTION_PROMPTS.text)].float().requires_grad_()
    optimiser, generator = torch.optim.Adam([prompt]), np.random.default_rng(0)
    order = np.concatenate([generator.permutation(len(rows)) for _ in range(arguments.passes)])
    losses = []
    for step, index in enumerate(track(order, "Tuning")):
        optimiser.param_groups[0]["lr"] = learning_rate(RATE, step, len(order))
        optimiser.zero_grad()
        (value := loss(vlm, language, prompt, caches[index], typical(rows[index].captions))).backward()
        optimiser.step()
        losses.append(value.item())
    print("loss by quarter", *(f"{part.mean():.3f}" for part in np.array_split(losses, 4)))
    save_prompt(CAPTION_PROMPTS, arguments.model, prompt.detach().numpy(), rows)


if __name__ == "__main__":
    main()
