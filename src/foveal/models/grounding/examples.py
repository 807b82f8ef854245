"""MAttNet's training data: the vocabulary, synthesised rows, and labelled examples."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from more_itertools import chunked

from foveal.boxes import Box, Floats, from_unit, iou, to_box, to_unit
from foveal.data.rows import ExpressionRow
from foveal.errors import InputError
from foveal.models.grounding.candidates import Sight, given_scene, read_queries
from foveal.models.grounding.inputs import Config, Inputs, make_inputs
from foveal.models.grounding.synthesis import synthesise
from foveal.models.spec import DataSpec
from foveal.nn.padding import stack_padded
from foveal.perception.image import read_image
from foveal.progress import track
from foveal.scenes import OnDemand
from foveal.text.grammar import attributes, parse
from foveal.text.vocabulary import Vocabulary, commonest
from foveal.text.words import split_words

if TYPE_CHECKING:
    from foveal.store.features import FeatureStore

SYNTHETIC = "synthetic"
MAX_EXPRESSIONS = 10  # in one example
IMAGES_AT_ONCE = 64  # whose expressions are encoded together


def build_spec(config: Config, rows: Sequence[ExpressionRow], feature_store: "FeatureStore") -> DataSpec:
    if config.candidates == "given":
        require_candidates(rows)
    found = (word for row in rows for word in attributes(row.expression, config.merge_synonyms))
    return DataSpec(
        feature_store.phrases([rows[0].expression]).shape[1],
        Vocabulary.build((split_words(row.expression) for row in rows), config.min_count),
        commonest(found, limit=config.attribute_count),
    )


def require_candidates(rows: Sequence[ExpressionRow]) -> None:
    if bare := next((row for row in rows if not row.candidates), None):
        raise InputError(f"candidates=given needs each image's annotated objects, and {bare.image} has none")


def synthesise_rows(config: Config, images: Sequence[Path], feature_store: "FeatureStore") -> list[ExpressionRow]:
    if not config.synthetic or config.candidates == "given":
        return []
    images = images[: config.synthetic_images]
    rows = []
    for index, image in enumerate(track(images, "Synthesising expressions")):
        sight = Sight(image, feature_store)
        made = synthesise(sight, read_image(image, 256).image, config.synthetic, np.random.default_rng(index))
        rows += [
            ExpressionRow(image, text, to_box(from_unit(box, sight.scene.size_wh)[0]), SYNTHETIC) for text, box in made
        ]
    return rows


def by_image(
    rows: Sequence[ExpressionRow], feature_store: "FeatureStore", given: bool, crops: int, description: str
) -> Iterator[tuple[Sight, list[int]]]:
    """Each image's sight, with the indices of its rows."""
    groups: dict[tuple[Path, Any], list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        groups[row.image, row.candidates if given else ()].append(index)
    if given:
        require_candidates(rows)
    for (image, objects), indices in track(groups.items(), description):
        scene = given_scene(image, read_image(image, 64).size_wh, objects, feature_store) if given else None
        # Crops are the dearest input, and templates have little to teach about them.
        spoken = any(rows[index].source != SYNTHETIC for index in indices)
        yield Sight(image, feature_store, scene, crops * spoken), indices


def mean_word(rows: Sequence[ExpressionRow], feature_store: "FeatureStore", config: Config) -> Floats:
    """The mean over the distinct expressions of their words' mean vector."""
    lines = [parse(text, max_words=config.max_words).words for text in dict.fromkeys(row.expression for row in rows)]
    words = [*dict.fromkeys(word for line in lines for word in line)]
    vectors = dict(zip(words, feature_store.phrases(words), strict=True))
    return np.mean([np.mean([vectors[word] for word in line], axis=0) for line in lines], axis=0)


def object_attributes(
    rows: Sequence[ExpressionRow], config: Config, spec: DataSpec
) -> dict[tuple[Path, Box | None], Floats]:
    """For each object, a 1 for each attribute that any of its expressions gives it."""
    described: dict[Any, Floats] = defaultdict(lambda: np.zeros(max(1, len(spec.labels)), np.float32))
    for row in rows:
        said = attributes(row.expression, config.merge_synonyms)
        described[row.image, row.box][[label in said for label in spec.labels] or [False]] = 1
    return described


def labelled_examples(
    rows: Sequence[ExpressionRow], feature_store: "FeatureStore", config: Config, spec: DataSpec, training: bool
) -> Sequence[Inputs]:
    """Images with their expressions and labels. The patches and the words' vectors are put in at each use."""
    described, random = object_attributes(rows, config, spec), np.random.default_rng(0)

    def parts(indices: list[int]) -> Iterator[list[ExpressionRow]]:
        """An image's rows, as those of one example or more."""
        for part in np.array_split(random.permutation(indices), -(-len(indices) // MAX_EXPRESSIONS)):
            own, stranger = [rows[index] for index in part], rows[int(random.integers(len(rows)))]
            # With one object spoken of, the wrong expression has to come from another image.
            lent = training and len({row.box for row in own}) == 1 and stranger.image != own[0].image
            yield [*own, stranger] if lent else own

    vectors: dict[str, Floats] = {}
    kept: list[tuple[Path, list[tuple[str, ...]], Inputs]] = []
    sights = by_image(rows, feature_store, config.candidates == "given", config.close_looks, "Preparing examples")
    for some in chunked(sights, IMAGES_AT_ONCE):
        planned = [(sight, part) for sight, indices in some for part in parts(indices)]
        texts = [*dict.fromkeys(row.expression for _, part in planned for row in part)]
        queries = dict(zip(texts, read_queries(texts, feature_store, config.max_words), strict=True))
        for query in queries.values():
            vectors |= zip(query.phrase.words, query.words, strict=True)
        for sight, part in planned:
            image, asked = part[0].image, [queries[row.expression] for row in part]
            own = [row for row in part if row.image == image]
            unlabelled = (0, len(part) - len(own)), (0, 0)
            truths = np.pad(to_unit([row.box for row in own if row.box], sight.scene.size_wh).clip(0, 1), unlabelled)
            labels = np.pad(np.stack([described[image, row.box] for row in own]), unlabelled)
            inputs = make_inputs(sight, asked, config, spec.vocabulary, truths if training else None)
            inputs = inputs._replace(overlaps=iou(truths, inputs.boxes), attributes=labels)
            said = [query.phrase.words for query in asked]
            kept.append((image, said, inputs._replace(early=None, last=None, word_vectors=None)))

    def example(item: tuple[Path, list[tuple[str, ...]], Inputs]) -> Inputs:
        image, said, inputs = item
        grid, words = (
            feature_store.grid(image),
            stack_padded([np.stack([vectors[word] for word in line]) for line in said]),
        )
        return inputs._replace(early=grid.early, last=grid.last, word_vectors=words)

    return OnDemand(kept, example)
