"""One image's scene."""

from foveal.api.arguments import check_image
from foveal.perception.image import ImageSource
from foveal.scenes import Scene
from foveal.store.looker import get_looker


def scene(image: ImageSource, *, device: str | None = None) -> Scene:
    """The image's vector and regions. A file's scene is stored, so it is computed once."""
    return get_looker(device).scene(check_image(image))
