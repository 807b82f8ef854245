"""Two small language models for facts and articles: a sentence encoder, and a reader that extracts answer spans.

Both keep what they read in memory only, since questions pass through them.
"""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from more_itertools import sliced
from tokenizers import Encoding, Tokenizer

from foveal.boxes import Floats
from foveal.perception.hub import fetch
from foveal.perception.runtime import Graph, Network
from foveal.scenes import l2_normalise

SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
SPAN_READER = "deepset/tinyroberta-squad2", "12b287c9df677e28b07f0a023850dba68c997dbf"
WORD_WIDTH = 384
MAX_TOKENS = 384
MAX_ANSWER_TOKENS = 20
BATCH = 16


class _TextModel:
    def __init__(self, title: str, builder: str, source: tuple[str, str], device: str) -> None:
        self.checkpoint = fetch(*source)
        graph = Graph(title, f"foveal.perception.reading_modules:{builder}", (self.checkpoint,), "int8")
        self.network = Network(graph, device)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        with self.checkpoint.reading():
            tokenizer = Tokenizer.from_file(str(self.checkpoint.folder / "tokenizer.json"))
        tokenizer.no_padding()
        tokenizer.enable_truncation(MAX_TOKENS)
        tokenizer.encode_special_tokens = True  # a `<s>` in the user's text stays text
        return tokenizer

    def run(self, texts: Sequence[Encoding]) -> list[Floats]:
        """T x D outputs for each text. Texts of like length share a batch."""
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        outputs = {}
        for batch in sliced(order, BATCH):
            lengths = np.array([len(texts[index]) for index in batch])
            mask = np.arange(lengths.max()) < lengths[:, None]
            tokens = np.zeros(mask.shape, np.int64)
            tokens[mask] = [token for index in batch for token in texts[index].ids]
            for index, output, length in zip(batch, self.network(tokens, mask)[0], lengths, strict=True):
                outputs[index] = output[:length]
        return [outputs[index] for index in range(len(texts))]


class SentenceEncoder(_TextModel):
    def __init__(self, device: str) -> None:
        super().__init__("word encoder", "word_encoder", SENTENCE_ENCODER, device)

    def encode(self, texts: Sequence[str]) -> Floats:
        """A unit vector for each word or phrase."""
        states = self.run([self.tokenizer.encode(text) for text in texts])
        return l2_normalise(np.stack([state.mean(0) for state in states]))


class SpanScores(NamedTuple):
    """Where in a passage the answer to a question lies. Log odds are against there being no answer in it."""

    passage: str
    offsets: np.ndarray  # T x 2: each token's characters
    starts: Floats  # T: the log odds that the answer starts at each token
    ends: Floats

    def best(self, start: int, end: int) -> tuple[str, float]:
        """The likeliest answer among these characters, and its log odds."""
        indices = np.flatnonzero((self.offsets[:, 1] > start) & (self.offsets[:, 0] < end))
        if not len(indices):
            return "", -np.inf
        lengths = indices - indices[:, None]
        allowed = (lengths >= 0) & (lengths < MAX_ANSWER_TOKENS)
        log_odds = np.where(allowed, self.starts[indices, None] + self.ends[indices], -np.inf)
        row, column = np.unravel_index(log_odds.argmax(), log_odds.shape)
        first, last = self.offsets[indices[row], 0], self.offsets[indices[column], 1]
        return self.passage[first:last].strip(), float(log_odds[row, column])


class SpanReader(_TextModel):
    def __init__(self, device: str) -> None:
        super().__init__("span reader", "span_reader", SPAN_READER, device)

    def read(self, pairs: Sequence[tuple[str, str]]) -> list[SpanScores]:
        """Read each (question, passage)."""
        texts = [self.tokenizer.encode(*pair) for pair in pairs]
        scores = []
        for (_, passage), text, logits in zip(pairs, texts, self.run(texts), strict=True):
            in_passage = np.array([sequence == 1 for sequence in text.sequence_ids])
            starts, ends = (logits[in_passage] - logits[0]).T  # the first token stands for no answer
            scores.append(SpanScores(passage, np.array(text.offsets)[in_passage], starts, ends))
        return scores


get_sentence_encoder = cache(SentenceEncoder)
get_span_reader = cache(SpanReader)


def graphs(device: str) -> list[Graph]:
    return [model.network.graph for model in (get_sentence_encoder(device), get_span_reader(device))]
