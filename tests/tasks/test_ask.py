"""`foveal ask`: what the scene contributes, tables, and the default with its real weights."""

import csv
import io
import json
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import foveal
from foveal.boxes import as_boxes
from foveal.data.read import read_rows
from foveal.data.rows import QuestionRow
from foveal.disk import cache_dir, home_dir
from foveal.errors import InputError
from foveal.perception import ocr
from foveal.perception.vlm import Vlm
from foveal.perception.vlm.answer import answer_log_probs, find_answers
from foveal.scenes import Scene
from foveal.tasks.ask import ask_folder
from foveal.tasks.ask.detections import Position, counted_regions
from foveal.tasks.ask.identity import asks_identity, is_name
from foveal.tasks.ask.output import write_table
from foveal.tasks.ask.subject import colour_of, subject_of
from foveal.tasks.ask.vlm import Answer, GeneralAnswerer, Question, tidy
from foveal.text.mentions import count_distribution, counted, detections, mentioned

NAMES = ("person", "dog", "hot dog", "cat", "car", "train", "bus", "chair")


def scene_of(*things):
    labels, scores, boxes = zip(*things, strict=True)
    vectors = np.zeros((len(things), 2), np.float32)
    return Scene((100, 100), vectors[0], as_boxes(boxes), labels, np.array(scores, np.float32), vectors)


@pytest.mark.parametrize(
    ("question", "classes", "every"),
    [
        ("How many chairs are there?", {"chair"}, True),
        ("how many people can you see in this photo", {"person"}, True),
        ("How many buses?", {"bus"}, True),
        ("How many hot dogs are shown?", {"hot dog"}, True),
        ("How many animals are there?", {"cat", "dog"}, True),
        ("How many women are there?", {"person"}, False),
        ("How many red cars are there?", {"car"}, False),
        ("How many dogs are sleeping?", {"dog"}, False),
        ("How many train cars are there?", set(), False),
        ("How many legs does the dog have?", set(), False),
        ("What is the number of the bus?", set(), False),
        ("Is the dog asleep?", set(), False),
    ],
)
def test_what_is_counted(question, classes, every):
    assert counted(question, NAMES) == (classes, every)


def test_a_hot_dog_is_not_a_dog():
    assert mentioned("Is the man's hot dog on a chair?", NAMES) == {"person", "hot dog", "chair"}


@given(st.lists(st.floats(0, 1), max_size=8))
def test_the_distribution_of_counts_has_the_expected_mean(confidences):
    probs = count_distribution(confidences, 8)
    assert probs.sum() == pytest.approx(1) and probs @ np.arange(9) == pytest.approx(sum(confidences))


def test_a_thing_counts_once_and_no_more_are_shown_than_were_counted():
    scene = scene_of(*(("dog", 0.999, (x, 0, x + 20, 20)) for x in (0, 1, 30, 60)))
    assert detections(scene, {"dog"}) == [0, 2, 3]
    assert [item.box[0] for item in counted_regions(scene, {"dog"}, 2)] == [0, 30]


@pytest.mark.parametrize(
    ("question", "subject"),
    [
        ("What colour is the dog?", "dog"),
        ("what color is the hot dog", "hot dog"),
        ("What is the colour of the small dog's collar?", "dog"),
        ("What colour is the theodolite?", "theodolite"),
        ("What is the old man holding?", "man"),
        ("Is the cat asleep?", "cat"),
        ("Where are these buses going?", "buses"),
        ("Is there a dog on the chair?", None),
        ("Is a dog on the chair?", None),
        ("Is the dog visible?", None),
        ("How many dogs are on the bus?", None),
        ("Is this a dog?", None),
        ("Are these dogs?", None),
        ("Does the picture contain dogs?", None),
        ("What is the occasion?", None),
        ("What is in the picture?", None),
        ("What is this?", None),
        ("¿De qué color es el perro?", None),
    ],
)
def test_what_a_question_takes_for_granted(question, subject):
    assert subject_of(question, NAMES) == subject


def test_a_subject_keeps_its_colour_unless_it_is_a_person():
    asked = {"Where is the red car?": "car", "Is the car red?": "car", "What is the black man holding?": "man"}
    assert [colour_of(*pair) for pair in asked.items()] == ["red", None, None]


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Who is this?", True),
        ("who's the woman in the suit", True),
        ("Who is holding the bat?", True),
        ("What is her name?", True),
        ("What is this man's last name?", True),
        ("What is the name of the tennis player?", True),
        ("Which actor is this?", True),
        ("Who makes this laptop?", False),
        ("Who is the sponsor?", False),
        ("Who is this train made by?", False),
        ("What is the name of this dish?", False),
    ],
)
def test_which_questions_ask_who_someone_is(question, expected):
    assert asks_identity(question) == expected


