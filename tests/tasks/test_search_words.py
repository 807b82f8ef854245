"""One search over pictures and their words."""

import os
import shutil
from importlib import import_module

import pytest
from PIL import Image, ImageDraw, ImageFont

import foveal
from foveal.boxes import iou
from foveal.perception import ocr
from foveal.perception.extractor import RegionExtractor
from foveal.store import view
from foveal.store.database import open_store
from foveal.store.features import get_feature_store
from foveal.store.printed import printed_text

from support.archive import packet, tagged, typed_pdf

pytestmark = pytest.mark.weights
needs_ocr = pytest.mark.skipif(not ocr.available(), reason="needs the ocr extra")


@pytest.fixture(scope="module")
def archive(tmp_path_factory, samples):
    """Not to be changed."""
    folder = tmp_path_factory.mktemp("Okonkwo")
    cat, cup, woman, rocket = (Image.open(samples[name]) for name in ("chelsea", "coffee", "astronaut", "rocket"))
    tagged(cat, folder / "IMG_1.jpg", DateTimeOriginal="2001:02:03 04:05:06")
    tagged(woman, folder / "IMG_2.jpg")
    tagged(cup, folder / "cat_food_bills.jpg", packet(dc_description="Margaret Müller's cup", dc_subject=["No Entry"]))
    tagged(rocket, folder / "Kourou launches" / "AuntMabel1962.jpg", iptc={5: "東京の夜".encode()})
    shutil.copy(folder / "IMG_1.jpg", folder / "Tibbles.jpg")
    first = ["Agenda for the annual meeting of the committee, to be held in March"]
    second = ["The treasurer reported that the roof had been mended", "by Zbigniew Halloran and his two sons"]
    typed_pdf(folder / "minutes.pdf", [first, second])
    library = foveal.Library(folder)
    library.update()
    return library


def names(hits):
    return [hit.path.stem for hit in hits]


def letter():
    sheet = Image.new("RGB", (700, 900), "white")
    lines = ["Dear Mrs Featherstone,", "Thank you for your letter of the third.", "Yours faithfully"]
    ImageDraw.Draw(sheet).multiline_text((60, 100), "\n".join(lines), "black", ImageFont.load_default(30), spacing=40)
    return sheet


@pytest.mark.parametrize("indexed", [False, True], ids=["exact", "through the index"])
@pytest.mark.parametrize(
    ("query", "name", "source", "words"),
    [
        ("margaret", "cat_food_bills", "caption", ("Margaret",)),
        ("photos of MULLER", "cat_food_bills", "caption", ("Müller",)),
        ("Aunt Mabel", "AuntMabel1962", "name", ("AuntMabel1962",)),
        ("kourou launch", "AuntMabel1962", "folder", ("Kourou", "launches")),
        ("東京", "AuntMabel1962", "title", ("東京の夜",)),
        ("no entry", "cat_food_bills", "keyword", ("No", "Entry")),
        ("Halloran", "minutes", "text", ("Halloran",)),
    ],
)
def test_a_word_finds_its_file_first_and_the_hit_says_where(archive, monkeypatch, indexed, query, name, source, words):
    if indexed:
        for constant, value in {"EXACT_LIMIT": 1, "SHORTLIST": 0, "SHORTLIST_PER_HIT": 1, "LONGLIST_FACTOR": 2}.items():
            monkeypatch.setattr(view, constant, value)
    [hit] = archive.search(query, k=1)
    assert (hit.path.stem, hit.matched[0].source, hit.matched[0].words) == (name, source, words)


def test_an_everyday_word_in_a_name_comes_after_the_pictures_of_it(archive):
    hits = archive.search("cat")
    assert names(hits) == ["IMG_1", "Tibbles", "cat_food_bills"]
    assert [[match.source for match in hit.matched] for hit in hits] == [["picture"], ["picture"], ["name"]]
    assert (hits[0].taken, hits[2].box, hits[2].label) == ("2001-02-03T04:05:06", (0, 0, 600, 400), None)
    assert names(archive.search("cat", words=False)) == ["IMG_1", "Tibbles"]


def test_a_copy_has_its_own_words(archive):
    assert names(archive.search("Tibbles the cat", k=1)) == names(archive.search('"Tibbles"')) == ["Tibbles"]
    assert names(archive.search("cat", exclude='"Tibbles"')) == ["IMG_1", "cat_food_bills"]


def test_quotes_ask_for_exact_words_in_order(archive):
    assert names(archive.search('"margaret müller"', min_score=0)) == ["cat_food_bills"]
    for absent in ('"müller margaret"', '"launch"', '"cup no entry"', '"Margaret" "Mabel"', '"Okonkwo"'):
        assert archive.search(absent, min_score=0) == []
    assert archive.search('woman "Discovery"', min_score=0) == []
    assert names(archive.search('a smiling woman in an orange suit with the badge "Discovery"', 1)) == ["IMG_2"]


