import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

import foveal
from foveal.errors import InputError
from foveal.perception import ocr
from foveal.perception.extractor import RegionExtractor
from foveal.scenes import Scene, l2_normalise
from foveal.tasks.duplicates import candidates, verify
from foveal.tasks.duplicates.align import has_changed_mark, overlay_crop, sketch

from support.image_files import dng, document


@pytest.fixture
def all_alike(monkeypatch, home):
    """An encoder that cannot tell pictures apart, so that only their pixels decide."""

    def extract(self, pictures, regions=True, streams=1):
        return [
            (Scene.without_regions(picture.size_wh, l2_normalise(np.ones(768, np.float32))), None)
            for picture in pictures
        ]

    monkeypatch.setattr(RegionExtractor, "extract", extract)
    monkeypatch.setattr(RegionExtractor, "prepare", lambda self, regions=True: None)
    monkeypatch.setattr(ocr, "available", lambda: False)
    monkeypatch.setattr(candidates, "NEIGHBOURS", 10)


@pytest.fixture
def folder(tmp_path, samples):
    (folder := tmp_path / "photos").mkdir()
    cat = Image.open(samples["chelsea"]).convert("RGB")
    cat.convert("L").save(folder / "a grey.jpg", quality=95)
    cat.save(folder / "cat.jpg", quality=90)
    os.utime(folder / "cat.jpg", (1e9, 1e9))
    shutil.copyfile(folder / "cat.jpg", folder / "cat (1).jpg")
    ImageEnhance.Brightness(cat).enhance(1.2).save(folder / "bright.jpg", quality=90)
    cat.crop((60, 20, 400, 280)).save(folder / "crop.png")
    cat.resize((225, 150)).save(folder / "small.webp")
    shutil.copy(samples["coffee"], folder)
    return folder


GROUP = [
    ("cat.jpg", "best"),
    ("cat (1).jpg", "exact"),
    ("bright.jpg", "altered"),
    ("a grey.jpg", "altered"),
    ("crop.png", "cropped"),
    ("small.webp", "altered"),
]


def names(groups):
    return [[(copy.path.name, copy.kind) for copy in group] for group in groups]


def letter(first_line):
    page = Image.new("L", (620, 877), 255)
    for number, line in enumerate([first_line, *["We thank you for your order of the third of May."] * 20]):
        ImageDraw.Draw(page).text((50, 50 + 30 * number), line, font_size=16)
    return page


@pytest.mark.weights
def test_copies_are_grouped_best_first_and_nothing_is_changed(folder, home, cli):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    foveal.Library(folder).update(quick=True)
    result = cli("duplicates", folder, "--json")
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.returncode == 0 and [(os.path.basename(row["path"]), row["kind"]) for row in rows] == GROUP
    assert {row["group"] for row in rows} == {1} and rows[-1]["size_wh"] == [225, 150]
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_look_alikes_are_not_copies(all_alike, tmp_path, samples, cli):
    (folder := tmp_path / "photos").mkdir()
    left = samples["motorcycle_left"]
    for path in (left, left.with_name("motorcycle_right.png")):
        shutil.copy(path, folder)
    moved = Image.open(left)
    moved.paste(moved.crop((300, 200, 420, 320)), (325, 200))
    moved.save(folder / "burst.png")
    letter("Dear Ms Okafor").save(folder / "1.png")
    letter("Dear Mr Lindqvist").save(folder / "2.png")
    Image.new("RGB", (64, 64), "red").save(folder / "red.png")
    Image.new("RGB", (1, 1), "blue").save(folder / "blue.png")
    result = cli("duplicates", folder)
    assert (result.returncode, result.stdout, result.stderr) == (1, "", "no duplicates\n")


def test_documents_match_only_as_whole_files(all_alike, tmp_path):
    (folder := tmp_path / "scans").mkdir()
    for suffix, format in (("pdf", "PDF"), ("tif", "TIFF")):
        (folder / f"a.{suffix}").write_bytes(document([letter("Cover"), letter("One")], format))
        (folder / f"b.{suffix}").write_bytes(document([letter("Cover"), letter("Two")], format))
    shutil.copyfile(folder / "a.pdf", folder / "copy.pdf")
    assert names(foveal.duplicates(folder)) == [[("a.pdf", "best"), ("copy.pdf", "exact")]]


def test_a_link_or_a_file_that_has_changed_is_no_copy(all_alike, folder):
    (folder / "a link.png").symlink_to(folder / "coffee.png")
    assert names(foveal.duplicates(folder)) == [GROUP]
    shutil.copyfile(folder / "coffee.png", folder / "cat (1).jpg")
    (folder / "small.webp").unlink()
    assert names(foveal.duplicates(folder, update=False)) == [[GROUP[0], *GROUP[2:-1]]]


def test_hits_are_folded_in_their_order(all_alike, folder):
    with pytest.raises(InputError, match="has not been indexed"):
        foveal.fold_copies([], folder)
    foveal.Library(folder).update()
    order = ["small.webp", "coffee.png", "cat.jpg", "gone.jpg", "cat (1).jpg"]
    folded = foveal.fold_copies([foveal.Hit(folder / name, 1, (0, 0, 1, 1), None) for name in order], folder)
    expected = [["small.webp", "cat.jpg", "cat (1).jpg"], ["coffee.png"], ["gone.jpg"]]
    assert [[hit.path.name for hit in hits] for hits in folded] == expected
    assert foveal.fold_copies([], folder) == []


@pytest.mark.parametrize("seed", range(8))
def test_a_crop_is_found_wherever_it_lies(samples, seed):
    photo, random = Image.open(samples["astronaut"]), np.random.default_rng(seed)
    kept = random.uniform(0.55, 0.95, 2)
    corner = random.uniform(0, 1 - kept)
    overlay = overlay_crop(sketch(photo), sketch(photo.crop((*512 * corner, *512 * (corner + kept)))))
    assert overlay.correlation > 0.9 and overlay.area == pytest.approx(kept.prod(), abs=0.02)


