"""Small data sets on disk, for the tests of the readers."""

import json

from PIL import Image

from foveal.data.read import read_rows
from foveal.data.rows import BoxRow, Object

DOG = Object("dog", (20, 10, 60, 50))
DOG_LINE = "1 0.2 0.3 0.2 0.4\n"


def write(folder, files):
    """None stands for a 200 x 100 image, and anything but text or bytes for JSON."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (200, 100)).save(path)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return folder


def objects(path, **options):
    return {row.image.name: row.objects for row in read_rows(path, BoxRow, **options)}