def test_a_quoted_function_word_counts_beside_other_words(archive):
    assert names(archive.search('"to be" Zanzibar', min_score=0)) == ["minutes"]


def test_the_index_has_no_syntax_for_a_query_to_use(archive):
    for query in ('own: margaret* OR "', "NEAR(margaret", "^margaret -- '; \0", os.fsdecode(b"margaret \xe9")):
        assert "cat_food_bills" in names(archive.search(query, min_score=0))
    assert archive.search("?!", min_score=0)


def test_a_page_of_a_pdf_is_found_by_its_text_and_the_first_by_its_name(archive, cli):
    hit = archive.search("Zbigniew")[0]
    assert hit.page == 2 and hit.box == hit.matched[0].box and hit.box[3] - hit.box[1] < 40
    assert archive.search('"minutes"')[0].page == 1
    line = cli("search", '"Zbigniew Halloran"', archive.folder).stdout
    assert "minutes.pdf#page=2\t" in line and '\ttext="by Zbigniew Halloran and his two sons"' in line


def test_undated_images_are_counted(archive, cli):
    done = cli("search", "cat", archive.folder, "--since", "2001", "--until", "2001-02")
    assert len(done.stdout.splitlines()) == 2 and "3 undated images" in done.stderr and archive.count_undated() == 3
    assert cli("search", "Mabel", archive.folder, "--within", "Kourou launches").returncode == 0


def test_words_and_dates_follow_every_change_without_a_model(archive, tmp_path, monkeypatch):
    def found(word, **options):
        return names(library.search(f'"{word}"', **options))

    path = shutil.copy(archive.folder / "IMG_1.jpg", tmp_path / "a.jpg")
    library = foveal.Library(tmp_path)
    monkeypatch.setattr(RegionExtractor, "extract", None)
    library.update()
    foveal.set_caption(path, "Ptolemy asleep")
    assert found("Ptolemy") == found("Ptolemy", since="2001") == ["a"]
    foveal.set_caption(path, None)
    assert found("Ptolemy") == []

    (tmp_path / "a.xmp").write_bytes(packet(dc_title="Quayside", photoshop_DateCreated="1962-05"))
    library.refresh()
    assert found("Quayside", until="1962") == ["a"] and found("Quayside", since="2001") == []
    (tmp_path / "a.xmp").write_bytes(packet(dc_title="Wharfside"))
    library.refresh()
    assert found("Quayside") == [] and found("Wharfside", since="2001") == ["a"]
    (tmp_path / "a.xmp").unlink()
    path.rename(tmp_path / "Xerxes.jpg")
    library.refresh()
    assert found("Wharfside") == found("a") == [] and found("Xerxes") == ["Xerxes"]

    (tmp_path / "Xerxes.jpg").unlink()
    foveal.prune(tmp_path)
    assert not open_store().query("SELECT 1 FROM word_index WHERE word_index MATCH 'xerxes'")


@needs_ocr
def test_printed_text_is_read_once_and_only_where_there_seems_to_be_some(archive, tmp_path, monkeypatch, caplog):
    letter().save(tmp_path / "scan.png")
    shutil.copy(archive.folder / "IMG_1.jpg", tmp_path)
    library, read_text, reads = foveal.Library(tmp_path), ocr.read_text, []
    monkeypatch.setattr(ocr, "read_text", lambda image: reads.append(image) or read_text(image))
    with monkeypatch.context() as without:
        without.setattr(ocr, "available", lambda: False)
        library.update()
        assert printed_text(get_feature_store(), tmp_path / "scan.png") == (True, None)
    assert caplog.text.count("1 image seems to hold printed text") == 1 and not reads

    with monkeypatch.context() as broken:
        broken.setattr(ocr, "read_text", lambda image: import_module("a_library_that_opencv_needs"))
        assert library.refresh().unchanged == 2 and "cannot be loaded" in caplog.text

    library.update()
    library.update()
    hit = library.search("featherstone")[0]
    assert hit.path.stem == "scan" and iou(hit.box, (60, 100, 370, 136)) > 0.6
    assert printed_text(get_feature_store(), tmp_path / "scan.png").lines[0].text == "Dear Mrs Featherstone,"
    assert printed_text(get_feature_store(), tmp_path / "IMG_1.jpg") == (False, None) and len(reads) == 1


def test_an_export_has_embedded_captions_and_no_box_for_a_mere_name(archive, tmp_path):
    archive.export(tmp_path / "all.csv")
    assert "Margaret Müller's cup" in (tmp_path / "all.csv").read_text(encoding="utf-8")
    assert archive.export(tmp_path / "cats.json", query="cat").images == 2
