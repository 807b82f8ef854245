"""Scores a pretrained ViLBERT, and fine-tunes four tasks from it and from BERT alone. It takes some minutes.

Runs that OUT already holds are kept. Each line of the output is one run's report on validation data.
"""

import argparse
import json
import random
import time
from collections import Counter, defaultdict
from pathlib import Path

import torch

import foveal
from foveal.data.read import read_rows
from foveal.data.rows import CaptionRow, QuestionRow
from foveal.data.write import write_jsonl
from foveal.store.features import get_feature_store
from foveal.training.loop import batches
from foveal.training.run import read_run

TASKS = ("pretraining", "zero-shot", "questions", "choices", "grounding", "retrieval")
SEARCH = {"captions": 1, "rerank": 10, "limit": 500}


def with_choices(data, out):
    """Questions with four options: the commonest answer, and three answers to questions that begin alike."""
    rows = [(row, Counter(row.answers).most_common(1)[0][0]) for row in read_rows(data, QuestionRow)]
    rows = [(row, answer) for row, answer in rows if answer not in ("yes", "no")]
    alike = defaultdict(list)
    for row, answer in rows:
        alike[tuple(row.question.lower().split()[:2])].append(answer)
    draw, every, made = random.Random(0), [answer for _, answer in rows], []
    for row, answer in rows:
        pools = alike[tuple(row.question.lower().split()[:2])], every
        others = dict.fromkeys(a for pool in pools for a in draw.sample(pool, len(pool)) if a not in row.answers)
        choices = draw.sample([answer, *list(others)[:3]], 4)
        made.append(
            {"image": row.image, "question": row.question, "choices": choices, "correct": choices.index(answer)}
        )
    write_jsonl(out, made)
    return out


def pretraining(run, captions):
    model = read_run(run).load()
    examples = model.examples(read_rows(captions, CaptionRow), get_feature_store(), False)
    with torch.no_grad():
        return {"captions": len(examples), **model.validate(batches(examples, 100))}


def show(name, report):
    figures = {key: round(value, 1) if isinstance(value, float) else value for key, value in report.items()}
    print(name, json.dumps(figures), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds coco and flickr8k")
    parser.add_argument("run", type=Path, help="a run pretrained on flickr8k/captions.train.jsonl")
    parser.add_argument("out", type=Path, help="a folder for the fine-tuned runs")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--starts", nargs="+", choices=("bert", "pretrained"), default=("bert", "pretrained"))
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    captions, questions, expressions = (
        [given.data / f"{name}.{split}.jsonl" for split in ("train", "val")]
        for name in ("flickr8k/captions", "coco/questions", "coco/expressions")
    )
    choices = [with_choices(path, given.out / path.name.replace("questions", "choices")) for path in questions]
    tuned = {
        "questions": ("ask", questions, {}, {}),
        "choices": ("ask", choices, {}, {}),
        "grounding": ("ground", expressions, {}, {}),
        "retrieval": ("search", captions, {"max_steps": 100, "max_holdout": 60}, SEARCH),
    }
    if "pretraining" in given.tasks:
        show("pretraining", pretraining(given.run, captions[1]))
    if "zero-shot" in given.tasks:
        show("zero-shot", foveal.evaluate("search", captions[1], model=given.run, **SEARCH))
    for objective, (task, (train, val), settings, options) in tuned.items():
        for start in given.starts if objective in given.tasks else ():
            out, began = given.out / f"{objective}-{start}", time.process_time()
            origin = given.run if start == "pretrained" else None
            foveal.train(
                "vilbert", train, out, start=origin, settings={"objective": objective, **settings}, resume=True
            )
            spent = {"CPU-minutes of training": (time.process_time() - began) / 60}
            show(out.name, spent | foveal.evaluate(task, val, model=out, **options))


if __name__ == "__main__":
    main()
