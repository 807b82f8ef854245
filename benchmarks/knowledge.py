"""A lookup in a million facts or 100,000 articles, against answering from the picture.

The sources are the data folder's, multiplied under new names. Each timed question opens the import anew, finds the
answer and its support, and reuses nothing but the loaded models. The baseline is a first question about a new photo.
"""

import json
import statistics
from itertools import cycle, islice

from timing import arguments, compare, empty_cache, empty_store, photos, seconds

import foveal
from foveal.tasks.ask.knowledge import Knowledge

UNNAMED = [
    f"Which object in this image {words}?"
    for words in ("is produced by Toyota", "was created in Italy", "is located in Paris", "is a subclass of furniture")
]


def write_facts(source, target, count):
    """Copies keep their objects, so a country has tens of thousands of facts that point at it."""
    facts = [line.split("\t") for line in source.read_text(encoding="utf-8").splitlines()[1:]]
    with target.open("w", encoding="utf-8") as file:
        for at, (subject, relation, value) in enumerate(islice(cycle(facts), count)):
            name = subject if at < len(facts) else f"{subject} {at}"
            file.write(f"{name}\t{relation}\t{value}\n")
    placed = {subject for subject, relation, _ in facts if relation == "is located in"}
    born = [subject for subject, relation, value in facts if relation == "was born in" and value in placed]
    return [("Where is the city where this person was born located?", [name]) for name in born]


def write_articles(source, target, count):
    articles = [json.loads(line) for line in source.read_text(encoding="utf-8").splitlines()]
    with target.open("w", encoding="utf-8") as file:
        for at, article in enumerate(islice(cycle(articles), count)):
            title = article["title"] if at < len(articles) else f"{article['title']} {at}"
            file.write(json.dumps(article | {"title": title}) + "\n")
    return [("What is this commonly used for?", [article["title"]]) for article in articles[::50]]


def main():
    parser = arguments(__doc__, 5)
    parser.add_argument("--facts", type=int, default=1_000_000)
    parser.add_argument("--articles", type=int, default=100_000)
    options = parser.parse_args()
    first, *others = photos(options.data, options.count + 1)
    with empty_store() as scratch:
        empty_cache(scratch)
        question = "What is this commonly used for?"
        foveal.ask(first, question)
        plain = statistics.median(seconds(lambda photo=photo: foveal.ask(photo, question)) for photo in others)
        for kind, name, write in (("facts", "facts.tsv", write_facts), ("articles", "articles.jsonl", write_articles)):
            count, source = getattr(options, kind), {kind: scratch / name}
            asked = write(options.data / "knowledge" / name, scratch / name, count)
            print(f"{count:,} {kind}: the import took {seconds(lambda source=source: Knowledge(**source)):.1f} s")

            def lookup(text, entities, source=source):
                return foveal.ask(first, text, entities=entities, **source)

            lookup(*asked[-1])
            times = [seconds(lambda pair=pair: lookup(*pair)) for pair in asked[: options.count]]
            compare(f"A question on {count:,} {kind}", "the picture alone", plain, statistics.median(times))
            if kind == "facts":
                lookup(UNNAMED[0], [])
                times = [seconds(lambda text=text: lookup(text, [])) for text in UNNAMED[1:]]
                compare("The same with no entity", "the picture alone", plain, statistics.median(times))


if __name__ == "__main__":
    main()
