"""VQA accuracy, in all and by answer type, with the protocol that it was scored by."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from foveal.data.formats.vqa import A_OKVQA, OK_VQA
from foveal.data.predictions import predicted_answers, write_predictions
from foveal.data.rows import QuestionRow
from foveal.errors import ImageError, InputError
from foveal.evaluation.request import LEFT_OUT, Report, Request
from foveal.metrics import vqa
from foveal.metrics.bootstrap import Estimate
from foveal.perception.vlm.prompts import ANSWER_PROMPTS
from foveal.tasks.ask import Asker
from foveal.tasks.ask.vlm import Question

MODEL_OPTIONS = ("plain", "facts", "articles", "examples")
OWN_PROTOCOLS: dict[str | None, vqa.Protocol] = {OK_VQA: "stemmed", A_OKVQA: "a-okvqa"}


@dataclass(frozen=True)
class Options:
    protocol: Literal["auto", "official", "normalised", "stemmed", "a-okvqa"] = "auto"
    choices: bool = False
    plain: bool = False
    facts: str = ""
    articles: str = ""
    examples: str = ""


def score(request: Request, options: Options) -> Report:
    rows = request.rows(QuestionRow)
    by_choice = options.choices or all(row.choices and len(row.answers) <= 1 for row in rows)
    if by_choice and not (rows := [row for row in rows if row.choices]):
        raise InputError("choices=true needs rows with 'choices', and this data has none")
    scored = [index for index, row in enumerate(rows) if row.answers]
    seen: set[int] = set()
    if request.predictions is not None:
        texts = predicted_answers(request.predictions, rows, by_choice)
    else:
        facts, articles, examples = (path or None for path in (options.facts, options.articles, options.examples))
        asker = Asker(request.model, request.device, facts, articles, examples, plain=options.plain)
        if asker.vlm in ANSWER_PROMPTS.vectors and not options.plain:
            seen = request.seen_in_training(rows, scored, ANSWER_PROMPTS.images)
        texts = _answers(asker, rows, by_choice)
    if request.save is not None:
        write_predictions(request.save, rows, [{"answer": text} for text in texts])
    if not (kept := [(texts[index], rows[index]) for index in scored if index not in seen]):
        return {"questions": len(rows), **request.unscored("no question has an answer")}
    return {"questions": len(kept), **({LEFT_OUT: len(seen)} if seen else {}), **_report(kept, options, by_choice)}


def _answers(asker: Asker, rows: Sequence[QuestionRow], by_choice: bool) -> list[str]:
    """An image's questions go together, so that it is read once."""
    order = sorted(range(len(rows)), key=lambda index: rows[index].image)
    texts = [""] * len(rows)
    for index, answer in zip(order, asker.answers([Question.of(rows[at], by_choice) for at in order]), strict=True):
        if isinstance(answer, ImageError):
            raise answer
        texts[index] = answer.text
    return texts


def _report(answered: Sequence[tuple[str, QuestionRow]], options: Options, by_choice: bool) -> Report:
    rows = [row for _, row in answered]
    protocol = OWN_PROTOCOLS.get(rows[0].source, "official") if options.protocol == "auto" else options.protocol

    def scores_by(protocol: vqa.Protocol) -> list[float]:
        return [
            float(text == row.choices[row.correct])
            if by_choice and row.correct is not None
            else vqa.accuracy(text, row.answers, protocol)
            for text, row in answered
        ]

    scores, by_type = scores_by(protocol), defaultdict(list)
    for row, value in zip(rows, scores, strict=True):
        by_type[f"accuracy {row.type or vqa.answer_type(row.answers)}"].append(value)
    parts = dict(sorted(by_type.items()))
    if protocol == "official" and (lenient := scores_by("normalised")) != scores:
        parts["accuracy if always normalised"] = lenient
    report: Report = {"accuracy": Estimate.percent([row.image for row in rows], scores)}
    report |= {name: 100 * fmean(values) for name, values in parts.items()}
    if unanswered := sum(not text for text, _ in answered):
        report["unanswered"] = unanswered
    by_choices = "multiple choice: the share of questions with the right choice"
    return report | {"protocol": by_choices if by_choice else _about(protocol, rows)}


def _about(protocol: vqa.Protocol, rows: Sequence[QuestionRow]) -> str:
    few = sum(len(row.answers) < vqa.FEWEST_ANNOTATORS for row in rows)
    if few == len(rows):
        return "exact match with any answer, once normalised" + (" and Porter-stemmed" if protocol == "stemmed" else "")
    parts = [f"{protocol}: {vqa.PROTOCOLS[protocol]}"]
    if few:
        parts.append(f"exact match for {few} with under four answers")
    if any((row.source, row.type) == (A_OKVQA, "difficult") for row in rows):
        parts.append("A-OKVQA's own figure is 'accuracy direct', without the difficult rows")
    return "; ".join(parts)
