"""MAttNet's training data: the vocabulary, synthesised rows, and labelled examples."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from more_itertools import chunked

from foveal.boxes import Box, Floats, from_unit, iou, to_box, to_unit
from foveal.data.rows import ExpressionRow
from foveal.errors import InputError
from foveal.models.grounding.candidates import GroundingImage, given_scene, read_queries
from foveal.models.grounding.inputs import MAttNetBatch, MAttNetConfig, make_inputs, mirrored
from foveal.models.grounding.synthesis import synthesise
from foveal.models.spec import DataSpec
from foveal.nn.padding import stack_padded
from foveal.perception.image import read_image
from foveal.progress import track
from foveal.scenes import OnDemand
from foveal.store.features import FeatureStore
from foveal.text.grammar import attributes, parse
from foveal.text.vocabulary import Vocabulary, commonest
from foveal.text.words import split_words

SYNTHETIC = "synthetic"
MAX_EXPRESSIONS = 10  # in one example
ENCODE_BATCH = 64  # whose expressions are encoded together
_SIDE = re.compile(r"(?<![a-z])(far|top|bottom)?(left|right)(?=most|hand|\b)", re.IGNORECASE)
_OTHER_SIDE_WORDS = re.compile(r"clock|\b(l|r|rt|lft|rite|east|west)\b", re.IGNORECASE)  # these would not change


class _Part(NamedTuple):
    """The rows of one example. The first is about its image, and a row about another image is a wrong expression."""

    rows: list[ExpressionRow]
    mirror: bool = False


def build_spec(config: MAttNetConfig, rows: Sequence[ExpressionRow], feature_store: FeatureStore) -> DataSpec:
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


def synthesise_rows(config: MAttNetConfig, images: Sequence[Path], feature_store: FeatureStore) -> list[ExpressionRow]:
    if not config.synthetic or config.candidates == "given":
        return []
    images = images[: config.synthetic_images]
    rows = []
    for index, image in enumerate(track(images, "Synthesising expressions")):
        grounding_image = GroundingImage(image, feature_store)
        expressions = synthesise(
            grounding_image, read_image(image, 256).image, config.synthetic, np.random.default_rng(index)
        )
        rows += [
            ExpressionRow(image, text, to_box(from_unit(box, grounding_image.scene.size_wh)[0]), SYNTHETIC)
            for text, box in expressions
        ]
    return rows


def by_image(
    rows: Sequence[ExpressionRow], feature_store: FeatureStore, given: bool, crops: int, description: str
) -> Iterator[tuple[GroundingImage, list[int]]]:
    """Each image, ready for grounding, with the indices of its rows."""
    groups: dict[tuple[Path, Any], list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        groups[row.image, row.candidates if given else ()].append(index)
    if given:
        require_candidates(rows)
    for (image, objects), indices in track(groups.items(), description):
        scene = given_scene(image, read_image(image, 64).size_wh, objects, feature_store) if given else None
        # Crops are the most costly input, and templates have little to teach about them.
        has_given_rows = any(rows[index].source != SYNTHETIC for index in indices)
        yield GroundingImage(image, feature_store, scene, crops if has_given_rows else 0), indices


def mean_word(rows: Sequence[ExpressionRow], feature_store: FeatureStore, config: MAttNetConfig) -> Floats:
    """The mean over the distinct expressions of their words' mean vector."""
    lines = [parse(text, max_words=config.max_words).words for text in dict.fromkeys(row.expression for row in rows)]
    words = [*dict.fromkeys(word for line in lines for word in line)]
    vectors = dict(zip(words, feature_store.phrases(words), strict=True))
    return np.mean([np.mean([vectors[word] for word in line], axis=0) for line in lines], axis=0)


def object_attributes(
    rows: Sequence[ExpressionRow], config: MAttNetConfig, spec: DataSpec
) -> dict[tuple[Path, Box | None], Floats]:
    """For each object, a 1 for each attribute that any of its expressions gives it."""
    attribute_labels: dict[Any, Floats] = defaultdict(lambda: np.zeros(max(1, len(spec.labels)), np.float32))
    for row in rows:
        named = attributes(row.expression, config.merge_synonyms)
        attribute_labels[row.image, row.box][[label in named for label in spec.labels] or [False]] = 1
    return attribute_labels


