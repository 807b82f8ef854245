import io
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from foveal.data.sidecars import SidecarNames, write_sidecar
from foveal.errors import InputError

from support.sidecars import read_sidecar
from support.xmp import description, packet

BOTH = {"alt text": "A cat.", "description": "A cat."}


@pytest.mark.parametrize(
    ("files", "kind", "expected"),
    [
        (["1.jpg"], "xmp", ["1.jpg.xmp"]),
        (["1.jpg"], "txt", ["1.txt"]),
        (["1.jpg", "1.png", "1.txt"], "txt", ["1.jpg.txt", "1.png.txt"]),
        (["1.jpg", "1.png", "1.xmp"], "xmp", ["1.jpg.xmp", "1.png.xmp"]),
        (["1.jpg", "1.XMP", "1.txt"], "xmp", ["1.XMP"]),
        (["1.jpg", "1.CR2", "1.xmp"], "xmp", ["1.jpg.xmp", "1.xmp"]),
        (["1.jpg", "1.MOV", "1.AAE", "1.xmp"], "xmp", ["1.xmp"]),
        (["1.jpg", "1.CR2"], "xmp", ["1.jpg.xmp", "1.xmp"]),
        (["1.jpg", "1.jpg.txt"], "txt", ["1.jpg.txt"]),
        (["1.jpg", "1.jpg.png", "1.png"], "txt", ["1.jpg.txt", "1.jpg.png.txt", "1.png.txt"]),
    ],
)
def test_each_image_has_a_sidecar_of_its_own(tmp_path, files, kind, expected):
    for name in files:
        (tmp_path / name).touch()
    images = [tmp_path / name for name in files if name.endswith((".jpg", ".png", ".CR2"))]
    assert [SidecarNames().of(image, kind).name for image in images] == expected


@pytest.mark.parametrize(
    "text",
    [
        packet(body=description(de="Oma", x_default="Gran")),
        packet(body=description(x_default="", en="Gran")),
        packet(body="<dc:description>Gran</dc:description>"),
        packet(attributes='dc:description="Gran"'),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_description_is_found_and_replaced_in_any_form(tmp_path, text, encoding):
    path = tmp_path / "a.xmp"
    path.write_text(text, encoding=encoding)
    assert read_sidecar(path) == {"description": "Gran"}
    write_sidecar(path, BOTH)
    assert read_sidecar(path) == BOTH


def test_everything_else_in_a_sidecar_survives(tmp_path):
    path = tmp_path / "a.xmp"
    path.write_text(packet(body=description(x_default="Gran", en="Gran", de="Oma")), encoding="utf-8")
    path.chmod(0o640)
    write_sidecar(path, BOTH)
    text = path.read_text(encoding="utf-8")
    for part in ('xmp:Rating="4"', "two&#10;lines", "Köln", "Oma", "<!-- a remark -->", '<?xpacket end="w"?>'):
        assert part in text
    assert "Gran" not in text
    assert set(etree.parse(path).xpath("//@*[local-name()='about']")) == {"uuid:7"}
    assert path.stat().st_mode & 0o777 == 0o640
    assert list(tmp_path.iterdir()) == [path]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.text(st.sampled_from("<>&\"']![; #aé猫🙂\n"), min_size=1).map(str.strip).filter(bool))
def test_any_words_stay_words(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("words")
    for name, field in (("a.xmp", "alt text"), ("a.txt", "text")):
        write_sidecar(folder / name, {field: text})
        assert read_sidecar(folder / name) == {field: text}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (packet()[:200], "not valid XMP"),
        ("<html/>", "no rdf:RDF"),
        ('<!DOCTYPE a [<!ENTITY e "words">]>' + packet(body=description(en="&e;")), "DOCTYPE"),
    ],
)
def test_a_damaged_sidecar_is_named_and_left_alone(tmp_path, content, cause):
    path = tmp_path / "a.xmp"
    path.write_text(content, encoding="utf-8")
    with pytest.raises(InputError, match=cause):
        write_sidecar(path, BOTH)
    assert path.read_text(encoding="utf-8") == content


def test_nothing_is_written_through_a_link(tmp_path):
    (tmp_path / "a.txt").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="link"):
        write_sidecar(tmp_path / "a.txt", {"text": "A cat."})
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")
def test_exiftool_agrees(tmp_path):
    def exiftool(*arguments):
        return subprocess.run(["exiftool", *arguments], check=True, capture_output=True).stdout

    new, old = tmp_path / "new.xmp", tmp_path / "old.xmp"
    text = 'A café sign: "<b>" & more.'
    exiftool("-XMP-dc:Subject=holiday", "-XMP-xmp:Rating=3", old)
    for path in (new, old):
        write_sidecar(path, dict.fromkeys(BOTH, text), by_model=True, image="1f")
    first, second = json.loads(exiftool("-json", "-G1", "-validate", "-all", new, old))
    for tags in (first, second):
        assert tags["XMP-iptcCore:AltTextAccessibility"] == tags["XMP-dc:Description"] == text
        assert "ExifTool:Warning" not in tags
    assert (second["XMP-dc:Subject"], second["XMP-xmp:Rating"]) == ("holiday", 3)
    exiftool("-XMP-iptcCore:AltTextAccessibility=Our cat", new)
    assert read_sidecar(new) == {"alt text": "Our cat", "description": text}


@pytest.mark.parametrize("words", ["Short.", "Far longer words than the sidecar had. " * 9 + "End."])
def test_another_accounts_sidecar_is_whole_if_its_rewrite_is_cut_short(tmp_path, monkeypatch, words):
    write_sidecar(path := tmp_path / "a.xmp", {"description": "Words of middling length."})

    def refuse(*_):
        raise PermissionError

    class Interrupted(io.BufferedRandom):
        def truncate(self, size=None):
            raise KeyboardInterrupt

    monkeypatch.setattr("shutil.copystat", refuse)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        opened = Path.open
        patch.setattr(
            Path,
            "open",
            lambda self, mode="r", *more, **named: (
                Interrupted(io.FileIO(self, "r+")) if mode == "r+b" else opened(self, mode, *more, **named)
            ),
        )
        write_sidecar(path, {"description": words})
    assert read_sidecar(path) == {"description": words}
