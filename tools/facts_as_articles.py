"""Write facts as articles, one for each subject: python tools/facts_as_articles.py FACTS > articles.jsonl"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from foveal.knowledge.read.facts import Fact, read_facts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("facts", type=Path)
    articles = defaultdict(list)
    for fact in read_facts(parser.parse_args().facts):
        if isinstance(fact, Fact):
            subject = fact.subject[0].upper() + fact.subject[1:]
            articles[subject.lower()].append(f"{subject} {fact.relation} {fact.object}.")
    for title, sentences in articles.items():
        print(json.dumps({"title": title, "text": "\n".join(sentences)}))


if __name__ == "__main__":
    main()
