"""A stand-in for the captioner's model, which names an image's main colour."""

from types import SimpleNamespace

import numpy as np
from PIL import Image

from foveal.tasks.caption import vlm as task

COLOURS = ("red", "green", "blue")
RED, GREEN, BLUE = (f"A {colour} kite." for colour in COLOURS)


class ColourModel:
    side = 16
    checkpoint = SimpleNamespace(revision="1")

    def __init__(self):
        self.seen = 0
        self.fail_on = None

    def write(self, pictures, scenes):
        colours = [COLOURS[np.asarray(picture.image).mean(axis=(0, 1)).argmax()] for picture in pictures]
        if self.fail_on in colours:
            raise KeyboardInterrupt
        self.seen += len(pictures)
        return [(f"A {colour} kite.", 0.5) for colour in colours]


def use_colour_model(monkeypatch):
    model = ColourModel()
    monkeypatch.setattr(task, "get_vlm", lambda *_: model)
    monkeypatch.setattr(task, "local_writer", lambda *_: model)
    return model


def picture(path, colour, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.new("RGB", (48, 32), colour)
    image.paste("white", (0, 0, 12, 12))
    image.save(path, **options)
    return path
