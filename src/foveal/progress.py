"""Progress on stderr: a bar on a terminal, and elsewhere a line now and then."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

T = TypeVar("T")
Display = Callable[[int], object]  # is told how many items are finished
Watcher = Callable[[str, int, int | None], None]  # is told a bar's description, count and total
LOG_EVERY_SECONDS = 20.0
_BAR = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed} gone, {remaining} left]"
watchers: list[Watcher] = []


@contextmanager
def progress(description: str, total: int | None, shown: bool = True) -> Iterator[Callable[[int], None]]:
    """Yield a function that counts finished items."""
    count = 0
    display = _bar if sys.stderr.isatty() else _lines
    with display(description, total) if shown else nullcontext() as show:

        def advance(finished: int) -> None:
            nonlocal count
            count += finished
            if show:
                show(count)
            for watcher in watchers:
                watcher(description, count, total)

        advance(0)
        yield advance


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Iterate, and show the progress."""
    with progress(description, len(items) if isinstance(items, Sized) else total) as advance:
        for item in items:
            yield item
            advance(1)


def above_bars() -> AbstractContextManager[object]:
    """What the block prints does not land on a bar's line."""
    tqdm = sys.modules.get("tqdm")  # until it is imported, there is no bar
    return tqdm.tqdm.external_write_mode() if tqdm and sys.stderr.isatty() else nullcontext()


@contextmanager
def _bar(description: str, total: int | None) -> Iterator[Display]:
    from tqdm import tqdm

    with tqdm(
        desc=description, total=total, leave=False, dynamic_ncols=True, bar_format=_BAR if total else None
    ) as bar:
        yield lambda count: bar.update(count - bar.n)


@contextmanager
def _lines(description: str, total: int | None) -> Iterator[Display]:
    last = time.monotonic()

    def show(count: int) -> None:
        nonlocal last
        if time.monotonic() - last >= LOG_EVERY_SECONDS:
            last = time.monotonic()
            print(f"{description}: {count:,}" + (f" of {total:,}" if total else ""), file=sys.stderr, flush=True)

    yield show
