"""Texts as word pieces and scenes as regions, paired into ViLBERT's examples."""

import logging
import random
from collections.abc import Callable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, Generic, NamedTuple

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from foveal.boxes import Floats, area
from foveal.data.rows import PairRow
from foveal.errors import InputError
from foveal.models.regions import Regions, pixel_boxes, read_regions
from foveal.models.retrieval.relation_sentences import swapped_pairs
from foveal.models.vilbert.config import NO_BERT, VilbertConfig
from foveal.nn.padding import Array
from foveal.perception.hub import fetch
from foveal.perception.text import clean_text
from foveal.probs import softmax
from foveal.scenes import OnDemand, Scene
from foveal.store.features import FeatureStore
from foveal.text.vocabulary import commonest

log = logging.getLogger("foveal")

SPECIAL = PAD, UNKNOWN, CLS, SEP, MASK = "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"
CLASS_LOGIT_SCALE = 100.0  # of the softmax over a region's cosines with the class names
WRITTEN = "written"  # the label of a caption, as against a sentence that was made from boxes
Text = tuple[str, str | None]  # a sentence, or a question with one of its options


class VilbertBatch(NamedTuple, Generic[Array]):
    """An image with C texts: the options of a question, a caption and its false twin, or else one.

    Region 0 stands for the whole image. The last four fields are retrieval's hard negative, and otherwise empty.
    """

    tokens: Array  # C x T
    segments: Array  # C x T
    token_mask: Array  # C x T
    features: Array  # R x D
    locations: Array  # R x 5: the box as fractions of the image, and its area
    region_mask: Array  # R
    image: Array  # a number that pairs of one image share
    target: Array  # by objective: R x classes, a score for each answer, each option or each region, or nothing
    wrong_features: Array
    wrong_locations: Array
    wrong_mask: Array
    lead: Array  # of the true image over the wrong one, in the first stage's log odds


class LabelledTexts(NamedTuple):
    """What is kept of an example until it is needed."""

    image: Path
    texts: tuple[Text, ...]
    label: Any = None


def bert_sizes(config: VilbertConfig) -> dict[str, Any]:
    """The settings that the checkpoint decides."""
    checkpoint = fetch(config.bert)
    found = checkpoint.read_json("config.json")
    if (found.get("model_type"), found.get("hidden_act", "gelu")) != ("bert", "gelu"):
        raise InputError(
            f"bert={config.bert}: expected a BERT with GELU; this is of the type {found.get('model_type')}"
        )
    with checkpoint.reading():
        limits = {"text_layers": found["num_hidden_layers"], "max_tokens": found["max_position_embeddings"]}
        names = {"width": "hidden_size", "heads": "num_attention_heads", "feed_forward": "intermediate_size"}
        sizes = {f"text_{ours}": found[theirs] for ours, theirs in names.items()}
    for name, limit in limits.items():
        if getattr(config, name) > limit:
            raise InputError(f"{name} is {getattr(config, name)}, but {config.bert} has only {limit}")
    return sizes


def find_pieces(config: VilbertConfig, texts: Sequence[str]) -> tuple[str, ...]:
    """BERT's word pieces in the order of its table; without a BERT, the whole words of the texts."""
    if config.bert == NO_BERT:
        split = _tokenizer(SPECIAL)
        plain = (split.normalizer.normalize_str(clean_text(text)) for text in texts)
        return SPECIAL + commonest(word for text in plain for word, _ in split.pre_tokenizer.pre_tokenize_str(text))
    checkpoint = fetch(config.bert)
    with checkpoint.reading():
        pieces = tuple((checkpoint.folder / "vocab.txt").read_text("utf-8").removesuffix("\n").split("\n"))
    if missing := set(SPECIAL).difference(pieces):
        raise checkpoint.damaged(f"its vocab.txt lacks {min(missing)}")
    return pieces


def _tokenizer(pieces: Sequence[str]) -> Tokenizer:
    """No special token is registered, so a text that spells one out is still plain text."""
    ids = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token=UNKNOWN))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing((SEP, ids[SEP]), (CLS, ids[CLS]))
    return tokenizer


