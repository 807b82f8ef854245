"""Keywords in sidecars, and the manual's way to embed them."""

import shlex
import shutil
import subprocess

import pytest
from PIL import Image

import foveal
from foveal.data import xmp
from foveal.data.metadata import read_metadata
from foveal.data.sidecars import load_xmp

from support.archive import packet, tagged
from support.image_files import dng
from support.manual import ROOT

pytestmark = pytest.mark.weights


@pytest.fixture
def cat(samples, tmp_path):
    """With a person's caption, so that no captioner has to run."""
    path = tagged(Image.open(samples["chelsea"]), tmp_path / "photos" / "a.jpg", iptc={25: "Zoë".encode()})
    foveal.set_caption(path, "A cat at home.")
    return path


def subject(sidecar):
    return xmp.values(load_xmp(sidecar), "dc:subject")


def test_keywords_join_peoples_own_and_a_deleted_one_stays_deleted(cat, cli):
    sidecar, before = cat.with_name("a.jpg.xmp"), cat.read_bytes()
    assert foveal.caption(cat, keywords=True).keywords == ("cat",) and not sidecar.exists()
    for _ in range(2):
        assert cli("caption", cat, "--keywords").stdout == "A cat at home.\tcat\n"
        assert subject(sidecar) == ["Zoë", "cat"] and cat.read_bytes() == before
    sidecar.write_bytes(
        sidecar.read_bytes().replace(b">cat</rdf:li></rdf:Bag></dc:", b">kitten</rdf:li></rdf:Bag></dc:")
    )
    cli("caption", cat, "--keywords", "--overwrite")
    assert subject(sidecar) == ["Zoë", "kitten"]
    assert "no place for keywords" in cli("caption", cat, "--keywords", "--write", "txt").stderr


def test_a_keyword_that_is_there_is_not_repeated(cat):
    cat.with_suffix(".xmp").write_bytes(packet(dc_subject=["Cat", "pets"]))
    foveal.caption(cat, keywords=True, write="xmp")
    assert subject(cat.with_suffix(".xmp")) == ["Cat", "pets"] and not cat.with_name("a.jpg.xmp").exists()


def test_a_raw_files_sidecar_has_the_name_that_lightroom_reads(samples, tmp_path):
    photo = Image.open(samples["chelsea"]).crop((0, 0, 448, 296))
    (raw := tmp_path / "b.dng").write_bytes(dng(photo, photo))
    foveal.set_caption(raw, "A cat.")
    foveal.caption(raw, keywords=True, write="xmp")
    assert subject(tmp_path / "b.xmp") == ["cat"]


@pytest.mark.skipif(not shutil.which("exiftool"), reason="needs ExifTool")
def test_the_manuals_exiftool_line_embeds_the_words(cat, tmp_path):
    other = tagged(Image.new("RGB", (8, 8)), cat.with_name("no sidecar.jpg"))
    before, pixels = other.read_bytes(), Image.open(cat).tobytes()
    foveal.caption(cat, keywords=True, write="xmp")
    manual = (ROOT / "docs" / "metadata.md").read_text(encoding="utf-8").splitlines()
    [line] = [line for line in manual if line.startswith("exiftool ")]
    subprocess.run(shlex.split(line), cwd=tmp_path, check=True, capture_output=True)
    embedded = read_metadata(cat)
    assert embedded.description == embedded.alt_text == "A cat at home." and embedded.keywords == ("Zoë", "cat")
    assert Image.open(cat).tobytes() == pixels and other.read_bytes() == before
    assert foveal.caption(cat).text == "A cat at home."
