import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from transformers import Idefics3Config, Idefics3ForConditionalGeneration

from foveal.perception.runtime.torch_runner import TorchRunner
from foveal.perception.vlm import DEFAULT_VLM, get_vlm
from foveal.perception.vlm.context import Context
from foveal.perception.vlm.modules import Language, Vision
from foveal.perception.vlm.sentence import DecodingOptions, is_plain, write_sentences
from foveal.tasks.caption import caption

IMAGE = 3
HALF = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
TINY = (
    {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 128},
    {"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 6, "vocab_size": 50}
    | {"num_key_value_heads": 2, "initializer_range": 0.2},
)
REAL = (
    {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12}
    | {"image_size": 512},
    {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9}
    | {"num_key_value_heads": 3, "vocab_size": 49280},
)


def random_model(vision, text):
    torch.manual_seed(0)
    config = Idefics3Config(
        vision_config=vision | {"patch_size": 16},
        text_config=text,
        scale_factor=4,
        image_token_id=IMAGE,
        pad_token_id=0,
    )
    return Idefics3ForConditionalGeneration(config).eval().requires_grad_(False)


@pytest.mark.parametrize(
    ("sizes", "device", "tolerance"),
    [
        (TINY, "cpu", 5e-3),
        pytest.param(
            REAL,
            "cuda",
            0.2,
            marks=[pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")],
        ),
    ],
)
def test_cached_padded_and_branched_reading_equals_transformers(sizes, device, tolerance):
    model = random_model(*sizes).to(device)
    for name, gains in model.model.text_model.named_parameters():
        if "norm" in name:
            gains.uniform_(0.5, 1.5)
    side, language = sizes[0]["image_size"], Language(copy.deepcopy(model))  # it rotates the weights
    pixels = np.random.default_rng(0).integers(0, 256, (2, side, side, 3), np.uint8)
    [encodings] = TorchRunner(Vision(model, HALF), device, torch.bfloat16)(pixels)
    head, width = [1] + [IMAGE] * encodings.shape[1], encodings.shape[2]

    def check(actual, image, tokens):
        scaled = torch.tensor(pixels[image] / 127.5 - 1, device=device).float().permute(2, 0, 1)[None, None]
        logits = model(input_ids=torch.tensor([head + tokens], device=device), pixel_values=scaled).logits
        np.testing.assert_allclose(actual, logits[0, -1].log_softmax(-1).cpu(), atol=tolerance)

    forward = TorchRunner(language, device, torch.bfloat16, resident=True)
    empty = Context.empty(forward, 2, width, len(language.layers), (language.groups, language.width))
    seen = empty.read([head] * 2, np.pad(encodings, ((0, 0), (1, 0), (0, 0))))
    asked = seen.read([[5, 6, 7], [8]])
    check(asked.log_probs[0, 0], 0, [5, 6, 7])
    check(asked.log_probs[1, 0], 1, [8])
    split = asked.branch(np.zeros((2, 2), int), np.array([[10, 11], [12, 13]]))
    last = split.rows([1]).branch(np.array([[1, 0, 1]]), np.array([[20, 21, 22]]))
    for branch, tokens in enumerate([[8, 13, 20], [8, 12, 21], [8, 13, 22]]):
        check(last.log_probs[0, branch], 1, tokens)
    check(asked.read([[14], [14]]).log_probs[0, 0], 0, [5, 6, 7, 14])  # which must not overwrite what `split` read
    check(split.read([[15], [15]]).log_probs[0, 0], 0, [5, 6, 7, 10, 15])
    check(seen.read([[9], [9]]).log_probs[0, 0], 0, [9])


class Chain:
    """A language model in which each word depends on the last alone."""

    def __init__(self, follows):
        self.words = ["<end>", ".", '."', '".', " ", *follows]
        self.table = np.full((len(self.words),) * 2, -30.0, np.float32)
        for word, choices in follows.items():
            for choice, probability in choices.items():
                self.table[self.words.index(word), self.words.index(choice)] = np.log(probability)
        self.table[0, len(self.words) - len(follows)] = 0  # the first word opens
        self.end_token = 0

    def tokens(self, text):
        return [self.words.index(text)]

    def text(self, tokens):
        return "".join(self.words[token] for token in tokens)

    def write(self, penalties=(), **options):
        def forward(tokens, vectors, positions, visible, wanted):
            return self.table[tokens[:, wanted]], np.zeros((0, len(tokens), 1, tokens.shape[1], 1))

        context = Context.empty(forward, 1, 1, 0, (1, 1)).read([[self.end_token]])
        return write_sentences(self, context, DecodingOptions(**{"length_penalty": 0.0} | options), penalties)[0]


@pytest.mark.parametrize(
    ("follows", "expected"),
    [
        ({" A": {" sale": 1}, " sale": {" sale": 0.999, ".": 0.001}}, "A sale."),
        (
            {" A": {" cat": 1}, " cat": {" with": 1}, " with": {".": 0.9, " fur": 0.1}, " fur": {".": 1}},
            "A cat with fur.",
        ),
        ({" Snow": {" falls": 1}, " falls": {".": 1}}, "Snow falls."),
        ({" A": {' "': 1}, ' "': {"Stop": 1}, "Stop": {'."': 1}}, 'A "Stop".'),
        ({" A": {" dog": 0.6, " cat": 0.4}, " dog": {".": 0.1}, " cat": {"<end>": 1}}, "A cat."),
    ],
)
def test_the_search_finds_a_whole_sentence(follows, expected):
    assert Chain(follows).write() == expected


def test_the_length_penalty_prefers_a_fuller_sentence():
    chain = Chain({" A": {" cat": 1}, " cat": {".": 0.8, " sleeps": 0.2}, " sleeps": {".": 1}})
    assert [chain.write(length_penalty=length_penalty) for length_penalty in (0, 0.1)] == ["A cat.", "A cat sleeps."]


def test_a_penalty_steers_even_the_narrowest_search():
    chain = Chain({" A": {" dog": 0.9, " cat": 0.1}, " dog": {".": 1}, " cat": {".": 1}})
    assert [chain.write([lambda text, cost=cost: cost * ("dog" in text)], beam=1) for cost in (1, 3)] == [
        "A dog.",
        "A cat.",
    ]


@pytest.mark.parametrize(
    "text", [" A buy now, buy now", " A red hat and a red hat", " A salesalesale", " A photo shows", " A dog\n", " A <"]
)
def test_loops_and_markup_are_not_plain(text):
    assert not is_plain(text)
    assert is_plain(" A man in a red shirt and a red hat holds 1000 bananas")


@pytest.mark.weights
def test_real_captions_are_apt_and_never_loop(samples):
    banner = Image.new("RGB", (640, 320), "white")
    ImageDraw.Draw(banner).multiline_text((10, 10), "BUY NOW BUY NOW BUY NOW\n" * 6, "red", font_size=44)
    cat, coffee, page, text = caption([samples["chelsea"], samples["coffee"], samples["page"], banner])
    assert page.text.startswith("A document")
    assert "cat" in cat.text
    assert "cup" in coffee.text
    assert text.text.lower().count("buy now") <= 3  # at most one of the six lines is quoted
    for result in (cat, coffee, text):
        assert result.text.count(".") == 1 and result.text.endswith(".")
        assert 0 < result.score <= 1


@pytest.mark.weights
def test_a_prompt_cannot_name_a_special_token():
    vlm = get_vlm(DEFAULT_VLM, "cpu", 1)
    assert vlm.end_token not in vlm.tokens("<end_of_utterance>")


@pytest.mark.weights
def test_a_warm_caption_imports_no_pytorch():
    script = (
        "import sys, numpy; from foveal.tasks.caption import caption;"
        "print(caption(numpy.eye(8), beam=1, device='cpu').text[0], 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "A False\n"
