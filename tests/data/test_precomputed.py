"""Training and scoring on features that were computed elsewhere."""

import json

import numpy as np
import pytest

import foveal
from foveal.data.precomputed import read_scene
from foveal.data.read import read_rows
from foveal.data.rows import CaptionRow
from foveal.errors import InputError, ModelError
from foveal.perception.pipeline import Pipeline
from foveal.scenes import l2_normalise
from foveal.store.features import get_feature_store, pipeline_of

from support import RELEASED
from support.feature_files import BOXES, LOOKS, WORDS, tsv_line


def scan_folder(folder, width=20, newline="\n"):
    folder.mkdir()
    for split, copies in (("train", 1), ("dev", 5)):
        np.save(folder / f"{split}_ims.npy", LOOKS[..., :width].repeat(copies, axis=0))
        lines = [f"a {word}\u2028here" for word in WORDS for _ in range(5)]
        (folder / f"{split}_caps.txt").write_text("\ufeff" + newline.join(lines) + newline * 2, newline="")
    return folder


@pytest.mark.parametrize("split", ["train", "dev"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_scan_gives_each_image_once_with_its_five_captions(tmp_path, split, newline):
    rows = read_rows(scan_folder(tmp_path / "scan", newline=newline), CaptionRow, split=split)
    assert [row.captions for row in rows] == [(f"a {word} here",) * 5 for word in WORDS]
    for row, looks in zip(rows, LOOKS, strict=True):
        assert read_scene(row.image).features == pytest.approx(l2_normalise(looks), abs=1e-6)


def test_scan_names_its_faults(tmp_path):
    folder = scan_folder(tmp_path / "scan")
    (folder / "dev_caps.txt").write_text("one\ntwo\nthree\n")
    with pytest.raises(InputError, match=r"dev_caps\.txt.*evenly among the 20 images"):
        read_rows(folder, CaptionRow, split="dev")
    np.save(folder / "dev_ims.npy", np.array([{"a": 1}]), allow_pickle=True)
    with pytest.raises(InputError, match=r"dev_ims\.npy: not a whole NumPy array"):
        read_rows(folder, CaptionRow, split="dev")


@pytest.mark.parametrize("layout", ["plain", "wrapped", "quoted", "vilbert", "lxmert"])
def test_tsv_features_are_found_by_the_images_names(tmp_path, layout):
    (tmp_path / "features").mkdir()
    for part in (0, 1):
        lines = ["image_id\timage_w\timage_h\tnum_boxes", "", tsv_line(7 + part, LOOKS[part], layout)]
        (tmp_path / "features" / f"all.tsv.{part}").write_text("\r\n".join(lines) + "\r\n", newline="")
    (tmp_path / "data.csv").write_text("image,caption\nval/COCO_val2014_000000000008.jpg,a cat\n000007.jpg,a dog\n")
    rows = read_rows(tmp_path / "data.csv", CaptionRow, images=tmp_path / "features")
    for row, looks in zip(rows, LOOKS[1::-1], strict=True):
        scene = read_scene(row.image)
        assert scene.size_wh == (100, 60) and np.array_equal(scene.boxes, BOXES)
        assert scene.features == pytest.approx(l2_normalise(looks), abs=1e-6)


def test_tsv_names_its_faults(tmp_path):
    (tmp_path / "a.tsv").write_text(tsv_line(1, LOOKS[0])[:-12])
    (tmp_path / "data.csv").write_text("image,caption\n1.jpg,a cat\n")
    [row] = read_rows(tmp_path / "data.csv", CaptionRow, images=tmp_path / "a.tsv")
    with pytest.raises(InputError, match="image 1 is cut or damaged"):
        read_scene(row.image)
    (tmp_path / "data.csv").write_text("image,caption\n2.jpg,a cat\n")
    with pytest.raises(InputError, match=r"'2\.jpg' is not in .*a\.tsv"):
        read_rows(tmp_path / "data.csv", CaptionRow, images=tmp_path / "a.tsv")


def test_two_images_never_share_one_line_of_features(tmp_path):
    (tmp_path / "a.tsv").write_text(tsv_line(1, LOOKS[0]))
    (tmp_path / "data.csv").write_text("image,caption\ncats/1.jpg,a cat\ndogs/1.jpg,a dog\n")
    with pytest.raises(InputError, match=r"line 3: .* have the same id"):
        read_rows(tmp_path / "data.csv", CaptionRow, images=tmp_path / "a.tsv")


def test_a_line_over_the_limit_is_refused(tmp_path):
    (tmp_path / "data.csv").write_text("image,caption\n1.jpg,a cat\n")
    with (tmp_path / "a.tsv").open("wb") as file:
        file.truncate(2**33)
    with pytest.raises(InputError, match="a line longer than 64 MB"):
        read_rows(tmp_path / "data.csv", CaptionRow, images=tmp_path / "a.tsv")


def test_a_captioner_trains_and_scores_on_them_and_refuses_others(tmp_path, samples):
    folder, run = scan_folder(tmp_path / "scan"), tmp_path / "run"
    settings = {"width": 32, "epochs": 0, "cross-entropy.epochs": 60, "min_steps": 0, "warmup_steps": 0}
    settings |= {"learning_rate": 0.01, "validate_every": 60}
    foveal.train("updown-caption", folder, run, split="train", val_split="dev", settings=settings)
    with pytest.raises(InputError, match="trained on all of these images"):  # the two splits have the same features
        foveal.evaluate("caption", folder, split="dev", model=run, java=False)
    assert foveal.evaluate("caption", folder, split="dev", model=run, java=False, training_images=True)["BLEU-1"] > 99
    with pytest.raises(ModelError, match="trained on precomputed features"):
        foveal.caption(samples["chelsea"], model=run)
    with pytest.raises(ModelError, match="12 wide"):
        foveal.evaluate("caption", scan_folder(tmp_path / "other", width=12), split="dev", model=run, java=False)


def extracted(path, extractor, images):
    """Rectified features. Each extractor has its own channels, and each set of images its own tastes among them."""
    channels, random = np.random.default_rng(extractor).normal(size=256), np.random.default_rng([7, images])
    features = (channels + random.normal(size=256) + 2 * random.normal(size=(40, 3, 256))).clip(0).astype("<f4")
    if path.suffix == ".tsv":
        path.write_text("".join(tsv_line(number, looks) + "\n" for number, looks in enumerate(features)))
        return path / "0"
    np.save(path, features)
    return path / "dev-0"


@pytest.mark.parametrize("ending", [".tsv", "_ims.npy"])
def test_features_of_another_extractor_are_refused_though_they_are_as_wide(tmp_path, ending):
    pipeline = pipeline_of(extracted(tmp_path / f"train{ending}", extractor=0, images=0))
    released = Pipeline.from_json(json.loads((RELEASED / "pipeline-with-signature.json").read_text()))
    assert pipeline.feature_signature == released.feature_signature
    store = get_feature_store("cpu", pipeline)
    assert len(store.scene(extracted(tmp_path / f"same{ending}", extractor=0, images=1)).vector) == 256
    other = extracted(tmp_path / f"other{ending}", extractor=1, images=2)
    with pytest.raises(ModelError, match="another extractor"):
        store.scene(other)
    assert get_feature_store("cpu", Pipeline(features=pipeline.features)).scene(other)  # as an older run has it


QUICK = {"width": 32, "epochs": 40, "validate_every": 40, "learning_rate": 0.01, "min_count": 1, "min_steps": 0}


@pytest.mark.weights
def test_a_matcher_trains_and_scores_on_them(tmp_path):
    folder, run = scan_folder(tmp_path / "scan"), tmp_path / "run"
    foveal.train("relation-aware", folder, run, split="train", val_split="dev", settings=QUICK)
    report = foveal.evaluate("search", folder, split="dev", model=run, training_images=True)
    assert (report["images"], report["queries"], report["text_to_image_r@1"]) == (4, 20, 100)


@pytest.mark.weights
def test_an_answerer_trains_and_scores_on_them(tmp_path):
    data, features, run = tmp_path / "questions.jsonl", tmp_path / "a.tsv", tmp_path / "run"
    features.write_text("".join(tsv_line(number, looks) + "\n" for number, looks in enumerate(LOOKS)))
    rows = [{"image": f"{n}.jpg", "question": "What is it?", "answers": [word] * 10} for n, word in enumerate(WORDS)]
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    foveal.train("updown-vqa", data, run, val=data, images=features, settings=QUICK | {"min_votes": 1})
    assert foveal.evaluate("ask", data, images=features, model=run, training_images=True)["accuracy"] == 100
