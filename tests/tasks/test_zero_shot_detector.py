"""The adapter for transformers' zero-shot detectors, on tiny ones with random weights."""

import string

import pytest
import torch
import transformers
from PIL import Image

import foveal
from foveal.errors import InputError, ModelError

from support.synthetic import save_small_yolos

TINY = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def save_owlv2(folder):
    """Its box head adds nothing, so its boxes are those of its 4 x 4 patches."""
    letters = [*string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
    vocabulary = {token: index for index, token in enumerate(["!", *letters, "<|startoftext|>", "<|endoftext|>"])}
    tokenizer = transformers.CLIPTokenizer(vocab=vocabulary, merges=[], pad_token="!", model_max_length=16)
    text = TINY | {"vocab_size": len(vocabulary), "bos_token_id": 53, "eos_token_id": 54}
    vision = TINY | {"image_size": 64, "patch_size": 16}
    model = transformers.Owlv2ForObjectDetection(
        transformers.Owlv2Config(text_config=text, vision_config=vision, projection_dim=16)
    )
    for parameter in model.box_head.parameters():
        parameter.data.zero_()
    model.save_pretrained(folder)
    images = transformers.Owlv2ImageProcessor(size={"height": 64, "width": 64})
    transformers.Owlv2Processor(images, tokenizer).save_pretrained(folder)


def save_grounding_dino(folder):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "cat", "dog"]
    tokenizer = transformers.BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})
    swin = {"embed_dim": 8, "depths": [1] * 3, "num_heads": [1] * 3, "window_size": 2, "out_indices": [2, 3]}
    config = transformers.GroundingDinoConfig(
        backbone_config=transformers.SwinConfig(**swin),
        text_config=transformers.BertConfig(**TINY, vocab_size=len(tokens)),
        **{"d_model": 64, "num_queries": 6, "num_feature_levels": 2, "encoder_layers": 1, "decoder_layers": 2},
        **{"encoder_ffn_dim": 16, "decoder_ffn_dim": 16},
    )
    transformers.GroundingDinoForObjectDetection(config).save_pretrained(folder)
    images = transformers.GroundingDinoImageProcessor(size={"shortest_edge": 64, "longest_edge": 128})
    transformers.GroundingDinoProcessor(images, tokenizer).save_pretrained(folder)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("size_wh", [(400, 100), (100, 400)], ids=["wide", "tall"])
def test_owlv2s_padding_neither_stretches_boxes_nor_gets_any(tmp_path, size_wh):
    save_owlv2(tmp_path)
    found = foveal.detect(Image.new("RGB", size_wh, "red"), "Cat", model=tmp_path, min_score=0, masks=False)
    # Padded to 400 x 400, a patch's box is 100 pixels a side, and is centred on the patch's far corner.
    along = [(50, 150), (150, 250), (250, 350), (350, 400)]
    expected = [(start, 50, stop, 100) if size_wh[0] > 100 else (50, start, 100, stop) for start, stop in along]
    assert sorted(tuple(round(value) for value in one.box) for one in found) == expected
    assert {one.label for one in found} == {"Cat"}


@pytest.mark.parametrize("save", [save_owlv2, save_grounding_dino])
def test_each_label_has_its_own_boxes_whatever_else_is_asked(tmp_path, samples, save):
    save(tmp_path)
    options = {"model": tmp_path, "min_score": 0, "masks": False}
    both, alone = (foveal.detect(samples["coffee"], what, **options) for what in (["cat", "dog"], "dog"))
    assert alone == [one for one in both if one.label == "dog"] and 0 < len(alone) < len(both)
    assert all(0 <= one.box[0] < one.box[2] <= 600 and 0 <= one.box[1] < one.box[3] <= 400 for one in both)
    with pytest.raises(InputError, match="name what to find"):
        foveal.detect(samples["coffee"], **options)


def test_a_model_of_another_kind_is_refused(tmp_path, samples):
    save_small_yolos(tmp_path)
    with pytest.raises(ModelError, match="is a yolos"):
        foveal.detect(samples["coffee"], "cat", model=tmp_path)
