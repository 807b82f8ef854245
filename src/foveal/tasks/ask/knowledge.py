"""Answers from the user's own facts and articles, with what supports them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from foveal.answers import Answer
from foveal.boxes import check_box, to_box
from foveal.data.rows import NamedEntity
from foveal.data.source import brief
from foveal.disk import StrPath, user_path
from foveal.errors import InputError
from foveal.knowledge.entities import EntityLike, Examples, as_named
from foveal.knowledge.index import Sources
from foveal.knowledge.retrieval.articles import ArticleReader
from foveal.knowledge.retrieval.chains import ChainSearch
from foveal.knowledge.retrieval.qa import KnowledgeQA
from foveal.knowledge.retrieval.question import tokenize
from foveal.knowledge.retrieval.vectors import TextVectors
from foveal.perception.image import ImageSource, read_image
from foveal.perception.runtime.devices import resolve_device
from foveal.store.features import get_feature_store
from foveal.text.words import folded, holds, singular

MAX_WORDS = 60
MAX_ENTITIES = 20


class Knowledge:
    def __init__(
        self,
        facts: StrPath | None = None,
        articles: StrPath | None = None,
        examples: StrPath | None = None,
        device: str | None = None,
    ) -> None:
        self.device = resolve_device(device)
        self.sources = sources = Sources.open(facts, articles)
        vectors = TextVectors(self.device)
        self.facts = ChainSearch(sources.facts, vectors) if sources.facts else None
        self.articles = ArticleReader(sources.articles, vectors) if sources.articles else None
        self.examples = None if examples is None else Examples(user_path(examples), get_feature_store(self.device))

    def entities(self, image: ImageSource, named: Sequence[EntityLike] = ()) -> tuple[NamedEntity, ...]:
        """The user's entities, with their boxes checked, and then those that the examples match."""
        given = list(dict.fromkeys(map(as_named, named)))
        if len(given) > MAX_ENTITIES:
            raise InputError(f"{len(given)} entities are over the limit of {MAX_ENTITIES}")
        size_wh = read_image(image, 1).size_wh
        given = [NamedEntity(entity.name, entity.box and to_box(check_box(entity.box, size_wh))) for entity in given]
        matched = self.examples.match(image) if self.examples else []
        return (*given, *(entity for entity in matched if all(entity.name != other.name for other in given)))

    def answer(
        self,
        image: ImageSource,
        question: str,
        entities: Sequence[EntityLike] = (),
        choices: Sequence[str] = (),
        *,
        look: Callable[[], Answer],
    ) -> Answer:
        """`look` gives the answer from the picture alone, which stands in only where there are just articles."""
        tokens = tokenize(question)
        if not 0 < len(tokens) <= MAX_WORDS:
            raise InputError(f"a question for facts or articles has 1 to {MAX_WORDS} words; got {len(tokens)}")
        qa = KnowledgeQA(self.facts, self.articles, self.device, image, tokens, self.entities(image, entities))
        answer = _chosen(qa.answer(), choices)
        if answer.text or self.facts or self.examples or entities:
            return answer
        seen = look()
        advice = "no article supports an answer; --entity names the subject"
        return replace(seen, note=f"{advice}. {seen.note or 'This one is from the picture alone'}")


def _chosen(answer: Answer, choices: Sequence[str]) -> Answer:
    """Rank choices by whether the supported answer names them."""
    if not choices or not answer.text:
        return answer

    def fit(choice: str) -> float:
        if singular(folded(choice)) == singular(folded(answer.text)):
            return answer.score
        return 0.9 * answer.score if holds(answer.text, choice) or holds(choice, answer.text) else 0.0

    if not any(map(fit, choices)):
        return Answer.none(
            f"nothing supports any of the choices; the sources say {brief(answer.text)}", answer.evidence
        )
    return Answer.best_of(((choice, fit(choice)) for choice in choices), answer.evidence, keep=None)
