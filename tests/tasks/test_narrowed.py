"""Searching a subfolder, or between two days of capture."""

import shutil
from datetime import date, datetime

import pytest

import foveal
from foveal.store import view
from foveal.store.database import open_store

from support.serving import index_without_models, marked, save

pytestmark = pytest.mark.weights
TAKEN = {
    "a.jpg": "2021:05:02 00:00:00",
    "trip/b.jpg": "2020:01:01 12:00:00",
    "trip/day 1/c.jpg": "2021:05:01 23:59:59",
    "trip2/d.jpg": None,
}


@pytest.fixture
def library(home, tmp_path):
    folder = tmp_path / "photos"
    for shade, (name, taken) in enumerate(TAKEN.items()):
        save(marked(20 * shade), folder / name, taken=taken)
    shutil.copy(folder / "a.jpg", folder / "trip2" / "e.jpg")
    return foveal.Library(index_without_models(folder), device="cpu")


@pytest.mark.parametrize("indexed", [False, True], ids=["exact", "through the index"])
def test_a_search_keeps_to_a_subfolder_and_to_days(library, monkeypatch, indexed):
    def found(k=10, **options):
        hits = library.search(like=library.folder / "a.jpg", k=k, min_score=0, **options)
        return "".join(sorted(hit.path.stem for hit in hits))

    if indexed:
        for name, value in {"EXACT_LIMIT": 1, "SHORTLIST": 0, "SHORTLIST_PER_HIT": 1}.items():
            monkeypatch.setattr(view, name, value)
    assert found() == "abcde"
    assert found(within="trip") == found(within=library.folder / "trip") == "bc"
    assert found(within="trip2") == "de" and found(1, within="trip") in ("b", "c")
    assert found(since="2021-05-01") == "ace" and found(until=date(2021, 5, 1)) == "bc"
    assert found(since=datetime(2021, 5, 2, 15), until="2021-05-02") == "ae"
    assert found(within="trip", since="2021-01-01") == "c" and found(since="2022-01-01") == ""
    assert found(since="2020", until="2020") == found(until="2021-04") == "b" and found(until="2021-05") == "abce"
    monkeypatch.chdir(library.folder.parent)
    assert found(within="photos/trip") == "bc"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"within": ".."}, "not inside"),
        ({"within": "tripp"}, "not a folder"),
        ({"within": "a.jpg"}, "not a folder"),
        ({"since": "01/05/2021"}, "2024-12-31"),
        ({"until": "2021-13"}, "2024-12-31"),
        ({"since": "2022", "until": "2021"}, "before it starts"),
    ],
)
def test_a_bad_filter_is_refused(library, options, cause):
    with pytest.raises(foveal.InputError, match=cause):
        library.search(like=library.folder / "a.jpg", **options)


def test_an_upgraded_store_is_searched_before_its_next_update(library):
    open_store()._doubt_stamps({".jpg"})
    assert len(library.search("red", min_score=0)) == 5
