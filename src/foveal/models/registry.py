"""Every trainable architecture. A new model is one file and one line here."""

from difflib import get_close_matches
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from foveal.errors import InputError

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
    "densecap": "foveal.models.detection.densecap:DenseCap",
    "vilbert": "foveal.models.vilbert.model:Vilbert",
    "advise": "foveal.models.advise.model:Advise",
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