def mirrored_rows(rows: Sequence[ExpressionRow]) -> list[ExpressionRow]:
    """Those that say "left" or "right", with the two words exchanged."""

    def other_side(found: re.Match[str]) -> str:
        return (found[1] or "") + ("right" if found[2].lower() == "left" else "left")

    sided = [row for row in rows if _SIDE.search(row.expression) and not _OTHER_SIDE_WORDS.search(row.expression)]
    return [replace(row, expression=_SIDE.sub(other_side, row.expression)) for row in sided]


def labelled_examples(
    rows: Sequence[ExpressionRow], feature_store: FeatureStore, config: MAttNetConfig, spec: DataSpec, training: bool
) -> Sequence[MAttNetBatch[np.ndarray]]:
    """Images with their expressions and labels. The patches and the words' vectors are put in at each use."""
    attribute_labels, rng = object_attributes(rows, config, spec), np.random.default_rng(0)

    def parts(indices: list[int]) -> Iterator[_Part]:
        """An image's rows, as those of one example or more."""
        for part in np.array_split(rng.permutation(indices), -(-len(indices) // MAX_EXPRESSIONS)):
            image_rows, negative = [rows[index] for index in part], rows[int(rng.integers(len(rows)))]
            # With one object referred to, the wrong expression has to come from another image.
            needs_negative = (
                training and len({row.box for row in image_rows}) == 1 and negative.image != image_rows[0].image
            )
            yield _Part([*image_rows, negative] if needs_negative else image_rows)
        if training and config.mirror:
            for image_rows in chunked(mirrored_rows([rows[index] for index in indices]), MAX_EXPRESSIONS):
                yield _Part(image_rows, mirror=True)

    vectors: dict[str, Floats] = {}
    empty = np.zeros(0, np.float32)
    prepared: list[tuple[Path, list[tuple[str, ...]], MAttNetBatch[np.ndarray]]] = []
    looked_at = by_image(rows, feature_store, config.candidates == "given", config.close_looks, "Preparing examples")
    for chunk in chunked(looked_at, ENCODE_BATCH):
        planned = [(grounding_image, part) for grounding_image, indices in chunk for part in parts(indices)]
        texts = [*dict.fromkeys(row.expression for _, part in planned for row in part.rows)]
        queries = dict(zip(texts, read_queries(texts, feature_store, config.max_words), strict=True))
        for query in queries.values():
            vectors |= zip(query.phrase.words, query.words, strict=True)
        for grounding_image, (part, mirror) in planned:
            image, part_queries = part[0].image, [queries[row.expression] for row in part]
            image_rows = [row for row in part if row.image == image]
            unlabelled = (0, len(part) - len(image_rows)), (0, 0)
            true_boxes = np.pad(
                to_unit([row.box for row in image_rows if row.box], grounding_image.scene.size_wh).clip(0, 1),
                unlabelled,
            )
            labels = np.pad(np.stack([attribute_labels[image, row.box] for row in image_rows]), unlabelled)
            inputs = make_inputs(grounding_image, part_queries, config, spec.vocabulary, mirror)
            overlaps = iou(mirrored(true_boxes) if mirror else true_boxes, inputs.boxes)
            inputs = inputs._replace(overlaps=overlaps, attributes=labels)
            word_lists = [query.phrase.words for query in part_queries]
            prepared.append((image, word_lists, inputs._replace(early=empty, last=empty, word_vectors=empty)))

    def example(item: tuple[Path, list[tuple[str, ...]], MAttNetBatch[np.ndarray]]) -> MAttNetBatch[np.ndarray]:
        image, word_lists, inputs = item
        grid = feature_store.grid(image)
        words = stack_padded([np.stack([vectors[word] for word in line]) for line in word_lists])
        return inputs._replace(early=grid.early, last=grid.last, word_vectors=words)

    return OnDemand(prepared, example)
