"""The manual's pages, read as Markdown."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


@dataclass
class Block:
    language: str
    text: str
    file: str | None = None  # the name that follows the language, if the block shows a file
    shown: str = ""  # the output that the page shows for it


class Page:
    def __init__(self, path):
        self.path, self.name = path, path.relative_to(ROOT).as_posix()
        self.text = path.read_text(encoding="utf-8")

    @cached_property
    def tokens(self):
        return MarkdownIt("commonmark").enable("table").parse(self.text)

    def inline(self, *types):
        return [child for token in self.tokens for child in token.children or () if child.type in types]

    @property
    def spans(self):
        """What stands between backticks."""
        return [span.content for span in self.inline("code_inline")]

    @property
    def links(self):
        return [link.attrs.get("href") or link.attrs["src"] for link in self.inline("link_open", "image")]

    @property
    def anchors(self):
        """As GitHub names the headings."""
        titles = [self.tokens[at + 1].content for at, token in enumerate(self.tokens) if token.type == "heading_open"]
        return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}

    @property
    def blocks(self):
        blocks = []
        for token in self.tokens:
            if token.type == "fence" and token.info == "text":
                blocks[-1].shown = token.content
            elif token.type == "fence":
                language, _, file = token.info.partition(" ")
                blocks.append(Block(language, token.content, file or None))
        return blocks


def commands(script):
    """The simple commands of a shell script, without its comments."""
    lines = [re.sub(r"\s+# .*", "", line) for line in script.replace("\\\n", " ").splitlines()]
    return [command for line in lines for command in line.split(" && ") if command.strip()]


def shows(shown, printed):
    """Whether the shown lines were printed in that order. "…" is any text, and scores and boxes may differ."""
    patterns = []
    for line in shown.splitlines():
        parts = re.split(r"(…|\s+|[-+]?\d+\.\d+|\d+,\d+,\d+,\d+)", line.strip())
        loose = [".*" if part == "…" else r"\s*" if part.isspace() else r"[-+\d.,]+" for part in parts[1::2]]
        exact = map(re.escape, parts[::2])
        patterns.append(r"^\s*" + "".join(map(str.__add__, exact, [*loose, "$"])))
    return re.search(r"(?s:.*)".join(patterns), printed, re.MULTILINE) is not None


MANUAL = [Page(path) for path in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))]
CHANGELOG = Page(ROOT / "CHANGELOG.md")
CARDS = [Page(path) for path in sorted((ROOT / "src").rglob("*.md"))]
[TABLE] = [page for page in MANUAL if page.name == "docs/models.md"]