def test_a_kind_of_person_is_no_name():
    answers = ["sally ride", "obama", "tennis player", "women", "no one", "cat", ""]
    assert [answer for answer in answers if is_name(answer)] == ["sally ride", "obama"]


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Which side is the cat on?", "left"),
        ("Is the dog on the left or the right side of the picture?", "right"),
        ("Is the cat to the right of the dog?", "no"),
        ("Is the dog above or below the cat?", "below"),
        ("Which side of the cat is the dog on?", "right"),
        ("Which side is the car on?", None),  # there are two
        ("Which side is the chair on?", None),  # it is in the middle
        ("Which side of the road is the cat on?", None),
        ("Is the cat on the left sleeping?", None),
        ("Is the cat on the left black?", None),
    ],
)
def test_positions_come_from_boxes_only_where_they_are_plain(question, expected):
    things = [("cat", 0.99, (0, 0, 20, 20)), ("dog", 0.99, (70, 60, 90, 80)), ("chair", 0.99, (40, 0, 60, 20))]
    scene = scene_of(*things, ("car", 0.99, (0, 80, 20, 99)), ("car", 0.8, (80, 80, 99, 99)))
    position = Position.parse(question, NAMES)
    found = position and position.answer(scene)
    assert (found and found[0]) == expected


def test_answers_are_tidied_but_keep_their_spelling():
    assert [tidy(text) for text in ("The Cat", "Two", "T-shirt", "A", "None")] == ["cat", "2", "t-shirt", "a", "none"]


@pytest.mark.parametrize(
    ("question", "options", "message"),
    [
        (" ", {}, "the question is empty"),
        ("why " * 300, {}, "over the limit"),
        ("what?", {"choices": "cat"}, "must be a list"),
        ("what?", {"choices": ["cat", " cat"]}, "expected 2 to 1,000 different choices; got 1"),
        ("what?", {"choices": ["cat", ""]}, "one of the choices is empty"),
        ("what?", {"choices": ["cat", "x" * 201]}, "over the limit of 200"),
        ("what?", {"choices": list(map(str, range(1001)))}, "got 1,001"),
        ("what?", {"entities": ["Ada"]}, "needs --facts"),
    ],
)
def test_bad_input_is_refused_before_any_model_loads(question, options, message):
    with pytest.raises(InputError, match=message):
        foveal.ask("a.png", question, **options)


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_a_table_is_labelled_data_and_is_never_replaced(name, tmp_path):
    paths = [tmp_path / "=1+1.png", tmp_path / 'a, "b"\n\U0001f600.png']
    for path in paths:
        path.touch()
    answers = [Answer(text, 0.5, path=path) for text, path in zip(("=cmd()", "café"), paths, strict=True)]
    assert write_table(tmp_path / name, "what is it?", answers) == 2
    rows = read_rows(tmp_path / name, QuestionRow)
    assert [row.image for row in rows] == paths and (rows[1].answers, rows[1].source) == (("café",), "model-labelled")
    if name == "t.csv":
        assert (tmp_path / name).read_text("utf-8-sig").splitlines()[1].startswith("./=1+1.png,what is it?,'=cmd()")
    with pytest.raises(InputError, match="exists"):
        write_table(tmp_path / name, "what is it?", answers)


@pytest.mark.weights
def test_an_image_is_encoded_once_and_no_question_is_stored(samples, monkeypatch, tmp_path):
    cat = samples["chelsea"]
    answer = foveal.ask(cat, "What animal is this, quetzalcoatl?")
    assert answer.text == "cat" and 0 < answer.score <= 1 and answer.evidence and answer.path == cat
    monkeypatch.setattr(Vlm, "encode", None)
    copy = shutil.copy(cat, tmp_path / "copy.png")
    assert GeneralAnswerer().answer([Question(copy, "What animal is this, quetzalcoatl?")])[0].ranking == answer.ranking
    monkeypatch.setattr(Vlm, "prefill", None)
    assert foveal.ask(cat, "Is this a dog?").text == "no"
    # In another process: closing a database's file here would drop this one's SQLite locks.
    assert subprocess.run(["grep", "-rq", "quetzalcoatl", home_dir(), cache_dir() / "arrays"]).returncode == 1


@pytest.mark.weights
def test_choices_are_ranked_whatever_their_order(samples, cli):
    choices = ["a sports car", "a tabby cat", "dog"]
    one, other = (foveal.ask(samples["chelsea"], "What is this?", choices=c) for c in (choices, choices[::-1]))
    assert one.text == other.text == "a tabby cat" and one.score == pytest.approx(other.score, abs=0.02)
    assert sum(found.score for found in one.ranking) == pytest.approx(1, abs=1e-3)
    done = cli("ask", samples["chelsea"], "What is this?", "--choice", "\x1b[31m", "--choice", "cat")
    assert done.stdout.startswith("cat\t") and "\\x1b[31m\t0.00" in done.stdout


@pytest.mark.weights
def test_a_question_about_an_absent_thing_is_declined(samples, cli):
    cat = samples["chelsea"]
    assert foveal.ask(cat, "What colour is the cat?").text
    assert [foveal.ask(cat, text).text for text in ("Is there a bus?", "How many buses are there?")] == ["no", "0"]
    for thing in ("dog", "excavator"):
        answer = foveal.ask(samples["coffee"], f"What colour is the {thing}?")
        assert (answer.text, answer.score, answer.note) == ("", 0, f"the picture seems to have no {thing}")