def test_every_planted_pair_is_found_across_blocks():
    random = np.random.default_rng(0)
    vectors = l2_normalise(random.standard_normal((5000, 256), np.float32))
    planted = np.sort(random.permutation(5000)[:200].reshape(100, 2), axis=1)
    vectors[planted[:, 1]] = l2_normalise(vectors[planted[:, 0]] + 0.5 * vectors[planted[:, 1]])
    assert sorted(candidates.similar_pairs(vectors, 0.5, 0.2).tolist()) == sorted(planted.tolist())


def test_forms_that_differ_in_one_figure_are_not_copies(all_alike, tmp_path):
    def form(total):
        page = Image.new("L", (1240, 1754), 245)
        lines = "\n".join(f"Line {number}: the applicant declares that this is true" for number in range(25))
        ImageDraw.Draw(page).multiline_text((100, 100), lines, 20, font_size=21, spacing=30)
        ImageDraw.Draw(page).text((900, 400), f"Total {total}", 20, font_size=21)
        return page

    form("1,340.00").save(tmp_path / "a.png")
    form("1,340.00").resize((868, 1228)).save(tmp_path / "a small.jpg", quality=60)
    form("1,340.00").crop((50, 50, 1150, 1500)).save(tmp_path / "a trimmed.jpg")
    form("1,840.00").save(tmp_path / "b.png")
    [group] = foveal.duplicates(tmp_path)
    assert {copy.path.name for copy in group} == {"a.png", "a small.jpg", "a trimmed.jpg"}


def test_a_raw_file_comes_before_a_picture_that_is_larger_than_its_preview(all_alike, tmp_path, samples):
    cat = Image.open(samples["chelsea"]).convert("RGB")
    (tmp_path / "a.dng").write_bytes(dng(cat.resize((384, 256)), cat.resize((384, 256))))
    cat.save(tmp_path / "developed.jpg")
    assert [copy.path.name for copy in foveal.duplicates(tmp_path)[0]] == ["a.dng", "developed.jpg"]


@pytest.mark.parametrize(
    ("name", "box", "size", "resample"),
    [
        ("large.jpg", None, (1024, 1024), Image.Resampling.BICUBIC),
        ("large.png", None, (700, 700), Image.Resampling.NEAREST),
        ("large crop.jpg", (40, 30, 440, 430), (1080, 1080), Image.Resampling.LANCZOS),
    ],
)
def test_an_enlarged_copy_is_not_the_best(all_alike, tmp_path, samples, name, box, size, resample):
    photo = Image.open(samples["astronaut"]).convert("RGB")
    photo.crop(box).resize(size, resample).save(tmp_path / name, quality=90)
    photo.resize((300, 300)).save(tmp_path / "small.jpg")
    photo.save(tmp_path / "original.png")
    assert [copy.path.name for copy in foveal.duplicates(tmp_path)[0]] == ["original.png", "small.jpg", name]


def test_a_soft_original_is_no_enlargement(all_alike, tmp_path, samples):
    soft = np.asarray(Image.open(samples["astronaut"]).convert("RGB").filter(ImageFilter.GaussianBlur(1)))
    photo = Image.fromarray((soft + np.random.default_rng(0).normal(0, 1.5, soft.shape)).clip(0, 255).astype(np.uint8))
    photo.resize((256, 256), Image.Resampling.LANCZOS).save(tmp_path / "half.png")
    photo.save(tmp_path / "original.jpg", quality=92)
    assert [copy.path.name for copy in foveal.duplicates(tmp_path)[0]] == ["original.jpg", "half.png"]


def test_shots_that_differ_in_a_blink_are_not_copies_even_through_a_thumbnail(all_alike, tmp_path, samples):
    group = Image.new("RGB", (1536, 1024))
    for x, y in np.ndindex(3, 2):
        group.paste(Image.open(samples["astronaut"]).rotate(x * y), (512 * x, 512 * y))
    group.save(tmp_path / "open.jpg", quality=92)
    group.resize((300, 200)).save(tmp_path / "thumbnail.jpg", quality=92)
    for x in (198, 241):
        ImageDraw.Draw(group).ellipse((x, 97, x + 11, 105), fill=(205, 165, 140))
    group.save(tmp_path / "shut.jpg", quality=92)
    [[_, other]] = foveal.duplicates(tmp_path)
    assert other.path.name == "thumbnail.jpg"
    hits = [foveal.Hit(tmp_path / name, 1, (0, 0, 1, 1), None) for name in ("open.jpg", "shut.jpg")]
    assert len(foveal.fold_copies(hits, tmp_path)) == 1  # where nothing is deleted, a quick look will do


def test_a_large_changed_figure_does_not_hide_itself(samples):
    def numbered(figure):
        photo = Image.open(samples["chelsea"]).convert("L").resize((1350, 900))
        ImageDraw.Draw(photo).text((600, 400), figure, 255, font_size=110)
        return photo

    assert has_changed_mark(numbered("3"), numbered("8"), np.array([0.0, 0, 1, 1]))


def test_a_second_run_does_not_read_pictures_that_are_no_copies(all_alike, tmp_path, samples, monkeypatch):
    (folder := tmp_path / "unlike").mkdir()
    for name in ("chelsea", "coffee"):
        shutil.copy(samples[name], folder)
    assert foveal.duplicates(folder) == []
    verify.match.cache_clear()  # as in a new process
    monkeypatch.delattr(verify, "sketch_of")
    assert foveal.duplicates(folder) == []