class Processor:
    """Turns texts and scenes into arrays."""

    def __init__(self, config: VilbertConfig, pieces: Sequence[str]) -> None:
        self.config = config
        self.kept = slice(None if config.objective == "grounding" else config.max_regions)  # any box may be meant
        self.tokenizer = _tokenizer(pieces)
        self.tokenizer.enable_truncation(config.max_tokens)
        self.ids = {name: pieces.index(name) for name in SPECIAL}

    def encode(self, text: Text) -> Any:
        first, second = text
        return self.tokenizer.encode(clean_text(first), None if second is None else clean_text(second))

    def check(self, texts: Sequence[Text]) -> None:
        """Tell of those that are too long."""
        if cut := sum(bool(self.encode(text).overflowing) for text in texts):
            what = "the text was" if len(texts) == 1 else f"{cut} of {len(texts)} texts were"
            log.warning("%s cut to %d word pieces", what, self.config.max_tokens)

    def words(self, texts: Sequence[Text]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Tokens, segments and mask, each C x T."""
        encodings = [self.encode(text) for text in texts]
        longest = max(map(len, encodings))
        for encoding in encodings:
            encoding.pad(longest)
        tokens, segments, mask = np.array([(e.ids, e.type_ids, e.attention_mask) for e in encodings]).swapaxes(0, 1)
        return tokens, segments, mask.astype(bool)

    def boxes(self, scene: Scene) -> Floats:
        """In pixels, R x 4."""
        return pixel_boxes(scene, self.kept)

    def regions(self, scene: Scene) -> Regions[np.ndarray]:
        """Each box is followed by its area."""
        features, boxes, mask = read_regions(scene, self.kept)
        return Regions(features, np.column_stack([boxes, area(boxes)]), mask)

    def pair(self, texts: Sequence[Text], scene: Scene, image: int = 0, target: Any = ()) -> VilbertBatch[np.ndarray]:
        regions, labels = self.regions(scene), (np.array(image), np.asarray(target, np.float32))
        no_negative = (*(field[:0] for field in regions), np.zeros((), np.float32))
        return VilbertBatch(*self.words(texts), *regions, *labels, *no_negative)

    def examples(
        self, items: Sequence[LabelledTexts], feature_store: FeatureStore, target: Callable[[Any, Scene], Any]
    ) -> Sequence[VilbertBatch[np.ndarray]]:
        """`target` makes an item's label into an array for its scene."""
        numbers = {image: number for number, image in enumerate(dict.fromkeys(item.image for item in items))}
        self.check([text for item in items for text in item.texts])
        scenes = feature_store.scenes(list(numbers))

        def example(item: LabelledTexts) -> VilbertBatch[np.ndarray]:
            scene = scenes[number := numbers[item.image]]
            return self.pair(item.texts, scene, number, target(item.label, scene))

        return OnDemand(items, example)


def items_of(config: VilbertConfig, rows: Sequence[Any]) -> list[LabelledTexts]:
    objective = config.objective
    if objective == "grounding":
        return [LabelledTexts(row.image, ((row.expression, None),), row.box) for row in rows]
    if objective == "questions":
        return [LabelledTexts(row.image, ((row.question, None),), row.answers) for row in rows]
    if objective == "choices":
        return [
            LabelledTexts(row.image, options(row.question, row.choices), np.arange(len(row.choices)) == row.correct)
            for row in rows
            if row.correct is not None
        ]
    rng = random.Random(0)

    def with_twin(caption: str) -> tuple[Text, ...]:
        twins = [twin for _, twin in swapped_pairs([caption], rng, int(config.swapped_captions))]
        return tuple((text, None) for text in (caption, *twins))

    def row_items(row: Any) -> list[LabelledTexts]:
        if isinstance(row, PairRow):
            return [LabelledTexts(row.image, ((row.caption, None), (row.negative, None)))]
        return [LabelledTexts(row.image, with_twin(caption), WRITTEN) for caption in row.captions]

    # Every image's first caption comes before any second one, so that neighbours in a batch are of different images.
    return [item for turn in zip_longest(*map(row_items, rows)) for item in turn if item]


def options(question: str, choices: Sequence[str]) -> tuple[Text, ...]:
    return tuple((question, choice) for choice in choices)


def class_probs(scene: Scene, classes: Sequence[str], vectors: Floats | None) -> Floats:
    """What each region is, as a distribution: (1 + R) x classes. With no classes, it is all 0.

    A scene keeps only the detector's best class, which gets its confidence. The rest is shared out by the region's
    cosines with the names' `vectors`.
    """
    probs = np.zeros((1 + len(scene), max(len(classes), 1)), np.float32)
    if vectors is not None:
        for row, label, score in zip(probs[1:], scene.labels, scene.scores, strict=True):
            if label in classes:
                row[classes.index(label)] = score
        probs[1:] += (1 - probs[1:].sum(1, keepdims=True)) * softmax(CLASS_LOGIT_SCALE * scene.features @ vectors.T)
    return probs
