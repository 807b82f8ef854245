"""Random scenes, and small checkpoints with random weights."""

import io
import json

import numpy as np

from foveal.scenes import Scene, l2_normalise

PREPROCESSOR = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "resample": 2}


def random_scene(random, regions, width=768, size_wh=(64, 48)):
    corners = random.uniform(0, 0.5, (regions, 2)) * size_wh
    boxes = np.hstack([corners, corners + random.uniform(0.1, 0.5, (regions, 2)) * size_wh]).astype(np.float32)
    vectors = l2_normalise(random.normal(size=(1 + regions, width)).astype(np.float32))
    labels = tuple("cat" if index == 0 else None for index in range(regions))
    scores = np.array([0.9 if label else 0 for label in labels], np.float32)
    return Scene(size_wh, vectors[0], boxes, labels, scores, vectors[1:])


def save_siglip(folder, vision=None, text=None):
    """By default as wide as the real encoder, with almost nothing inside."""
    import sentencepiece
    import torch
    from transformers import SiglipConfig, SiglipModel

    small = {"num_hidden_layers": 1, "intermediate_size": 128}
    config = SiglipConfig(
        vision_config={**small, "image_size": 64} if vision is None else vision,
        text_config={"vocab_size": 64, "bos_token_id": None, "eos_token_id": 1, **(small if text is None else text)},
    )
    torch.manual_seed(0)
    SiglipModel(config).save_pretrained(folder)
    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the quick brown fox jumps over a lazy dog"]),
        model_writer=pieces,
        model_type="char",
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(pieces.getvalue())
    (folder / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR))
    return folder


def save_detector(folder, model, **preprocessor):
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR | preprocessor))
    return folder


def save_small_yolos(folder):
    import torch
    from transformers import YolosConfig, YolosForObjectDetection

    torch.manual_seed(0)
    config = YolosConfig(
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        image_size=[64, 64],
        num_detection_tokens=5,
        id2label={0: "forklift", 1: "pallet"},
    )
    return save_detector(folder, YolosForObjectDetection(config), size={"width": 64, "height": 64})


def save_public_architectures(folder):
    """SigLIP2 base and DETR-50 at their real sizes, but for the vocabulary. Returns Library's arguments for them."""
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    detr = DetrForObjectDetection(DetrConfig(backbone_config=ResNetConfig(out_features=["stage4"]), num_labels=4))
    for name, weight in detr.named_parameters():
        if "backbone" in name:
            weight.data *= 0.6  # untrained, the activations would outgrow half precision
    return {
        "encoder": str(save_siglip(folder / "siglip", vision={}, text={})),
        "detector": str(save_detector(folder / "detr", detr)),
    }


def saturating_network():
    """A convolution and a linear layer that each sum 64 channels with the largest weights, which in 8 bits overflows
    a CPU without VNNI."""
    import torch

    from foveal.perception.runtime import Export

    class Sums(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.backbone, self.linear = torch.nn.Conv2d(64, 16, 1, bias=False), torch.nn.Linear(64, 16, bias=False)
            for weight in self.parameters():
                torch.nn.init.ones_(weight)

        def forward(self, image, tokens):
            return self.backbone(image), self.linear(tokens)

    image, tokens = np.ones((1, 64, 8, 8), np.float32), np.ones((1, 8, 64), np.float32)
    samples = [(np.triu(image), tokens), (np.tril(image), -tokens)]
    return Export(Sums(), (image, tokens), [image.shape, tokens.shape], lambda: samples, backbone="backbone")
