"""MAttNet's training data: the vocabulary, synthesised rows, and labelled examples."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from foveal.boxes import as_boxes, from_unit, iou, to_box, to_unit
from foveal.data.rows import ExpressionRow
from foveal.errors import InputError
from foveal.models.candidates import Sight, given_scene, read_queries
from foveal.models.grammar import attributes, split_words
from foveal.models.mattnet_inputs import Config, Inputs, make_inputs
from foveal.models.synthesis import synthesise
from foveal.models.vocabulary import Facts, Vocabulary, commonest
from foveal.perception.image import read_image
from foveal.progress import track

if TYPE_CHECKING:
    from foveal.store.looker import Looker

SYNTHETIC = "synthetic"
MAX_EXPRESSIONS = 10  # in one example
KEPT_GRIDS = 800  # in memory; the others are read from the cache at each use


def survey(config: Config, rows: Sequence[ExpressionRow], looker: "Looker") -> Facts:
    if config.candidates == "given":
        require_candidates(rows)
    found = (word for row in rows for word in attributes(row.expression, config.merge_synonyms))
    return Facts(
        looker.phrases([rows[0].expression]).shape[1],
        Vocabulary.build((split_words(row.expression) for row in rows), config.min_count),
        commonest(found, limit=config.attribute_count),
    )


def require_candidates(rows: Sequence[ExpressionRow]) -> None:
    if bare := next((row for row in rows if not row.candidates), None):
        raise InputError(f"candidates=given needs each image's annotated objects, and {bare.image} has none")


def synthesise_rows(config: Config, images: Sequence[Path], looker: "Looker") -> list[ExpressionRow]:
    if not config.synthetic or config.candidates == "given":
        return []
    images = images[: config.synthetic_images]
    rows = []
    for index, image in enumerate(track(images, "Synthesising expressions")):
        sight = Sight(image, looker)
        made = synthesise(sight, read_image(image, 256).image, config.synthetic, np.random.default_rng(index))
        rows += [
            ExpressionRow(image, text, to_box(from_unit(box, sight.scene.size_wh)[0]), SYNTHETIC) for text, box in made
        ]
    return rows


def by_image(
    rows: Sequence[ExpressionRow], looker: "Looker", given: bool, crops: int, description: str
) -> Iterator[tuple[Sight, list[int]]]:
    """Each image's sight, with the indices of its rows."""
    groups: dict[tuple[Path, Any], list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        groups[row.image, row.candidates if given else ()].append(index)
    if given:
        require_candidates(rows)
    for (image, objects), indices in track(groups.items(), description):
        scene = given_scene(image, read_image(image, 64).size_wh, objects, looker) if given else None
        # Crops are the dearest input, and templates have little to teach about them.
        spoken = any(rows[index].source != SYNTHETIC for index in indices)
        yield Sight(image, looker, scene, crops * spoken), indices


class Examples(Sequence[Inputs]):
    """Images with their expressions and labels."""

    def __init__(
        self, rows: Sequence[ExpressionRow], looker: "Looker", config: Config, facts: Facts, training: bool
    ) -> None:
        self.looker = looker
        self.items: list[tuple[Path, Inputs]] = []
        texts = list(dict.fromkeys(row.expression for row in rows))
        queries = dict(zip(texts, read_queries(texts, looker, config.max_words), strict=True))
        self.mean_word = np.mean([query.words.mean(axis=0) for query in queries.values()], axis=0)
        described: dict[Any, np.ndarray] = defaultdict(lambda: np.zeros(max(1, len(facts.labels)), np.float32))
        for row in rows:
            said = attributes(row.expression, config.merge_synonyms)
            described[row.image, row.box][[label in said for label in facts.labels] or [False]] = 1
        self.attribute_counts = np.sum(list(described.values()), axis=0)

        random = np.random.default_rng(0)
        for sight, indices in by_image(
            rows, looker, config.candidates == "given", config.close_looks, "Preparing examples"
        ):
            for part in np.array_split(random.permutation(indices), -(-len(indices) // MAX_EXPRESSIONS)):
                own = [rows[index] for index in part]
                image = own[0].image
                asked = [queries[row.expression] for row in own]
                truths = to_unit([row.box for row in own if row.box], sight.scene.size_wh).clip(0, 1)
                labels = np.stack([described[image, row.box] for row in own])
                stranger = rows[int(random.integers(len(rows)))]
                if training and len({row.box for row in own}) == 1 and stranger.image != image:
                    # With one object spoken of, the wrong expression has to come from another image.
                    asked.append(queries[stranger.expression])
                    truths, labels = np.pad(truths, ((0, 1), (0, 0))), np.pad(labels, ((0, 1), (0, 0)))
                inputs = make_inputs(sight, asked, config, facts.vocabulary, as_boxes(truths) if training else None)
                inputs = inputs._replace(overlaps=iou(truths, inputs.boxes), attributes=labels)
                if len(self.items) >= KEPT_GRIDS:
                    inputs = inputs._replace(early=None, last=None)
                self.items.append((image, inputs))

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        image, inputs = self.items[index]
        if inputs.last is not None:
            return inputs
        grid = self.looker.grid(image)
        return inputs._replace(early=grid.early, last=grid.last)