@pytest.mark.weights
def test_a_thing_of_another_colour_is_not_the_subject(samples):
    red, green = (foveal.ask(samples["motorcycle_left"], f"Where is the {c} motorcycle?") for c in ("red", "green"))
    assert red.text and (green.text, green.note) == ("", "the picture seems to have no green motorcycle")


@pytest.mark.weights
def test_nobody_is_named_from_their_looks(samples, monkeypatch):
    monkeypatch.setattr("foveal.tasks.ask.vlm.lines_for", lambda *_: [])
    answer = foveal.ask(samples["astronaut"], "What is her name?")
    assert not answer.text and not answer.ranking and "from their looks" in answer.note


@pytest.mark.weights
def test_choices_of_which_none_fits_are_declined(samples):
    answer = foveal.ask(samples["chelsea"], "What animal is this?", choices=["horse", "elephant"])
    assert not answer.text and '"cat"' in answer.note and len(answer.ranking) == 2


@pytest.mark.weights
def test_the_ranking_has_no_word_fragments(samples):
    answerer = GeneralAnswerer(device="cpu")
    context = answerer.prompted(answerer.read([samples["coffee"]]), ["What kind of coffee is this?"])
    found = [text.lower() for text, _ in find_answers(answerer.vlm, context, margin=10)[0]]
    assert "espresso" in found
    assert not [text for text in found if text != "espresso" and "espresso".startswith(text)]


@pytest.mark.weights
@pytest.mark.skipif(not ocr.available(), reason="needs the ocr extra")
def test_a_question_about_print_cites_the_line_that_was_read():
    label = Image.new("RGB", (1200, 900), "white")
    ImageDraw.Draw(label).text((700, 800), "Serial number 48213", "black", font_size=22)
    answer = foveal.ask(label, "What is the serial number?")
    assert answer.text == "48213" and answer.evidence[0].kind == "text" and answer.evidence[0].box[0] > 600


@pytest.mark.weights
def test_scoring_an_answer_agrees_with_finding_it(samples):
    answerer = GeneralAnswerer(device="cpu")
    context = answerer.prompted(answerer.read([samples["chelsea"]]), ["What colour are the eyes?"])
    texts, probs = zip(*find_answers(answerer.vlm, context)[0][:2], strict=True)
    assert np.exp(answer_log_probs(answerer.vlm, context, texts)[0]) == pytest.approx(probs, abs=0.03)


@pytest.mark.weights
def test_a_count_shows_its_boxes(samples, tmp_path, cli):
    done = cli("ask", samples["coffee"], "how many cups are there?", "--json", "--draw", tmp_path / "cups.png")
    answer = json.loads(done.stdout)
    assert answer["text"] == "1" and [item["text"] for item in answer["evidence"] if item["box"]] == ["cup"]
    assert Image.open(tmp_path / "cups.png").width >= 600


@pytest.mark.weights
def test_a_folder_gives_a_table_past_a_bad_file(samples, tmp_path, cli):
    for name in ("chelsea", "coffee"):
        shutil.copy(samples[name], tmp_path)
    (tmp_path / "broken.jpg").write_text("not a picture")
    done = cli("ask", tmp_path, "Is there a cat?")
    assert [row["answer"] for row in csv.DictReader(io.StringIO(done.stdout))] == ["yes", "no"]
    assert done.returncode == 0 and "broken.jpg" in done.stderr
    assert cli("ask", tmp_path, "Is there a cat?", "--out", tmp_path / "cats.jsonl").returncode == 0
    saved = tmp_path / "saved.json"
    assert foveal.evaluate("ask", tmp_path / "cats.jsonl", save=saved)["accuracy"] == 100
    assert foveal.evaluate("ask", tmp_path / "cats.jsonl", predictions=saved)["accuracy yes/no"] == 100
    with pytest.raises(InputError, match="belongs to one image"):
        ask_folder(tmp_path, "Who?", entities=["Ada:1,1,5,5"])


@pytest.mark.weights
def test_a_run_trains_and_serves_with_its_attention_drawn(samples, tmp_path, cli):
    rows = [
        {"image": str(samples[name]), "question": "what?", "answer": a}
        for name, a in (("chelsea", "cat"), ("coffee", "cup"))
    ]
    (data := tmp_path / "rows.json").write_text(json.dumps(rows))
    run = foveal.train("updown-vqa", data, tmp_path / "run", settings={"epochs": 20, "width": 16}).run
    assert foveal.evaluate("ask", data, model=run, training_images=True)["accuracy"] == 100
    done = cli("ask", samples["coffee"], "what?", "--model", run, "--draw", tmp_path / "seen.png")
    assert done.stdout.startswith("cup\t") and " at " in done.stdout and (tmp_path / "seen.png").exists()
    assert "picture alone" in cli("ask", samples["coffee"], "what?", "--model", run, "--facts", data).stderr
