"""METEOR and SPICE. They are Java programs, which the `meteor` extra brings with pycocoevalcap."""

import importlib.util
import logging
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from more_itertools import map_reduce

from foveal.errors import FovealError

NAMES = ("METEOR", "SPICE")
# pycocoevalcap downloads these as soon as its SPICE class is made without them.
CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
# SPICE writes its results with the JavaScript engine that Java 15 removed.
LAST_JAVA_FOR_SPICE = 14

log = logging.getLogger("foveal")


def _toolkit() -> Path | None:
    spec = importlib.util.find_spec("pycocoevalcap")
    return next(map(Path, spec.submodule_search_locations or ()), None) if spec else None


def _java_version() -> int | None:
    # Finding it on the PATH is not enough: macOS has a `java` that only offers to install one.
    try:
        process = subprocess.run(["java", "-version"], capture_output=True, check=True, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return None
    version = re.search(rb'version "(?:1\.)?(\d+)', process.stderr)
    return int(version[1]) if version else None


def unavailable() -> dict[str, str]:
    """Those of METEOR and SPICE that cannot run on this machine, each with the reason."""
    toolkit = _toolkit()
    if toolkit is None:
        return dict.fromkeys(NAMES, "needs Java, and pycocoevalcap: run `pip install pycocoevalcap`")
    version = _java_version()
    if version is None:
        return dict.fromkeys(NAMES, "needs Java, and there is no working `java` on the PATH")
    needs = []
    if not all((toolkit / "spice" / "lib" / jar).is_file() for jar in CORENLP_JARS):
        needs.append("Stanford CoreNLP 3.6.0, which `python -m pycocoevalcap.spice.get_stanford_models` downloads")
    if version > LAST_JAVA_FOR_SPICE:
        needs.append(f"Java {LAST_JAVA_FOR_SPICE} or older, not {version}")
    if not os.access(toolkit / "spice", os.W_OK):
        needs.append(f"to write in {toolkit / 'spice'}")
    return {"SPICE": "needs " + ", and ".join(needs)} if needs else {}


def runnable() -> tuple[str, ...]:
    """Those that can run, after a notice for each that cannot. Call it before the captions are made."""
    reasons = unavailable()
    for reason, names in map_reduce(reasons, reasons.get).items():
        if len(names) == 1:
            log.warning("%s is unavailable: it %s", names[0], reason)
        else:
            log.warning("%s are unavailable: each %s", " and ".join(names), reason)
    return tuple(name for name in NAMES if name not in reasons)


def _meteor(truths: dict[int, list[str]], results: dict[int, list[str]]) -> tuple[float, list]:
    from pycocoevalcap.meteor.meteor import Meteor

    scorer = Meteor()
    try:
        return scorer.compute_score(truths, results)
    finally:
        # After a failure the scorer still holds its lock, and its finaliser would wait for that for ever.
        if scorer.lock.locked():
            scorer.lock.release()


def _spice(truths: dict[int, list[str]], results: dict[int, list[str]]) -> tuple[float, list]:
    from pycocoevalcap.spice.spice import Spice

    return Spice().compute_score(truths, results)


def score(name: str, candidates: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]]) -> float:
    """METEOR or SPICE of tokenised captions, from 0 to 1."""
    return float(_run(name, candidates, references)[0])


def meteor_each(candidates: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]]) -> list[float]:
    """Each tokenised caption's own METEOR."""
    return _run("METEOR", candidates, references)[1]


def _run(
    name: str, candidates: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]]
) -> tuple[float, list]:
    if name not in NAMES:
        raise FovealError(f"expected one of {', '.join(NAMES)}; got {name!r}")
    if reason := unavailable().get(name):
        raise FovealError(f"{name} {reason}")
    truths = {index: [" ".join(caption) for caption in group] for index, group in enumerate(references)}
    results = {index: [" ".join(caption)] for index, caption in enumerate(candidates)}
    try:
        return (_meteor if name == "METEOR" else _spice)(truths, results)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise FovealError(f"{name}'s Java program stopped without a score ({error})") from error
