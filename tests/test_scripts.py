"""Nothing else runs most of the tools and benchmarks, so a rename in the source could break one unnoticed."""

import runpy
import sys

import pytest

from support import TESTS

SCRIPTS = sorted(path for folder in ("tools", "benchmarks") for path in (TESTS.parent / folder).rglob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.relative_to(TESTS.parent).as_posix())
def test_a_script_finds_all_that_it_imports(script, monkeypatch):
    folder = TESTS.parent / script.relative_to(TESTS.parent).parts[0]
    monkeypatch.setattr(sys, "path", [str(folder), *sys.path])
    if "import faiss" in script.read_text(encoding="utf-8"):
        pytest.importorskip("faiss")  # of the benchmarks extra
    runpy.run_path(str(script))
