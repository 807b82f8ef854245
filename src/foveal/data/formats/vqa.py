"""Question answering data sets as they are published: VQA v2, OK-VQA, A-OKVQA and KVQA."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from foveal.data.source import Record, Source, brief
from foveal.errors import InputError

OK_VQA, A_OKVQA, KVQA = "OK-VQA", "A-OKVQA", "KVQA"
KVQA_SPLITS = {"1": "train", "2": "val", "3": "test"}
_PART_OF_NAME = re.compile(r"openended_|questions|annotations")


def _holds(source: Source, key: str) -> bool:
    """Whether the file is one object with a list of things that have a question id."""
    items = source.document.fields.get(key)
    return isinstance(items, list) and any(isinstance(item, dict) and "question_id" in item for item in items[:1])


def _partner(source: Source, key: str) -> Source | None:
    """The file beside this one whose name differs only as those of questions and annotations do."""

    def stem(path: Path) -> str:
        return _PART_OF_NAME.sub("", path.name.lower())

    alike = [Source(path) for path in sorted(source.path.parent.iterdir()) if stem(path) == stem(source.path)]
    found = [other for other in alike if other.path.name != source.path.name and _holds(other, key)]
    if len(found) > 1:
        raise InputError(f"{source.path}: its {key} could be {found[0].path.name} or {found[1].path.name}")
    return found[0] if found else None


def _coco_name(record: Record, subset: str | None = None) -> dict[str, str]:
    number = record.name("image_id")
    prefix = f"COCO_{subset.replace('-dev', '')}_" if subset else ""  # test-dev2015 has test2015's images
    return {"image": f"{prefix}{number:0>12}.jpg", "image_id": number}


def is_vqa(source: Source) -> bool:
    return _holds(source, "questions") or _holds(source, "annotations")


def read_vqa(source: Source) -> Iterator[Record]:
    """Either of the two files leads to the other. A test set has questions alone."""
    asking, answering = (
        source if _holds(source, key) else _partner(source, key) for key in ("questions", "annotations")
    )
    if asking is None:
        raise InputError(f"{source.path}: holds annotations; put the questions file beside it, under its own name")
    annotations = answering.document.by_id("annotations", "question_id") if answering else {}
    categories = answering.document.fields.get("question_types") if answering else None
    subset = asking.document.optional_name("data_subtype")
    for name, question in asking.document.by_id("questions", "question_id").items():
        fields: dict[str, Any] = {**question.fields, **_coco_name(question, subset)}
        if answering:
            if name not in annotations:
                raise question.error(f"the question {brief(name)} is not among those of {answering.path.name}")
            fields |= _answers(annotations[name], question, categories if isinstance(categories, dict) else {})
        yield Record(question.where, fields)


def _answers(annotation: Record, question: Record, categories: dict[str, Any]) -> dict[str, Any]:
    """OK-VQA's answers have a raw form too, and its types are keys, such as "four", to the file's `categories`."""
    if annotation.has("image_id") and annotation.name("image_id") != question.name("image_id"):
        raise annotation.error("is about another image than the question with its id; the two files do not match")
    answers = annotation.each("answers", "answer")
    if answers and "raw_answer" in annotation.value("answers")[0]:
        kind = annotation.optional_name("question_type") or ""
        return {"answers": answers, "type": categories.get(kind, kind), "source": OK_VQA}
    return {"answers": answers, "type": annotation.optional_name("answer_type")}


def is_aokvqa(source: Source) -> bool:
    keys = source.first_item.keys()
    if keys & {"correct_choice_idx", "direct_answers", "difficult_direct_answer"}:
        return "question" in keys and not keys & {"answers", "correct"}
    return source.is_list and keys >= {"image_id", "question_id", "question", "choices"} and "image" not in keys


def read_aokvqa(source: Source) -> Iterator[Record]:
    """Copies of it, such as LAVIS's, add each image's path."""
    for row in source.records():
        answers = row.items("direct_answers") if row.has("direct_answers") else None
        labels = {"answers": answers, "correct": row.fields.get("correct_choice_idx")}
        kind = "difficult" if row.fields.get("difficult_direct_answer") else "direct"
        image = {} if isinstance(row.fields.get("image"), str) else _coco_name(row)
        yield Record(row.where, {**row.fields, **image, **labels, "type": kind, "source": A_OKVQA})


def is_kvqa(source: Source) -> bool:
    first = next(iter(source.document.fields.values()), None)
    return isinstance(first, dict) and "imgPath" in first and "Questions" in first


def read_kvqa(source: Source) -> Iterator[Record]:
    """Splits are the first fold's. A paraphrase is a row of its own, in a split such as `test-paraphrased`."""
    for name, item in source.document.fields.items():
        image = Record.of(f"{source.path}, image {brief(name)}", item)
        questions, answers = image.items("Questions"), image.items("Answers")
        paraphrases = image.items("ParaQuestions") if image.has("ParaQuestions") else []
        if len(answers) != len(questions) or len(paraphrases) not in (0, len(questions)):
            raise image.error(f"has {len(questions)} questions, {len(paraphrases)} paraphrases, {len(answers)} answers")
        tags = image.items("Type of Question") if image.has("Type of Question") else []
        if len(tags) != len(questions):  # some lists lack an entry in the middle, so the later ones are out of step
            tags = [None] * len(questions)
        folds = image.items("split") if image.has("split") else []
        fold = Record(image.where, {"split": folds[0]}).name("split") if folds else None
        if fold not in (None, *KVQA_SPLITS):
            raise image.error(f"a split is 1, 2 or 3; got {brief(fold)}")
        shared = {"image": image.name("imgPath"), "image_id": name, "entities": image.texts("NamedEntities")}
        for ending, texts in (("", questions), ("-paraphrased", paraphrases)):
            for place, text in enumerate(texts):
                kinds = Record(image.where, {"Type of Question": tags[place]})
                fields = {
                    "question": text,
                    "answer": answers[place],
                    "question_id": f"{name}-{place}{ending}",
                    "type": ", ".join(sorted(set(kinds.texts("Type of Question")))),
                    "split": fold and KVQA_SPLITS[fold] + ending,
                }
                yield Record(f"{image.where}, question {place + 1}", {**shared, **fields, "source": KVQA})
