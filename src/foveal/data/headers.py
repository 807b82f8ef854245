"""What an image file says of itself without being decoded."""

from functools import cache
from pathlib import Path

from PIL import ExifTags, Image, ImageFile

from foveal.errors import InputError

UNREADABLE = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)


@cache
def know_heic() -> None:
    """Let Pillow open HEIC files."""
    import pi_heif

    pi_heif.register_heif_opener(thumbnails=False)


def open_header(path: Path) -> ImageFile.ImageFile:
    """It raises one of UNREADABLE."""
    know_heic()
    return Image.open(path)


def lies_sideways(image: Image.Image) -> bool:
    """Whether its EXIF turn exchanges its width and height. Pillow gives a TIFF's size already turned."""
    return image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)


def upright_size(path: Path) -> tuple[int, int]:
    try:
        with open_header(path) as image:
            return (image.height, image.width) if lies_sideways(image) else image.size
    except UNREADABLE as error:
        raise InputError(f"{path}: its size, which the boxes are measured by, cannot be read: {error}") from None
