"""Answers as lines of evidence, as a drawing, and as a table."""

import csv
import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from foveal.answers import Answer, Evidence, Question
from foveal.data.export import harmless
from foveal.data.write import to_json
from foveal.disk import StrPath, replacing
from foveal.tasks.draw import PALETTE, Mark, draw_boxes, save_drawing
from foveal.tasks.outputs import output_path

COLUMNS = ("image", "question", "answer", "score", "evidence", "source")
TABLES = (".csv", ".jsonl")


def cite(evidence: Evidence) -> str:
    """One line, such as "region: chair at 10,20,110,240 (0.98)"."""
    box = f" at {','.join(f'{value:.0f}' for value in evidence.box)}" if evidence.box else ""
    score = "" if evidence.score is None else f" ({evidence.score:.2f})"
    return f"{evidence.kind}: {evidence.text}{box}{score}" + (f" [{evidence.source}]" if evidence.source else "")


def draw_answer(question: Question, answer: Answer, out: StrPath) -> None:
    """The picture with the evidence that has a place in it boxed, and the rest written beneath."""
    marks = [
        Mark(item.box, item.text + ("" if item.score is None else f" {item.score:.2f}"), PALETTE[place % len(PALETTE)])
        for place, item in enumerate(answer.evidence)
        if item.box
    ]
    notes = [question.text, f"{answer.text} ({answer.score:.2f})" if answer.text else answer.note or ""]
    notes += [cite(item) for item in answer.evidence if not item.box and item.kind != "image"]
    save_drawing(draw_boxes(question.image, marks, notes), out)


def table_row(question: str, answer: Answer, image: str) -> dict[str, Any]:
    """A row of labelled data, which training and scoring can read."""
    values = image, question, answer.text, answer.score, answer.evidence, "model-labelled"
    return dict(zip(COLUMNS, values, strict=True))


def csv_lines(rows: Iterable[dict[str, Any]]) -> Iterator[str]:
    """The header and then each row, without line ends."""
    yield ",".join(COLUMNS)
    for row in rows:
        cells = row | {key: harmless(row[key]) for key in ("question", "answer")}
        cells |= {"image": harmless(row["image"], "./"), "evidence": "; ".join(map(cite, row["evidence"]))}
        csv.writer(line := io.StringIO()).writerow(cells.values())
        yield line.getvalue().removesuffix("\r\n")


def check_table(out: StrPath) -> Path:
    return output_path(out, "a table", TABLES, new=True)


def write_table(out: StrPath, question: str, answers: Iterable[Answer]) -> int:
    """Write the answers about image files, with paths relative to the table. Returns how many; none makes no file."""
    from foveal.data.predictions import relative_name

    path = check_table(out)
    folder, as_csv = path.parent.resolve(), path.suffix.lower() == ".csv"
    rows = [
        table_row(question, one, relative_name(one.path.parent.resolve() / one.path.name, folder))
        for one in answers
        if one.path
    ]
    if rows:
        text = "".join(f"{line}\n" for line in (csv_lines(rows) if as_csv else map(to_json, rows)))
        with replacing(check_table(out)) as temporary:
            # Without the byte order mark, Excel takes UTF-8 for the local code page.
            temporary.write_bytes(text.encode("utf-8-sig" if as_csv else "ascii", "surrogateescape"))
    return len(rows)
