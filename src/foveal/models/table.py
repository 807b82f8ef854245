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
# The checkpoints that the `small` presets start from, with their revisions, which `foveal download` fetches too.
RESNET18 = "timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"
SMALL_BERT = "sentence-transformers/all-MiniLM-L6-v2"
STARTING_WEIGHTS: tuple[tuple[str, str | None], ...] = (RESNET18, (SMALL_BERT, None))


def check_name(name: str) -> None:
    """This is quick, where `architecture` imports torch."""
    if name not in MODELS:
        hint = "".join(f" (did you mean {close}?)" for close in get_close_matches(str(name).lower(), MODELS, n=1))
        raise InputError(f"there is no model named {name!r}{hint}; the models are {', '.join(MODELS)}")


def architecture(name: str) -> "type[Model[Any, Any]]":
    check_name(name)
    found: type[Model[Any, Any]] = resolve_name(MODELS[name])
    return found
