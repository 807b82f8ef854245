"""`foveal search`, `foveal rank` and `foveal demo`."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from foveal.cli.shared import (
    NO_MATCH,
    Device,
    Json,
    MinScore,
    Model,
    NoUpdate,
    check_order,
    format_box,
    print_failures,
    print_notice,
    print_result,
    tab_separated,
)
from foveal.disk import user_path
from foveal.errors import FovealError, InputError

if TYPE_CHECKING:
    from foveal.boxes import Box
    from foveal.tasks.search.hits import Hit, Reason
    from foveal.tasks.search.scoring import PhraseMatch, RelationMatch

EXCERPT = 60  # characters
DEMO_QUERIES = ("cat", "a spoon", "flag", "a rocket on its launch pad", "Kaffeetasse", "giraffe")


def search(
    query: Annotated[
        str,
        typer.Argument(
            metavar="QUERY", help="What to look for, in quotes, in any language. With --like it may be left out."
        ),
    ],
    folder: Annotated[
        Path | None, typer.Argument(metavar="FOLDER", help="The folder to search, with its subfolders.")
    ] = None,
    k: Annotated[int, typer.Option("-k", metavar="N", help="How many results.")] = 10,
    everything: Annotated[bool, typer.Option("--all", help="Every match, in place of the best few.")] = False,
    like: Annotated[str | None, typer.Option(metavar="IMAGE[:BOX]", help="An example; BOX is x1,y1,x2,y2.")] = None,
    exclude: Annotated[
        list[str] | None, typer.Option("--not", metavar="TEXT", help="Leave out images that show this.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="DATE", help="From this day, month or year on.")] = None,
    until: Annotated[str | None, typer.Option(metavar="DATE", help="Up to the end of this day, month or year.")] = None,
    within: Annotated[Path | None, typer.Option(metavar="SUBFOLDER", help="Only the images under this.")] = None,
    no_words: Annotated[bool, typer.Option("--no-words", help="Ignore names, metadata and printed text.")] = False,
    min_score: MinScore = None,
    explain: Annotated[bool, typer.Option("--explain", help="Show what each score rests on.")] = False,
    no_update: NoUpdate = False,
    model: Model = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Find images by their pictures and their words, each with what matched."""
    if folder is not None:
        _preload_text_encoder(query, device)
    from foveal.store.view import days, subfolder
    from foveal.tasks.library import Library
    from foveal.tasks.search import SearchRequest

    if folder is None and like is None:
        raise InputError('give a query and a folder, as in: foveal search "red umbrella" ~/Pictures')
    if folder is not None:
        check_order(folder, query, "search QUERY FOLDER")
    text = None if folder is None else query  # with --like alone, the one argument is the folder
    count = None if everything else k
    example, box = _image_and_box(like) if like is not None else (None, None)
    # A bad request, subfolder or date is refused here, before any time goes on indexing.
    SearchRequest(text, count, example, box, exclude or (), min_score, model=model)
    library = Library(folder or query, device=device)
    subfolder(library.folder, within)
    days(since, until)
    if not no_update:
        print_failures(library.refresh().failed)
    hits = library.search(
        text,
        count,
        like=example,
        like_box=box,
        exclude=exclude or (),
        min_score=min_score,
        explain=explain,
        model=model,
        within=within,
        since=since,
        until=until,
        words=not no_words,
    )
    for hit in hits:
        print_result(hit, as_json, _line(hit))
    if not hits:
        print_notice("no match" if min_score == 0 else "no match (--min-score 0 shows the nearest images)")
        raise typer.Exit(NO_MATCH)


def rank(
    image: Annotated[Path, typer.Argument(help="The image.")],
    sentences: Annotated[list[str] | None, typer.Argument(help="The sentences to rank.")] = None,
    file: Annotated[Path | None, typer.Option(metavar="TXT", help="Further sentences, one on each line.")] = None,
    k: Annotated[int | None, typer.Option("-k", metavar="N", help="How many results. Default: all.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Show which phrase matched which box.")] = False,
    model: Model = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Rank sentences by how well they describe an image."""
    from foveal.data.sentences import read_sentences
    from foveal.tasks.search.rank import rank

    listed = [] if file is None else read_sentences(file)
    for found in rank(image, [*(sentences or ()), *listed], k, explain=explain, model=model, device=device):
        fields = [f"{found.score:.2f}", found.text, *map(_phrase, found.phrases), *map(_relation, found.relations)]
        print_result(found, as_json, tab_separated(fields))


def demo(
    query: Annotated[str | None, typer.Argument(help="A query of your own.")] = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Index and search a few sample photos."""
    from foveal.tasks.library import Library
    from foveal.tasks.maintenance import demo_folder

    library = Library(demo_folder(), device=device)
    library.update()
    for text in DEMO_QUERIES if query is None else [query]:
        print_notice(f'$ foveal search "{text}" {library.folder}')
        hits = library.search(text, k=3)
        for hit in hits:
            print_result(hit, as_json, _line(hit))
        if not hits:
            print_notice("no match")


def _preload_text_encoder(query: str, device: str | None) -> None:
    """The default encoder, which most folders use, loads on another core while the rest of search is imported."""
    from foveal.perception.extractor import get_extractor
    from foveal.perception.hub import without_downloads
    from foveal.perception.pipeline import Pipeline
    from foveal.perception.runtime.devices import resolve_device

    with suppress(FovealError), without_downloads():  # the search itself reports a fault
        get_extractor(Pipeline(), resolve_device(device)).text.preload_for(query)


def _image_and_box(text: str) -> "tuple[str, Box | None]":
    from foveal.boxes import parse_box
    from foveal.data.pictures import file_of

    if os.path.isfile(file_of(user_path(text))):
        return text, None
    path, colon, box = text.rpartition(":")
    if not (colon and os.path.isfile(file_of(user_path(path)))):
        raise InputError(f"--like: there is no file {text}")
    return path, parse_box(box)


def _line(hit: "Hit") -> str:
    fields = [f"{hit.score:.2f}", hit.image, format_box(hit.box), hit.label or "-"]
    if any(match.text for match in hit.matched):
        fields += map(_match, hit.matched)
    if hit.explanation:
        fields += [f"{name}={value:.3f}" for name, value in vars(hit.explanation).items() if isinstance(value, float)]
        fields += map(_phrase, hit.explanation.phrases)
        fields += map(_relation, hit.explanation.relations)
    return tab_separated(fields)


def _match(match: "Reason") -> str:
    """A long text is cut around the first word that matched."""
    if not match.text:
        return match.source
    text = " ".join(match.text.split())
    first_match = text.find(match.words[0]) if match.words else 0
    start = max(0, min(first_match - EXCERPT // 3, len(text) - EXCERPT))
    before = "…" if start > 0 else ""
    after = "…" if start + EXCERPT < len(text) else ""
    return f'{match.source}="{before}{text[start : start + EXCERPT]}{after}"'


def _relation(match: "RelationMatch") -> str:
    first, second = (
        f'"{match.subject}"={format_box(match.subject_box)}',
        f'"{match.object}"={format_box(match.object_box)}',
    )
    return f"{first} {match.predicate} {second} ({match.probability:.2f})"


def _phrase(match: "PhraseMatch") -> str:
    return f'"{match.phrase}"={format_box(match.box)}'
