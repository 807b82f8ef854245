import json
import socket

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

import foveal
from foveal.data.read import read_rows
from foveal.data.rows import AdRow, BoxRow
from foveal.errors import InputError
from foveal.metrics.ads import draw_candidates, plain, ranking_scores
from foveal.perception import ocr
from foveal.tasks import interpret as api

from support.toy_advise import AdFeatureStore, ad_rows

needs_ocr = pytest.mark.skipif(not ocr.available(), reason="needs the ocr extra")


def write(folder, name, value):
    (folder / name).write_text(json.dumps(value))
    return folder / name


def test_rank_recall_and_accuracy_with_ties_against_the_model():
    candidates, own = [["a", "x", "B.", "c", "y"]] * 2, [["a", "b", "c"]] * 2
    figures = ranking_scores(candidates, [[5, 4, 3, 2, 1], [0] * 5], own)
    assert figures == {"Rank": (1 + 3) / 2, "Recall@3": (2 + 1) / 2, "accuracy": 50}


@pytest.mark.parametrize(("size", "chance"), [(50, (12.75, 0.18, 6)), (15, (4, 0.6, 20))])
def test_random_scores_are_at_chance(size, chance):
    own = [[f"{ad} {n}" for n in range(5)] for ad in range(2000)]
    figures = ranking_scores(draw_candidates(own, size), np.random.default_rng(0).random((2000, size)), own)
    assert tuple(figures.values()) == pytest.approx(chance, rel=0.15)


@given(
    st.lists(st.lists(st.sampled_from(["a", "A.", "b", "c", "d", "e", "f", "g"]), min_size=1, max_size=5), min_size=1)
)
def test_a_distractor_is_never_a_true_statement(own):
    drawn = draw_candidates(own, 5)
    assert drawn == draw_candidates(own, 5)
    for texts, true in zip(drawn, own, strict=True):
        known = set(map(plain, true))
        assert len(set(map(plain, texts))) == len(texts) <= 5
        assert sum(plain(text) in known for text in texts) == min(3, len(known))


def test_pitt_statements_take_symbols_and_topics_from_beside(tmp_path):
    clusters = [{"cluster_id": 4, "cluster_name": "danger", "symbols": ["risk"]}]
    write(tmp_path, "Symbols.json", {"3/1.jpg": [[0, 0, 9, 9, "Risk /odd"], [0, 0, 9, 9, "fun"]]})
    write(tmp_path, "Topics.json", {"3/1.jpg": ["34", "9", "33"], "2.png": ["9", "other", "39"]})
    data = write(tmp_path, "QA_Action.json", {"1.jpg": ["I should  stop ", "I should"], "2.png": ["Go"]})
    assert [one.name for one in read_rows(data, AdRow, need_images=False)[0].symbols] == ["risk", "odd", "fun"]
    write(tmp_path, "clustered_symbol_list.json", {"data": clusters})
    first, second = read_rows(data, AdRow, need_images=False)
    assert (first.statements, [one.name for one in first.symbols]) == (("I should stop", "I should"), ["danger"])
    assert (first.topic, second.topic, second.symbols) == ("PSA", "product", ())
    with pytest.raises(InputError, match="holds topics"):
        read_rows(tmp_path / "Topics.json", AdRow, need_images=False)


def test_the_challenge_files_give_candidates(tmp_path):
    fifteen = [f"I should {n}" for n in "abcdefghijklmno"]
    [row] = read_rows(write(tmp_path, "a.json", {"1.jpg": [fifteen[:3], fifteen]}), AdRow, need_images=False)
    assert (len(row.statements), len(row.candidates)) == (3, 15)
    [row] = read_rows(write(tmp_path, "b.json", {"1.jpg": fifteen}), AdRow, need_images=False, labelled=False)
    assert (len(row.statements), len(row.candidates)) == (0, 15)
    with pytest.raises(InputError, match=r"'1\.jpg': expected statements"):
        read_rows(write(tmp_path, "c.json", {"1.jpg": [fifteen]}), AdRow, need_images=False)


