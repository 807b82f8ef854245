"""Learn the default captioner's prompt: python tools/tune_caption_prompt.py CAPTIONS_FILE

Prompt tuning (Lester et al. 2021): SmolVLM stays frozen, and only the vectors of the prompt's tokens are trained.
"""

import argparse
import json

import numpy as np
import torch
from safetensors.numpy import save_file

from foveal.data.read import read_rows
from foveal.data.rows import CaptionRow
from foveal.perception.image import read_image
from foveal.perception.vlm import DEFAULT_VLM, Vlm
from foveal.progress import track
from foveal.tasks.caption.vlm import PROMPT, TUNED_IMAGES, TUNED_PROMPT

RATES = (0.01, 0.005, 0.0025)  # one for each pass over the images


def reply(caption):
    text = caption.rstrip(". ")
    return f" {text[0].upper()}{text[1:]}."


def loss(vlm, language, prompt, cache, captions):
    """The mean cross-entropy of an image's captions. They share one row, and each sees the prompt but no other."""
    tokens, owners, places, targets = [vlm.image_token] * len(prompt), [0] * len(prompt), [], []
    for owner, caption in enumerate(captions, 1):
        words = vlm.tokens(reply(caption))
        places += [len(prompt) - 1, *range(len(tokens), len(tokens) + len(words) - 1)]
        targets += words
        tokens += words[:-1]
        owners += [owner] * (len(words) - 1)
    owners, count = torch.tensor(owners), len(tokens)
    among = ((owners[:, None] == owners) | (owners == 0)).tril()
    visible = torch.cat([torch.ones(count, cache[0].shape[2], dtype=torch.bool), among], dim=1)[None]
    vectors = torch.nn.functional.pad(prompt, (0, 0, 0, count - len(prompt)))[None].bfloat16()
    positions = visible.sum(dim=2) - 1
    log_probs = language(torch.tensor([tokens]), vectors, positions, visible, torch.tensor(places), *cache)[0]
    return torch.nn.functional.nll_loss(log_probs[0], torch.tensor(targets))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captions")
    rows = read_rows(parser.parse_args().captions, CaptionRow)
    vlm = Vlm(DEFAULT_VLM, "cpu")
    caches = []
    for row in track(rows, "Reading images"):
        context = vlm.prefill(vlm.encode([vlm.pixels(read_image(row.image, vlm.side).image)]))
        caches.append([torch.tensor(array).bfloat16() for array in context.cache])
    language = vlm.graphs[1].build().module.bfloat16()
    prompt = language.table.weight[vlm.prompt_tokens(PROMPT)].float().requires_grad_()
    optimiser, generator = torch.optim.Adam([prompt]), np.random.default_rng(0)
    for rate in RATES:
        optimiser.param_groups[0]["lr"] = rate
        total = 0.0
        for index in generator.permutation(len(rows)):
            optimiser.zero_grad()
            (step := loss(vlm, language, prompt, caches[index], rows[index].captions)).backward()
            optimiser.step()
            total += step.item()
        print(f"loss {total / len(rows):.3f}", flush=True)
    save_file({"prompt": prompt.detach().numpy()}, TUNED_PROMPT)
    TUNED_IMAGES.write_text(json.dumps(sorted(row.image.name for row in rows), indent=0) + "\n")


if __name__ == "__main__":
    main()
