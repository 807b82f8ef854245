"""The manual is true: its examples run, its links lead somewhere, and it names everything that is public.

A page's blocks run in order, in a folder that `manual_files.furnish` has filled.

- An `sh` or a `python` block is an example. A `text` block after it shows lines of its output.
- A block with a name after its language is a file. A later example must use it, or else it is labelled data.
- The commands in the table of models run too, each when its run is first needed.
"""

import re
import shlex
import shutil
import subprocess
import sys
import threading
import tomllib
from contextlib import ExitStack
from importlib import import_module, invalidate_caches
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote

import pytest
import torch
import typer
import uvicorn

import foveal
import foveal.models
from foveal.cli import app
from foveal.data.read import read_rows, row_kind
from foveal.data.rows import ImageRow
from foveal.evaluation import TASKS
from foveal.models.registry import MODELS, architecture
from foveal.models.settings import Preset
from foveal.perception import extractor as extractor
from foveal.perception.runtime import Network

from support.manual import CARDS, CHANGELOG, MANUAL, ROOT, TABLE, commands, shows
from support.manual_files import furnish, write

COMMANDS = typer.main.get_command(app).commands
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
SPANS = [span for page in MANUAL for span in page.spans]
TRAINED_BY = {span.split()[-1]: span for span in TABLE.spans if span.startswith("foveal train ")}

