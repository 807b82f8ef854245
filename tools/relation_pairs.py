"""Make pairs of a true and a false sentence about left, right, above and below:
python tools/relation_pairs.py BOXES.jsonl OUT.jsonl

No wording here is among those that the relation model is trained on. The false sentence swaps the two things.
"""

import argparse
import random

from foveal.data.headers import upright_size
from foveal.data.read import read_rows
from foveal.data.rows import BoxRow
from foveal.data.write import write_jsonl
from foveal.models.retrieval.relation_sentences import placements

SIDEWAYS = (
    "A {a} is on the {side} side of a {b}.",
    "A {a} off to the {side} of a {b}.",
    "A photo of a {a} standing to the {side} of the {b}.",
    "We see a {b}, and on its {side} a {a}.",
)
WORDINGS = {
    "left": [wording.replace("{side}", "left") for wording in SIDEWAYS],
    "right": [wording.replace("{side}", "right") for wording in SIDEWAYS],
    "above": [
        "A photo of a {a} placed above the {b}.",
        "The {a} appears higher up than the {b}.",
        "Over a {b}, a {a}.",
    ],
    "below": [
        "A photo of a {a} placed below the {b}.",
        "The {a} appears lower down than the {b}.",
        "Under a {b}, a {a}.",
    ],
}


def pairs(rows):
    rng = random.Random(0)
    for row in rows:
        facts = placements(row.objects, upright_size(row.image))
        for a, name, b in rng.sample(facts, min(2, len(facts))):
            wording = rng.choice(WORDINGS[name])
            true, false = wording.format(a=a, b=b), wording.format(a=b, b=a)
            yield {"image": row.image, "caption": true, "negative": false, "kind": name}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("boxes")
    parser.add_argument("out")
    arguments = parser.parse_args()
    write_jsonl(arguments.out, pairs(read_rows(arguments.boxes, BoxRow)))
