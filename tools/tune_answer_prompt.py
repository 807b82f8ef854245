"""Learn the default answerer's prompt: python tools/tune_answer_prompt.py QUESTIONS_FILE...

Prompt tuning (Lester et al. 2021): SmolVLM stays frozen, and only the vectors that follow the question are trained.
"""

import argparse
from collections import Counter

import numpy as np
import torch
from prompt_tuning import learning_rate, save_prompt

from foveal.data.read import read_rows
from foveal.data.rows import QuestionRow
from foveal.metrics.vqa import credit, votes
from foveal.perception.vlm import DEFAULT_VLM
from foveal.perception.vlm.prompts import ANSWER_PROMPTS
from foveal.progress import track
from foveal.tasks.ask.vlm import GeneralAnswerer

BATCH, RATE = 8, 0.01
ANSWERS = 3  # of each question, the commonest
HOPELESS = 0.02  # added to the expected score, so that answers which the model cannot know teach nothing


def replies(vlm, row):
    """Each good answer's tokens, and its score."""
    common = votes(row.answers).most_common(ANSWERS)
    return [
        (vlm.tokens(f" {answer[:1].upper()}{answer[1:]}."), credit(count, len(row.answers)))
        for answer, count in common
        if count > 1 or count == common[0][1]
    ]


def expected_scores(vlm, language, prompt, context, rows):
    """For a context that has read each row's question. A row's answers see the prompt, but not one another."""
    lines = []
    for row in rows:
        tokens, owners, picks = [vlm.image_token] * len(prompt), [0] * len(prompt), []
        for owner, (words, score) in enumerate(replies(vlm, row), 1):
            first = len(tokens) - len(prompt) + 1
            picks.append(([0, *range(first, first + len(words) - 1)], words, score))
            tokens += words[:-1]
            owners += [owner] * (len(words) - 1)
        lines.append((torch.tensor(tokens), torch.tensor(owners), picks))
    tokens, owners = (torch.nn.utils.rnn.pad_sequence([line[at] for line in lines], True, 9) for at in (0, 1))
    count = tokens.shape[1]
    among = ((owners[:, :, None] == owners[:, None]) | (owners[:, None] == 0)).tril()
    visible = torch.cat([torch.tensor(context.mask).expand(-1, count, -1), among], dim=2)
    vectors = torch.nn.functional.pad(prompt, (0, 0, 0, count - len(prompt))).bfloat16().expand(len(rows), -1, -1)
    cache = torch.from_numpy(context.cache)
    wanted = torch.arange(len(prompt) - 1, count)
    log_probs = language(tokens, vectors, visible.sum(dim=2) - 1, visible, wanted, *cache)[0]
    picked = [(row, *pick) for row, line in enumerate(lines) for pick in line[2]]
    # One gather, since each would have a gradient as large as all of the log-probabilities.
    where = torch.tensor(
        [(row, *pair) for row, indices, words, _ in picked for pair in zip(indices, words, strict=True)]
    )
    probs = [part.sum().exp() for part in log_probs[*where.T].split([len(pick[2]) for pick in picked])]
    scores = torch.stack(probs) * torch.tensor([pick[3] for pick in picked])
    return torch.zeros(len(rows)).index_add(0, torch.tensor([pick[0] for pick in picked]), scores)


def tune(answerer, rows, passes):
    vlm, generator = answerer.vlm, np.random.default_rng(0)
    images = list(dict.fromkeys(row.image for row in rows))
    order = {image: place for place, image in zip(generator.permutation(len(images)), images, strict=True)}
    rows = sorted(rows, key=lambda row: order[row.image])  # an image's questions share its reading
    batches = []
    for start in track(range(0, len(rows), BATCH), "Reading questions"):
        part = rows[start : start + BATCH]
        context = answerer.read([row.image for row in part]).read([vlm.tokens(row.question) for row in part])
        batches.append((context, part))
    language = vlm.graphs[1].build().module.bfloat16().requires_grad_(False)
    prompt = language.table.weight[vlm.prompt_tokens(ANSWER_PROMPTS.text)].float().requires_grad_()
    optimiser, steps = torch.optim.Adam([prompt]), passes * len(batches)
    for done in range(passes):
        total = 0.0
        for step, index in enumerate(generator.permutation(len(batches)), done * len(batches)):
            optimiser.param_groups[0]["lr"] = learning_rate(RATE, step, steps)
            optimiser.zero_grad()
            (loss := -(expected_scores(vlm, language, prompt, *batches[index]) + HOPELESS).log().mean()).backward()
            optimiser.step()
            total += loss.item()
        print(f"loss {total / len(batches):.3f}", flush=True)
    return prompt.detach().numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="+")
    parser.add_argument("--images", nargs="+", type=int, required=True, help="how many to take from each file")
    parser.add_argument("--model", default=DEFAULT_VLM)
    parser.add_argument("--passes", type=int, default=1)
    arguments = parser.parse_args()
    rows = []
    for path, count in zip(arguments.questions, arguments.images, strict=True):
        own = read_rows(path, QuestionRow)
        most_asked = dict(Counter(row.image for row in own).most_common(count))  # reading an image costs the most
        rows += [row for row in own if row.image in most_asked]
    print(len(rows), "questions")
    vectors = tune(GeneralAnswerer(arguments.model, "cpu"), rows, arguments.passes)
    save_prompt(ANSWER_PROMPTS, arguments.model, vectors, rows)


if __name__ == "__main__":
    main()
