"""SigLIP's text side."""

import logging
import string
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from more_itertools import sliced
from safetensors import safe_open
from sentencepiece import SentencePieceProcessor

from foveal.boxes import Floats
from foveal.errors import InputError
from foveal.perception.encoder import BUILDERS, siglip_config
from foveal.perception.hub import Checkpoint
from foveal.perception.phrase_table import phrase_table
from foveal.perception.runtime import Graph, Network
from foveal.progress import track
from foveal.scenes import l2_normalise

log = logging.getLogger("foveal")

MAX_CHARACTERS = 100_000
BATCH = 16
_TABLE = "text_model.embeddings.token_embedding.weight"


def clean_text(text: str) -> str:
    """Text as the encoder was trained on it: lower case, with single spaces. Refuses what cannot be a query."""
    if not isinstance(text, str):
        raise InputError(f"expected a text; got {type(text).__name__}")
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"a text of {len(text):,} characters is over the limit of {MAX_CHARACTERS:,}")
    if not (words := text.lower().encode(errors="replace").decode().split()):
        raise InputError("the text is empty")
    return " ".join(words)


class TextEncoder:
    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        self.length: int = siglip_config(checkpoint).get("text_config", {}).get("max_position_embeddings", 64)
        self.tower = Network(
            Graph("text encoder", BUILDERS + "text_tower", (checkpoint,), "int8", snippets=False), device
        )
        self._checkpoint = checkpoint
        # The first SigLIP has its own tokenizer, which drops punctuation and pads with the end token.
        self._first_generation = (checkpoint.folder / "spiece.model").is_file()
        with checkpoint.reading():
            self._weights = safe_open(checkpoint.file_of(_TABLE), "numpy")
            self._table = self._weights.get_slice(_TABLE)

    @cached_property
    def _pieces(self) -> SentencePieceProcessor:
        file = self._checkpoint.folder / ("spiece.model" if self._first_generation else "tokenizer.model")
        with self._checkpoint.reading():
            return SentencePieceProcessor(model_proto=file.read_bytes())

    def pieces(self, text: str) -> list[int]:
        text = clean_text(text)
        if self._first_generation:
            text = " ".join(text.translate(str.maketrans("", "", string.punctuation)).split())
        return self._pieces.encode(text)

    def tokenize(self, text: str) -> list[int]:
        """Token ids, with the end token, padded to the one length that the model knows."""
        ids = self.pieces(text)
        if len(ids) >= self.length:
            ids = ids[: self.length - 1]
            log.warning("the text was cut to %d tokens; it now ends at '%s'", len(ids), self._pieces.decode(ids[-4:]))
        end = self._pieces.eos_id()
        return [*ids, end] + [end if self._first_generation else self._pieces.pad_id()] * (self.length - 1 - len(ids))

    def embed_tokens(self, texts: Sequence[str]) -> Floats:
        """The tower's input, B x T x D. Only the rows of the token table that it needs are read."""
        distinct, indices = np.unique([self.tokenize(text) for text in texts], return_inverse=True)
        rows = np.concatenate([self._table[token : token + 1] for token in distinct.tolist()], dtype=np.float32)
        return rows[indices].reshape(len(texts), self.length, -1)

    def encode(self, texts: Sequence[str], streams: int = 1) -> Floats:
        """A unit vector for each text. A common word or phrase is read from the shipped table."""
        texts, table = [clean_text(text) for text in texts], phrase_table(self._checkpoint.revision)
        vectors = {text: table[text] for text in texts if table and text in table}
        if new := [text for text in dict.fromkeys(texts) if text not in vectors]:
            self.tower.preload(streams)  # while the tokenizer loads
            vectors.update(zip(new, l2_normalise(self.tower(self.embed_tokens(new), streams=streams)[0]), strict=True))
        return np.array([vectors[text] for text in texts])

    def preload_for(self, text: str) -> None:
        """Start to load the tower, if this text will need it."""
        table = phrase_table(self._checkpoint.revision)
        if not (table and clean_text(text) in table):
            self.tower.preload()

    def estimate(self, phrase: str) -> Floats | None:
        """A noun phrase's vector without a pass of the tower, if the shipped table has its words."""
        table = phrase_table(self._checkpoint.revision)
        return table.composed(phrase) if table else None

    def encode_many(self, texts: Sequence[str]) -> Floats:
        """The same for any number of texts, in bounded memory and with a progress bar."""
        return np.concatenate([self.encode(part) for part in track(list(sliced(texts, BATCH)), "Encoding text")])
