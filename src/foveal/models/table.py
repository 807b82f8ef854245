"""Every trainable architecture. A new model is one file and one line here."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from foveal.errors import InputError

if TYPE_CHECKING:
    from foveal.models.contract import Model

MODELS = {
    "mattnet": "foveal.models.mattnet:MAttNet",
    "updown-caption": "foveal.models.updown_caption:UpDownCaptioner",
    "fineformer": "foveal.models.fineformer:FineFormer",
}


def architecture(name: str) -> "type[Model[Any, Any]]":
    if name not in MODELS:
        raise InputError(f"there is no model named {name!r}; the models are {', '.join(MODELS)}")
    found: type[Model[Any, Any]] = resolve_name(MODELS[name])
    return found
