"""Seeded synthetic worlds on ready-made features, and brief training in them, for the tests of mechanisms."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from foveal.boxes import as_boxes
from foveal.models.base import collate
from foveal.models.registry import architecture
from foveal.models.settings import Schedule
from foveal.scenes import Scene
from foveal.training.optimizer import build_optimizer, learning_rate, set_learning_rate

from support.toy import SIZE, WIDTH, ToyFeatureStore, begin, text_vector, word_vector

THINGS = ("dog", "ball", "chair", "cup", "kite", "vase")
PAINTS = ("red", "blue", "green", "black", "pink", "white")
NOISE = 0.02
SOLVED, UNSOLVED = 90, 78  # in percent. The measured figures lie clear of both, since CPUs round differently.


class World(ToyFeatureStore):
    """Holds the scenes that a task adds. A region's features are the sum of its words' vectors, with some noise."""

    def __init__(self, seed):
        self.rng, self.stored = np.random.default_rng(seed), {}
        self.extractor = SimpleNamespace(text=SimpleNamespace(encode=self.phrases))

    def pick(self, items, count=None):
        """One item, or a list of `count` different ones."""
        chosen = [items[index] for index in self.rng.permutation(len(items))[: count or 1]]
        return chosen if count else chosen[0]

    def add(self, regions, boxes=None, whole="scene"):
        """A new image's path. `regions` and `whole` are texts or vectors. Without `boxes`, all have the same one."""
        vectors = np.array([_additive(part) if isinstance(part, str) else part for part in (whole, *regions)])
        vectors[1:] += NOISE * self.rng.normal(size=vectors[1:].shape)
        vectors = vectors.astype(np.float32)
        boxes = as_boxes([(40, 40, 80, 80)] * len(regions) if boxes is None else boxes)
        labels = np.array([part.split()[-1] if isinstance(part, str) else None for part in regions], object)
        order, path = self.rng.permutation(len(regions)), Path(f"{len(self.stored)}.png")
        scores = np.full(len(regions), 0.95, np.float32)
        self.stored[path] = Scene(SIZE, vectors[0], boxes[order], tuple(labels[order]), scores, vectors[1:][order])
        return path

    def scene(self, image):
        return self.stored[image]

    def phrases(self, texts):
        return np.array([text_vector(text) for text in texts], np.float32).reshape(-1, WIDTH)

    def pairs_of_boxes(self):
        """Four boxes: two that touch side by side, and two more in another corner of the picture."""
        corners = self.pick([(0, 0), (80, 0), (0, 90), (80, 90)], 2)
        starts = [np.add(corner, self.rng.uniform(0, 8, 2)) for corner in corners]
        return [(x + dx, y, x + dx + 15, y + 15) for x, y in starts for dx in self.pick((0, 15), 2)]

    def stacked_boxes(self):
        """Two boxes of one size, the upper one first. Either is as likely to be nearer to the picture's centre."""
        x, y, gap = self.rng.uniform((0, 30, 10), (100, 70, 25))
        return [(x, top, x + 20, top + 20) for top in (y - gap, y + gap)]


def _additive(text):
    """Not at unit length, which would let the mean of some regions betray which words go together."""
    return sum(map(word_vector, text.split())) / len(text.split()) ** 0.5


def random_vector(*names):
    """A direction that these names fix, and that no word has."""
    return word_vector("#".join(map(str, names)))


def trained(name, rows, world, steps, *, seed=0, rate=0.01, batch_size=32, preset="small", stage=None, **settings):
    """The model in eval mode, after `steps` of AdamW in one stage, by default the first."""
    model_class = architecture(name)
    chosen = model_class.presets[preset].changed(settings)
    torch.manual_seed(seed)
    model = model_class(chosen.config, model_class.build_spec(chosen.config, rows, world))
    examples = list(begin(model, rows, world))
    return optimise(model, examples, stage or next(iter(chosen.stages)), steps, rate, batch_size)


def optimise(model, examples, stage, steps, rate, batch_size):
    schedule, everything = Schedule(learning_rate=rate, beta2=0.98, warmup_steps=10), collate(examples)
    optimizer = build_optimizer(model, schedule)
    for step in range(steps):
        set_learning_rate(optimizer, learning_rate(schedule, step, step / steps))
        indices = torch.randperm(len(examples))[:batch_size]
        fields = (field[indices] if torch.is_tensor(field) else [field[i] for i in indices] for field in everything)
        model.train().loss(type(everything)(*fields), stage).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.eval()


@torch.no_grad()
def validated(model, rows, world):
    return model.validate([collate(list(model.examples(rows, world, False)))])[model.metric]


def compare(task, settings, ablation):
    """`pytest -s` shows the two accuracies, which docs/models.md gives."""
    whole, ablated = task(**settings), task(**settings | ablation)
    print(f"\n{task.__name__}: {whole:.0f}, and {ablated:.0f} with {ablation}")
    return whole, ablated


def check(task, settings, ablation):
    whole, ablated = compare(task, settings, ablation)
    assert whole >= SOLVED and ablated <= UNSOLVED
