"""Write WordNet's noun glosses as articles: python tools/wordnet_articles.py /usr/share/wordnet > wordnet.jsonl

Debian's package wordnet-base holds the database.
"""

import json
import sys
from pathlib import Path

for line in Path(sys.argv[1], "data.noun").read_text(encoding="utf-8").splitlines():
    if not line.startswith(" "):  # the licence is indented
        fields, _, gloss = line.partition(" | ")
        offset, _, _, count, *rest = fields.split()
        title, *others = (word.replace("_", " ") for word in rest[: 2 * int(count, 16) : 2])
        also = f" ({', '.join(others)})" if others else ""
        definition = gloss.partition('; "')[0].strip()  # examples of use follow in quotes
        print(json.dumps({"title": title, "text": f"{title}{also} is {definition}.", "url": f"wordnet:{offset}-n"}))
