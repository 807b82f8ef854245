"""Write facts as articles, one for each subject: python tools/facts_as_articles.py FACTS > articles.jsonl"""

import json
import sys
from collections import defaultdict
from pathlib import Path

from foveal.knowledge.read.facts import Fact, read_facts

articles = defaultdict(list)
for fact in read_facts(Path(sys.argv[1])):
    if isinstance(fact, Fact):
        subject = fact.subject[0].upper() + fact.subject[1:]
        articles[subject.lower()].append(f"{subject} {fact.relation} {fact.object}.")
for title, sentences in articles.items():
    print(json.dumps({"title": title, "text": "\n".join(sentences)}))
