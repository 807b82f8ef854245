"""One image's scene."""

from foveal.perception.image import ImageSource
from foveal.scenes import Scene
from foveal.store.features import get_feature_store
from foveal.tasks.arguments import check_image


def scene(image: ImageSource, *, device: str | None = None) -> Scene:
    """The image's vector and regions. A file's scene is stored, so it is computed once."""
    return get_feature_store(device).scene(check_image(image))
