"""Generate questions from a file of facts: python tools/fact_questions.py FACTS.tsv PHOTO OUT

Made-up facts are added until every entity is the subject of five, so OUT/facts.tsv is no source of truth. Each
question names one to three entities, with made-up boxes on PHOTO. No entity on the way from a question to its answer
is in both `train` and `templates` or `held-out`. The held-out questions go with OUT/held-out.tsv. Those of the two
catalogues are written out in catalogue_*.toml, and go with OUT/catalogue.tsv and OUT/tuning-catalogue.tsv.
"""

import argparse
import json
import random
import tomllib
import zlib
from collections import defaultdict
from pathlib import Path

from PIL import Image

from foveal.knowledge.read.facts import Triple, read_facts

WORDINGS = tomllib.loads(Path(__file__).with_name("fact_wordings.toml").read_text(encoding="utf-8"))
UNSEEN = [name for name, entry in WORDINGS.items() if entry.keys() == {"noun", "values", "held-out"}]
LEAST_FACTS = 5
NO_ANSWER = "(nothing)"
ALONE = ["this", "this one", "this {}", "the {} in the picture"]
PLACES = {
    "left": ["the one on the left", "the {} on the left", "the leftmost one"],
    "middle": ["the one in the middle", "the {} in the centre"],
    "right": ["the one on the right", "the {} on the right", "the rightmost one"],
}
# Each file's side of the split, its wordings, its questions for each number of hops, and whether they have answers.
FILES = {
    "train": (True, ["literal", "plain", "tuning"], [3000, 5000, 1000], True),
    "tuning": (True, ["plain", "tuning"], [150, 150, 0], True),
    "tuning-unanswerable": (True, ["plain", "tuning"], [60, 40, 0], False),
    "templates": (False, ["literal", "plain"], [200, 200, 50], True),
    "tuning-2": (False, ["tuning-2"], [200, 200, 0], True),
    "tuning-2-unanswerable": (False, ["plain", "tuning-2"], [100, 50, 0], False),
    "tuning-3": (True, ["tuning-3"], [150, 110, 0], True),
    "held-out": (False, ["held-out"], [200, 150, 0], True),
    "held-out-unanswerable": (False, ["plain", "held-out"], [80, 40, 0], False),
}


def padded_facts(path, draw):
    """Each entity's objects by relation."""
    known, values = defaultdict(lambda: defaultdict(list)), defaultdict(list)
    for fact in read_facts(path):
        if isinstance(fact, Triple):
            known[fact.subject][fact.relation].append(fact.object)
            values[fact.relation].append(fact.object)
    values = {relation: sorted(set(objects)) for relation, objects in values.items()}
    values |= {relation: entry["values"] for relation, entry in WORDINGS.items() if "values" in entry}
    values = {relation: objects for relation, objects in values.items() if relation not in UNSEEN}
    for entity in sorted({*known, *(value for objects in values.values() for value in objects)}):
        own = known[entity]
        while len(own) < LEAST_FACTS:
            relation = draw.choice(list(values))
            if relation not in own and (value := draw.choice(values[relation])) != entity:
                own[relation].append(value)
    return known


def with_unseen(known, draw):
    """Every entity gains a fact of a relation that no training or tuning question has."""
    more = {entity: dict(own) for entity, own in known.items()}
    for own in more.values():
        relation = draw.choice(UNSEEN)
        own[relation] = [draw.choice(WORDINGS[relation]["values"])]
    for value in (value for relation in UNSEEN for value in WORDINGS[relation]["values"]):
        more.setdefault(value, draw.choice(list(known.values())))
    return more


def for_training(entity):
    return zlib.crc32(entity.encode()) % 2 == 0


def wordings(relation, sets, asking):
    entry = WORDINGS.get(relation, {})
    literal = [f"X {relation} what?", f"the thing that X {relation}"] if "values" not in entry else []
    texts = [text for name in sets for text in (literal if name == "literal" else entry.get(name, []))]
    return [text for text in texts if text.endswith("?") == asking]


