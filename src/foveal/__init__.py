"""Search, point at and caption your own images, region by region, on your own machine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from foveal.api.caption import caption as caption
    from foveal.api.caption import caption_files as caption_files
    from foveal.api.caption import export_edits as export_edits
    from foveal.api.caption import set_caption as set_caption
    from foveal.api.evaluate import evaluate as evaluate
    from foveal.api.ground import ground as ground
    from foveal.api.library import Library as Library
    from foveal.api.scene import scene as scene
    from foveal.api.train import train as train
    from foveal.api.update import UpdateReport as UpdateReport
    from foveal.api.upkeep import download as download
    from foveal.api.upkeep import prune as prune
    from foveal.api.upkeep import status as status
    from foveal.errors import FovealError as FovealError
    from foveal.errors import ImageError as ImageError
    from foveal.errors import InputError as InputError
    from foveal.errors import ModelError as ModelError
    from foveal.scenes import Scene as Scene
    from foveal.tasks.caption import Caption as Caption
    from foveal.tasks.ground import Match as Match
    from foveal.tasks.hits import Hit as Hit

# Each name is imported at its first use, so that `import foveal` loads nothing else.
_MODULES = {
    "ask_folder": "api.ask",
    "Evidence": "tasks.ask",
    "rank": "api.rank",
    "Sentence": "api.rank",
    "PhraseMatch": "tasks.search",
    "review_box": "api.review",
    "reviews": "api.review",
    "export_reviews": "api.review",
    "Review": "store.reviews",
    "Browser": "api.browse",
    "Answer": "tasks.ask",
    "Description": "tasks.describe",
    "Ranked": "tasks.interpret",
    "ask": "api.ask",
    "describe": "api.describe",
    "interpret": "api.interpret",
    "Caption": "tasks.caption",
    "FovealError": "errors",
    "Hit": "tasks.hits",
    "ImageError": "errors",
    "InputError": "errors",
    "Library": "api.library",
    "Match": "tasks.ground",
    "ModelError": "errors",
    "Scene": "scenes",
    "UpdateReport": "api.update",
    "caption": "api.caption",
    "caption_files": "api.caption",
    "download": "api.upkeep",
    "evaluate": "api.evaluate",
    "export_edits": "api.caption",
    "ground": "api.ground",
    "prune": "api.upkeep",
    "scene": "api.scene",
    "set_caption": "api.caption",
    "status": "api.upkeep",
    "train": "api.train",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'foveal' has no attribute {name!r}")
    return getattr(import_module(f"foveal.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
