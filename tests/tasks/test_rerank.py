"""Sentence search with the real models: the default re-ranking, trained runs, ranking sentences and their scores."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import foveal
from foveal.boxes import as_boxes, iou
from foveal.disk import cache_dir, home_dir
from foveal.metrics.retrieval import pair_accuracy, recall_at_k, recall_in_folds
from foveal.perception.pipeline import Pipeline
from foveal.scenes import Scene, l2_normalise
from foveal.store.features import get_feature_store
from foveal.tasks.search.bank import bank_for
from foveal.tasks.search.prepositions import preposition_prior
from foveal.tasks.search.rank import rank
from foveal.tasks.search.rerank import TERMS, PhraseMatcher
from foveal.text.phrases import PrepositionContext, Triple, noun_phrases, preposition_slots, scene_graph

CUP = (170, 17, 412, 300)
CAPTIONS = {
    "chelsea": ["a tabby cat", "the face of a cat"],
    "coffee": ["a cup with a spoon", "coffee in a cup"],
    "astronaut": ["a woman by a flag"],
    "rocket": ["a rocket at dusk"],
}
weights = pytest.mark.weights


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.fixture(scope="module")
def captions(photo_folder, tmp_path_factory):
    files = {path.stem: str(path) for path in photo_folder.iterdir()}
    rows = [{"image": files[name], "captions": texts} for name, texts in CAPTIONS.items()]
    return write(tmp_path_factory.mktemp("data") / "captions.jsonl", rows)


@pytest.fixture(scope="module")
def run(captions):
    settings = {"epochs": 2, "min_count": 1, "hidden_width": 16, "width": 32}
    return foveal.train("masked-attention", captions, captions.with_name("run"), settings=settings).run


@pytest.fixture
def library(photo_folder):
    library = foveal.Library(photo_folder)
    library.update()
    return library


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        ("A little girl riding on two horses.", ["little girl", "two horses"]),
        ("a dog chasing a boy in front of a building", ["dog", "boy", "building"]),
        ("un chat noir", ["un chat noir"]),
        ("on the", []),
    ],
)
def test_noun_phrases(text, phrases):
    assert noun_phrases(text) == phrases


def test_a_sentence_gives_a_triple_for_each_two_phrases():
    phrases, triples = scene_graph("To the left of a red cup is a spoon with a fork below it")
    assert phrases == ["red cup", "spoon", "fork"]
    assert triples == [
        Triple(("to", "the", "left", "of", "a"), "red cup", ("is", "a"), "spoon", ()),
        Triple((), "spoon", ("with", "a"), "fork", ("below", "it")),
    ]
    assert scene_graph("un chat noir") == (["un chat noir"], []) and scene_graph("on the left") == ([], [])


def test_the_longest_preposition_is_read():
    assert preposition_slots("A cat on top of a car, out") == [
        PrepositionContext(("a", "cat"), "on top of", ("a", "car", "out")),
        PrepositionContext(("a", "cat", "on", "top", "of", "a", "car"), "out", ()),
    ]


@pytest.mark.parametrize(
    ("sentence", "likely", "unlikely"),
    [
        ("a goat grazing {} a field", "in", "under"),
        ("a ladder leaning {} the shed", "against", "in"),
        ("a drone flying {} the river", "over", "at"),
    ],
)
def test_a_preposition_is_judged_by_its_context(sentence, likely, unlikely):
    pmi = preposition_prior().pmi
    assert pmi(sentence.format(likely)) > 0 > pmi(sentence.format(unlikely))
    assert pmi("un chat noir") == 0


def test_folds_are_scored_apart_and_only_when_whole():
    owners = np.array([0, 0, 1, 2, 3, 3])
    scores = np.eye(4)[owners] + 2 * np.eye(4)[(owners + 2) % 4]  # each caption prefers an image of the other fold

    def folds(size):
        return recall_in_folds(lambda texts, images: (scores[texts, images],) * 2, owners, size)

    assert recall_at_k(scores, owners)["text_to_image_r@1"] == 0
    assert folds(2)["rsum_folds"] == 600 and folds(3) == folds(4) == folds(0) == {}


def test_a_tied_pair_is_wrong():
    report = pair_accuracy([[2, 1], [1, 1], [0, 1], [3, 0]], ["swap", "swap", "add", None])
    assert report == {"accuracy": 50, "accuracy_add": 0, "accuracy_swap": 50}


def test_the_bank_serves_its_own_encoder_and_leaves_out_scored_images():
    assert bank_for(Pipeline(encoder="another")) is None
    bank = bank_for(Pipeline(detail=True))
    fewer = bank.without([Path(f"COCO_val2014_{Path(bank.image_names[3]).stem}.jpg"), Path("mine.jpg")])
    assert len(fewer.images.vectors) == len(fewer.image_names) == len(bank.images.vectors) - 1


def test_saved_rankings_and_matrices_are_scored_without_the_images(tmp_path):
    rows = [{"image": f"{name}.jpg", "captions": texts} for name, texts in CAPTIONS.items()]
    data = write(tmp_path / "data.jsonl", rows)
    found = [
        {"query": "a tabby cat", "images": ["chelsea.jpg"]},
        {"query": "coffee in a cup", "images": ["coffee.jpg", "chelsea.jpg"]},
        {"query": "a rocket at dusk", "images": ["coffee.jpg", "rocket.jpg"]},
    ]
    report = foveal.evaluate("search", data, predictions=write(tmp_path / "found.jsonl", found))
    assert (report["text_to_image_r@1"], report["text_to_image_r@5"]) == pytest.approx((100 / 3, 50))
    np.save(tmp_path / "scores.npy", np.eye(4)[[0, 0, 1, 1, 2, 3]].T)
    report = foveal.evaluate("search", data, predictions=tmp_path / "scores.npy", fold=2)
    assert report["rsum"] == report["rsum_folds"] == 600
    with pytest.raises(foveal.InputError, match="4 captions x 4 images; got float64"):
        foveal.evaluate("search", data, predictions=tmp_path / "scores.npy", captions=1)


@weights
def test_colours_and_counts_belong_to_their_things():
    feature_store = get_feature_store()
    matcher = PhraseMatcher(feature_store)

    def scene(*things):
        features, labels = feature_store.phrases(things), tuple(thing.split()[-1] for thing in things)
        boxes, sure = as_boxes([[0, 0, 9, 9]] * len(things)), np.ones(len(things), np.float32)
        return Scene((9, 9), l2_normalise(features.sum(0)), boxes, labels, sure, features)

    scenes = [scene("red umbrella", "grey bench", "dog", "dog"), scene("grey umbrella", "red bench", "dog")]
    scenes.append(Scene.without_regions((9, 9), scenes[0].vector))
    terms, pairs = (
        matcher.terms(["a red umbrella and two dogs"], feature_store.phrases),
        np.array([[0, 0], [0, 1], [0, 2]]),
    )
    evidence = dict(zip(TERMS, matcher.evidence(terms, scenes, pairs, feature_store.phrases).sums.T, strict=True))
    for name in ("colour", "count"):
        assert evidence[name][0] > evidence[name][1] and evidence[name][2] == 0


@weights
@pytest.mark.parametrize(
    "sentence",
    [
        "a cup to the left of a laptop",
        "the laptop is right of the cup",
        "a laptop with a cup above it",
        "a cup over a laptop",
    ],
)
def test_a_relation_tells_a_scene_from_its_reverse(sentence):
    feature_store = get_feature_store()
    matcher, labels = PhraseMatcher(feature_store), ("cup", "laptop")
    features, boxes = feature_store.phrases(labels), as_boxes([[5, 5, 40, 40], [55, 55, 90, 90]])
    scenes = [
        Scene((100, 100), l2_normalise(features.sum(0)), order, labels, np.ones(2, np.float32), features)
        for order in (boxes, boxes[::-1])
    ]
    [term] = matcher.terms([sentence], feature_store.phrases)
    true, reverse = matcher.rescore([term], scenes, np.array([[0, 0], [0, 1]]), np.zeros(2), feature_store.phrases)
    assert true > reverse + 2
    [relation], [reversed_] = (parts.relations for parts in matcher.explain(term, scenes, feature_store.phrases))
    assert reversed_.probability < 0.3
    found = {relation.subject: relation.subject_box, relation.object: relation.object_box}
    assert found == {"cup": (5, 5, 40, 40), "laptop": (55, 55, 90, 90)} and relation.probability > 0.7


@weights
def test_boxes_overrule_the_prior_over_prepositions():
    feature_store = get_feature_store()
    matcher, labels = PhraseMatcher(feature_store), ("cat", "chair")
    features, boxes = feature_store.phrases(labels), as_boxes([[30, 5, 70, 45], [20, 40, 80, 95]])
    terms = matcher.terms(["a cat sitting on a chair", "a cat sitting below a chair"], feature_store.phrases)
    for order, best in ((boxes, 0), (boxes[::-1], 1)):
        scene = Scene((100, 100), l2_normalise(features.sum(0)), order, labels, np.ones(2, np.float32), features)
        log_odds = matcher.rescore(terms, [scene], np.array([[0, 0], [1, 0]]), np.zeros(2), feature_store.phrases)
        assert (log_odds + matcher.sentence_bias(terms)).argmax() == best


@weights
def test_a_photo_is_found_by_where_its_things_are(library, photo_folder, cli):
    [right], [left] = (library.search(f"a spoon {side} of a cup", 1, min_score=0) for side in ("right", "left"))
    assert right.path.stem == "coffee" and right.score > 0.5 and right.score > left.score
    assert ' right of "cup"=' in cli("search", "a spoon right of a cup", photo_folder, "--explain").stdout


@weights
def test_explain_gives_each_phrase_its_box(library, photo_folder, cli):
    [hit] = library.search("A spoon beside a red cup.", explain=True)
    spoon, cup = hit.explanation.phrases
    assert (spoon.phrase, cup.phrase) == ("spoon", "red cup")
    assert iou(cup.box, CUP) > 0.7 and iou(spoon.box, CUP) < 0.3
    assert '\t"red cup"=' in cli("search", "a spoon beside a red cup", photo_folder, "--explain").stdout
    assert library.search("cup", explain=True)[0].explanation.phrases == ()


@weights
def test_a_score_depends_on_neither_the_depth_nor_the_folder(library, samples, tmp_path, monkeypatch):
    query = "a cat with green eyes"
    everything = library.search(query, None, min_score=0)
    assert [hit.score for hit in everything] == sorted((hit.score for hit in everything), reverse=True)
    monkeypatch.setattr("foveal.tasks.search.DEPTH", 1)
    assert library.search(query, 1) == everything[:1]
    for name in ("chelsea", "coffee", "rocket"):
        shutil.copy(samples[name], tmp_path)
    other = foveal.Library(tmp_path)
    other.update()
    assert other.search(query)[0].score == pytest.approx(everything[0].score, abs=1e-4)
    first, second, last = other.search(query, min_score=0)
    first.path.unlink(), second.path.unlink()
    assert other.search(query, 1, min_score=0) == [last]


@weights
def test_a_sentence_combines_with_an_example_and_an_exclusion(library, samples):
    [hit] = library.search("a red cup on a saucer", like=samples["coffee"], like_box=CUP)
    assert iou(hit.box, CUP) > 0.7
    assert library.search("a red cup on a saucer", exclude="spoon") == []
    assert len(library.search("on the", min_score=0, explain=True)) == 5


@weights
def test_sentences_are_ranked_for_an_image(samples, tmp_path, cli):
    sentences = ["a dog in the snow", "A cup of coffee with a spoon.", "a cup of coffee with a spoon and a laptop", "?"]
    best, *others = rank(Image.open(samples["coffee"]), sentences, explain=True)
    assert best.text == sentences[1] and best.score > 0.5 > others[-1].score and len(best.phrases) == 3
    (tmp_path / "list.txt").write_text("a rocket\n\n  a <b>cat</b>\x1b \n", encoding="utf-8-sig")
    done = cli("rank", samples["chelsea"], "a bus", "--file", tmp_path / "list.txt", "-k", "1")
    assert done.stdout.endswith("\ta <b>cat</b>\\x1b\n") and done.stdout.count("\n") == 1
    for bad in ([], [" "], ["a cat", "-k", "0"], ["--file", "missing.txt"]):
        assert cli("rank", samples["chelsea"], *bad).returncode == 2


@weights
def test_a_run_searches_ranks_and_is_scored(library, run, captions, samples, cli):
    done = cli(
        "search", "a cup near a spoon", library.folder, "--model", run, "--explain", "--min-score", "0", "--json"
    )
    best = json.loads(done.stdout.splitlines()[0])
    assert best["path"].endswith("coffee.png")
    assert [found["phrase"] for found in best["explanation"]["phrases"]] == ["cup", "spoon"]
    assert library.search("un chat tigré", 1, model=run, min_score=0)[0].path.stem == "chelsea"
    assert rank(samples["rocket"], ["a cat", "a rocket"], model=run)[0].text == "a rocket"
    report = foveal.evaluate("search", captions, model=run, fold=2, training_images=True)
    assert report["rsum"] == report["rsum_folds"] == report["rsum_whole_image"] == 600


@weights
def test_a_run_of_another_encoder_or_task_is_refused(library, run, samples, tmp_path):
    with pytest.raises(foveal.InputError, match="give a text"):
        library.search(like=samples["coffee"], model=run)
    config = json.loads((run / "config.json").read_text())
    other = shutil.copytree(run, tmp_path / "other")
    for change, cause in [
        ({"pipeline": config["pipeline"] | {"encoder": "some/other"}}, "foveal index .* --encoder some/other"),
        ({"pipeline": config["pipeline"] | {"features": "2048"}}, "precomputed"),
        ({"task": "caption"}, "not `foveal search`"),
    ]:
        (other / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(foveal.ModelError, match=cause):
            library.search("a cat", model=other)


@weights
def test_no_part_of_a_query_is_written(library, run, samples):
    def stored():
        files = [*(cache_dir() / "arrays").iterdir(), *home_dir().glob("*.sqlite*")]
        # In another process: closing a database's file here would drop this one's SQLite locks.
        return subprocess.check_output(["cksum", *sorted(path for path in files if not path.name.endswith("-shm"))])

    library.search("a red cat", min_score=0)  # encodes the fixed words
    before = stored()
    for model in (None, run):
        library.search("a secret letter under a blue vase", model=model, min_score=0, explain=True)
        rank(samples["coffee"], ["my private note on a desk"], model=model)
    assert stored() == before


@weights
def test_pairs_are_scored_by_kind_and_saved(samples, tmp_path):
    rows = [
        {"image": str(samples["coffee"]), "caption": "a cup", "negative": "a cup and a dog", "kind": "add"},
        {"image": str(samples["coffee"]), "caption": "a tabby cat", "negative": "coffee in a cup", "kind": "wrong"},
    ]
    data, saved = write(tmp_path / "pairs.jsonl", rows), tmp_path / "saved.jsonl"
    report = foveal.evaluate("search", data, save=saved)
    assert (report["accuracy"], report["accuracy_add"], report["accuracy_wrong"]) == (50, 100, 0)
    assert foveal.evaluate("search", data, predictions=saved).items() <= report.items()
