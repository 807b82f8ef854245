"""The vision-language model, in steps that can be reused: encode an image, read it, read a prompt, then search."""

import os
import re
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
from PIL import Image
from tokenizers import Tokenizer

from foveal.boxes import Floats
from foveal.errors import InputError, ModelError
from foveal.perception import runtime
from foveal.perception.hub import fetch
from foveal.perception.runtime import Graph, Network
from foveal.perception.vlm.context import Context

DEFAULT_VLM = "HuggingFaceTB/SmolVLM-500M-Instruct"
FAMILY = ("idefics3", "smolvlm")
MAX_PROMPT_TOKENS = 512
CPU_TOKENS = 160  # in one call. More are no faster, and OpenVINO would keep their activations' memory for good
_BUILDERS = "foveal.perception.vlm.modules"


class Vlm:
    """A checkpoint of the SmolVLM family. Networks load on first use; `streams` threads may share the CPU's cores."""

    def __init__(self, name: str, device: str, streams: int = 1) -> None:
        self.device, self.streams = device, streams
        self.checkpoint = checkpoint = fetch(name)
        config = checkpoint.read_json("config.json")
        if config.get("model_type") not in FAMILY:
            raise ModelError(f"{name} is a {config.get('model_type')} model; expected SmolVLM, such as {DEFAULT_VLM}")
        with checkpoint.reading():
            text = config["text_config"]
            self.side: int = config["vision_config"]["image_size"]
            self.image_token: int = config["image_token_id"]
            self.width: int = text["hidden_size"]
            heads = text.get("num_attention_heads", 32)  # a config may leave out Llama's defaults
            self._head_shape = text.get("num_key_value_heads", heads), text.get("head_dim", self.width // heads)
            self._layers: int = text.get("num_hidden_layers", 32)
        self.graphs = (
            Graph("SmolVLM vision", f"{_BUILDERS}:vision", (checkpoint,), "int8"),
            Graph("SmolVLM language", f"{_BUILDERS}:language", (checkpoint,), "int8-rotated", snippets=False),
        )
        self._vision = Network(self.graphs[0], device)
        self._language = Network(self.graphs[1], device)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        with self.checkpoint.reading():
            tokenizer = Tokenizer.from_file(str(self.checkpoint.folder / "tokenizer.json"))
        tokenizer.encode_special_tokens = True
        return tokenizer

    def preload(self, vision: bool = False) -> None:
        """Convert both networks if need be, and start to load the language model, or both."""
        runtime.prepare(self.graphs, self.device)
        self._language.preload(self.streams)
        if vision:
            self._vision.preload(self.streams)

    def pixels(self, image: Image.Image) -> np.ndarray:
        """The whole image squeezed to the tower's square: S x S x 3 bytes."""
        return np.asarray(image.resize((self.side, self.side), Image.Resampling.LANCZOS))

    def encode(self, pixels: Sequence[np.ndarray]) -> Floats:
        """B x N x D image tokens. This is most of the work, and no prompt affects it."""
        self.preload()
        return self._vision(np.stack(pixels), streams=self.streams)[0]

    def prefill(self, encodings: Floats) -> Context:
        """The language model after it has read each image. Any number of prompts can continue from here."""
        self.preload()
        count, length, _ = encodings.shape
        edge = "<fake_token_around_image>"
        before, after = self._markup(f"<|im_start|>User:{edge}<global-img>"), self._markup(edge)
        vectors = np.pad(encodings, ((0, 0), (len(before), len(after)), (0, 0)))
        empty = Context.empty(self._forward, count, self.width, self._layers, self._head_shape)
        return empty.read([before + [self.image_token] * length + after] * count, vectors)

    def _forward(self, *inputs: Any) -> Sequence[Any]:
        """`Language.forward`, which on the CPU takes a few rows at a time."""
        tokens, vectors, positions, visible, wanted, *cache = inputs
        step = max(CPU_TOKENS // tokens.shape[1], 1)
        if self.device != "cpu" or len(tokens) <= step:
            return self._language(*inputs, streams=self.streams)
        outputs = []
        for start in range(0, len(tokens), step):
            part = [array[start : start + step] for array in (tokens, vectors, positions, visible, *cache)]
            outputs.append(self._language(*part[:4], wanted, *part[4:], streams=self.streams))
        log_probs, new = zip(*outputs, strict=True)
        return np.concatenate(log_probs), np.concatenate(new, axis=1)

    def prompt(self, context: Context, prompts: Sequence[str]) -> Context:
        """Read one prompt for each image, ready for the reply's first token."""
        return context.read([self.prompt_tokens(prompt) for prompt in prompts])

    def tuned_prompt(self, context: Context, vectors: Floats, texts: Sequence[str] | None = None) -> Context:
        """Read T x D learned vectors in place of a prompt and of the markup that ends it, after each of `texts`."""
        lines = [self._checked(text) + [self.image_token] * len(vectors) for text in texts or [""] * len(context.mask)]
        padded = np.pad(vectors, ((max(map(len, lines)) - len(vectors), 0), (0, 0)))
        return context.read(lines, np.repeat(padded[None], len(lines), axis=0))

    def prompt_tokens(self, prompt: str, start: str = "") -> list[int]:
        return self._checked(prompt) + self._markup("<end_of_utterance>\nAssistant:") + self.tokens(start)

    def _checked(self, prompt: str) -> list[int]:
        if len(tokens := self.tokens(prompt)) > MAX_PROMPT_TOKENS:
            raise InputError(f"a prompt of {len(tokens)} tokens is over the limit of {MAX_PROMPT_TOKENS}")
        return tokens

    def tokens(self, text: str) -> list[int]:
        """Plain text as tokens. The name of a special token, such as `<image>`, stays text."""
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def text(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode(list(tokens), skip_special_tokens=False)

    @cached_property
    def word_pieces(self) -> np.ndarray:
        """The tokens that carry on a word: letters, with no mark of a space before them."""
        vocabulary = self._tokenizer.get_vocab()
        return np.array([token for piece, token in vocabulary.items() if piece.isascii() and piece.isalpha()])

    @property
    def end_token(self) -> int:
        return self._markup("<end_of_utterance>")[0]

    def _markup(self, text: str) -> list[int]:
        """Tokens for the chat format, in which `<...>` names a special token."""
        tokens: list[int] = []
        for part in re.split("(<.+?>)", text):
            special = self._tokenizer.token_to_id(part) if part.startswith("<") else None
            tokens += self.tokens(part) if special is None else [special]
        return tokens


def is_vlm(name: str) -> bool:
    """Whether a name is of a checkpoint of this family, by hub name or folder, rather than of a trained run."""
    if os.path.isdir(name):
        return os.path.isfile(os.path.join(name, "preprocessor_config.json"))
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]*(smolvlm|idefics3)[\w.-]*", name, re.IGNORECASE))


@cache
def get_vlm(name: str, device: str, streams: int) -> Vlm:
    """The process's one model for these settings."""
    return Vlm(name, device, streams)
