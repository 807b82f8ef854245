"""Helpers and small files that tests share."""

from pathlib import Path

SUPPORT = Path(__file__).parent
TESTS = SUPPORT.parent
RELEASED = TESTS / "formats"  # a store of each released format, and a run of each model
