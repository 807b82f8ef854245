"""A trained model's words and their ids."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

PAD, START, END, UNKNOWN = range(4)
_SPECIAL = ("<pad>", "<start>", "<end>", "<unknown>")


def commonest(items: Iterable[str], min_count: int = 1, limit: int | None = None) -> tuple[str, ...]:
    """The distinct items, commonest first. Ties go by spelling, so the order of the data does not matter."""
    counts = Counter(items)
    ranked = sorted((item for item, count in counts.items() if count >= min_count), key=lambda i: (-counts[i], i))
    return tuple(ranked[:limit])


@dataclass(frozen=True)
class Vocabulary:
    """Words and their ids, which follow the four special ids."""

    words: tuple[str, ...] = ()

    @classmethod
    def build(cls, sentences: Iterable[Sequence[str]], min_count: int = 1, limit: int | None = None) -> "Vocabulary":
        return cls(commonest((word for sentence in sentences for word in sentence), min_count, limit))

    def __len__(self) -> int:
        return len(_SPECIAL) + len(self.words)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words, len(_SPECIAL))}

    def encode(self, words: Iterable[str]) -> list[int]:
        """One id for each word, with no start or end id added."""
        return [self._ids.get(word, UNKNOWN) for word in words]

    def word(self, index: int) -> str:
        return _SPECIAL[index] if index < len(_SPECIAL) else self.words[index - len(_SPECIAL)]

    def decode(self, ids: Iterable[int]) -> list[str]:
        """The words before the first end id, without padding or the start id."""
        return [self.word(index) for index in takewhile(END.__ne__, ids) if index not in (PAD, START)]
