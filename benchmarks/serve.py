"""`foveal serve` on loopback: a search beside the Python call, many clients beside one, and a search during captioning.

Times are means. The server keeps no query and no result, so each search does all of its work.
"""

import http.client
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import count
from statistics import mean
from urllib.parse import urlencode, urlsplit

import psutil
from threadpoolctl import threadpool_limits
from timing import arguments, copied_store, seconds

import foveal

CLIENTS = 16
RESULTS = 10
PAUSE = 0.05
ADJECTIVES = ["red", "small", "old", "white", "wet", "large", "black", "striped", "wooden", "blue", "tall"]
NOUNS = ["dog", "bus", "fence", "cake", "bird", "boat", "hat", "lamp", "clock", "kite", "bridge", "flag", "tree"]
PLACES = ["at night", "in snow", "on grass", "by a wall", "in a kitchen", "near water", "on a street"]
_asked = count()


def query():
    """In turn a noun, two words, and a sentence."""
    number = next(_asked)
    adjective, noun, place = (words[number % len(words)] for words in (ADJECTIVES, NOUNS, PLACES))
    return (noun, f"{adjective} {noun}", f"a {adjective} {noun} {place}")[number % 3]


class Client:
    def __init__(self, url):
        self.connection = http.client.HTTPConnection(urlsplit(url).netloc)
        self.token = url.partition("?token=")[2]

    def call(self, path, method="GET", body=None):
        kind = "application/octet-stream" if isinstance(body, bytes) else "application/json"
        self.connection.request(method, path, body, {"Content-Type": kind, "Authorization": f"Bearer {self.token}"})
        response = self.connection.getresponse()
        body = response.read()
        if response.status != 200:
            raise SystemExit(f"{path}: {response.status} {body}")
        return body

    def search(self, text=None):
        return self.call("/api/search?" + urlencode({"q": text or query(), "limit": RESULTS, "min_score": 0}))

    def search_and_look(self):
        for photo in json.loads(self.search())["photos"]:
            self.call(f"/api/images/{photo['id']}/picture")


@contextmanager
def serving(folder):
    command = [sys.executable, "-m", "foveal", "serve", folder, "--port=0", "--no-update", "--device=cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield server.stdout.readline().strip(), psutil.Process(server.pid)
        finally:
            server.terminate()


def rate(url, work, clients, duration):
    """Pieces of work a second. Any error ends the benchmark."""
    start = time.perf_counter()

    def keep_on(client):
        done = 0
        while time.perf_counter() - start < duration or not done:
            work(client)
            done += 1
        return done

    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(keep_on, [Client(url) for _ in range(clients)])) / (time.perf_counter() - start)


def after_a_pause(search, text):
    """The pause lets the last search's threads stop spinning, which would slow the other process."""
    time.sleep(PAUSE)
    return seconds(partial(search, text))


def beside_python(url, library, repeats):
    client = Client(url)
    calls = (partial(library.search, k=RESULTS, min_score=0), client.search)
    texts = [query() for _ in range(repeats + 3)]
    times = [[after_a_pause(call, text) for call in calls] for text in texts][3:]
    python, over_http = map(mean, zip(*times, strict=True))
    print(f"a search: Python {python * 1e3:.1f} ms, HTTP {over_http * 1e3:.1f} ms, {over_http / python:.2f}x the time")


def under_load(url, server, duration):
    rate(url, Client.search, CLIENTS, 1)  # starts the worker processes
    alone, together, memory = [], [], []
    for _ in range(4):
        alone.append(rate(url, Client.search, 1, duration / 12))
        together.append(rate(url, Client.search, CLIENTS, duration / 4))
        memory.append(f"{sum(one.memory_full_info().pss for one in (server, *server.children())) / 1e6:.0f}")
    one, many = mean(alone), mean(together)
    print(f"searches a second: 1 client {one:.1f}, {CLIENTS} clients {many:.1f}, {many / one:.2f}x, with no error")
    print(f"memory with the workers (PSS) after each quarter of {duration:.0f} s: {', '.join(memory)} MB")
    # Half of the lone client's time comes after the crowd's, since thumbnails that have been made are kept.
    before, many, after = (rate(url, Client.search_and_look, n, duration / 20) for n in (1, CLIENTS, 1))
    one = (before + after) / 2
    print(f"searches with their thumbnails: 1 client {one:.1f}, {CLIENTS} clients {many:.1f}, {many / one:.2f}x")


def during_captioning(url, server, repeats):
    client, texts = Client(url), [query() for _ in range(repeats)]
    paced = partial(after_a_pause, client.search)

    def job():
        [state] = json.loads(client.call("/api/jobs"))
        if state["state"] != "running":
            raise SystemExit(f"the caption job ended too soon: {state['message']}")
        return state

    idle, workers = mean(map(paced, texts)), server.children()
    client.call("/api/jobs/caption", "POST", "{}")
    while job()["message"] != "Captioning":
        time.sleep(0.2)
    [child] = set(server.children()) - set(workers)
    loaded = sum(child.cpu_times()[:2]) + 3  # seconds in which it loads its model
    while sum(child.cpu_times()[:2]) < loaded and job():
        time.sleep(0.2)
    child.cpu_percent()
    busy = sorted(map(paced, texts))
    cores = child.cpu_percent() / 100
    job()
    print(
        f"a search: idle {idle * 1e3:.1f} ms, while captioning on {cores:.1f} cores {mean(busy) * 1e3:.1f} ms"
        f" (slowest {busy[-1] * 1e3:.0f}), {mean(busy) / idle:.2f}x the time"
    )


def main():
    parser = arguments(__doc__, count=24)
    parser.add_argument("--seconds", type=float, default=60, help="how long the many clients keep on")
    options = parser.parse_args()
    folder = options.data / "coco" / "photos"
    foveal.Library(folder, device="cpu").update()
    threadpool_limits(1, "blas")  # as the command line has it
    with copied_store(), serving(folder) as (url, server):
        beside_python(url, foveal.Library(folder, device="cpu"), options.count)
        under_load(url, server, options.seconds)
        during_captioning(url, server, options.count)


if __name__ == "__main__":
    main()
