"""Articles, from JSON Lines or from text and Markdown files."""

import logging
import os
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from foveal.data.folders import walk_images
from foveal.data.lines import MAX_LINE_BYTES, streamed_lines
from foveal.data.source import Record, Source, reading
from foveal.errors import InputError

if TYPE_CHECKING:
    from markdown_it.token import Token

log = logging.getLogger("foveal")

MARKDOWN = (".md", ".markdown")
SUFFIXES = frozenset({".txt", ".text", *MARKDOWN})
EXPECTED = "holds no articles; expected JSON Lines, or .txt and .md files"
MAX_DOCUMENT_BYTES = MAX_LINE_BYTES  # an article is as long in a file as in a line
LABELLED_WORDS = 8  # a paragraph this short, such as a bare name, says little without its heading
_JSON = (".json", ".jsonl", ".ndjson", ".gz")
_TEXT_KEYS = ("text", "contents", "content", "body")
_LIST_ITEM = re.compile(r"[-*\u2022] |\d+[.)] |[^:]{1,30}: ")
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?\n)---[ \t]*\n", re.DOTALL)


class Article(NamedTuple):
    title: str
    text: str  # one paragraph a line
    source: str  # its address, or its place in the user's files


def article_files(path: Path) -> list[tuple[str, os.stat_result]]:
    """The files that `read_articles` reads, each with its status."""
    with reading(path):
        return sorted(walk_images(path, SUFFIXES)) if path.is_dir() else [(str(path), path.stat())]


def read_articles(path: Path) -> Iterator[Article]:
    if path.is_dir():
        for name, _ in article_files(path):
            try:
                yield from _document(Path(name), os.path.relpath(name, path))
            except InputError as error:
                log.warning("skipped %s", error)
    elif path.suffix.lower() in SUFFIXES:
        yield from _document(path, path.name)
    else:
        for record in _records(Source(path)):
            key = next((key for key in _TEXT_KEYS if key in record.fields), None)
            if key is None:
                raise record.error(f"'text' is missing; found {list(record.fields)[:12]}")
            where = record.optional_name("url") or path.name + record.where.removeprefix(str(path))
            value = record.fields[key]
            text = _paragraphs(value) if isinstance(value, str) else "\n".join(record.texts(key))
            yield Article(record.optional_name("title") or "", text, where)


def _records(source: Source) -> Iterator[Record]:
    """JSON Lines are streamed, since a collection can be larger than memory."""
    with reading(source.path), source.path.open("rb") as file:
        first = file.readline(4096).decode("utf-8-sig", "ignore").strip()
    if first.startswith("[") or first == "{":  # one JSON document
        return source.records()
    if source.suffix not in _JSON and not first.startswith("{"):
        advice = "; a table goes with --facts" if source.suffix in (".csv", ".tsv") else ""
        raise InputError(f"{source.path}: {EXPECTED}{advice}")
    return (Record.of(source.at(line), source.parse_json(text, line)) for line, text in streamed_lines(source))


def _paragraphs(text: str) -> str:
    """Join lines that were only wrapped: those that end in the middle of a sentence, unless a list item follows."""
    lines = [" ".join(line.split()) for line in text.split("\n")]
    paragraphs: list[list[str]] = []
    for before, line in pairwise(["", *lines]):
        if not line:
            continue
        if before and before[-1] not in ".!?:" and not _LIST_ITEM.match(line):
            paragraphs[-1].append(line)
        else:
            paragraphs.append([line])
    return "\n".join(map(" ".join, paragraphs))


def _document(path: Path, where: str) -> Iterator[Article]:
    with reading(path):
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise InputError(f"{path}: is over the limit of {MAX_DOCUMENT_BYTES >> 20} MB for an article")
    text, title = Source(path).text, path.stem.replace("_", " ")
    if path.suffix.lower() in MARKDOWN:
        yield from _markdown(text, title, where)
    else:
        yield Article(title, _paragraphs(text), where)


def _markdown(text: str, title: str, where: str) -> Iterator[Article]:
    """Each top heading starts an article. Markup, code and addresses are dropped; a table's row becomes a line."""
    from markdown_it import MarkdownIt

    if front := _FRONT_MATTER.match(text):
        text = text[front.end() :]
        if named := re.search(r"^title:\s*(.+)", front[1], re.MULTILINE):
            title = named[1].strip("\"' ")
    tokens = MarkdownIt("commonmark").enable("table").parse(text.replace("\xa0", " "))
    lines: list[str] = []
    after_subheading = False
    for opening, token in pairwise(tokens):
        if token.type == "tr_open":
            lines.append("")
        if token.type != "inline":
            continue
        line = _plain_text(token)
        is_short_paragraph = opening.tag == "p" and opening.level == 0 and 0 < len(line.split()) <= LABELLED_WORDS
        if opening.tag == "h1":
            yield Article(title, "\n".join(lines), where)
            title, lines = line, []
        elif opening.tag in ("td", "th"):
            lines[-1] += f": {line}" if lines[-1] else line
        elif after_subheading and is_short_paragraph:
            lines[-1] = f"{lines[-1].rstrip(':')}: {line}"
        elif line:
            lines.append(line)
        after_subheading = bool(line) and opening.type == "heading_open" and opening.tag != "h1"
    yield Article(title, "\n".join(lines), where)


def _plain_text(inline: "Token") -> str:
    parts = [part for part in inline.children or () if part.type not in ("html_inline", "image")]
    text = "".join(" " if part.type.endswith("break") else part.content for part in parts)
    return " ".join(text.split())
