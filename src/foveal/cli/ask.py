"""`foveal ask`."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from foveal.cli.shared import (
    BAD_INPUT,
    NO_MATCH,
    Articles,
    Device,
    Examples,
    Facts,
    Json,
    ModelOrVlm,
    check_order,
    print_notice,
    print_result,
    printable,
)
from foveal.disk import user_path
from foveal.errors import ImageError, InputError

if TYPE_CHECKING:
    from foveal.answers import Answer


def ask(
    path: Annotated[Path, typer.Argument(help="An image, or a folder of them.")],
    question: Annotated[str, typer.Argument(help='Such as "how many chairs are there?".')],
    choice: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="A possible answer; repeat it.")] = None,
    facts: Facts = None,
    articles: Articles = None,
    entity: Annotated[
        list[str] | None, typer.Option(metavar="NAME[:BOX]", help="Who or what is in the image; may be repeated.")
    ] = None,
    examples: Examples = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a table: .csv or .jsonl.")] = None,
    draw: Annotated[Path | None, typer.Option(metavar="OUT.png", help="Draw the answer's evidence.")] = None,
    model: ModelOrVlm = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Answer a question about an image. Prints a score and the evidence, or for a folder a table."""
    from foveal.tasks import ask as api
    from foveal.tasks.ask.output import check_table, cite, write_table

    check_order(path, question, "ask PATH QUESTION")
    options: dict[str, Any] = {"choices": choice or (), "entities": entity or (), "model": model, "device": device}
    options |= {"facts": facts, "articles": articles, "examples": examples}
    if out:
        check_table(out)
    if user_path(path).is_dir():
        if draw:
            raise InputError("--draw takes one image, not a folder")
        return _tabulate(question, api.ask_folder(path, question, **options), out, as_json)
    answer = api.ask(path, question, draw=draw, **options)
    if out:
        write_table(out, question, [answer])
    ranked = answer.ranking if choice else answer.ranking[:1]
    lines = [f"{printable(candidate.text)}\t{candidate.score:.2f}" for candidate in ranked]
    lines += [f"  {printable(cite(item))}" for item in answer.evidence]
    if answer.text or as_json:
        print_result(answer, as_json, "\n".join(lines))
    if answer.note:
        print_notice(answer.note)
    if not answer.text:
        if not as_json:
            for line in lines:
                print_notice(line)
        raise typer.Exit(NO_MATCH)


def _tabulate(question: str, results: Iterable["Answer | ImageError"], out: Path | None, as_json: bool) -> None:
    from foveal.tasks.ask.output import csv_lines, table_row, write_table

    counts = dict.fromkeys(("answered", "without an answer", "skipped"), 0)

    def answers() -> Iterator["Answer"]:
        for result in results:
            if isinstance(result, ImageError):
                counts["skipped"] += 1
                print_notice(f"skipped {result}")
            else:
                counts["answered" if result.text else "without an answer"] += 1
                yield result

    if out:
        if write_table(out, question, answers()):
            print_notice(f"Saved in {out}")
    elif as_json:
        for answer in answers():
            print_result(answer, True, "")
    else:
        for line in csv_lines(table_row(question, answer, str(answer.path)) for answer in answers()):
            print_result(None, False, printable(line) if sys.stdout.isatty() else line)
    if out or counts["answered"] < sum(counts.values()):
        print_notice(", ".join(f"{count} {what}" for what, count in counts.items() if count))
    if not counts["answered"]:
        raise typer.Exit(NO_MATCH if counts["without an answer"] else BAD_INPUT)