def question(known, entities, size, sets, hops, answerable, draw):
    """One row, or None if the drawn path does not do."""
    path, parts = [draw.choice(entities)], []
    for hop in range(1, hops + 1):
        own, lacking = known[path[-1]], hop == hops and not answerable
        relation = draw.choice([name for name in WORDINGS if name not in [*own, *UNSEEN]] if lacking else list(own))
        if not (texts := wordings(relation, sets, hop == hops)):
            return None
        parts.append((relation, draw.choice(texts)))
        if not lacking:
            value = own[relation][0]
            if len(own[relation]) > 1 or value in path or for_training(value) != for_training(path[0]):
                return None
            path.append(value)
    names = draw.choice([[], [], ["left", "right"], ["left", "middle", "right"]])
    place = draw.choice(names) if names else None
    text = draw.choice(PLACES[place] if place else ALONE).format(WORDINGS.get(parts[0][0], {}).get("noun", "thing"))
    for _, wording in parts:
        if "X's" in wording and (text == "this" or "'s" in text or len(text.split()) > 5):
            return None
        text = wording.replace("X", text)
    width, height = size[0] / max(1, len(names)), size[1]
    named = [
        {"name": path[0] if name == place else draw.choice(entities), "box": [at * width, 0, (at + 1) * width, height]}
        for at, name in enumerate(names or [None])
    ]
    draw.shuffle(named)
    kind = f"{hops}-hop" + (", by position" if place else "")
    answer = path[-1] if answerable else NO_ANSWER
    return {"question": text[0].upper() + text[1:], "answers": [answer], "entities": named, "type": kind}


def write_facts(path, known):
    lines = [f"{s}\t{r}\t{o}\n" for s, own in known.items() for r, objects in own.items() for o in objects]
    path.write_text("subject\trelation\tobject\n" + "".join(lines), encoding="utf-8")


def write_questions(path, rows, photo, source):
    lines = (json.dumps({"image": str(photo.resolve()), **row, "source": source}) + "\n" for row in rows)
    path.write_text("".join(lines), encoding="utf-8")
    print(f"{path.name}: {len(rows)} questions")


def write_catalogue(written, out, stem, photo):
    things = tomllib.loads(Path(__file__).with_name(written).read_text(encoding="utf-8"))
    known = {name: {key: [value] for key, value in thing["facts"].items()} for name, thing in things.items()}
    write_facts(out / f"{stem}.tsv", known)
    for file, answerable in ((f"{stem}.jsonl", True), (f"{stem}-unanswerable.jsonl", False)):
        rows = [
            {"question": text, "answers": [answer or NO_ANSWER], "entities": [{"name": name}]}
            for name, thing in things.items()
            for text, answer in thing.get("questions", {}).items()
            if bool(answer) == answerable
        ]
        write_questions(out / file, rows, photo, "model-written")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("facts", "photo", "out"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    known = padded_facts(arguments.facts, random.Random(0))
    arguments.out.mkdir(parents=True, exist_ok=True)
    more = with_unseen(known, random.Random(1))
    write_facts(arguments.out / "facts.tsv", known)
    write_facts(arguments.out / "held-out.tsv", more)
    write_catalogue("catalogue_questions.toml", arguments.out, "catalogue", arguments.photo)
    write_catalogue("catalogue_tuning.toml", arguments.out, "tuning-catalogue", arguments.photo)
    with Image.open(arguments.photo) as photo:
        size = photo.size
    for name, (training, sets, counts, answerable) in FILES.items():
        draw, rows = random.Random(name), []
        facts = more if name.startswith("held-out") else known
        entities = [entity for entity in facts if for_training(entity) == training]
        for hops, count in enumerate(counts, 1):
            wanted = len(rows) + count
            while len(rows) < wanted:
                if row := question(facts, entities, size, sets, hops, answerable, draw):
                    rows.append(row)
        write_questions(arguments.out / f"{name}.jsonl", rows, arguments.photo, "generated")


if __name__ == "__main__":
    main()
