"""Finding a model's class by its name: one of Foveal's in the table, or a user's own."""

import os
import re
import sys
from difflib import get_close_matches
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from foveal.errors import InputError, ModelError

if TYPE_CHECKING:
    from foveal.models.base import Model

MODELS = {
    "mattnet": "foveal.models.grounding.mattnet:MAttNet",
    "updown-caption": "foveal.models.captioning.updown:UpDownCaptioner",
    "fineformer": "foveal.models.captioning.fineformer:FineFormer",
    "two-branch": "foveal.models.retrieval.two_branch:TwoBranch",
    "masked-attention": "foveal.models.retrieval.masked_attention:MaskedAttention",
    "similarity-transformer": "foveal.models.retrieval.similarity_transformer:SimilarityTransformer",
    "relation-aware": "foveal.models.retrieval.relation_aware:RelationAware",
    "updown-vqa": "foveal.models.vqa.updown:UpDownVqa",
    "answer-embedding": "foveal.models.vqa.answer_embedding:AnswerEmbedding",
    "mutan": "foveal.models.vqa.mutan:Mutan",
    "articlenet": "foveal.models.vqa.articlenet:ArticleNet",
    "memory-network": "foveal.models.vqa.memory_network:MemoryNetwork",
    "faster-rcnn": "foveal.models.detection.faster_rcnn:FasterRcnn",
    "few-shot": "foveal.models.detection.few_shot:FewShot",
    "densecap": "foveal.models.detection.densecap:DenseCap",
    "vilbert": "foveal.models.vilbert.model:Vilbert",
    "advise": "foveal.models.advise.model:Advise",
}
CLASS_PATH = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*")
USER_MODELS = "FOVEAL_MODELS"  # the environment variable that lists the classes that a run may import
# The checkpoints that the `small` presets start from, with their revisions, which `foveal download` fetches too.
RESNET18 = "timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"
SMALL_BERT = "sentence-transformers/all-MiniLM-L6-v2"
STARTING_WEIGHTS: tuple[tuple[str, str | None], ...] = (RESNET18, (SMALL_BERT, None))


def check_name(name: str) -> None:
    """This is quick, where `architecture` imports torch."""
    if name not in MODELS and not CLASS_PATH.fullmatch(str(name)):
        close = get_close_matches(str(name).lower(), MODELS, n=1)
        hint = f" (did you mean {close[0]}?)" if close else ""
        raise InputError(
            f"there is no model named {name!r}{hint}; the models are {', '.join(MODELS)}, "
            "and your own as package.module:Class"
        )


def architecture(name: str) -> "type[Model[Any, Any]]":
    """The class that the user names: a model of the table, or their own, which this imports."""
    check_name(name)
    if name in MODELS:
        return _checked(name, resolve_name(MODELS[name]))
    if os.getcwd() not in sys.path:  # an installed command does not look there, as `python -m` does
        sys.path.append(os.getcwd())
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise InputError(f"{name}: cannot be imported: {error}") from error
    return _checked(name, found)


def stored_architecture(name: str) -> "type[Model[Any, Any]]":
    """The class that a run names. A run may come from anyone, so its word alone never imports a module."""
    if name in MODELS or name in os.environ.get(USER_MODELS, "").replace(",", " ").split():
        return architecture(name)
    check_name(name)
    module, _, class_name = name.partition(":")
    # The module's own namespace is read, because an attribute of a lazy module would import another.
    namespace = getattr(sys.modules.get(module), "__dict__", {})
    if (found := namespace.get(class_name)) is None:
        raise ModelError(
            f"this run needs the class {name}, and Foveal imports no code on a run's word; "
            f"if you trust that code, set {USER_MODELS}={name}, or in Python import it first"
        )
    return _checked(name, found)


def _checked(name: str, found: object) -> "type[Model[Any, Any]]":
    from foveal.models.base import Model

    if not (isinstance(found, type) and issubclass(found, Model)):
        raise InputError(f"{name}: is not a subclass of foveal.models.base.Model")
    missing = {member for member in ("task", "reads", "metric", "presets") if not hasattr(found, member)}
    if missing := missing | found.__abstractmethods__:
        raise InputError(f"{name}: does not define {', '.join(sorted(missing))}")
    if "small" not in found.presets:
        raise InputError(f"{name}: needs a preset named small, which is the default")
    return found
