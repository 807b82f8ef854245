"""A stand-in for the captioner's model, which names an image's main colour."""

from types import SimpleNamespace

import numpy as np
from PIL import Image

from foveal.perception.vlm.sentence import Sentence
from foveal.tasks.caption import vlm as task

COLOURS = ("red", "green", "blue")
RED, GREEN, BLUE = (f"A {colour} kite." for colour in COLOURS)


class ColourModel:
    side = 16
    checkpoint = SimpleNamespace(revision="1")

    def __init__(self):
        self.seen = 0
        self.fail_on = None

    def pixels(self, image):
        return np.asarray(image)

    def encode(self, pixels):
        colours = [COLOURS[array.mean(axis=(0, 1)).argmax()] for array in pixels]
        if self.fail_on in colours:
            raise KeyboardInterrupt
        self.seen += len(pixels)
        return colours

    def prefill(self, encodings):
        return encodings

    def tuned_prompt(self, context, vectors):
        return context


def use_colour_model(monkeypatch):
    model = ColourModel()
    monkeypatch.setattr(task, "get_vlm", lambda *_: model)
    monkeypatch.setattr(
        task, "write_sentences", lambda _, colours, __: [Sentence(f"A {c} kite.", 0.5) for c in colours]
    )
    return model


def picture(path, colour, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.new("RGB", (48, 32), colour)
    image.paste("white", (0, 0, 12, 12))
    image.save(path, **options)
    return path
