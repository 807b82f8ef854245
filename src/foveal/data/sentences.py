"""A list of sentences to rank."""

from foveal.data.source import Record, Source, tidy
from foveal.disk import StrPath
from foveal.errors import InputError


def read_sentences(path: StrPath) -> list[str]:
    """A text file with one on each line, or a JSON list of them."""
    source = Source(path)
    if source.suffix == ".json":
        return list(Record(str(source.path), {"the file": source.parse_json(source.text)}).texts("the file"))
    if source.suffix in (".csv", ".tsv", ".jsonl"):
        raise InputError(f"{source.path}: expected plain UTF-8 text with one sentence on each line, or a .json list")
    return [tidy(line) for _, line in source.lines()]
