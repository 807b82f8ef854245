"""What a search is asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from foveal.boxes import Box
from foveal.disk import StrPath
from foveal.errors import InputError, check_min_score
from foveal.perception.image import ImageSource
from foveal.perception.text import clean_text
from foveal.tasks.arguments import check_k
from foveal.tasks.search.trained import search_run
from foveal.text.query import ParsedQuery, parse_query

MAX_NEGATED = 20  # each costs a pass of the text encoder


@dataclass(frozen=True)
class SearchRequest:
    """The arguments of `Library.search`. Making one refuses a bad search, before any work is done for it."""

    query: str | None = None
    k: int | None = 10
    like: ImageSource | None = None
    like_box: Box | None = None
    exclude: str | Sequence[str] = ()
    min_score: float | None = None
    explain: bool = False
    model: StrPath | None = None
    words: bool = True

    def __post_init__(self) -> None:
        if self.query is None and self.like is None:
            raise InputError("give a text or an example image to search for")
        if self.like_box is not None and self.like is None:
            raise InputError("like_box needs the image that it lies in, as `like`")
        if self.k is not None:
            check_k(self.k)
        check_min_score(self.min_score or 0)
        if self.query is not None:
            clean_text(self.query)
            if not (self.parsed.text or self.parsed.negated):
                raise InputError("the text is empty")
            if len(self.parsed.negated) > MAX_NEGATED:
                raise InputError(f"a query may negate at most {MAX_NEGATED} things; got {len(self.parsed.negated)}")
        for text in self.unwanted:
            clean_text(text)
        if self.model is not None:
            if not self.parsed.text:
                raise InputError("a model matches a text with images, so give a text to search for")
            search_run(self.model)

    @cached_property
    def parsed(self) -> ParsedQuery:
        return parse_query(self.query or "")

    @cached_property
    def unwanted(self) -> tuple[str, ...]:
        """What `exclude` names, and what the query negates."""
        excluded = [self.exclude] if isinstance(self.exclude, str) else self.exclude
        return (*excluded, *self.parsed.negated)