NOT_RUN = {
    r"^(python3 -m venv|\. \.venv|pip install|pytest$)": "installs or tests Foveal, as .ci/run does",
    r" --ray ": "needs other machines, or takes half a minute to start Ray, which test_ray.py does",
    r" --host ": "would listen on the network",
    r"^torchrun ": "starts three more processes with PyTorch, which test_distributed.py does",
    r"^exiftool ": "is another program, with which test_caption_keywords.py runs the line",
    r"^accelerate ": "needs several GPUs",
    r"\bpython benchmarks/": "measures for minutes, on the real data",
}
SCORED = r"^\d\.\d\d\t\S"
PRINTS = {
    **dict.fromkeys(("search", "rank", "ground", "detect", "describe", "interpret", "demo"), SCORED),
    "duplicates": r"^1\tbest\t",
    "import": r"^[1-9]\d* box(es)? added",
    "suggest": SCORED,
    "index": r"^[1-9]\d* added",
    "caption": r"[A-Z][a-z ]+.*\.(\t[a-z, ]+)?$|^Edited captions saved .*: [1-9]",
    "ask": r"^\S.*\t\d\.\d\d$|,model-labelled",
    "export": r"^[1-9]\d* images?, [1-9]\d* box",
    "serve": r"^http://127\.0\.0\.1:\d+/(\?token=\w+)?$",
    "train": r": kept stage .* loss -?\d",
    "eval": r"  \d+\.\d\d  \(95% interval |  \d+\.\d\d$",
    "models": r"learning_rate=",
    "status": r"^store: ",
    "prune": r"^forgot \d",
    "download": r"ready",
}
WRITES = ("--draw", "--out", "--save", "--export-edits")


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(scope="module", autouse=True)
def own_store(tmp_path_factory):
    """The pages share a store, so that each photo is captioned once. No other test meets their edits and reviews."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FOVEAL_HOME", str(tmp_path_factory.mktemp("manual")))
        yield


@pytest.fixture
def short_training(page, monkeypatch):
    """Training takes two steps, but for the memory network, which needs more before it gives any answer.

    The runs get no picture of their loss. Converting a trained detector takes ten seconds, so only its own page does.
    """
    changed, prepare = Preset.changed, extractor.prepare

    def shortened(preset, changes):
        return changed(preset, {"max_steps": 40 if "facts" in changes else 2, "holdout": 0.2, **changes})

    def prepare_the_others(graphs, device):
        prepare([graph for graph in graphs if graph.title != "trained detector"], device)

    monkeypatch.setattr(Preset, "changed", shortened)
    monkeypatch.setattr("foveal.training.loop.draw_curve", lambda *_: None)
    monkeypatch.setattr("foveal.perception.trained.Network", lambda graph, _: Network(graph, "cpu:0"))  # PyTorch
    monkeypatch.setattr(extractor, "prepare", prepare_the_others)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on work this small, further threads only spin
    yield
    torch.set_num_threads(threads)


class Reader:
    """Follows one page's examples, as its reader would."""

    def __init__(self, cli, capsys, monkeypatch, cleanup):
        self.cli, self.capsys, self.monkeypatch = cli, capsys, monkeypatch
        self.names, self.address = {}, None
        serve = uvicorn.Server.run

        def serve_meanwhile(server, sockets):
            thread = threading.Thread(target=serve, args=(server, [listener.dup() for listener in sockets]))
            thread.start()
            cleanup.callback(thread.join)
            cleanup.callback(setattr, server, "should_exit", True)

        monkeypatch.setattr(uvicorn.Server, "run", serve_meanwhile)

    def follow(self, block, later):
        if block.file:
            return self.save(block, later)
        printed = {"sh": self.shell, "python": self.python}[block.language](block.text)
        assert shows(block.shown, printed), f"the page shows\n{block.shown}\nbut this was printed:\n{printed}"

    def save(self, block, later):
        path = Path(block.file)
        write(path, block.text)
        if block.language == "python":
            self.monkeypatch.setattr(sys, "path", [*sys.path])
            invalidate_caches()
        elif not any(block.file in example.text for example in later):
            kind = row_kind(path)
            assert kind is not ImageRow and read_rows(path, kind)

    def python(self, source):
        exec(source, self.names)
        printed = self.capsys.readouterr().out
        assert printed.strip(), f"this prints nothing:\n{source}"
        return printed

    def shell(self, script):
        runnable = [line for line in commands(script) if not any(re.search(pattern, line) for pattern in NOT_RUN)]
        if script.startswith("curl"):
            return self.curl(runnable)
        return "".join(self.command(line) for line in runnable)

    def curl(self, lines):
        if not (shutil.which("curl") and shutil.which("jq")):
            pytest.skip("needs curl and jq")
        script = "; echo\n".join(lines).replace("localhost:8765", self.address)
        self.monkeypatch.setenv("no_proxy", "*")
        return subprocess.run(["bash", "-euc", script], check=True, capture_output=True, text=True).stdout

    def command(self, line):
        program, name, *words = shlex.split(line.replace("~/", ""))
        if program == "export":
            self.monkeypatch.setenv(*name.split("="))
            return ""
        if program == "python":
            subprocess.run([sys.executable, name, *words], check=True)
            assert Path(words[-1]).exists()
            return ""
        assert program == "foveal"
        options = dict(pairwise(words))
        run = options.get("--model")
        if run in TRAINED_BY and not Path(run).exists():
            self.command(TRAINED_BY[run])
        if Path("runs").exists() and name in ("search", "ground"):  # a run of two steps is sure of nothing
            words += ["--min-score", "0"]
        if name == "serve":  # the next example must not outrun the server's own indexing
            foveal.Library(words[0]).update()
            words += ["--port", "0"]
        done = self.cli(name, *words)
        report = f"{line}\n{done.stdout}{done.stderr}"
        assert not done.returncode and re.search(PRINTS[name], done.stdout or done.stderr, re.MULTILINE), report
        assert all(Path(options[option]).stat().st_size for option in WRITES if option in options), report
        if name == "serve":
            self.address, _, token = done.stdout.strip().partition("/?token=")
            self.monkeypatch.setenv("TOKEN", token)
        return done.stdout


@pytest.mark.weights
@each([page for page in MANUAL if page.blocks])
def test_the_examples_run(page, short_training, photo_folder, tmp_path, cli, capsys, monkeypatch):
    furnish(tmp_path, photo_folder)
    monkeypatch.chdir(tmp_path)
    if page.name == "docs/guides/label-a-data-set.md":  # later pages' copies of the photos would start with its reviews
        monkeypatch.setenv("FOVEAL_HOME", str(tmp_path / ".store"))
    with ExitStack() as cleanup:
        reader, blocks = Reader(cli, capsys, monkeypatch, cleanup), page.blocks
        for at, block in enumerate(blocks, 1):
            reader.follow(block, blocks[at:])
        for run, command in TRAINED_BY.items() if page is TABLE else ():
            if not Path(run).exists():
                reader.command(command)


