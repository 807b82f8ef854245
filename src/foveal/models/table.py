"""Every trainable architecture. A new model is one file and one line here."""

from difflib import get_close_matches
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from foveal.errors import InputError

if TYPE_CHECKING:
    from foveal.models.contract import Model

MODELS = {
    "mattnet": "foveal.models.mattnet:MAttNet",
    "updown-caption": "foveal.models.updown_caption:UpDownCaptioner",
    "fineformer": "foveal.models.fineformer:FineFormer",
    "two-branch": "foveal.models.two_branch:TwoBranch",
    "masked-attention": "foveal.models.masked_attention:MaskedAttention",
    "similarity-transformer": "foveal.models.similarity_transformer:SimilarityTransformer",
    "relation-aware": "foveal.models.relation_aware:RelationAware",
    "updown-vqa": "foveal.models.updown_vqa:UpDownVqa",
    "answer-embedding": "foveal.models.answer_embedding:AnswerEmbedding",
    "mutan": "foveal.models.mutan:Mutan",
    "articlenet": "foveal.models.articlenet:ArticleNet",
    "memory-network": "foveal.models.memory_network:MemoryNetwork",
    "faster-rcnn": "foveal.models.faster_rcnn:FasterRcnn",
    "densecap": "foveal.models.densecap:DenseCap",
    "vilbert": "foveal.models.vilbert:Vilbert",
    "advise": "foveal.models.advise:Advise",
}


def check_name(name: str) -> None:
    """This is quick, where `architecture` imports torch."""
    if name not in MODELS:
        hint = "".join(f" (did you mean {close}?)" for close in get_close_matches(str(name).lower(), MODELS, n=1))
        raise InputError(f"there is no model named {name!r}{hint}; the models are {', '.join(MODELS)}")


def architecture(name: str) -> "type[Model[Any, Any]]":
    check_name(name)
    found: type[Model[Any, Any]] = resolve_name(MODELS[name])
    return found
