"""The facts and articles that a question may be answered from."""

import os
from dataclasses import dataclass
from typing import Literal

from foveal.disk import StrPath, empty_own, user_path
from foveal.errors import InputError
from foveal.knowledge.index.articles import ArticleIndex
from foveal.knowledge.index.facts import FactIndex
from foveal.knowledge.index.imports import imports_folder


@dataclass(frozen=True)
class Sources:
    facts: FactIndex | None = None
    articles: ArticleIndex | None = None

    @classmethod
    def open(cls, facts: StrPath | None = None, articles: StrPath | None = None) -> "Sources":
        """Import what is new or has changed."""
        return cls(
            None if facts is None else FactIndex(user_path(facts)),
            None if articles is None else ArticleIndex(user_path(articles)),
        )

    @classmethod
    def of_setting(cls, key: Literal["facts", "articles"], path: str) -> "Sources":
        """What a model's setting names, if anything. A run that training starts from has kept only the name."""
        if path and not os.path.exists(user_path(path)):
            raise InputError(f"{path}: no such file or folder; say where the {key} are with --set {key}=PATH")
        return cls.open(**{key: path or None})


def drop_imports() -> None:
    empty_own(imports_folder())
