"""Progress bars on stderr. Notices go through the `foveal` logger."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
QUIET_SECONDS = 1.0
LOG_EVERY_SECONDS = 20.0
watchers: list[Callable[[str, int, int | None], None]] = []  # each is told a bar's description, count and total


@contextmanager
def progress(description: str, total: int | None, shown: bool = True) -> Iterator[Callable[[int], None]]:
    """Yield a function that counts finished items. Work that ends within a second shows nothing."""
    from tqdm import tqdm

    terminal = sys.stderr.isatty()
    with tqdm(
        desc=description,
        total=total,
        disable=not shown,
        delay=QUIET_SECONDS,
        mininterval=0.1 if terminal else LOG_EVERY_SECONDS,
        maxinterval=LOG_EVERY_SECONDS,
        leave=not terminal,
        dynamic_ncols=True,
    ) as bar:
        count = 0

        def advance(finished: int) -> None:
            nonlocal count
            count += finished
            bar.update(finished)
            for watcher in watchers:
                watcher(description, count, total)

        advance(0)
        yield advance


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Iterate with a bar that shows the rate and the time left."""
    with progress(description, len(items) if isinstance(items, Sized) else total) as advance:
        for item in items:
            yield item
            advance(1)