def test_symbol_boxes_are_scaled_from_their_square_and_put_in_order(tmp_path):
    data = write(tmp_path, "Symbols.json", {"3/1.jpg": [[250, 510, 100, 125, "fun"]]})
    with pytest.raises(InputError, match="--images"):
        read_rows(data, BoxRow)
    (tmp_path / "all" / "3").mkdir(parents=True)
    Image.new("RGB", (200, 40)).save(tmp_path / "all" / "3" / "1.jpg")
    [[found]] = [row.objects for row in read_rows(data, BoxRow, images=tmp_path / "all")]
    assert (found.label, found.box) == ("symbol", (40, 10, 100, 40))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("s.txt", b"\n \n", "got 0"),
        ("s.txt", b"caf\xe9", "not UTF-8"),
        ("s.txt", "I should".encode("utf-16"), "not UTF-8"),
        ("s.csv", b"id,text\n1,I should", "on each line"),
        ("s.json", b'{"a": 1}', "list of texts"),
        ("s.txt", "\n".join(map(str, range(1001))).encode(), "1 to 1,000"),
    ],
    ids=range(6),
)
def test_bad_statements_are_refused_before_the_image_is_read(cli, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    result = cli("interpret", "missing.jpg", tmp_path / name)
    assert result.returncode == 2 and cause in result.stderr


def test_asking_for_ocr_without_the_extra_names_it(monkeypatch):
    monkeypatch.setattr(ocr, "available", lambda: False)
    with pytest.raises(InputError, match=r"foveal\[ocr\]"):
        foveal.interpret("ad.jpg", ["I should"], ocr=True)


def test_a_run_trains_serves_and_scores_as_its_saved_predictions_do(cli, tmp_path, monkeypatch):
    for module in ("foveal.tasks.train", "foveal.tasks.runs"):
        monkeypatch.setattr(f"{module}.get_feature_store", lambda *_: AdFeatureStore())
    monkeypatch.setattr("foveal.training.loop.draw_curve", lambda *_: None)
    records = []
    for row in ad_rows(range(24)):
        Image.new("RGB", (120, 120)).save(tmp_path / row.image)
        said = {"statements": row.statements, "candidates": ["I should sleep", row.statements[0]], "topic": "PSA"}
        records.append({"image": row.image.name, "symbols": [one.name for one in row.symbols], **said})
    data, run = tmp_path / "ads.jsonl", tmp_path / "run"
    data.write_text("\n".join(map(json.dumps, records)))
    foveal.train("advise", data, run, val=data, settings={"epochs": 20, "validate_every": 20, "learning_rate": 0.02})

    texts = write(tmp_path, "s.json", ["I should notice this drink", "I should notice this car"])
    result = cli("interpret", tmp_path / "6.png", texts, "--model", run, "--json", "--draw", tmp_path / "out.png")
    best, other = map(json.loads, result.stdout.splitlines())
    assert best["text"].endswith("car") and best["score"] + other["score"] == pytest.approx(1, abs=1e-3)
    assert Image.open(tmp_path / "out.png").height > 640

    report = foveal.evaluate("interpret", data, model=run, save=tmp_path / "saved.jsonl", training_images=True)
    assert report["accuracy, 3 in 15"] > 80 and report["accuracy, given, PSA"] == 100 and "Rank, 3 in 50" not in report
    assert foveal.evaluate("interpret", data, predictions=tmp_path / "saved.jsonl").items() <= report.items()


@pytest.mark.weights
def test_the_default_ranks_by_the_picture_and_keeps_no_statement(cli, samples, tmp_path, monkeypatch):
    true = "I should drink this espresso because it will wake me up"
    others = ["I should adopt a cat because it needs a home", "I should buy this car because it is fast"]
    (tmp_path / "s.txt").write_text(f"\ufeff{others[0]}\r\n\r\n{true}\r\n{others[1]}\r\n{true} ", encoding="utf-8")
    result = cli("interpret", samples["coffee"], tmp_path / "s.txt", "--no-ocr", "--json")
    first, *rest = map(json.loads, result.stdout.splitlines())
    assert (first["text"], len(rest), first["printed"]) == (true, 2, None) and first["score"] > 0.9 and first["box"]
    feature_store = api.get_feature_store()
    assert feature_store.cache.get((*feature_store._encoder_key, true.lower())) is None
    [row] = api.with_dense_captions([AdRow(samples["chelsea"])], None)
    assert any("cat" in phrase for phrase in row.dense_captions)


@needs_ocr
@pytest.mark.weights
def test_small_print_decides_and_is_read_without_the_network(samples, monkeypatch):
    ad = Image.open(samples["coffee"]).convert("RGB").resize((900, 600))
    pen = ImageDraw.Draw(ad)
    pen.rectangle((0, 570, 900, 600), "white")
    pen.text((500, 576), "Every cup supports farmers in Rwanda", "black", ImageFont.load_default(15))
    foveal.scene(ad)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection was opened"))
    texts = [
        "I should drink this coffee because it is a strong espresso",
        "I should drink this because it supports farmers in Rwanda",
    ]
    assert foveal.interpret(ad, texts, ocr=False)[0].text == texts[0]
    best = foveal.interpret(ad, texts)[0]
    assert (best.text, best.printed) == (texts[1], "Every cup supports farmers in Rwanda")
    assert ocr.read_text(np.zeros((1, 1, 3), np.uint8)) == []
