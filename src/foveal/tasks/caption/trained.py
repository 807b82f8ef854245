"""Captions from a run of `foveal train`, and the picture of where it looked for each word."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from more_itertools import sliced
from PIL import Image

from foveal.boxes import from_unit, to_box, to_unit
from foveal.data.pictures import file_of
from foveal.disk import StrPath
from foveal.errors import ImageError, InputError
from foveal.models.regions import pixel_boxes
from foveal.perception.image import ImageSource, read_image
from foveal.progress import progress
from foveal.scenes import Scene
from foveal.store.database import file_key
from foveal.tasks.caption.vlm import AttendedWord, Caption
from foveal.tasks.draw import PALETTE, save_drawing
from foveal.tasks.runs import feature_store_for, loaded
from foveal.training.run import read_run

if TYPE_CHECKING:
    from foveal.models.captioning.base import Captioner
    from foveal.nn.decoding import Decoded

CAPTIONS_AT_ONCE = 192  # images times beams
SCENES_AT_ONCE = 1024
TILE_SIDE = 300
TILES_ACROSS = 5
_BRACKETS = {"-lrb-": "(", "-rrb-": ")", "-lsb-": "[", "-rsb-": "]", "-lcb-": "{", "-rcb-": "}"}
_NO_SPACE = re.compile(r" (?=(?:n't|'(?:s|m|d|re|ve|ll))\b|[)\]}%])|(?<=[(\[{$]) ")


class TrainedCaptioner:
    """Captions images by their scenes, which are stored. The captions are not, since they cost little."""

    BEAM, WIDEST_BEAM = 3, 100

    def __init__(self, run: StrPath, device: str | None = None, beam: int = BEAM, ray: str | None = None) -> None:
        self.run, self.beam = read_run(run, "caption"), beam
        self.model: Captioner[Any] = loaded(self.run, device)
        self._device, self._ray = device, ray

    def captions(self, images: Sequence[ImageSource]) -> Iterator[Caption | ImageError]:
        """Each image's caption or failure, in order."""
        feature_store = feature_store_for(self.run, self._device)
        if self._ray:  # the cluster makes the scenes, which is nearly all of the work
            files = [file_key(image) for image in images if isinstance(image, Path) and file_of(image).is_file()]
            feature_store.precompute(files, self._ray, self._device)

        def one(image: ImageSource) -> Caption | ImageError:
            try:
                return self.of_scenes([feature_store.scene(image)])[0]
            except ImageError as error:
                return error

        for part in sliced(images, SCENES_AT_ONCE):
            try:
                yield from self.of_scenes(feature_store.scenes(part))
            except ImageError:  # the good files' scenes are stored by now
                yield from map(one, part)

    def of_scenes(self, scenes: Sequence[Scene]) -> list[Caption]:
        captions: list[Caption] = []
        with progress("Captioning", len(scenes)) as advance:
            for batch in sliced(scenes, CAPTIONS_AT_ONCE // self.beam):
                captions += map(self._present, batch, self.model.generate(batch, self.beam))
                advance(len(batch))
        return captions

    def _present(self, scene: Scene, decoded: "Decoded") -> Caption:
        words = self.run.spec.vocabulary.decode(decoded.words)
        boxes = pixel_boxes(scene)
        weights, regions = decoded.attention.max(dim=-1)
        looks = zip(words, regions.tolist(), weights.tolist(), strict=True)
        attended = tuple(AttendedWord(word, to_box(boxes[region]), round(weight, 3)) for word, region, weight in looks)
        return Caption(sentence(words), decoded.score, words=attended)


def sentence(words: Sequence[str]) -> str:
    """Lower-case tokens as a sentence: a, man, 's, dog gives "A man's dog."."""
    text = _NO_SPACE.sub("", " ".join(_BRACKETS.get(word, word) for word in words))
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."


def draw_attention(image: ImageSource, caption: Caption, out: StrPath) -> None:
    """One small copy of the picture for each word, with that word's region lit and its attention weight given."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    if not caption.words:
        raise InputError("this caption has no attended regions to draw; only a trained captioner gives them")
    picture = read_image(image, TILE_SIDE)
    tile = picture.image.copy()
    tile.thumbnail((TILE_SIDE, TILE_SIDE))
    pixels = np.asarray(tile)
    down = math.ceil(len(caption.words) / TILES_ACROSS)
    inches = 2.6 * np.array(tile.size) / max(tile.size)
    size = (TILES_ACROSS * max(inches[0], 1.8), down * (inches[1] + 0.45) + 0.5)
    figure = Figure(figsize=size, dpi=100, layout="constrained")
    figure.suptitle(caption.text, fontsize=15, parse_math=False, wrap=True)
    for index, word in enumerate(caption.words, 1):
        x1, y1, x2, y2 = from_unit(to_unit(word.box, picture.size_wh), tile.size)[0].tolist()
        region = np.s_[int(y1) : math.ceil(y2), int(x1) : math.ceil(x2)]
        lit = pixels // 3
        lit[region] = pixels[region]
        panel = figure.add_subplot(down, TILES_ACROSS, index)
        panel.imshow(lit, extent=(0, tile.width, tile.height, 0))
        colour = "#{:02x}{:02x}{:02x}".format(*PALETTE[0])
        panel.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=colour, linewidth=2, clip_on=False))
        panel.set_title(f"{word.word}  {word.weight:.0%}", fontsize=13, parse_math=False)
        panel.set_axis_off()
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    save_drawing(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"), out)
