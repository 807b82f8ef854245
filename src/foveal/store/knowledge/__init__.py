"""The facts and articles that a question may be answered from."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from foveal.disk import StrPath
from foveal.store.knowledge.articles import ArticleIndex
from foveal.store.knowledge.facts import FactIndex
from foveal.store.knowledge.imports import imports_folder


@dataclass(frozen=True)
class Sources:
    facts: FactIndex | None = None
    articles: ArticleIndex | None = None

    @classmethod
    def open(cls, facts: StrPath | None = None, articles: StrPath | None = None) -> "Sources":
        """Import what is new or has changed."""
        return cls(
            None if facts is None else FactIndex(Path(facts).expanduser()),
            None if articles is None else ArticleIndex(Path(articles).expanduser()),
        )


def drop_imports() -> None:
    shutil.rmtree(imports_folder(), ignore_errors=True)
