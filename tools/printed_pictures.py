"""Pictures with words drawn on them: pages, cards, and photos with a sign or a caption. Matplotlib has the fonts."""

import random
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

FONTS = [
    Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf")
    for name in ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSerif", "DejaVuSansMono", "STIXGeneral", "STIXGeneralBol")
]
PAPERS = ("white", "white", "ivory", "wheat", "lightgrey", "lightyellow", "lightblue")
BOARDS = (("white", "black"), ("navy", "white"), ("darkgreen", "white"), ("gold", "black"), ("black", "white"))


def page(lines: Sequence[str], rng: random.Random) -> Image.Image:
    """A typed sheet, scanned a little askew."""
    sheet = Image.new("RGB", (850, 1100), paper := rng.choice(PAPERS))
    font = ImageFont.truetype(rng.choice(FONTS), rng.randint(17, 30))
    ImageDraw.Draw(sheet).multiline_text((70, rng.randint(60, 200)), "\n".join(lines), "#222", font, spacing=14)
    askew = sheet.rotate(rng.uniform(-2, 2), Image.Resampling.BICUBIC, fillcolor=paper)
    return askew.filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.7)))


def card(text: str, rng: random.Random, width: int = 640) -> Image.Image:
    """A few words that fill a plain board."""
    board, ink = rng.choice(BOARDS)
    font = ImageFont.truetype(rng.choice(FONTS), 60)
    wide = int(font.getlength(text)) + 80
    picture = Image.new("RGB", (wide, rng.randint(110, max(120, wide // 2))), board)
    ImageDraw.Draw(picture).text((wide / 2, picture.height / 2), text, ink, font, "mm")
    return ImageOps.scale(picture, width / wide)


def with_sign(photo: Image.Image, text: str, rng: random.Random) -> Image.Image:
    picture, sign = photo.copy(), card(text, rng, int(photo.width * rng.uniform(0.3, 0.6)))
    picture.paste(sign, (rng.randint(0, photo.width - sign.width), rng.randint(0, max(0, photo.height - sign.height))))
    return picture


def with_caption(photo: Image.Image, text: str, rng: random.Random) -> Image.Image:
    """A print with a line on its border, or over the picture itself."""
    font = ImageFont.truetype(rng.choice(FONTS), photo.width // rng.randint(14, 24))
    if rng.random() < 0.5:
        picture = ImageOps.expand(photo, (12, 12, 12, int(2.2 * font.size)), rng.choice(PAPERS))
        ImageDraw.Draw(picture).text((picture.width / 2, picture.height - font.size), text, "#222", font, "mm")
        return picture
    picture, middle = photo.copy(), (photo.width / 2, photo.height * rng.choice([0.1, 0.5, 0.9]))
    ImageDraw.Draw(picture).text(middle, text, "white", font, "mm", stroke_width=2, stroke_fill="black")
    return picture
