"""Every command through the command line, Python and HTTP, on a small input and on a large one.

A process starts cold, on an input that the store has not seen. `again` is a second process on the same input. In Python
and over HTTP, `first` includes the imports and the loading of models, and `next` is a further new input.
"""

import itertools
import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from urllib.parse import urlencode

from PIL import Image
from serve import Client, serving
from timing import arguments, copied_store, empty_cache, photos, seconds

PHRASE, QUESTION = "the person on the left", "what is in the picture?"
SENTENCES = ["a dog runs on the beach", "a plate of food on a table", "two people ride a red motorcycle"]
LARGE_WH = (8960, 6720)  # 60 megapixels, near the limit for an upload
LIBRARIES = ("coco/photos", "coco")
IN_PYTHON = """
import sys, time
start = time.perf_counter()
import foveal
for x in sys.argv[1:]:
    {}
    print(time.perf_counter() - start)
    start = time.perf_counter()
"""


def enlarged(photo, folder):
    Image.open(photo).resize(LARGE_WH).save(folder / photo.name, quality=85)
    return folder / photo.name


def marked(original, path):
    """New bytes around the same pixels would run no model, so a corner gets a colour of its own."""
    image = Image.open(original).convert("RGB")
    image.paste(tuple(os.urandom(3)), (0, 0, image.width // 40, image.height // 40))
    image.save(path, quality=85)
    return path


class Inputs:
    """Each call makes an input that has not been seen before, but for `library`, which is indexed."""

    def __init__(self, data, scratch, count):
        self.data, self.scratch, self.count = data, scratch, count
        self.originals = itertools.cycle(photos(data, 400, skip=250))
        # Elsewhere, since a child process counts its parent's peak memory as its own.
        self.pool = ProcessPoolExecutor(1)
        self.posters = itertools.cycle(list(self.pool.map(enlarged, photos(data, 5, skip=250), [scratch] * 5)))

    def image(self, large, folder=None):
        return self.unseen(next(self.posters if large else self.originals), folder)

    def unseen(self, original, folder=None):
        """A copy that the store and the cache cannot know. It is written elsewhere, as the posters are."""
        path = (folder or self.scratch) / f"{uuid.uuid4().hex}.jpg"
        return self.pool.submit(marked, original, path).result()

    def folder(self, large):
        folder = self.scratch / uuid.uuid4().hex
        folder.mkdir()
        for _ in range(self.count * (5 if large else 1)):
            self.image(False, folder)
        return folder

    def library(self, large):
        return self.data / LIBRARIES[large]

    def captions(self, large):
        return self.rows("coco/captions.val.jsonl", 300 if large else 30)

    def boxes(self, large):
        return self.rows("domains/raccoons/boxes.train.jsonl", 30 if large else 10, new=True)

    def labelled(self, large):
        """A folder of new photos, with their boxes in `boxes.jsonl`."""
        folder = self.folder(large)
        rows = [
            {"image": path.name, "objects": [{"label": "thing", "box": [5, 5, 90, 90]}]} for path in folder.iterdir()
        ]
        (folder / "boxes.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return folder

    def reviewed(self, large):
        folder = self.labelled(large)
        process(["-m", "foveal", "import", folder, folder / "boxes.jsonl"], self.scratch)
        return folder

    def beside_run(self, large):
        """A folder of new photos, beside a few-shot detector called `run`."""
        if not (run := self.scratch / "run").exists():
            process(["-m", "foveal", "train", "few-shot", self.boxes(False), "--out", run], self.scratch)
        return self.folder(large)

    def rows(self, name, count, new=False):
        source, path = self.data / name, self.scratch / f"{uuid.uuid4().hex}.jsonl"
        rows = [json.loads(line) for line in source.read_text().splitlines()[:count]]
        for row in rows:
            image = source.parent / row["image"]
            row["image"] = str(self.unseen(image) if new else image)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path


@dataclass
class Case:
    make: Callable
    command: list[str]  # `{x}` is the input, `{out}` a new name and `{sentences}` a file of them
    python: str  # `x` is the input
    http: Callable | None = None  # of a client and the input


def on_image(route, method="POST", **body):
    def call(client, path):
        photo = json.loads(client.call("/api/uploads", "POST", path.read_bytes()))
        client.call(f"/api/images/{photo['id']}/{route}", method, json.dumps(body) if method == "POST" else None)

    return call


def job(kind):
    def call(client, folder):
        folder.rename(folder.parent / "served" / folder.name)
        client.call(f"/api/jobs/{kind}", "POST", "{}")
        while any(one["state"] == "running" for one in json.loads(client.call("/api/jobs"))):
            time.sleep(0.1)

    return call


def get(route, **query):
    return lambda client, _: client.call(f"/api/{route}?{urlencode(query)}")


def export(ending, *query):
    call = f"foveal.Library(x).export(f'{{out}}{{time.time_ns()}}.{ending}', query={list(query) or None})"
    return Case(Inputs.library, ["export", "{x}", f"{{out}}.{ending}", *(f"--query={text}" for text in query)], call)


CASES = {
    "ground": Case(
        Inputs.image,
        ["ground", "{x}", PHRASE],
        f"foveal.ground(x, {PHRASE!r})",
        on_image("ground", text=PHRASE),
    ),
    "detect": Case(
        Inputs.image, ["detect", "{x}", "hat"], "foveal.detect(x, 'hat')", on_image("detections?what=hat", "GET")
    ),
    "caption": Case(Inputs.image, ["caption", "{x}"], "foveal.caption(x)", on_image("caption")),
    "describe": Case(Inputs.image, ["describe", "{x}"], "foveal.describe(x)", on_image("describe")),
    "ask": Case(
        Inputs.image, ["ask", "{x}", QUESTION], f"foveal.ask(x, {QUESTION!r})", on_image("ask", question=QUESTION)
    ),
    "rank": Case(Inputs.image, ["rank", "{x}", *SENTENCES], f"foveal.rank(x, {SENTENCES})"),
    "interpret": Case(
        Inputs.image,
        ["interpret", "{x}", "{sentences}"],
        f"foveal.interpret(x, {SENTENCES})",
        on_image("interpret", statements=SENTENCES),
    ),
    "index": Case(Inputs.folder, ["index", "{x}"], "foveal.Library(x).update()", job("index")),
    "detect folder": Case(Inputs.folder, ["detect", "{x}", "cup"], "foveal.detect(x, 'cup')"),
    "caption folder": Case(Inputs.folder, ["caption", "{x}"], "list(foveal.caption_files([x]))", job("caption")),
    "ask folder": Case(Inputs.folder, ["ask", "{x}", QUESTION], f"list(foveal.ask_folder(x, {QUESTION!r}))"),
    "search": Case(
        Inputs.library,
        ["search", "a red ball", "{x}"],
        "foveal.Library(x).search('a red ball')",
        get("search", q="a red ball", limit=10),
    ),
    "search --all": Case(
        Inputs.library, ["search", "a black dog", "{x}", "--all"], "foveal.Library(x).search('a black dog', None)"
    ),
    "duplicates": Case(Inputs.library, ["duplicates", "{x}"], "foveal.duplicates(x)"),
    "export coco": export("json"),
    "export parquet": export("parquet"),
    "export --query": export("json", "dog"),
    "import": Case(Inputs.labelled, ["import", "{x}", "{x}/boxes.jsonl"], "foveal.import_boxes(x, f'{x}/boxes.jsonl')"),
    "suggest": Case(
        Inputs.beside_run, ["suggest", "{x}", "--model={x}/../run"], "foveal.suggest(x, model=f'{x}/../run')"
    ),
    "undo": Case(Inputs.reviewed, ["undo", "{x}"], "foveal.undo(x)"),
    "status": Case(Inputs.library, ["status", "{x}"], "foveal.status(x)", get("library")),
    "prune": Case(Inputs.library, ["prune", "{x}"], "foveal.prune(x)"),
    "train": Case(
        Inputs.captions,
        ["train", "updown-caption", "{x}", "--out={out}", "--set=epochs=1"],
        "foveal.train('updown-caption', x, f'{out}{time.time_ns()}', settings=dict(epochs=1))",
    ),
    "train few-shot": Case(
        Inputs.boxes,
        ["train", "few-shot", "{x}", "--out={out}"],
        "foveal.train('few-shot', x, f'{out}{time.time_ns()}')",
    ),
    "eval": Case(Inputs.captions, ["eval", "search", "{x}"], "foveal.evaluate('search', x)"),
}


def process(command, scratch):
    """The wall time, the peak memory in GB and the output of a process."""
    with open(scratch / "out", "w+") as out, open(scratch / "err", "w+") as err:
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen([sys.executable, *command], stdout=out, stderr=err).pid, 0)
        elapsed = time.perf_counter() - start
    complaint = (scratch / "err").read_text()
    if os.waitstatus_to_exitcode(status) not in (0, 1) or "Traceback" in complaint:
        raise SystemExit(f"{command}: {complaint}")
    return elapsed, usage.ru_maxrss / 2**20, (scratch / "out").read_text()


def measure(case, inputs, large):
    scratch, given = inputs.scratch, case.make(inputs, large)

    def filled(word):
        return word.format(x=given, out=scratch / uuid.uuid4().hex, sentences=scratch / "sentences.txt")

    (cold, memory, _), (again, *_) = (process(["-m", "foveal", *map(filled, case.command)], scratch) for _ in range(2))
    script = IN_PYTHON.format(case.python.replace("{out}", str(scratch / "out")))
    times = process(["-c", script, case.make(inputs, large), case.make(inputs, large)], scratch)[2].split()
    if case.http:
        served = scratch / "served"
        shutil.rmtree(served, ignore_errors=True)
        served.mkdir()
        with serving(given if case.make is Inputs.library else served) as (url, _):
            client = Client(url)
            client.call("/api/jobs")
            for one in [case.make(inputs, large) for _ in range(2)]:
                times.append(seconds(lambda one=one: case.http(client, one)))
    return [cold, again, memory, *map(float, times)]


def index_libraries(data):
    for folder in LIBRARIES:
        subprocess.run([sys.executable, "-m", "foveal", "index", data / folder], check=True, stdout=subprocess.DEVNULL)


def main():
    parser = arguments(__doc__, count=4)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    data = options.data.resolve()
    index_libraries(data)
    with copied_store() as scratch:
        empty_cache(scratch)
        index_libraries(data)  # for the copy's vector index
        inputs = Inputs(data, scratch, options.count)
        (scratch / "sentences.txt").write_text("\n".join(SENTENCES))
        process(["-m", "foveal", "models"], scratch)  # the first after an installation imports PyTorch
        for words in (["-c", "import foveal"], ["-m", "foveal", "--help"], ["-m", "foveal", "models"]):
            print(f"{' '.join(words[1:])}: {process(words, scratch)[0]:.2f} s")
        print("seconds: process, again, its GB, Python first, next, HTTP first, next")
        for name, large in itertools.product(options.only, (False, True)):
            figures = " ".join(f"{value:7.2f}" for value in measure(CASES[name], inputs, large))
            print(f"{name:15} {'large' if large else 'small'} {figures}", flush=True)


if __name__ == "__main__":
    main()