def test_shown_output_is_matched_but_for_scores_boxes_and_gaps():
    printed = "0.97\t/home/a.png\t1,2,30,40\tcup\nmore\n2002\n"
    assert shows("0.50  …/a.png  0,0,9,9  cup\n2002", printed)
    assert not any(shows(shown, printed) for shown in ("0.50  …  cat", "2003", "2002\nmore", "200"))


@each(MANUAL + CARDS)
def test_command_lines_parse(page):
    """Those that are not run too, and those in the text, which may be cut short."""
    whole = [line for block in page.blocks if block.language == "sh" for line in commands(block.text)]
    for line in whole + page.spans:
        for extras in re.findall(r'pip install "(?:\.|foveal)\[(.+)\]"', line):
            assert set(extras.split(",")) <= PROJECT["optional-dependencies"].keys()
        if found := re.search(r"(?:^|\s)foveal ([a-z].*)", line):
            name, *words = shlex.split(found[1])
            assert {word for word in words if word.startswith("-")} <= options_of(COMMANDS[name]), line
            if line in whole:
                COMMANDS[name].make_context(name, words)


def options_of(command):
    return {name for one in command.params for name in (*one.opts, *one.secondary_opts) if name.startswith("-")}


@each([*MANUAL, CHANGELOG, *CARDS])
def test_links_and_anchors_lead_somewhere(page):
    anchors = {other.path: other.anchors for other in MANUAL}
    for link in page.links:
        if not link.startswith("https://"):
            name, _, anchor = unquote(link).partition("#")
            target = (page.path.parent / name).resolve() if name else page.path
            assert target.exists() and (not anchor or anchor in anchors[target]), link


def test_every_page_is_linked_from_a_table():
    linked = {
        (page.path.parent / link.partition("#")[0]).resolve() for page in (MANUAL[0], TABLE) for link in page.links
    }
    assert [page.name for page in MANUAL[1:] if page.path not in linked] == []


def test_the_files_that_the_manual_and_the_source_name_exist():
    added = {block.file for page in MANUAL for block in page.blocks}
    for page in MANUAL + CARDS:
        for name in set(re.findall(r"[\w/]+/\w+\.py|(?:docs|tools)/[\w/]+\.\w+", page.text)) - added:
            assert (ROOT / name).exists() or (ROOT / "src/foveal" / name).exists(), f"{page.name} names {name}"
    for file in (ROOT / "src").rglob("*.py"):
        for name in re.findall(r"docs/[\w/]+\.md", file.read_text(encoding="utf-8")):
            assert (ROOT / name).exists(), f"{file} names {name}"


def test_every_command_option_and_exported_name_is_in_the_manual():
    code = SPANS + [block.text for page in MANUAL for block in page.blocks]
    words = {word for text in code for word in re.findall(r"[\w-]+", text)}
    options = {option for command in COMMANDS.values() for option in options_of(command)}
    assert [name for name in COMMANDS if not any(span.startswith(f"foveal {name}") for span in SPANS)] == []
    assert sorted({*options, *foveal.__all__} - words) == []
    assert [span for span in SPANS if span.startswith("--") and span.split()[0] not in options] == []


@pytest.mark.parametrize("task", TASKS)
def test_every_option_of_scoring_is_on_its_page(task):
    [page] = [page for page in MANUAL if page.name == "docs/scoring.md"]
    words = {word for span in page.spans for word in re.findall(r"\w+", span)}
    assert {task, *vars(import_module(f"foveal.evaluation.{task}").Options())} <= words


def test_every_model_is_in_the_table_and_every_setting_on_a_page():
    assert [command.split()[2] for command in TRAINED_BY.values()] == list(MODELS)
    general = [span for page in MANUAL if page.name == "docs/training.md" for span in page.spans]
    for name in MODELS:
        own = [span for page in MANUAL if "models/" in page.name and name in page.text for span in page.spans]
        keys = {key.rpartition(".")[2] for key in architecture(name).presets["small"].flat()}
        assert sorted(keys - {*general, *own}) == [], name
