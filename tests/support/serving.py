"""What the tests of browsing, reviews, the API and the page share."""

import os
import threading
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image

from foveal.data.folders import walk_images
from foveal.perception.image import read_file, read_image
from foveal.perception.pipeline import Pipeline
from foveal.store.database import FolderSetting, NewScene, open_store
from foveal.store.records import FileRecord, PackedScene, content_key
from foveal.tasks.words import update_words

from support.synthetic import random_scene

LOCAL = "http://127.0.0.1:8765"
MARKUP = "<img src=x onerror=document.title='run'>"
ODD = os.fsdecode(b"=\xff\n") + f"{MARKUP}.jpg"
PATCH = (20, 30, 80, 120)  # where `marked` is red, in its 200 x 300 pixels
_STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def marked(shade=0):
    image = Image.new("RGB", (200, 300), (40, 90, 120 + shade))
    image.paste((255, 0, 0), PATCH)
    return image


def blotchy(seed):
    """Unlike those of `marked`, no two of these pictures are copies of one another."""
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (15, 10, 3), np.uint8)).resize((200, 300))


def red_box(image):
    """Where an image is red, in fractions of it."""
    pixels = np.asarray(image.convert("RGB")).astype(int)
    ys, xs = np.nonzero(pixels[..., 0] - pixels[..., 1:].max(axis=-1) > 160)
    return np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]) / (image.size * 2)


def save(image, path, orientation=1, taken=None, turned=True):
    """Save as a camera would that was held so. Unless `turned`, the pixels stay and only the tag is set."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    if taken:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = taken
    path.parent.mkdir(parents=True, exist_ok=True)
    (image.transpose(_STORED[orientation]) if turned and orientation > 1 else image).save(path, exif=exif, quality=95)
    return path


def index_without_models(folder):
    """Store a folder as an update would, with random scenes."""
    store, files, scenes = open_store(), [], []
    for path, status in walk_images(folder):
        picture, content = read_image(path), content_key(read_file(path))
        scene = random_scene(np.random.default_rng(list(content)), 3, size_wh=picture.size_wh)
        files.append(FileRecord(path, status, content))
        scenes.append(NewScene(content, False, PackedScene.of(scene)))
    store.set_folder(FolderSetting(folder, Pipeline(), False))
    store.set_missing([file.path for file in store.listing(folder, Pipeline()) if not os.path.exists(file.path)], True)
    store.save(store.pipeline_id(Pipeline()), files, scenes)
    update_words(store, folder)
    return folder


def indexed_with_an_odd_name(folder):
    """A stored folder of one image, named `ODD`."""
    save(marked(), folder / ODD)
    return index_without_models(folder)


def ids_by_name(browser):
    return {photo.name: photo.id for photo in browser.page(limit=200).photos}


def bearer(access):
    return {"Authorization": f"Bearer {access.token}"}


def client_of(browser):
    """With the token. It is in this process: no socket is opened, whatever the Host header says."""
    from fastapi.testclient import TestClient

    from foveal.web.app import create_app
    from foveal.web.guard import Access

    access = Access()
    return TestClient(create_app(browser, access, update=False), LOCAL, headers=bearer(access))


@contextmanager
def served(browser, access, update=False, port=0):
    """The address of a real server on a loopback port."""
    from foveal.web.app import create_app, listen, make_server

    server = make_server(create_app(browser, access, update=update))
    with listen("127.0.0.1", port) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
